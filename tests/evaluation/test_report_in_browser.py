import itertools

import pytest

from qgkit.data.passages import Passage, Prediction, Question, Reference
from qgkit.evaluation.evaluator import Evaluator
from qgkit.evaluation.options import EvaluateOptions
from qgkit.evaluation.report import ReportSource, render_report
from qgkit.registry import create_plugin
from qgkit.rules.ruleset import RuleSet
from qgkit.tagging import Mention

SETTINGS = """
data = {train = "data/stories.csv"}
model = {name = "t5", checkpoint = "google/flan-t5-small"}
decode = {strategy = "mbr", utility = "meaning"}
"""
RULES = 'rule no_data: not question has "data"\nhard rule asks: question has "?"'
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True}
LOSSES = [40, 3, 2.2, 2.1, 2.06, 2.04, 2.05, 2.07]
TRAINING = {
    "best_epoch": 6,
    "history": [{"epoch": epoch, "valid_perplexity": loss} for epoch, loss in enumerate(LOSSES, 1)],
    "satisfaction": {
        "before": {"no_data": {"satisfaction": 0.58, "low": 0.55, "high": 0.61}},
        "after": {"no_data": {"satisfaction": 0.97, "low": 0.96, "high": 0.98}},
    },
}
SPECIAL_EXAMPLES = {
    110: ("🙂 Acme keeps the user’s café logs.", "Who keeps my data?"),
    111: ("An organization reads the user's curly logs.", "Unrelated words?"),
    112: ("Nothing is asked here.", None),
}


def create_prediction(index):
    text, question = SPECIAL_EXAMPLES.get(
        index, (f"Section {index} explains who keeps logs.", "Who keeps logs?")
    )
    fields = frozendict(skill="feeling" if index % 4 == 0 else "action")
    passage = Passage(text, (Reference("Who keeps logs?"),), fields=fields)
    return Prediction(passage, (Question(question, 0.25),) if question else ())


def find_mentions(text):
    return [Mention(text.index("Acme"), text.index("Acme") + 4, "ORG")] if "Acme" in text else []


def write_report(path, predictions, metrics=("rouge-l",), mentions=find_mentions):
    rules = RuleSet.parse(RULES, create_plugin("tagger", "privacy"))
    with Evaluator(EvaluateOptions(metrics)) as evaluator:
        evaluation = evaluator.evaluate_predictions(predictions, check=rules.check_batch)
    evaluation.metrics["train"] = TRAINING
    path.write_text(render_report(evaluation, ReportSource("first", mentions, rules.rules, SETTINGS)))
    return path.as_uri()


@pytest.fixture(scope="module")
def report_url(tmp_path_factory):
    return write_report(
        tmp_path_factory.mktemp("report") / "report.html", list(map(create_prediction, range(120)))
    )


@pytest.fixture
def page(open_page, report_url):
    return open_page(report_url)


def list_passages(page):
    return page.locator("article > div > p:first-child").all_inner_texts()


def get_special_passages(*indices):
    return [SPECIAL_EXAMPLES[index][0] for index in indices]


def test_heading_and_legends_explain_the_page(page):
    assert page.inner_text("h1") == "t5 (google/flan-t5-small) on stories.csv"
    assert "share in the same order" in page.inner_text("#definitions")
    legend = page.inner_text("#passage-legend")
    assert "probability of asking this in any wording" in legend and "A tag on words such as “acme”" in legend
    assert page.locator("article li small").first.inner_text() == "0.25"


def test_sort_lists_worst_predictions_first_with_scores(page):
    page.select_option("#sort", label="Worst rouge-l first")
    assert list_passages(page)[:3] == get_special_passages(111, 112, 110)
    assert page.locator("article .scores dd").all_inner_texts()[:4] == ["0.0", "0.0", "57.1", "100.0"]
    page.select_option("#sort", label="Best rouge-l first")
    assert list_passages(page)[0].startswith("Section 0 ")


def test_sort_is_reversed_where_lower_is_better(open_page, plugin_metrics, tmp_path):
    predictions = [create_prediction(index) for index in (0, 111, 1)]
    page = open_page(write_report(tmp_path / "report.html", predictions, ("error-rate",)))
    page.select_option("#sort", label="Worst error-rate first")
    assert list_passages(page)[:1] == get_special_passages(111)
    assert "Lower is better" in page.inner_text("#definitions")


def test_questions_have_verdicts_and_violations_can_be_filtered(page):
    assert page.locator("article .verdict").first.inner_text() == "✓ satisfies every rule"
    page.click("text=see violations")
    page.wait_for_selector("article .violated")
    assert list_passages(page) == get_special_passages(110)
    assert page.inner_text("article .verdict") == "✗ violates no_data"
    for verdict, expected in {"violates": 1, "violates:asks": 0, "satisfies": 118, "missing": 1}.items():
        page.select_option("#verdict", verdict)
        assert page.inner_text("#shown") == f"{expected} of 120"


def test_soft_and_hard_rules_are_separate_with_rates_before_and_after(page):
    soft, hard = (" ".join(page.inner_text(f"#{kind}-rules").split()) for kind in ("soft", "hard"))
    assert "learnt" in soft and "no_data 58.0% 55.0% to 61.0% 97.0% 96.0% to 98.0% 99.2%" in soft
    assert "enforced by the search" in hard and "asks" in hard and "no_data" not in hard


def test_curve_marks_kept_epoch_and_resolves_late_epochs(page):
    chart = page.locator("figure", has_text="Validation perplexity")
    boxes = [circle.bounding_box() for circle in chart.locator("circle").all()]
    centers = [(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) for box in boxes]
    marker = chart.locator(".kept").bounding_box()
    assert max(centers, key=lambda center: center[1])[0] == pytest.approx(
        marker["x"] + marker["width"] / 2, abs=1
    )
    assert "kept epoch 6" in chart.text_content() and "Epoch 1 has 40" in chart.text_content()
    assert all(abs(left[1] - right[1]) > 2 for left, right in itertools.pairwise(centers))


def test_search_matches_tags_words_and_either_apostrophe(page):
    queries = {
        "ORG": [110],
        "org": [110],
        "tag:org": [110],
        "organ": [111],
        "url": [],
        "user's": [110, 111],
        "user’s": [110, 111],
        "CAFE data": [110],
        '"acme keeps"': [110],
        '"keeps acme"': [],
        "(": [],
    }
    for query, indices in queries.items():
        page.fill("#search", query)
        assert list_passages(page) == get_special_passages(*indices), query


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
def test_search_while_scrolled_shows_matches_and_survives_back(open_page, report_url, device):
    page = open_page(report_url, **device)
    page.locator("article").nth(49).scroll_into_view_if_needed()
    page.locator("article").nth(60).scroll_into_view_if_needed()
    page.locator("#search").press_sequentially("section 1")
    toolbar = page.locator("search").bounding_box()
    assert page.locator("article").first.bounding_box()["y"] == pytest.approx(toolbar["height"], abs=2)
    expected = list_passages(page)
    page.goto("about:blank")
    page.go_back()
    assert (page.input_value("#search"), list_passages(page)) == ("section 1", expected)
    page.click("#passage-legend a")
    page.wait_for_selector("article mark")
    assert page.inner_text("article mark") == "Acme"
    page.go_back()
    page.wait_for_selector("article mark", state="detached")
    assert (page.input_value("#search"), list_passages(page)) == ("section 1", expected)


def test_scores_by_field_link_to_their_passages(page):
    assert page.locator(".groups tr", has_text="feeling").inner_text().split() == ["feeling", "30", "96.67"]
    page.click(".groups a:text('feeling')")
    page.wait_for_selector("#shown:text('30 of 120')")
    assert set(page.locator("article .fields dd").all_inner_texts()) == {"feeling"}


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
def test_page_fits_a_phone_with_readable_contrast(open_page, report_url, color_scheme):
    page = open_page(f"{report_url}#verdict=violates", color_scheme=color_scheme, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]

    def get_luminance(selector, name):
        color = page.locator(selector).first.evaluate("(node, name) => getComputedStyle(node)[name]", name)
        channels = [(int(value) / 255) ** 2.2 for value in color.removeprefix("rgb(")[:-1].split(",")]
        return 0.2126 * channels[0] + 0.7152 * channels[1] + 0.0722 * channels[2] + 0.05

    background = get_luminance("body", "backgroundColor")
    assert (background < 0.1) == (color_scheme == "dark")
    for selector in ("article p", "article li", "article small", ".violated", ".legend dd", "nav a"):
        low, high = sorted([background, get_luminance(selector, "color")])
        assert high / low >= 4.5, selector


def test_only_visible_examples_are_rendered(page):
    assert page.locator("article").count() == 50 and page.inner_text("#shown") == "120 of 120"
    for index in (49, 99):
        page.locator("article").nth(index).scroll_into_view_if_needed()
        page.locator("article").nth(index + 1).wait_for()
    assert page.locator("article").count() == 120 and page.is_hidden("#more")


def test_user_text_is_never_markup(open_page, tmp_path):
    markup = '</script><!--<script><img src=x>"{{ 1 }}'
    predictions = [
        Prediction(
            Passage(
                f"{markup}{index}",
                (Reference(markup, f"{markup}{index % 2}"),),
                None,
                frozendict({markup: markup}),
            ),
            (Question(markup, 1),),
            markup,
        )
        for index in range(4)
    ]
    page = open_page(
        write_report(tmp_path / "report.html", predictions, mentions=lambda _: [Mention(0, 12, markup)])
    )
    assert list_passages(page)[0] == f"{markup}0" and not page.locator("img").count()
