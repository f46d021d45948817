import json

import pytest

ROWS = [("Logs.", "How long?"), ("Logs.", "Which logs?"), ("Ads.", "Who pays?"), ("Logs.", "How long?")]


@pytest.fixture
def run_evaluate(cli, tmp_path):
    data = tmp_path / "data.csv"
    data.write_text("passage,question\n" + "".join(f"{passage},{question}\n" for passage, question in ROWS))

    def run_evaluate(name, content, *flags):
        (tmp_path / name).write_bytes(content.encode())
        return cli("evaluate", tmp_path / name, "--data", data, "--json", *flags)

    return run_evaluate


def get_rouge(result, protocol="row"):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["test"][protocol]["rouge-l"]


def format_jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("passages.txt", "How long?\nWho pays?\n"),
        ("windows.txt", "\ufeffHow long?\r\nWho pays?"),
        ("paragraphs.txt", "How long?\nWho pays?\nHow long?\n"),
        ("rows.hyp", "How long?\nHow long?\nWho pays?\nHow long?\n\n"),
        ("reordered.csv", "Passage;Question\nAds.;Who pays?\n logs . ;How long?\n"),
        ("ranked.tsv", "passage\tquestion\nLogs.\tHow long?\nLogs.\tWhy?\nAds.\tWho pays?\n"),
        ("output.csv", "passage,question,output\nLogs.,Gold?,How long?\nAds.,Gold?,Who pays?\n"),
        ("carriage return.txt", "How\rlong?\nWho pays?\n"),
        ("both.csv", "context,question,prediction\nLogs.,Gold?,How long?\nAds.,Gold?,Who pays?\n"),
        (
            "rows.jsonl",
            format_jsonl(
                {"passage": "Ads.", "question": "Who pays?"}, {"passage": "Logs.", "question": "How long?"}
            ),
        ),
        (
            "ours.jsonl",
            format_jsonl(
                {
                    "passage": "Logs.",
                    "questions": [{"text": "How long?", "score": 0.9}, {"text": "Why?", "score": 0.1}],
                },
                {
                    "passage": "Ads.",
                    "questions": [{"text": "Who pays?"}],
                    "references": ["a", "b"],
                    "types": ["a", "b"],
                },
            ),
        ),
    ],
)
def test_equivalent_output_formats_score_identically(run_evaluate, name, content):
    assert get_rouge(run_evaluate(name, content)) == 75


def test_row_aligned_output_is_scored_against_its_reference(run_evaluate):
    result = run_evaluate("rows.txt", "How long?\nWhich logs?\nWho pays?\n\n")
    assert result.exit_code == 2  # three paragraphs and a stray line, or four rows?
    result = run_evaluate("rows.txt", "\nWhich logs?\nWho pays?\nHow long?\n")
    assert (get_rouge(result), get_rouge(result, "passage")) == (75, 50)
    assert "a question for each row" in result.stderr


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("blank.txt", "\nWho pays?\n"),
        ("absent.csv", "passage,question\nAds.,Who pays?\n"),
        (
            "gold.jsonl",
            format_jsonl(
                {"passage": "Logs.", "references": ["How long?"]},
                {"passage": "Ads.", "question": "Who pays?"},
            ),
        ),
    ],
)
def test_missing_question_scores_as_empty(run_evaluate, name, content):
    result = run_evaluate(name, content)
    assert get_rouge(result) == 25
    assert json.loads(result.stdout)["test"]["no_question"] == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("short.txt", "How long?\n", "1 lines, but"),
        ("long.txt", "Why?\n" * 5, "2 distinct passages in 4 rows"),
        ("other.csv", "passage,question\nCookies.,Why?\n", "'Cookies.' is not in"),
        ("json.txt", format_jsonl({"passage": "Logs."}, {"passage": "Ads."}), "Use the extension .jsonl"),
        ("keys.jsonl", format_jsonl({"passage": "Logs.", "guess": "Why?"}), "--column"),
        ("columns.csv", "passage,guess\nLogs.,Why?\n", "--column"),
        ("broken.jsonl", "{\n", "line 1"),
    ],
)
def test_unalignable_output_is_rejected(run_evaluate, name, content, message):
    result = run_evaluate(name, content)
    assert result.exit_code == 2 and name in result.stderr and message in result.stderr


def test_column_flag_selects_output_column(run_evaluate):
    content = "passage,question,mine\nLogs.,Gold?,How long?\nAds.,Gold?,Who pays?\n"
    assert get_rouge(run_evaluate("out.csv", content, "--column", "mine")) == 75


@pytest.mark.parametrize("rows", [ROWS, ROWS[:1]], ids=["complete", "partial"])
def test_scoring_references_as_output_warns(run_evaluate, rows):
    content = "passage,question,mine\n" + "".join(
        f"{passage},{reference},Why?\n" for passage, reference in rows
    )
    assert "contains the references themselves" in run_evaluate("out.csv", content).stderr


def test_train_flag_adds_constant_control_and_rules_flag_adds_rates(run_evaluate, tmp_path):
    (tmp_path / "who.rules").write_text('rule who: question has "who"')
    flags = "--train", tmp_path / "data.csv", "--rules", tmp_path / "who.rules"
    metrics = json.loads(run_evaluate("out.txt", "How long?\nWho pays?\n", *flags).stdout)
    assert metrics["controls"]["constant"]["question"] == "How long?"
    assert metrics["test"]["rules"] == {"who": 0.5}


def test_evaluate_reads_parallel_files(cli, tmp_path):
    for name, content in {
        "src.txt": "Logs.\nAds.\n",
        "tgt.txt": "How long?\nWho pays?\n",
        "out.txt": "How long?\nNo\n",
    }.items():
        (tmp_path / name).write_text(content)
    files = tmp_path / "out.txt", "--data", tmp_path / "src.txt", "--references", tmp_path / "tgt.txt"
    assert get_rouge(cli("evaluate", *files, "--json")) == 50
    assert "50.00" in cli("evaluate", *files).stdout


def test_repeated_file_options_are_all_used(run_evaluate, tmp_path):
    files = {
        "more.csv": "passage,question\nFees.,How much?\n",
        "who.rules": 'rule who: question has "who"',
        "how.rules": 'rule how: question has "how"',
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    flags = [
        *("--data", tmp_path / "more.csv"),
        *("--train", tmp_path / "data.csv", "--train", tmp_path / "more.csv"),
        *("--rules", tmp_path / "who.rules", "--rules", tmp_path / "how.rules"),
    ]
    metrics = json.loads(run_evaluate("out.txt", "How long?\nWho pays?\nHow so?\n", *flags).stdout)
    assert metrics["test"]["rules"] == pytest.approx({"who": 1 / 3, "how": 2 / 3})
    assert metrics["warnings"][0].startswith("3 of 3 test passages are duplicates")


STORY_ROWS = [
    {"passage": "The cat sat.", "question": "Who sat?", "answer": "cat", "skill": "character"},
    {"passage": "The cat sat.", "question": "What happened?", "answer": "sat", "skill": "action"},
    {"passage": "The dog ran.", "question": "Who ran?", "answer": "dog", "skill": "character"},
]


@pytest.fixture
def evaluate_rows(cli, tmp_path):
    def run_evaluate(rows, name, content, *flags):
        (tmp_path / "rows.jsonl").write_text(format_jsonl(*rows))
        (tmp_path / name).write_text(content)
        return cli("evaluate", tmp_path / name, "--data", tmp_path / "rows.jsonl", *flags)

    return run_evaluate


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.txt", "Who sat?\nWhat now?\nWho ran?\n"),
        (
            "reordered.csv",
            "passage,answer,output\nThe dog ran.,dog,Who ran?\n"
            "The cat sat.,sat,What now?\nThe cat sat.,cat,Who sat?\n",
        ),
        (
            "run.jsonl",
            format_jsonl(
                *(
                    {
                        "passage": row["passage"],
                        "answer": row["answer"],
                        "questions": [{"text": text}],
                        "references": [],
                    }
                    for row, text in zip(STORY_ROWS, ["Who sat?", "What now?", "Who ran?"], strict=True)
                )
            ),
        ),
    ],
)
def test_group_by_scores_each_question_against_its_own_row(evaluate_rows, name, content):
    result = evaluate_rows(STORY_ROWS, name, content, "--group-by", "skill", "--metric", "rouge-l", "--json")
    assert json.loads(result.stdout)["test"]["groups"] == {
        "skill": {
            "character": {"rows": 2, "scores": {"rouge-l": 100}},
            "action": {"rows": 1, "scores": {"rouge-l": 50}},
        }
    }


def test_output_column_that_disagrees_with_the_data_is_not_a_field(evaluate_rows):
    content = "passage,answer,output\nThe cat sat.,a guess,Who sat?\nThe dog ran.,dog,Who ran?\n"
    assert get_rouge(evaluate_rows(STORY_ROWS, "out.csv", content, "--json")) == pytest.approx(200 / 3)


def test_unknown_group_field_is_rejected(evaluate_rows):
    result = evaluate_rows(STORY_ROWS, "out.txt", "Who?\nWhy?\n", "--group-by", "skil")
    assert result.exit_code == 2 and "Did you mean 'skill'" in result.stderr


@pytest.mark.parametrize(
    "flags",
    [["--metric-option", "rouge-l.stem=true"], ["--metric", "rouge-l", "--metric-option", "stem=true"]],
)
def test_metric_option_reaches_the_metric(run_evaluate, flags):
    assert get_rouge(run_evaluate("out.txt", "How long?\nWho paying?\n", *flags)) == 75


@pytest.mark.parametrize(
    ("option", "message"),
    [("stem=true", "must start with a chosen metric"), ("rouge-l.stems=true", "Did you mean 'stem'")],
)
def test_invalid_metric_option_is_rejected(run_evaluate, option, message):
    result = run_evaluate("out.txt", "How long?\nWho pays?\n", "--metric-option", option)
    assert result.exit_code == 2 and message in result.stderr


def test_data_without_references_needs_a_metric_that_needs_none(evaluate_rows, plugin_metrics):
    arguments = (
        [{"passage": "About cats", "topic": "cat"}, {"passage": "About dogs"}],
        "out.txt",
        "A cat?\nA dog?\n",
    )
    assert "no reference questions" in evaluate_rows(*arguments, "--metric", "bleu").stderr
    result = evaluate_rows(*arguments, "--metric", "mentions-topic", "--json")
    assert json.loads(result.stdout)["test"]["row"] == {"mentions-topic": 50}


def test_out_writes_report_but_never_overwrites_an_input(run_evaluate, tmp_path):
    assert run_evaluate("out.txt", "How long?\nWho pays?\n", "--out", tmp_path / "report.html").exit_code == 0
    assert "Who pays?" in (tmp_path / "report.html").read_text()
    result = run_evaluate("out.txt", "How long?\nWho pays?\n", "--out", tmp_path / "data.csv")
    assert result.exit_code == 2 and (tmp_path / "data.csv").read_text().startswith("passage")


def test_rules_read_the_fields_of_each_questions_row(evaluate_rows, tmp_path):
    (tmp_path / "leak.rules").write_text("rule no_leak: not question has row.answer")
    flags = "--rules", tmp_path / "leak.rules", "--json"
    result = evaluate_rows(STORY_ROWS, "out.txt", "Who sat?\nWho sat?\nWho ran?\n", *flags)
    assert json.loads(result.stdout)["test"]["rules"] == {"no_leak": pytest.approx(2 / 3)}
