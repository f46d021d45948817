"""The peers for decoding, from text to text, and the fine-tuned T5-small that every side loads."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomli_w
import torch
import transformers
lazy import ctranslate2

import qgkit
from benchmarks.harness import create_plan, get_data_table
from qgkit.devices import ATTENTION_BACKENDS, select_dtype

OUTPUT_DIRECTORY = Path("runs", "benchmarks")
MAX_TOKENS = 64


def load_test_passages() -> list[str]:
    return [passage.text for passage in create_plan(get_data_table("policyqa"), "t5").splits.test]


def train_t5(device: str) -> qgkit.Run:
    """Train once and keep the run, because the length of the questions determines the cost of a search."""
    data = get_data_table("policyqa") | {"max_valid_passages": 20, "max_test_passages": 20}
    if device == "cpu":
        data["max_train_passages"] = 300
    # A GPU has time for enough epochs to learn the questions even from random weights.
    table = {"data": data, "model": {"name": "t5"}, "train": {"epochs": 1 if device == "cpu" else 2}}
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    (path := OUTPUT_DIRECTORY / f"t5-{device}.toml").write_text(tomli_w.dumps(table))
    return qgkit.run(path, path.with_suffix(""))


def _tokenize_sorted(tokenizer: Any, passages: Sequence[str]) -> list[tuple[list[int], str]]:
    texts = [f"generate question: {passage}" for passage in passages]
    ids = tokenizer(texts, truncation=True, max_length=512)["input_ids"]
    return sorted(zip(ids, passages, strict=True), key=lambda pair: len(pair[0]))


class TransformersPeer:
    def __init__(self, model_directory: Path, device: str) -> None:
        transformers.logging.disable_progress_bar()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory)
        dtype = select_dtype(torch.device(device))
        self._network = transformers.AutoModelForSeq2SeqLM.from_pretrained(model_directory, dtype=dtype).to(
            device
        )

    def generate(
        self, passages: Sequence[str], batch_size: int, rules: qgkit.Rules | None = None, **options: Any
    ) -> list[str]:
        questions = []
        for batch in batched(_tokenize_sorted(self._tokenizer, passages), batch_size, strict=False):
            ids, texts = map(list, zip(*batch, strict=True))
            inputs = self._tokenizer.pad({"input_ids": ids}, return_tensors="pt").to(self._network.device)
            if rules:
                options["logits_processor"] = [rules.logits_processor(self._tokenizer, texts, MAX_TOKENS)]
            # Its faster setting, since shapes vary.
            with torch.nn.attention.sdpa_kernel(ATTENTION_BACKENDS):
                output = self._network.generate(**inputs, max_new_tokens=MAX_TOKENS, **options)
            questions += self._tokenizer.batch_decode(output, skip_special_tokens=True)
        return questions


class CTranslate2Peer:
    def __init__(self, model_directory: Path, device: str, compute_type: str) -> None:
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory)
        with TemporaryDirectory() as directory:
            ctranslate2.converters.TransformersConverter(str(model_directory)).convert(directory, force=True)
            self._translator = ctranslate2.Translator(
                directory, device, compute_type=compute_type, intra_threads=torch.get_num_threads()
            )

    def generate(self, passages: Sequence[str], batch_size: int, **options: Any) -> list[str]:
        tokenizer = self._tokenizer
        tokens = [tokenizer.convert_ids_to_tokens(ids) for ids, _ in _tokenize_sorted(tokenizer, passages)]
        results = self._translator.translate_batch(
            tokens, max_batch_size=batch_size, max_decoding_length=MAX_TOKENS, length_penalty=0, **options
        )
        return [tokenizer.convert_tokens_to_string(each) for result in results for each in result.hypotheses]
