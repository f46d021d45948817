import csv
import io
from pathlib import Path

import lxml.html
import pytest

from qgkit.documents.policy import PolicyPassage
from qgkit.faq import policy_comparison
from qgkit.faq.policy_comparison import ComparisonCell, PolicyComparison, render_csv, save_comparison

RELEASED_FAQ = Path(__file__).parent / "stored-faqs" / "released.json"
FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1"]


def build_comparison(text):
    cell = ComparisonCell("answered", [(PolicyPassage(text, text), (0, len(text)))])
    return PolicyComparison([text], {text: [cell]}, {})


@pytest.mark.parametrize("text", FORMULAS)
def test_csv_cell_never_starts_with_formula(text):
    rows = list(csv.reader(io.StringIO(render_csv(build_comparison(text)))))
    assert rows == [["question", f"'{text}"], [f"'{text}", f"answered\n“{text}”\nFrom: {text}"]]


def test_html_escapes_markup(tmp_path):
    text = "<script>alert(1)</script>"
    save_comparison(build_comparison(text), path := tmp_path / "table.html")
    page = lxml.html.fromstring(path.read_text())
    assert not page.xpath("//script")
    assert page.xpath("//table")[0].text_content().count(text) == 4


def test_save_keeps_backup_of_edited_csv(tmp_path):
    for _ in range(2):
        save_comparison(build_comparison("A"), path := tmp_path / "table.csv")
    assert list(tmp_path.iterdir()) == [path]
    path.write_text("My notes")
    save_comparison(build_comparison("A"), path)
    assert (tmp_path / "table.backup-1.csv").read_text() == "My notes"


@pytest.mark.hub
@pytest.mark.slow
def test_compare_policies_reads_each_file_once_and_reports_read_errors(tmp_path, cli, monkeypatch):
    (tmp_path / "acme.md").write_text("## Cookies\n\nWe use cookies to keep you signed in to your account.")
    (tmp_path / "broken.pdf").write_text("Not a PDF")
    (tmp_path / "questions.txt").write_text("Do you use cookies?\nDo you sell my information?")
    read_policy, read_names = policy_comparison.read_policy, []

    def record_read(path, **options):
        read_names.append(path.name)
        return read_policy(path, **options)

    monkeypatch.setattr(policy_comparison, "read_policy", record_read)
    selector_flags = ["--answer-selector-option", "size=small"]
    documents = [tmp_path / "acme.md", tmp_path / "broken.pdf", RELEASED_FAQ]
    result = cli(
        "compare-policies",
        *documents,
        *selector_flags,
        "--questions",
        tmp_path / "questions.txt",
        "--out",
        tmp_path / "out.csv",
    )
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert (result.exit_code, read_names) == (1, ["acme.md", "broken.pdf"])
    assert header == ["question", "acme", "broken", "released"]
    statuses = [[cell.splitlines()[0] for cell in row[1:]] for row in rows]
    assert statuses == [["answered", "error", "not_found"], ["not_found", "error", "answered"]]
    assert rows[0][1].endswith("“We use cookies to keep you signed in to your account.”\nFrom: Cookies")
