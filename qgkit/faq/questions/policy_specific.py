"""Questions specific to one policy, each with the candidate that it was derived from."""

from collections.abc import Sequence

from qgkit.faq.candidates import QuotationCandidate
from qgkit.faq.questions.rewording import (
    convert_heading_to_question,
    convert_statement_to_questions,
    find_proper_nouns,
)


def derive_policy_questions(candidates: Sequence[QuotationCandidate]) -> dict[str, QuotationCandidate]:
    """Return questions made from the policy's headings and statements, in descending priority."""
    proper_nouns = find_proper_nouns("\n".join(candidate.sentence for candidate in candidates))
    proposals: dict[str, tuple[float, QuotationCandidate]] = {}
    previous_heading = None
    for candidate in candidates:
        passage = candidate.passage
        if candidate.is_cross_reference or candidate.is_regional:
            continue
        questions = list(convert_statement_to_questions(candidate.sentence, passage.heading, proper_nouns))
        if passage.heading != previous_heading:
            questions += filter(None, [convert_heading_to_question(passage.headings[-1], proper_nouns)])
        previous_heading = passage.heading
        for question, priority in questions:
            proposals.setdefault(question, (priority, candidate))
    ranked = sorted(proposals.items(), key=lambda item: -item[1][0])
    return {question: candidate for question, (_, candidate) in ranked}
