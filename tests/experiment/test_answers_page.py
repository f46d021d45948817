"""The commands of docs/answers.md, with tiny checkpoints in place of the real ones."""

import json
import re
import shlex
import shutil
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "answers.md"


def find_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)


def test_tutorial_runs(cli, tiny_checkpoint, tmp_path, monkeypatch, capsys):
    shutil.copy(PAGE.with_name("sample-answers.csv"), tmp_path)
    monkeypatch.chdir(tmp_path)
    for name, text in zip(("answers.toml", "prompted.toml"), find_code_blocks("toml"), strict=True):
        checkpoint = re.search(r'checkpoint = "(.*)"', text)[1]
        Path(name).write_text(text.replace(checkpoint, tiny_checkpoint(checkpoint)))
    trained, generated, prompted = (
        cli(*shlex.split(block)[1:], "--set", "decode.max_tokens=4") for block in find_code_blocks("sh")[:3]
    )
    assert "swapped" in trained.stdout
    assert "swapped" in prompted.stdout
    lines = [json.loads(line) for line in generated.stdout.splitlines()]
    assert [line["id"] for line in lines] == [str(number) for number in range(1, 31)]
    assert (lines[0]["answer"], lines[0]["skill"]) == ("Mara", "character")
    capsys.readouterr()
    exec(*find_code_blocks("python"), {})
    assert capsys.readouterr().out.strip()
