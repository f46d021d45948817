"""From passages to ranked questions, with a trained model."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import batched, islice
from typing import Any

import attrs

from qgkit.api.baselines import Baseline
from qgkit.data.passages import Passage, Prediction, Question
from qgkit.data.records import ColumnNames
from qgkit.decoding.filtering import QuestionFilter
from qgkit.decoding.inputs import convert_passages, select_input_fields
from qgkit.decoding.meanings import MeaningIndex
from qgkit.decoding.options import DecodeOptions
from qgkit.decoding.ranking import Candidates, Ranker
from qgkit.decoding.sources import ContextualPassage, PromptOverflowError, SourceBuilder, attach_context
from qgkit.errors import QgkitError
from qgkit.fields import RowLike
from qgkit.memory import translate_memory_errors
from qgkit.options import structure_options, unstructure_options
from qgkit.rules.ruleset import RuleFiles, RuleSet
from qgkit.text.words import is_word_character, split_words
lazy from qgkit.cuda_graphs import GraphRunner
lazy from qgkit.decoding.constraints import ConstraintCompiler
lazy from qgkit.decoding.search import Search, SearchRequest
lazy from qgkit.devices import get_default_device, prepare_for_search

MAX_PASSAGE_CHARACTERS = 1_000_000
_CHUNK_SIZE = 512  # passages


@attrs.define(slots=False)
class Generator:
    _load_model: Callable[[], Any]  # called on first use, so that invalid arguments are reported first
    reader: SourceBuilder
    rules: RuleSet
    decode: DecodeOptions
    ranker: Ranker
    precision: str = "auto"
    columns: ColumnNames = attrs.field(factory=ColumnNames)  # of the training data
    _compilers: dict[tuple, Any] = attrs.field(factory=dict, init=False)
    _search_factories: dict[str, Any] = attrs.field(factory=dict, init=False)  # by precision; at most one
    # Tokenizers, compiled rules and CUDA graphs are stateful, so concurrent calls are serialized.
    _lock: Any = attrs.field(factory=threading.Lock, init=False)

    @property
    def meanings(self) -> MeaningIndex:
        return self.ranker.meanings

    def generate(
        self,
        passages: Iterable[RowLike | Passage] | RowLike | Passage,
        count: int | None = None,
        rules: RuleFiles = (),
        **decode: Any,
    ) -> list[Prediction]:
        """Return a prediction for each passage. `rules` adds rule files; `decode` takes `[decode]` keys."""
        if count is not None:
            decode["count"] = count
        rows = convert_passages(passages, self.get_input_columns(rules))
        return list(self.stream(attach_context(rows), rules, **decode))

    def get_input_columns(self, rules: RuleFiles = ()) -> ColumnNames:
        """Return the columns of an input: the fields are those of the template and of the hard rules."""
        with self._lock:
            field_names = self._get_field_names(self.rules.extend_hard_rules(rules))
        return attrs.evolve(self.columns, fall_back_to_defaults=True, fields=field_names)

    def stream(
        self, passages: Iterable[ContextualPassage], rules: RuleFiles = (), /, **decode: Any
    ) -> Iterator[Prediction]:
        """As `generate`, in order and in constant memory."""
        options = structure_options(DecodeOptions, unstructure_options(self.decode) | decode, "decode")
        with self._lock:
            hard_rules = self.rules.extend_hard_rules(rules)
        for chunk in batched(passages, _CHUNK_SIZE, strict=False):
            with self._lock, translate_memory_errors():
                predictions = self._predict_chunk(chunk, options, hard_rules)
            yield from predictions

    def _get_field_names(self, hard_rules: RuleSet) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.reader.template.field_names, *sorted(hard_rules.field_names)]))

    @cached_property
    def _model(self) -> Any:
        return self._load_model()

    def _get_search_factory(self, options: DecodeOptions) -> Callable[..., Search]:
        precision = self.precision if options.precision == "auto" else options.precision
        if precision not in self._search_factories:
            if self._search_factories:  # preparation is lossy, so another precision needs the stored weights
                self._search_factories.clear()
                del self._model
            dtype = prepare_for_search(self._model, precision)
            graph_runner = GraphRunner() if get_default_device().type == "cuda" else None
            self._search_factories[precision] = partial(
                Search, self._model, dtype=dtype, graph_runner=graph_runner
            )
        return self._search_factories[precision]

    def _predict_chunk(
        self, chunk: Sequence[ContextualPassage], options: DecodeOptions, hard_rules: RuleSet
    ) -> list[Prediction]:
        for passage, _ in chunk:
            if len(passage.text) > MAX_PASSAGE_CHARACTERS:
                raise QgkitError(
                    f"The passage {passage.text[:40]!r}... has {len(passage.text):,} characters; "
                    f"the limit is {MAX_PASSAGE_CHARACTERS:,}. Split it, or use `qgkit faq` for a policy."
                )
        format_text = cache(partial(_format_text, self.reader.preprocessor.format_question))
        question_filter = QuestionFilter(format_text, hard_rules)
        has_text = [any(split_words(character) for character in passage.text) for passage, _ in chunk]
        # A field that only a soft rule uses must affect neither sampling nor ranking.
        field_names = self._get_field_names(hard_rules)
        inputs = [item._replace(passage=select_input_fields(item.passage, field_names)) for item in chunk]
        nonempty = [item for item, is_kept in zip(inputs, has_text, strict=True) if is_kept]
        if isinstance(self._model, Baseline):
            results = self._propose_candidates(nonempty, question_filter)
        else:
            results = self._search_candidates(nonempty, options, hard_rules, question_filter)
        candidates = [
            next(results) if each else Candidates(reason="The passage is empty.") for each in has_text
        ]
        rows = [passage.row for passage, _ in inputs]
        ranked = self.ranker.rank_candidates(
            [each.questions for each in candidates], options, rows, question_filter.is_valid
        )
        return [
            Prediction(passage, tuple(questions), _explain_result(questions, each, options, hard_rules))
            for (passage, _), questions, each in zip(chunk, ranked, candidates, strict=True)
        ]

    def _propose_candidates(
        self, chunk: list[ContextualPassage], question_filter: QuestionFilter
    ) -> Iterator[Candidates]:
        proposals = self._model.propose([self.reader.build_source(p.row, before) for p, before in chunk])
        for (passage, _), proposed in zip(chunk, proposals, strict=True):
            texts = question_filter.accept_texts(
                [each.text for each in proposed], [passage.row] * len(proposed)
            )
            scores = ((text, each.score) for text, each in zip(texts, proposed, strict=True) if text)
            yield Candidates(_sum_scores(scores))

    def _search_candidates(
        self,
        chunk: list[ContextualPassage],
        options: DecodeOptions,
        hard_rules: RuleSet,
        question_filter: QuestionFilter,
    ) -> Iterator[Candidates]:
        groups = self.reader.encode_windows(self._model.vocabulary.passages, chunk)
        requests = [
            SearchRequest(source, passage.row)
            for (passage, _), sources in zip(chunk, groups, strict=True)
            if not isinstance(sources, PromptOverflowError)
            for source in sources
        ]
        compiler = self._get_compiler(hard_rules, requests) if hard_rules else None
        search = self._get_search_factory(options)(options, compiler, question_filter)
        results = iter(search.find_candidates(requests))
        for sources in groups:
            if isinstance(sources, PromptOverflowError):
                yield Candidates(reason=str(sources))
                continue
            windows = list(islice(results, len(sources)))
            # A question's score for a long passage is its mean over the windows.
            scores = ((q.text, q.score / len(windows)) for window in windows for q in window.questions)
            yield Candidates(
                _sum_scores(scores),
                windows[0].reason,
                {*window.truncated for window in windows},
                all(source.is_unknown for source in sources),
            )

    def _get_compiler(self, hard_rules: RuleSet, requests: Sequence[SearchRequest]) -> ConstraintCompiler:
        words = frozenset({*request.source.words for request in requests if self._model.copies_words})
        if (key := (hard_rules.to_source(), words)) not in self._compilers:
            self._compilers = {key: ConstraintCompiler(hard_rules, self._model.vocabulary.questions, words)}
        return self._compilers[key]


def _format_text(format_question: Callable[[str], str], raw_text: str) -> str | None:
    """Return the question as users see it, or None if it has no word."""
    text = format_question(raw_text)
    return text if any(map(is_word_character, text)) else None


def _sum_scores(scores: Iterable[tuple[str, float]]) -> list[Question]:
    totals: dict[str, float] = defaultdict(float)
    for text, score in scores:
        totals[text] += score
    return [Question(text, min(score, 1.0)) for text, score in totals.items()]


def _explain_result(
    questions: Sequence[Question], candidates: Candidates, options: DecodeOptions, hard_rules: RuleSet
) -> str | None:
    """Return a prediction's `reason`: why it has too few questions, or why they are unreliable."""
    reasons = []
    if not questions:
        condition = f" that satisfies the hard rules ({', '.join(hard_rules.names)})" if hard_rules else ""
        reasons.append(candidates.reason or f"The model generated no question{condition}.")
    elif len(questions) < options.count:
        reasons.append(
            f"The model's {len(candidates.questions)} candidate(s) have only "
            f"{len(questions)} different meaning(s)."
        )
    if any(question.text in candidates.truncated for question in questions):
        reasons.append(f"A question reached decode.max_tokens = {options.max_tokens}, and may be truncated.")
    if candidates.is_source_unknown:
        reasons.append(
            "No word of the passage is in the model's vocabulary, so the questions are unrelated to it."
        )
    return " ".join(reasons) or None
