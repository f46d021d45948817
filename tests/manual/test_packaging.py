import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = ["qgkit", "plugins/qgkit_plugins", "grammars/qgkit_grammars", "constraints/qgkit_constraints"]


def test_wheel_built_from_sdist_contains_every_file(tmp_path):
    def build_distribution(target, source):
        command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", tmp_path / target]
        subprocess.run(command, cwd=source, check=True)
        return next((tmp_path / target).iterdir())

    with tarfile.open(build_distribution("sdist", ROOT)) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    with zipfile.ZipFile(build_distribution("wheel", next((tmp_path / "source").iterdir()))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    expected = {
        path.relative_to((ROOT / package).parent).as_posix()
        for package in PACKAGES
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert shipped == expected
    assert "qgkit/py.typed" in shipped


def test_version_flag_and_shell_completion_work(cli):
    assert "0." in cli("--version").stdout
    environment = {"_QGKIT_COMPLETE": "bash_complete", "COMP_WORDS": "qgkit gen", "COMP_CWORD": "1"}
    assert cli(env=environment, prog_name="qgkit").stdout == "plain,generate\n"
