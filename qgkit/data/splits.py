"""Training, validation and test passages for an experiment."""

import hashlib
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from difflib import get_close_matches
from itertools import cycle
from pathlib import Path

import attrs

from qgkit.data.datasets import get_dataset_file
from qgkit.data.near_duplicates import cluster_near_duplicates
from qgkit.data.options import DataOptions
from qgkit.data.passages import Passage, Reference
from qgkit.data.reading import group_rows, read_passages
from qgkit.data.rows import ColumnNames, ParallelFiles
from qgkit.data.tables import MissingQuestionsError
from qgkit.errors import QgkitError

logger = logging.getLogger(__name__)

PassagesBySplit = dict[str, list[Passage]]

HELD_OUT_FRACTION = 0.1
MIN_DOCUMENTS = 5
# Test is assigned first, so that it does not depend on whether a validation file is given.
_HELD_OUT_SPLITS = ("test", "valid")


@attrs.frozen
class DataSplits:
    train: list[Passage]
    valid: list[Passage]
    test: list[Passage]

    def compute_digest(self) -> str:
        """Return a hash of the content, independent of the source files."""
        digest = hashlib.sha256()
        for split, passages in enumerate((self.train, self.valid, self.test)):
            for passage in passages:
                references = [(r.text, r.type, r.answers) for r in passage.references]
                # Without fields, the hash equals that of runs that predate them.
                record = [split, passage.text, passage.document, references, *sorted(passage.fields.items())]
                digest.update(json.dumps(record).encode())
        return digest.hexdigest()


def load_splits(
    options: DataOptions, field_names: tuple[str, ...] = (), train_questions_required: bool = True
) -> DataSplits:
    """`field_names` are the fields in use. They do not affect which passages a split has."""
    splits: PassagesBySplit = {} if options.has_training_data else {"train": [], "valid": []}
    for split in ("train", "valid", "test"):
        own_source = getattr(options, split)
        if source := own_source or get_dataset_file(options.name, split):
            columns = attrs.evolve(options.columns if own_source else ColumnNames(), fields=field_names)
            questions_required = {
                "train": train_questions_required,
                "valid": any(passage.references for passage in splits.get("train", ())),
                "test": False,
            }
            splits[split] = _read_split(source, columns, questions_required[split])
    pooled = [passage for passages in splits.values() for passage in passages]
    _validate_optional_columns(options, pooled)
    seed = options.split_seed
    if options.split == "passage":
        splits = _split_passages(group_rows(pooled), _HELD_OUT_SPLITS, seed, by_document=False)
    elif options.split == "row":
        splits = _split_by_row(pooled, seed)
    elif missing_splits := [split for split in _HELD_OUT_SPLITS if split not in splits]:
        splits |= _split_passages(splits["train"], missing_splits, seed, by_document=True)
    if options.even_wordings:
        splits["train"] = _balance_paraphrases(splits["train"])
    return DataSplits(
        **{
            split: _sample_subset(passages, getattr(options, f"max_{split}_passages"), seed)
            for split, passages in splits.items()
        }
    )


def _read_split(
    source: Path | ParallelFiles, columns: ColumnNames, questions_required: bool
) -> list[Passage]:
    """Read the rows that have a question, or every passage if no row has one and that is allowed."""
    try:
        return read_passages(source, columns)
    except MissingQuestionsError:
        if questions_required:
            raise
    passages = read_passages(source, columns, questions_required=False)
    name = columns.names["question"][0]
    # A misspelled column would otherwise go unnoticed.
    if similar_names := get_close_matches(name, passages[0].metadata, n=1, cutoff=0.8):
        logger.warning(
            "%s: the column '%s' is not read as questions. Name it '%s'.", source, similar_names[0], name
        )
    logger.info("%s has no '%s', so it is read as passages alone.", source, name)
    return passages


def _validate_optional_columns(options: DataOptions, passages: list[Passage]) -> None:
    """Reject a misspelled name of an optional column, which would otherwise be ignored."""
    has_values = {
        "document": any(passage.document for passage in passages),
        "type": any(
            "type" in passage.metadata or any(reference.type for reference in passage.references)
            for passage in passages
        ),
    }
    for field, name in options.columns.overrides.items():
        if not has_values.get(field, True):
            raise QgkitError(
                f"data.{field}_column: no row has a '{name}'. Correct the name, or remove the key."
            )


def _balance_paraphrases(passages: list[Passage]) -> list[Passage]:
    """Assign each type's distinct wordings to its rows round-robin, to equalize their frequencies."""
    wordings: dict[str, dict[str, None]] = defaultdict(dict)
    for reference in (reference for passage in passages for reference in passage.references):
        if reference.type:
            wordings[reference.type][reference.text] = None
    wording_cycles = {type: cycle(texts) for type, texts in wordings.items()}

    def assign_paraphrase(reference: Reference) -> Reference:
        return (
            attrs.evolve(reference, text=next(wording_cycles[reference.type]))
            if reference.type
            else reference
        )

    return [
        attrs.evolve(passage, references=tuple(map(assign_paraphrase, passage.references)))
        for passage in passages
    ]


def _sort_by_hash[Key: Hashable](keys: Iterable[Key], seed: object) -> list[Key]:
    """Shuffle deterministically, independent of row order and of the Python version."""
    return sorted(keys, key=lambda key: hashlib.sha256(json.dumps([seed, key]).encode()).digest())


def _assign_splits(
    passages: list[Passage], keys: Sequence[Hashable], held_out: Sequence[str], seed: int
) -> PassagesBySplit | None:
    """Assign about a tenth to each split in `held_out`, grouping equal keys; `None` if infeasible."""
    group_sizes = Counter(keys)
    target_count = max(1, round(HELD_OUT_FRACTION * len(passages)))
    order = _sort_by_hash(group_sizes, seed)
    split_by_key: dict[Hashable, str] = {}
    for split in held_out:
        held_out_count = 0
        for key in order:
            if (
                held_out_count < target_count
                and key not in split_by_key
                and held_out_count + group_sizes[key] <= 2.5 * target_count
            ):
                split_by_key[key] = split
                held_out_count += group_sizes[key]
        if held_out_count < target_count / 2:
            return None
    splits: PassagesBySplit = {split: [] for split in ("train", *held_out)}
    for passage, key in zip(passages, keys, strict=True):
        splits[split_by_key.get(key, "train")].append(passage)
    return splits if splits["train"] else None


def _create_insufficient_data_error(count: int, unit: str) -> QgkitError:
    return QgkitError(
        f"data: {count} {unit} are too few to split for training, validation and test. "
        "Add data, or set data.valid and data.test."
    )


def _split_passages(
    passages: list[Passage], held_out: Sequence[str], seed: int, by_document: bool
) -> PassagesBySplit:
    """Split the distinct texts, so that the rows of one passage stay together."""
    distinct = group_rows(Passage(passage.text, document=passage.document) for passage in passages)
    return {
        split: _filter_by_text(passages, {passage.text for passage in members})
        for split, members in _split_distinct_passages(distinct, held_out, seed, by_document).items()
    }


def _filter_by_text(passages: list[Passage], texts: set[str]) -> list[Passage]:
    return [passage for passage in passages if passage.text in texts]


def _split_distinct_passages(
    passages: list[Passage], held_out: Sequence[str], seed: int, by_document: bool
) -> PassagesBySplit:
    """Split by the coarsest feasible unit: documents, clusters of near duplicates, or distinct texts."""
    texts = [" ".join(passage.text.casefold().split()) for passage in passages]
    clusters = cluster_near_duplicates(texts)
    if by_document:
        first_documents: dict[str, str] = {}
        documents = [
            first_documents.setdefault(cluster, (passage.document or cluster).casefold())
            for passage, cluster in zip(passages, clusters, strict=True)
        ]
        has_enough = len(set(documents)) >= MIN_DOCUMENTS
        if has_enough and (splits := _assign_splits(passages, documents, held_out, seed)):
            return splits
        logger.info("The documents are too few or too uneven to hold some out, so the split is by passage.")
    if splits := _assign_splits(passages, clusters, held_out, seed):
        return splits
    if splits := _assign_splits(passages, texts, held_out, seed):
        logger.warning("Most passages are near duplicates of each other, so no split can separate them.")
        return splits
    raise _create_insufficient_data_error(len(set(texts)), "distinct passage(s)")


def _split_by_row(passages: list[Passage], seed: int) -> PassagesBySplit:
    rows = [row for passage in passages for row in _ungroup_rows(passage)]
    if splits := _assign_splits(rows, range(len(rows)), _HELD_OUT_SPLITS, seed):
        return {split: group_rows(members) for split, members in splits.items()}
    raise _create_insufficient_data_error(len(rows), "row(s)")


def _ungroup_rows(passage: Passage) -> list[Passage]:
    has_aligned_ids = len(passage.ids) == len(passage.references)
    return [
        attrs.evolve(
            passage,
            references=(reference,),
            ids=passage.ids[index : index + 1] if has_aligned_ids else passage.ids,
            metadata=reference.fields,
        )
        for index, reference in enumerate(passage.references)
    ] or [passage]


def _sample_subset(passages: list[Passage], limit: int | None, seed: int) -> list[Passage]:
    if limit is None:
        return passages
    texts = _sort_by_hash({passage.text for passage in passages}, ("subset", seed))
    return _filter_by_text(passages, set(texts[:limit]))
