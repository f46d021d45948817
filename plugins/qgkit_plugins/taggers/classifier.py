"""Tagging with a Hugging Face token classifier."""

import re
from bisect import bisect_right
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path

import torch
from transformers import AutoModelForTokenClassification

from qgkit.api import Checkpoint, Mention, QgkitError, locate_words
from qgkit.api.hub import get_process_device, load_checkpoint, load_config, save_checkpoint
from qgkit_plugins.taggers import ClassifierOptions
from qgkit_plugins.taggers.labels import normalize_label

MAX_WINDOW_TOKENS = 512
# Rules, input tags and preprocessing each tag the same passages.
CACHE_SIZE = 8192


class ClassifierTagger:
    """Each word takes the tag of its first token, so mentions align with the word boundaries of rules."""

    def __init__(self, options: ClassifierOptions) -> None:
        checkpoint = options.checkpoint
        config = load_config(checkpoint)
        # transformers would add a randomly initialized classification head to any other architecture.
        if not any(
            architecture.endswith("ForTokenClassification") for architecture in config.architectures or ()
        ):
            raise QgkitError(
                f"tagger.checkpoint: '{checkpoint}' is not a token classifier. Try dslim/bert-base-NER."
            )
        self._network, self._tokenizer = load_checkpoint(
            AutoModelForTokenClassification, checkpoint, config=config
        )
        if not self._tokenizer.is_fast:
            raise QgkitError(
                f"tagger.checkpoint: '{checkpoint}' has no fast tokenizer, which is required for offsets."
            )
        self._network.eval().to(get_process_device())
        # RoBERTa-based architectures reserve two position embeddings.
        position_count = getattr(config, "max_position_embeddings", MAX_WINDOW_TOKENS + 2) - 2
        self._window_size = min(MAX_WINDOW_TOKENS, self._tokenizer.model_max_length, position_count)
        self._tags = [_parse_tag(config.id2label[index], checkpoint) for index in range(config.num_labels)]
        self._get_cached_mentions = lru_cache(CACHE_SIZE)(self._find_mentions)

    @property
    def labels(self) -> Sequence[str]:
        return tuple(dict.fromkeys(label for _, label in self._tags if label))

    def phrases(self, label: str) -> Collection[str]:
        return ()

    def mentions(self, text: str) -> Sequence[Mention]:
        return self._get_cached_mentions(text)

    def save(self, directory: Path) -> ClassifierOptions:
        save_checkpoint(self._network, self._tokenizer, directory)
        return ClassifierOptions(Checkpoint(str(directory)))

    def _find_mentions(self, text: str) -> tuple[Mention, ...]:
        class_by_end = self._classify_tokens(text)
        token_ends = sorted(class_by_end)
        mentions: list[Mention] = []
        open_label = None
        for word in locate_words(text):
            first_token = bisect_right(token_ends, word.start)
            position, label = (
                self._tags[class_by_end[token_ends[first_token]]]
                if first_token < len(token_ends)
                else ("", None)
            )
            if label and (
                (label == open_label and position in "IEL") or (mentions and word.start < mentions[-1].end)
            ):
                mentions[-1] = mentions[-1]._replace(end=word.end)
            elif label:
                mentions.append(Mention(word.start, word.end, label))
            open_label = label if position in "BI" else None
        return tuple(mentions)

    @torch.inference_mode()
    def _classify_tokens(self, text: str) -> dict[int, int]:
        """Map each token's end offset to its class id, from the window in which it is most central."""
        windows = self._tokenizer(
            text,
            truncation=True,
            max_length=self._window_size,
            stride=self._window_size // 4,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        best_by_end: dict[int, tuple[int, int]] = {}
        for ids, offsets in zip(windows["input_ids"], windows["offset_mapping"], strict=True):
            logits = self._network(input_ids=torch.tensor([ids], device=self._network.device)).logits[0]
            for index, ((start, end), tag) in enumerate(
                zip(offsets, logits.argmax(-1).tolist(), strict=True)
            ):
                edge_distance = min(index, len(ids) - index)
                if start < end and edge_distance > best_by_end.get(end, (-1, 0))[0]:
                    best_by_end[end] = (edge_distance, tag)
        return {end: tag for end, (_, tag) in best_by_end.items()}


def _parse_tag(tag: str, checkpoint: str) -> tuple[str, str | None]:
    """Split a BIO, BIOES or BILOU `tag` into position and label. A bare `PER` is parsed as `I-PER`."""
    if tag == "O":
        return "O", None
    position, label = (tag[0], tag[2:]) if re.match(r"[BIELSU]-", tag) else ("I", tag)
    return position, normalize_label(label, checkpoint)
