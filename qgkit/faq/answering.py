"""Turns a question into an entry: filters the candidates, calls the selector and completes its choice."""

from collections.abc import Callable, Iterable, Sequence

from qgkit.api.answer_selectors import AnswerQuery, AnswerSelector
from qgkit.api.text_models import compute_similarities
from qgkit.documents.policy import PolicyPassage
from qgkit.errors import QgkitError
from qgkit.faq.answer_spans import (
    expand_candidate,
    list_short_section_spans,
    merge_spans,
    omits_section_text,
    omits_table_row,
)
from qgkit.faq.candidates import QuotationCandidate, list_candidates, mentions_region_or_audience
from qgkit.faq.entries import OTHER_TOPIC, Entry, Origin, Quotation
from qgkit.faq.questions.standard import StandardQuestion, contains_term, load_standard_questions
from qgkit.faq.quoting import CONCESSION

_MIN_PARAPHRASE_SIMILARITY = 0.85  # at which a question is answered as its nearest standard question
_MIN_OVERRIDING_SIMILARITY = 0.65  # "What if the company is sold?" is not about the sale of data
_MIN_TOPIC_SIMILARITY = 0.6  # for the sum of the question's and the answer's similarities
_MAX_SELECTED_CANDIDATES = 3
_REVIEWER_CANDIDATE_COUNT = 3
_HIGH_RISK_EXTRA_COUNT = 2


def find_nearest_standard_question(question: str) -> tuple[StandardQuestion, float]:
    """Return the most similar standard question, and its cosine similarity to `question`."""
    standards = load_standard_questions()
    (similarities,) = compute_similarities([question], [standard.question for standard in standards])
    return standards[similarities.argmax()], float(similarities.max())


class PolicyAnswerer:
    def __init__(
        self,
        passages: Sequence[PolicyPassage],
        passage_indices: Iterable[int],
        selector: AnswerSelector,
        on_question_done: Callable[[], None] = lambda: None,
    ) -> None:
        self.passages = passages
        self.candidates = list(list_candidates(passages, passage_indices))
        self.best_quotations: dict[str, tuple[Quotation, ...]] = {}  # for each question asked so far
        self._selector, self._on_question_done = selector, on_question_done

    def answer_question(
        self, question: str, origin: Origin, source_candidates: Sequence[QuotationCandidate] | None = None
    ) -> Entry | None:
        """Return None if no answer is found. A generated question is limited to its `source_candidates`."""
        nearest, similarity = find_nearest_standard_question(question)
        standard = nearest if source_candidates is None and similarity >= _MIN_PARAPHRASE_SIMILARITY else None
        examples = nearest.example_answers, nearest.heading
        if standard:
            query = AnswerQuery(standard.question, "standard", *examples, 1.0)
        else:
            query = AnswerQuery(
                question, "team" if source_candidates is None else "other", *examples, similarity
            )
        is_general = not (nearest.regional or mentions_region_or_audience(question))
        pool = self.candidates if source_candidates is None else source_candidates
        if topic_filter := standard or _find_high_risk_topic(question):
            needs_all_audiences = is_general and standard is not None
            pool = [
                candidate for candidate in pool if _is_on_topic(candidate, topic_filter, needs_all_audiences)
            ]
        selected, probability, runners_up = self._select_candidates(query, pool, standard)
        if is_general and selected and not _is_general_clause(selected[0]):
            general_pool = list(filter(_is_general_clause, pool))
            general, general_probability, _ = self._select_candidates(query, general_pool, standard)
            if general:
                selected, probability = [general[0], selected[0]], general_probability
        self._on_question_done()
        self.best_quotations[question] = _list_best_quotations([*selected, *runners_up])
        if not selected:
            return None
        if topic_filter and topic_filter.high_risk:
            selected = _add_contradicting_candidates(selected, runners_up, pool)
        elif standard:
            if is_general:
                selected = list(filter(_is_general_clause, selected)) or selected
            selected += [
                candidate for candidate in pool if contains_term(candidate.sentence, standard.decisive_terms)
            ]
        quotations, partial = self._quote_candidates(selected, runners_up, standard)
        topic = standard.topic if standard else _assign_topic(question, selected[0])
        passage_index, answer, score = quotations[0].passage, quotations[0].text, round(probability, 3)
        return Entry(question, answer, passage_index, score, topic, origin, partial, quotations=quotations)

    def _quote_candidates(
        self,
        selected: Sequence[QuotationCandidate],
        runners_up: Sequence[QuotationCandidate],
        standard: StandardQuestion | None,
    ) -> tuple[tuple[Quotation, ...], bool]:
        """Return the quotations for `selected`, and whether the policy's answer continues beyond them."""
        passages = self.passages
        spans = [span for candidate in selected for span in expand_candidate(passages, candidate, standard)]
        if standard:
            spans += list_short_section_spans(passages, selected[0].passage.headings, standard)
        quotations = merge_spans(passages, spans)
        if standard and standard.broad and omits_section_text(passages, quotations, standard):
            return quotations, True
        return quotations, omits_table_row(passages, quotations, runners_up[:_REVIEWER_CANDIDATE_COUNT])

    def _select_candidates(
        self, query: AnswerQuery, pool: Sequence[QuotationCandidate], standard: StandardQuestion | None
    ) -> tuple[list[QuotationCandidate], float, list[QuotationCandidate]]:
        """Return the selected candidates, the probability that they are correct, and the runners-up."""
        if not pool:
            return [], 0.0, []
        inputs = []
        for candidate in pool:
            quotations = merge_spans(self.passages, expand_candidate(self.passages, candidate, standard))
            inputs.append(
                candidate.create_selector_input("\n".join(quotation.text for quotation in quotations))
            )
        (probabilities,) = self._selector.select_answers([query], inputs)
        if not all(index in range(len(pool)) and 0 <= value <= 1 for index, value in probabilities.items()):
            raise QgkitError(
                f"The answer selector {type(self._selector).__name__} returned {probabilities}. Its keys "
                f"must be indices from 0 to {len(pool) - 1}, and its values probabilities from 0 to 1."
            )
        ranking = sorted(probabilities, key=lambda index: -probabilities[index])
        threshold = self._selector.get_threshold(query)
        count = sum(probabilities[index] >= threshold for index in ranking[:_MAX_SELECTED_CANDIDATES])
        ranked = [pool[index] for index in ranking]
        return ranked[:count], float(max(probabilities.values(), default=0)), ranked[count:]


def _list_best_quotations(ranking: Iterable[QuotationCandidate]) -> tuple[Quotation, ...]:
    quotations: list[Quotation] = []
    for candidate in ranking:
        if not any(candidate.text in quotation.text for quotation in quotations):
            quotations.append(Quotation(candidate.passage_index, candidate.text))
    return tuple(quotations[:_REVIEWER_CANDIDATE_COUNT])


def _find_high_risk_topic(question: str) -> StandardQuestion | None:
    """Return the high-risk standard question whose key term is in `question`, unless another is closer."""
    nearest, similarity = find_nearest_standard_question(question)
    for standard in load_standard_questions():
        is_named = standard.high_risk and contains_term(question, standard.required_terms[0])
        if is_named and (standard is nearest or similarity < _MIN_OVERRIDING_SIMILARITY):
            return standard
    return None


def _is_on_topic(
    candidate: QuotationCandidate, standard: StandardQuestion, needs_all_audiences: bool
) -> bool:
    heading = candidate.passage.headings[-1]
    context = f"{heading}\n{candidate.search_text}"
    sentence = f"{heading}\n{candidate.sentence}" if standard.broad else candidate.sentence
    return (
        standard.matches_topic(sentence, context)
        and not candidate.is_cross_reference
        and not (needs_all_audiences and candidate.is_audience_specific)
    )


def _add_contradicting_candidates(
    selected: Sequence[QuotationCandidate],
    runners_up: Sequence[QuotationCandidate],
    pool: Sequence[QuotationCandidate],
) -> list[QuotationCandidate]:
    """Add the best runners-up and every concession in `pool`. General clauses come first."""
    extras = [candidate for candidate in runners_up if not candidate.passage.row][:_HIGH_RISK_EXTRA_COUNT]
    concessions = [candidate for candidate in pool if CONCESSION.search(candidate.sentence)]
    return sorted([*selected, *extras, *concessions], key=_is_general_clause, reverse=True)


def _is_general_clause(candidate: QuotationCandidate) -> bool:
    return not (candidate.is_regional or candidate.is_audience_specific)


def _assign_topic(question: str, answer: QuotationCandidate) -> str:
    """Return the topic of the standard question whose wording and first example answer are most similar."""
    standards = load_standard_questions()
    (scores,) = compute_similarities([question], [standard.question for standard in standards])
    scores += compute_similarities(
        [answer.search_text], [standard.example_answers[0] for standard in standards]
    )[0]
    return standards[scores.argmax()].topic if scores.max() >= _MIN_TOPIC_SIMILARITY else OTHER_TOPIC
