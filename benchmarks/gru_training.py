"""A GRU with Bahdanau attention, beside JoeyNMT's of the same sizes, in fp32."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from benchmarks.harness import (
    BATCH_SIZE,
    Comparison,
    create_plan,
    get_data_table,
    measure_seconds,
    measure_training,
    run_in_subprocess,
    select_typical_batches,
)
from qgkit.api.word_vocabulary import END, PAD, START, UNKNOWN
from qgkit.devices import get_default_device
from qgkit.experiment.fitting import build_model, encode_passages

STEPS = 60


def run_suite(device: str) -> Iterator[Comparison]:
    data = get_data_table("policyqa")
    qgkit_cost, _ = run_in_subprocess(measure_training, data, "gru-attention", 3 * STEPS, {})
    yield (
        "GRU with attention, 1,000 PolicyQA questions",
        "JoeyNMT",
        qgkit_cost,
        run_in_subprocess(_measure_joeynmt, data)[0],
    )


def _measure_joeynmt(data: dict[str, Any]) -> float:
    """Its model and loss in a bare loop, with fused Adam and batches sorted by length: its best case."""
    from joeynmt.batch import Batch

    plan, device = create_plan(data, "gru-attention"), get_default_device()
    qgkit_model = build_model(plan)
    model = _build_joeynmt_model(qgkit_model, plan.experiment.model.options).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    examples = encode_passages(plan.splits.train, plan, qgkit_model)
    rows = [
        (example.source.ids, [START, *target.ids, END]) for example in examples for target in example.targets
    ]
    rows.sort(key=lambda row: -len(row[0]))
    batches = [rows[start : start + BATCH_SIZE] for start in range(0, len(rows) - BATCH_SIZE, BATCH_SIZE)]

    def run_step(chosen: list[Any]) -> None:
        source, target = (
            pad_sequence(list(map(torch.tensor, side)), True, PAD) for side in zip(*chosen, strict=True)
        )
        batch = Batch(
            source, (source != PAD).sum(1), None, target, None, torch.arange(len(source)), device, PAD, END
        )
        (model(return_type="loss", **vars(batch))[0] / batch.ntokens).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    times = [
        measure_seconds(lambda b=batch: run_step(b))
        for batch in select_typical_batches(batches, lambda b: len(b[0][0]), STEPS)
    ]
    return 1000 * sum(times[2:]) / (STEPS * BATCH_SIZE)


def _build_joeynmt_model(qgkit_model: Any, options: Any) -> Any:
    from joeynmt.attention import BahdanauAttention
    from joeynmt.model import build_model as build_joeynmt
    from joeynmt.vocabulary import Vocabulary

    # Its vocabulary fixes the order of the special tokens, so their names are permuted to give them our ids.
    specials = SimpleNamespace(
        unk_token="a", pad_token="b", bos_token="c", eos_token="d", sep_token=None, lang_tags=[]
    )
    vars(specials).update(unk_id=PAD, pad_id=UNKNOWN, bos_id=START, eos_id=END)
    vocabularies = []
    for size in (qgkit_model.vocabulary.source_size, qgkit_model.vocabulary.target_size):
        vocabularies.append(vocabulary := Vocabulary([str(word) for word in range(size - 4)], specials))
        vocabulary.pad_index, vocabulary.unk_index = PAD, UNKNOWN
    side = {
        "type": "recurrent",
        "rnn_type": "gru",
        "hidden_size": options.hidden_size,
        "embeddings": {"embedding_dim": options.embedding_size, "dropout": options.dropout},
    }
    decoder = {
        "attention": "bahdanau",
        "init_hidden": "last",
        "input_feeding": True,
        "hidden_dropout": options.dropout,
    }
    # Its encoder must be bidirectional. Half the size each way gives our width, for less arithmetic.
    encoder = {"bidirectional": True, "hidden_size": options.hidden_size // 2}
    model = build_joeynmt({"encoder": side | encoder, "decoder": side | decoder}, *vocabularies)
    model.decoder.attention = BahdanauAttention(
        qgkit_model.query.out_features, options.hidden_size, options.hidden_size
    )
    model.loss_function = ("crossentropy", 0.0)
    return model
