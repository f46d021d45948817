"""Measures the document readers.

python benchmarks/documents.py extraction DATA/policies
python benchmarks/documents.py convert DATA/policies OUTPUT_DIRECTORY
python benchmarks/documents.py conservation DATA/policies OUTPUT_DIRECTORY [--verbose]
python benchmarks/documents.py large-pdf OUTPUT_DIRECTORY

`convert` needs Linux, Chromium, Playwright and LibreOffice.
"""

import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle, groupby, islice, pairwise
from pathlib import Path

import click
import lxml.html
import pypdfium2
from markdown_it import MarkdownIt
lazy from playwright.sync_api import sync_playwright

from qgkit.documents.policy import LINE
from qgkit.documents.reading import read_policy
from qgkit.text.sentences import find_sentence_spans

DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
CRITICAL_WORD = re.compile(r"not|no|never|cannot|nor|\d+")
LIST_LABEL = re.compile(r"^(\(?(\d{1,3}|[a-z]|[ivx]+)[.)] )+")
SUFFIXES = (".pdf", ".a4.pdf", ".docx")


@click.group()
def main():
    pass


def split_words(text):
    return re.findall(r"\w+", text.lower())


def list_texts(policy):
    """Return the title, the headings and the passages, in document order."""
    texts, previous_headings = [policy.title], []
    for headings, passages in groupby(policy.passages, key=lambda passage: passage.headings):
        texts += [heading for heading in headings if heading not in previous_headings]
        texts += [passage.text for passage in passages]
        previous_headings = headings
    return texts


@main.command("extraction")
@click.argument("policies", type=DIRECTORY)
def measure_extraction(policies):
    """Compare the distinct word pairs of each page in html/ with those of its reference in html-text/."""
    click.echo(
        "| Page | Recall | Precision | Recall, labels ignored | Precision, labels ignored |\n"
        + "|---" * 5
        + "|"
    )
    for page in sorted(policies.glob("html/*.html")):
        markdown = (policies / "html-text" / f"{page.stem}.md").read_text()
        rendered = MarkdownIt().enable("table").render(markdown).replace("<br", " <br")
        reference = lxml.html.fromstring(rendered).text_content()
        expected = set(pairwise(split_words(reference)))
        lines, figures = list_lines(list_texts(read_policy(page))), []
        # Rendering the reference discards the numbers of its ordered lists.
        unlabelled_lines = [
            line if line[:40] in reference else re.sub(r"^\d+\. ", "", line) for line in lines
        ]
        for variant in (lines, unlabelled_lines):
            actual = set(pairwise(split_words(" ".join(variant))))
            figures += [f"{len(actual & expected) / len(pairs):.2%}" for pairs in (expected, actual)]
        click.echo(f"| {page.stem} | {' | '.join(figures)} |")


@main.command("convert")
@click.argument("policies", type=DIRECTORY)
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
def convert_pages(policies, output_directory):
    """Print each page in html/ with Chromium, and convert it to DOCX with LibreOffice, both offline."""
    output_directory.mkdir(parents=True, exist_ok=True)
    pages = sorted(policies.resolve().glob("html/*.html"))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        for page in pages:
            print_page(browser, page, output_directory)
    with tempfile.TemporaryDirectory() as directory:
        for page in pages:
            markup = re.sub(r"(?i)\b(src|srcset|background|poster)=", r"data-\1=", page.read_text())
            Path(directory, page.name).write_text(re.sub(r"(?i)<link\b[^>]*>|url\([^)]*\)", "", markup))
        # `unshare --net` gives LibreOffice no network interface.
        command = [
            "unshare",
            "--map-root-user",
            "--net",
            "soffice",
            "--headless",
            "--infilter=HTML (StarWriter)",
        ]
        command += [
            f"-env:UserInstallation={Path(directory, 'profile').as_uri()}",
            "--convert-to",
            "docx:MS Word 2007 XML",
        ]
        subprocess.run([*command, "--outdir", output_directory, *Path(directory).glob("*.html")], check=True)


def print_page(browser, page, output_directory):
    tab = browser.new_page(java_script_enabled=False, offline=True)
    tab.route(
        "**/*", lambda route: route.continue_() if route.request.url == page.as_uri() else route.abort()
    )
    tab.goto(page.as_uri())
    # Chromium does not print the content of a closed <details>.
    tab.evaluate(
        "document.querySelectorAll('details').forEach(d => { d.removeAttribute('name'); d.open = true })"
    )
    margin = dict.fromkeys(("top", "right", "bottom", "left"), "0.4in")
    tab.pdf(path=output_directory / f"{page.stem}.pdf", margin=margin, display_header_footer=True)
    tab.pdf(path=output_directory / f"{page.stem}.a4.pdf", format="A4", tagged=True)
    tab.close()


def list_lines(texts):
    return [line[2] for text in texts for line in LINE.finditer(text)]


def normalize_words(text):
    return f" {' '.join(split_words(LIST_LABEL.sub('', text)))} "


@main.command("conservation")
@click.argument("policies", type=DIRECTORY)
@click.argument("converted_directory", type=DIRECTORY)
@click.option("--verbose", is_flag=True, help="List each sentence and row that is not conserved.")
def measure_conservation(policies, converted_directory, verbose):
    """Count the sentences and table rows of each page that its converted copies give whole."""
    click.echo(
        "| File | Sentences | Whole | Broken, with a negation or number | Table rows | Whole, with labels |\n"
        + "|---" * 6
        + "|"
    )
    for page in sorted(policies.glob("html/*.html")):
        passages = read_policy(page).passages
        lines = list_lines(passage.text for passage in passages)
        sentences = [
            normalize_words(line[start:end]) for line in lines for start, end in find_sentence_spans(line)
        ]
        sentences = [sentence for sentence in sentences if sentence.strip()]
        rows = [normalize_words(passage.text) for passage in passages if passage.row]
        for path in filter(
            Path.exists, (converted_directory / f"{page.stem}{suffix}" for suffix in SUFFIXES)
        ):
            # A sentence is whole if its words are consecutive within one line of one passage or heading.
            texts = list_texts(read_policy(path))
            text = "\n".join(map(normalize_words, list_lines(texts)))
            broken = [sentence for sentence in sentences if sentence not in text]
            critical_count = sum(any(map(CRITICAL_WORD.fullmatch, sentence.split())) for sentence in broken)
            passage_text = "\n".join(map(normalize_words, texts))
            broken_rows = [row for row in rows if row not in passage_text]
            figures = [
                len(sentences),
                f"{1 - len(broken) / len(sentences):.1%}",
                critical_count,
                len(rows),
                len(rows) - len(broken_rows),
            ]
            click.echo(f"| {path.name} | {' | '.join(map(str, figures))} |")
            for missing in dict.fromkeys([*broken, *broken_rows]) if verbose else ():
                click.echo(f"    {missing[:200]}")


@main.command("large-pdf")
@click.argument("converted_directory", type=DIRECTORY)
def measure_large_pdf(converted_directory):
    """Time the reading of 300 pages that are copied from the printed policies, in a new process."""
    sources = [pypdfium2.PdfDocument(path) for path in sorted(converted_directory.glob("*.a4.pdf"))]
    document, path = pypdfium2.PdfDocument.new(), converted_directory / "300-pages.pdf"
    for source in islice(cycle(sources), 300):
        if page_count := min(len(source), 300 - len(document)):
            document.import_pages(source, list(range(page_count)))
    document.save(path)
    program = (
        "import sys, pathlib; from qgkit.documents.reading import read_policy; "
        "print(sum(len(p.text.split()) for p in read_policy(pathlib.Path(sys.argv[1])).passages), 'words')"
    )
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program, path], check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    click.echo(
        f"{time.perf_counter() - start:.1f} s elapsed, {usage.ru_utime + usage.ru_stime:.1f} CPU-seconds, "
        f"{usage.ru_maxrss / 1024:.0f} MB at peak"
    )


if __name__ == "__main__":
    main()
