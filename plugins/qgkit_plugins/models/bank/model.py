"""A model that selects among the questions of its training data.

A pretrained encoder gives a distribution over topics, and each topic distributes its probability over
its questions by training frequency. A topic is a question's type, or the question itself if the row has no
type. All paraphrases of a type train the same output, so this is more sample-efficient than a decoder.
"""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors.torch import load_model, save_model
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers import AutoModel

from qgkit.api import QgkitError, read_text
from qgkit.api.baselines import TrainingData
from qgkit.api.batch import Batch, Sources
from qgkit.api.hub import enable_checkpointing, load_checkpoint, load_config, save_checkpoint
from qgkit.api.models import Seq2Seq
from qgkit.api.subword_vocabulary import SubwordPassages
from qgkit.api.vocabulary import Source, Vocabulary
from qgkit.api.word_vocabulary import END, START, WordQuestions, Words
from qgkit_plugins.models.bank.question_tree import ROOT, QuestionTree
from qgkit_plugins.models.dropout import apply_dropout, replace_dropout
from qgkit_plugins.models.options import BankOptions

MAX_QUESTIONS = 2000
# Head weights are stored divided by this factor, which multiplies their effective learning rate under Adam.
_HEAD_SCALE = 10
_HEAD_DROPOUT = 0.1
# Replaces -inf for a token of a validation question that is not in the tree, so that the loss is finite.
_UNSEEN_LOG_PROBABILITY = -16.0

Topics = list[dict[str, int]]  # for each topic, the count of each question


class _BankState(NamedTuple):
    log_mass: Tensor  # (P, nodes)
    passage: Tensor  # (R,)
    node: Tensor  # (R,)


class _TopicHead(nn.Module):
    """Computes each topic's logit by attention pooling over the encoder states, with one query per topic."""

    def __init__(self, topic_count: int, hidden_size: int) -> None:
        super().__init__()
        self.attention = nn.Parameter(torch.zeros(topic_count, hidden_size))
        self.evidence = nn.Parameter(torch.zeros(topic_count, hidden_size))
        self.prior = nn.Parameter(torch.zeros(topic_count))

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        with torch.autocast(states.device.type, enabled=False):
            states = apply_dropout(states.float(), _HEAD_DROPOUT, self.training) * _HEAD_SCALE
            weights = (states @ self.attention.T).masked_fill(~mask[..., None], -torch.inf).softmax(1)
            return (weights * (states @ self.evidence.T)).sum(1) + self.prior * _HEAD_SCALE


class QuestionBank(Seq2Seq):
    def __init__(
        self, options: BankOptions, encoder: Any, tokenizer: Any, topics: Topics, pretokenized: bool
    ) -> None:
        super().__init__()
        replace_dropout(encoder)
        for module in (encoder.get_input_embeddings(), getattr(encoder, "pooler", None)):
            if module:
                module.requires_grad_(False)
        self.encoder, self.tokenizer = encoder, tokenizer
        self._metadata = {"topics": topics, "pretokenized": pretokenized}
        words = Words.count((text for topic in topics for text in topic), pretokenized, 1, 10**9)
        questions = WordQuestions(words)
        max_tokens = min(options.max_source_tokens, tokenizer.model_max_length)
        self.vocabulary = Vocabulary(SubwordPassages(tokenizer, max_tokens), questions)
        encoded = [
            [([START, *questions.encode(text), END], count) for text, count in topic.items()]
            for topic in topics
        ]
        self.tree = QuestionTree(encoded, len(words))
        self.head = _TopicHead(len(topics), encoder.config.hidden_size)

    @classmethod
    def build(cls, options: BankOptions, data: TrainingData) -> Self:
        data.require_questions()
        if (distinct_count := len(set(data.questions))) > MAX_QUESTIONS:
            raise QgkitError(
                f"model.name: 'bank' chooses among at most {MAX_QUESTIONS:,} questions, and the data "
                f"has {distinct_count:,} distinct ones. Choose a generative model, such as 't5'."
            )
        counts_by_topic: dict[str, Counter[str]] = defaultdict(Counter)
        for passage in data.passages:
            for reference in passage.references:
                counts_by_topic[reference.type or reference.text][reference.text] += 1
        topics = [dict(question_counts) for question_counts in counts_by_topic.values()]
        config = load_config(options.checkpoint)
        if config.is_encoder_decoder:
            raise QgkitError(
                f"model.checkpoint: 'bank' needs a text encoder, and '{options.checkpoint}' has a decoder."
            )
        # Without this dropout, attention runs in the fused kernel.
        config.attention_probs_dropout_prob = 0.0
        encoder, tokenizer = load_checkpoint(AutoModel, options.checkpoint, config=config)
        SubwordPassages.add_labels(tokenizer, encoder, data.labels)
        model = cls(options, encoder, tokenizer, topics, data.pretokenized)
        model._initialize_head(topics)
        return model

    @torch.no_grad()
    def _initialize_head(self, topics: Topics) -> None:
        """Initialize each topic from the mean embedding of its questions, which helps rare topics most."""
        codec, directions = self.vocabulary.passages, []
        for topic in topics:
            sources = Sources.collate(
                [codec.encode(Source(text)) for text in topic], codec.pad_id, self.encoder.device
            )
            summed = (self._encode_sources(sources) * sources.layout.mask[..., None]).sum(1)
            directions.append(normalize(summed).sum(0))
        unit_directions = normalize(torch.stack(directions))
        for weight in (self.head.attention, self.head.evidence):
            weight.copy_(0.5 * normalize(unit_directions - unit_directions.mean(0)) / _HEAD_SCALE)
        self.head.prior.copy_(torch.tensor([sum(topic.values()) for topic in topics]).log() / _HEAD_SCALE)

    def save(self, directory: Path) -> None:
        save_checkpoint(self.encoder, self.tokenizer, directory)
        save_model(self.head, str(directory / "head.safetensors"))
        (directory / "questions.json").write_text(json.dumps(self._metadata))

    @classmethod
    def load(cls, options: BankOptions, directory: Path) -> Self:
        encoder, tokenizer = load_checkpoint(AutoModel, str(directory))
        model = cls(options, encoder, tokenizer, **json.loads(read_text(directory / "questions.json")))
        load_model(model.head, directory / "head.safetensors")
        return model

    def enable_gradient_checkpointing(self) -> None:
        enable_checkpointing(self.encoder)

    def forward(self, batch: Batch) -> Tensor:
        node = torch.full_like(batch.passages.group, ROOT)
        path = [node := self.tree.child[node, tokens] for tokens in batch.questions.pad(batch.inputs).T]
        nodes = batch.questions.unpad(torch.stack(path, dim=1))
        return self.tree.compute_logits(
            self._compute_log_mass(batch.sources, _UNSEEN_LOG_PROBABILITY), batch.packed.group, nodes
        )

    def start(self, sources: Sources) -> _BankState:
        passage = torch.arange(len(sources.ids), device=sources.ids.device)
        return _BankState(
            self._compute_log_mass(sources, -torch.inf), passage, torch.full_like(passage, ROOT)
        )

    def step(self, state: _BankState, tokens: Tensor) -> tuple[Tensor, _BankState]:
        state = state._replace(node=self.tree.child[state.node, tokens])
        return self.tree.compute_logits(*state), state

    def select(self, state: _BankState, rows: Tensor) -> _BankState:
        return _BankState(state.log_mass, state.passage[rows], state.node[rows])

    def _encode_sources(self, sources: Sources) -> Tensor:
        return self.encoder(input_ids=sources.ids, attention_mask=sources.layout.mask.long())[0]

    def _compute_log_mass(self, sources: Sources, floor: float) -> Tensor:
        return self.tree.compute_log_mass(
            self.head(self._encode_sources(sources), sources.layout.mask), floor
        )
