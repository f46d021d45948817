import time

import attrs
import pytest

from qgkit.documents.policy import PolicyPassage
from qgkit.documents.reading import read_policy
from qgkit.faq.entries import Entry, Faq, Quotation
from qgkit.faq.layout import find_quotation_span
from qgkit.faq.quoting import expand_to_required_context

ROWS = [
    ("Collection", "What information do you collect about me?", "We collect the following"),
    ("Collection", "Do you collect my location?", "Each bike reports"),
    ("Use", "How do you use my information?", "We use your information to"),
    ("Use", "Is my information used to train AI models?", "train AI models"),
    ("Sharing and sale", "Who do you share my information with?", "We share your information only"),
    ("Sharing and sale", "Do you sell my information?", "We do not sell"),
    ("Retention", "How long do you keep my information?", "We keep your account details"),
    ("Retention", "When do parking photos expire?", "Parking photos are kept"),
    ("Rights", "Can I see the information you hold about me?", "You can download"),
    ("Rights", "Can I delete my information?", "You can delete your account"),
    ("Age", "Do you collect information from children?", "We do not knowingly"),
    ("Changes", "How will I know if this policy changes?", "significant change"),
]


@pytest.fixture(scope="session")
def build_faq():
    """Return a function that builds a FAQ without models, from (topic, question, snippets) rows.

    The first snippet locates the answer, and all of them locate the answer candidates.
    """

    def build_from_snippets(policy_path, rows, **fields):
        policy = read_policy(policy_path)

        def quote_snippet(snippet):
            index, passage = next(pair for pair in enumerate(policy.passages) if snippet in pair[1].text)
            return Quotation(
                index,
                passage.text[
                    slice(*expand_to_required_context(passage, find_quotation_span(passage, snippet)))
                ],
            )

        candidates = {question: tuple(map(quote_snippet, snippets)) for _, question, *snippets in rows}
        entries = tuple(
            Entry(question, "", 0, topic=topic).replace_quotations(candidates[question][:1])
            for topic, question, *_ in rows
        )
        return Faq(
            title=policy.title,
            entries=entries,
            answer_candidates=candidates,
            passages=policy.passages,
            **fields,
        )

    return build_from_snippets


@pytest.fixture(scope="session")
def faq(build_faq, sample_policy):
    faq = build_faq(sample_policy, ROWS, confirmed_unanswered=("Do you run credit checks?",))
    items = [f"Supplier {number} maintains the racks of district {number}." for number in range(60)]
    long_list = PolicyPassage("\n• ".join(["These are our suppliers:", *items]), "Suppliers")
    row = PolicyPassage("Record: Helmet size\nDuration: One week", "Records", row=True)
    index = len(faq.passages)
    entries = (
        Entry("Which suppliers are there?", long_list.text, index),
        Entry("Who looks after district 55?", items[55], index),
        Entry("What about helmets?", row.text, index + 1),
    )
    return attrs.evolve(faq, entries=faq.entries + entries, passages=(*faq.passages, long_list, row))


@pytest.fixture(scope="session")
def page_url(faq, tmp_path_factory):
    faq.save(path := tmp_path_factory.mktemp("page") / "faq.html")
    return path.as_uri()


@pytest.fixture(scope="session")
def wait_until():
    def poll_condition(condition, timeout=60):
        deadline = time.monotonic() + timeout
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the condition is still false after {timeout} s")
            time.sleep(0.05)

    return poll_condition
