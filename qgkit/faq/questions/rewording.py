"""Converts a policy's statements and headings to questions, with templates.

"We use CAPTCHA to stop spam" gives "Why do you use CAPTCHA?". Such a question adds no claim of its own.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache

from qgkit.faq.questions.standard import load_standard_questions
from qgkit.text.discourse import NEGATION, RUN_IN_LABEL
from qgkit.text.stemming import stem_word
from qgkit.text.words import split_words

_VERBS = (
    "use|collect|store|keep|retain|log|record|process|share|send|receive|ask for|scan|track|monitor|sell"
    "|access|read|disclose|show|run|verify|review|set|obtain|create|require|engage in|combine|allow"
)
_NAME = r"(?!(?:This|These|That|It|They|The|You|Our|Your|Some|Such|Each|If|When|Who|Which|A|An)\b)[A-Z\d]\w+"
_COMPANY = rf"(?P<who>[Ww]e|{_NAME}(?: [A-Z]\w+)?)"
_ADVERBS = r"(?: (?:also|only|generally|currently|automatically|sometimes|knowingly))*"
_WORD = r"[\w’'/&-]+(?:\.\w+)*"
_PHRASE = rf"{_WORD}(?: {_WORD}){{0,10}}?"
_SENTENCE_ADVERBIAL = re.compile(
    r"(?:In addition|Additionally|Also|However|By default|Further(?:more)?|From time to time|Where applicable"
    r"|In some (?:cases|regions)|Depending on [^,]{3,40}|For (?:most|some|all) of [^,]{3,30}), "
)
_CLAUSE_END = r"(?=\.?$|;| \(|,? (?:unless|except|without|other than|but|nor|so|because)\b)"
_PURPOSE = (
    r"(?=(?: from time to time)? (?:in order to|so that|so we|because|for (?:the )?purposes? of"
    r"|for \w+(?: and \w+)?(?: \w+)? purposes|to (?:help|provide|improve|understand|prevent|protect|detect"
    r"|mitigate|enable|ensure|measure|analy[sz]e|keep|make|deliver|serve|send|verify|remember|show"
    r"|personali[sz]e|determine|identify|process|let|allow|offer|set|create|support|track|monitor|notify"
    r"|respond|better|give|approximate|find|check|fix))\b)"
)

# Each row is a statement pattern, a question template, and the priority of the resulting question.
_STATEMENT_TEMPLATES = [
    (re.compile(statement), question, priority)
    for statement, question, priority in [
        (
            rf"{_COMPANY}(?: will| may)?{_ADVERBS} (?P<verb>keep|retain|store)s? (?P<what>{_PHRASE})"
            r"(?= (?:for (?:up to |about |at least |a (?:period|maximum) of )?\w+ (?:hour|day|week|month"
            r"|year)|until|(?:for )?as long as))",
            "How long {do} {who} {verb} {what}?",
            1.0,
        ),
        (
            rf"(?P<what>[A-Z]{_PHRASE}) (?P<be>is|are) (?:kept|retained|stored)(?= (?:for (?:up to )?\w+ "
            r"(?:hour|day|week|month|year)|until))",
            "How long {be} {what} kept?",
            1.0,
        ),
        (
            rf"{_COMPANY}{_ADVERBS} (?:do(?:es)?(?: not|n['’]t)|never|will (?:not|never)|won['’]t){_ADVERBS}"
            rf" (?P<verb>{_VERBS})s? (?P<what>{_PHRASE}){_CLAUSE_END}",
            "{do} {who} {verb} {what}?",
            1.0,
        ),
        (
            rf"{_COMPANY}{_ADVERBS} (?P<verb>{_VERBS})(?:e?s)? (?P<what>{_PHRASE}){_PURPOSE}",
            "Why {do} {who} {verb} {what}?",
            0.9,
        ),
        (
            rf"{_COMPANY} may{_ADVERBS} (?P<verb>{_VERBS}) (?P<what>{_PHRASE}){_PURPOSE}",
            "Why might {who} {verb} {what}?",
            0.75,
        ),
        (
            rf"(?P<when>If|When) you (?:choose to |elect to )?(?P<act>{_PHRASE}), (?:we|{_NAME})"
            rf"(?: may| will)?{_ADVERBS} (?P<verb>collect|receive|record|store|log|ask for)s?\b",
            "What do you {verb} {when} I {act}?",
            0.9,
        ),
        (
            r"(?P<when>If|When) you (?:(?:choose|elect|decide) to )?(?!have|are|would|wish|want|need|believe)"
            rf"(?P<act>{_PHRASE}), (?:we|you|your|it|the|{_NAME})\b(?![^,.]*, (?:and|or)\b)"
            r"(?! should|.*\bgoverned)(?=.*\b(?:information|data|content|address|delete|keep|access|send)\b)",
            "What happens {when} I {act}?",
            0.8,
        ),
        (
            rf"You (?:can|may){_ADVERBS}(?: always)? (?:choose to )?(?P<act>{_PHRASE})(?: at any time)?"
            r"(?= (?:by \w+ing|via|through|(?:in|from|under) (?:\w+ ){0,3}(?:[Ss]ettings|[Pp]references)))",
            "How can I {act}?",
            0.9,
        ),
        (
            rf"You (?:can|have the option to){_ADVERBS} (?P<act>{_PHRASE})(?=\.$| at any time)",
            "Can I {act}?",
            0.7,
        ),
    ]
]
_DATA_CATEGORY = re.compile(r"(?!Other|Your)((?:[\w-]+ ){1,3}(?:data|information))\W*", re.I)
_LISTED_PURPOSE = re.compile(
    rf"[Tt]o (\w+ {_PHRASE})(?=[.;]?$|,? (?:including|such as|for example|like)\b| \()"
)
_USE_HEADING = re.compile(r"\bhow\b.*\buse", re.I)
_COLLECTION_VERB = re.compile(r"\b(collect|receive|gather|log|record)s?\b")
_SECTION_NUMBER = re.compile(r"^(\d+\w?(\.\d+)*|[IVX]+|[A-Z])[.):] |^\d+(\.\d+)* ")
_GENERIC_HEADING = re.compile(
    r"^(?!.*\w$)|\b(we|you|us|your|our|how|what|when|where|why|is|are|to|from|for|with|at|other|introduction"
    r"|overview|summary|general|definitions?|scope|about|applicability|contents|policy|notices?|statement"
    r"|list|miscellaneous|purposes?|note|disclosures?|specific|additional)\b|[:()]",
    re.I,
)
# A phrase that matches this depends on the rest of its sentence, so it cannot be a question's subject.
_UNRESOLVED_REFERENCE = re.compile(
    r"\b(this|these|those|such|that|it|its|they|them|their|here|above|below|following|certain|same|otherwise"
    r"|so|also|which|who|both|either|further|additional|not|has|is|are|will|may|if|other|just|able|behalf"
    r"|reasonabl\w+|appropriate|necessary|express|^(?:re)?view|^be|^read|^learn|^find|^see)\b|\b(of|to|and|or"
    r"|the|a|an|in)$",
    re.I,
)
_GENERIC_WORDS = (
    "all product visit interact various many general basic usage vendors technical require individual"
)
_PRONOUN_SWAPS = {
    "we": "you",
    "us": "you",
    "our": "your",
    "ours": "yours",
    "your": "my",
    "yourself": "myself",
}
_BEFORE_SUBJECT = r"if|when|how|what|where|while|whether|before|after|once|and|or|data|information|\w+[^s]s"


def convert_statement_to_questions(
    sentence: str, heading: str, proper_nouns: set[str]
) -> Iterator[tuple[str, float]]:
    """Yield questions that `sentence` answers, each with a priority from 0 to 1."""
    sentence = sentence.partition("\n")[0]  # of a table row, the first cell
    while label := RUN_IN_LABEL.match(sentence):
        sentence = sentence[label.end() :]
        category = _DATA_CATEGORY.fullmatch(label[0])
        if (
            category
            and _extract_specific_stems(category[1])
            and _COLLECTION_VERB.search(sentence)
            and not NEGATION.search(sentence)
        ):
            yield f"What {_lowercase_heading(category[1], proper_nouns)} do you collect?", 0.72
    purpose = _LISTED_PURPOSE.match(sentence)
    if (
        purpose
        and _USE_HEADING.search(heading)
        and _extract_specific_stems(purpose[1])
        and not _UNRESOLVED_REFERENCE.search(purpose[1])
    ):
        yield f"Do you use my data to {_swap_grammatical_person(purpose[1])}?", 0.7
    if adverbial := _SENTENCE_ADVERBIAL.match(sentence):
        sentence = sentence[adverbial.end()].upper() + sentence[adverbial.end() + 1 :]
    for statement, template, priority in _STATEMENT_TEMPLATES:
        if not (match := statement.match(sentence)):
            continue
        parts = match.groupdict()
        subject = parts.get("what") or parts["act"]
        if _UNRESOLVED_REFERENCE.search(subject) or not (
            specific_word_count := min(len(_extract_specific_stems(subject)), 2)
        ):
            continue
        is_first_person = parts.get("who", "we").lower() == "we"
        if not (is_first_person or parts["who"].split()[-1] in proper_nouns):
            continue
        if "be" in parts and not subject[1].isupper():
            subject = subject[0].lower() + subject[1:]
        parts |= dict.fromkeys(("what", "act"), _swap_grammatical_person(subject))
        parts |= {"who": "you" if is_first_person else parts["who"], "when": parts.get("when", "").lower()}
        question = template.format(do="do" if is_first_person else "does", **parts)
        yield question[0].upper() + question[1:], priority * (0.8 + 0.1 * specific_word_count)
        return


def convert_heading_to_question(heading: str, proper_nouns: set[str]) -> tuple[str, float] | None:
    """Return the question that the section under `heading` answers and its priority, if there is one."""
    heading = _SECTION_NUMBER.sub("", heading)
    words = _lowercase_heading(heading, proper_nouns)
    if not _extract_specific_stems(heading) or len(heading.split()) > 14:
        return None
    if heading.endswith("?") and len(heading.split()) > 3:
        is_reader_perspective = re.search(r"\b(I|[Mm]y|me)\b", heading) or not re.search(
            r"\b(we|our|your)\b", words
        )
        question = words if is_reader_perspective else _swap_grammatical_person(words)
        return question[0].upper() + question[1:], 1.0
    if words.startswith("to ") and "," not in words:
        return f"How is my data used {_swap_grammatical_person(words)}?", 0.8
    if _GENERIC_HEADING.search(words) or not 1 < len(words.split()) <= 7:
        return None
    return f"What does the policy say about {words}?", 0.7


def find_proper_nouns(text: str) -> set[str]:
    """Return the words that are capitalized in mid-sentence, such as the company's name."""
    counts = Counter(re.findall(r"(?<=[a-z,] )[^\W\d]+(?![\w.]*[.@]\w)", text))
    return {word for word, count in counts.items() if count > 3 * counts[word.lower()]}


def _lowercase_heading(title: str, proper_nouns: set[str]) -> str:
    """Convert `title` to lower case, except for `proper_nouns` and acronyms."""

    def lowercase_word(match: re.Match[str]) -> str:
        is_title_case = match[0].istitle() or (title.isupper() and len(title) > 8)
        return match[0].lower() if is_title_case and match[0] not in {*proper_nouns, "I"} else match[0]

    return re.sub(r"[^\W\d]+", lowercase_word, title)


def _swap_grammatical_person(text: str) -> str:
    """Replace the policy's "we" with "you", and its "you" with "I" or "me"."""

    def swap_pronoun(match: re.Match[str]) -> str:
        word, before, after = match[0].lower(), text[: match.start()], text[match.end() :]
        if match[0] == "US":
            return match[0]
        if word != "you":
            return _PRONOUN_SWAPS[word]
        is_object = re.search(r"\b(to|for|from|with|about|of|by|on|against)\s$", before) or not after.strip(
            "?"
        )
        follows_opener = re.search(rf"\b({_BEFORE_SUBJECT}|can|do|should|will|may)\s$", before, re.I)
        return "I" if (follows_opener or after[:1] in "'’") and not is_object else "me"

    swapped = re.sub(rf"\b({'|'.join(_PRONOUN_SWAPS)}|you)\b", swap_pronoun, text, flags=re.I)
    return re.sub(r"\bI(?: are|['’]re)\b", "I am", swapped)


def _extract_specific_stems(text: str) -> set[str]:
    """Return the stems of `text` that no standard question or its first example answer has."""
    return _extract_stems(text) - _get_common_stems()


def _extract_stems(text: str) -> set[str]:
    return {stem_word(word) for word in split_words(text) if len(word) > 2}


@cache
def _get_common_stems() -> set[str]:
    texts = (f"{standard.question} {standard.example_answers[0]}" for standard in load_standard_questions())
    return _extract_stems(" ".join([_GENERIC_WORDS, *texts]))
