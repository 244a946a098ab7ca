import signal
import subprocess
import sys

import pytest

from rayknit import errors
from rayknit.cli.main import _COMMANDS


def test_no_help_page_loads_a_heavy_library():
    pages = [[], ["demo"], *([half] for half in _COMMANDS)]
    pages += [[half, command] for half, commands in _COMMANDS.items() for command in commands]
    script = f"""
import sys
from rayknit.cli.main import main
for page in {pages}:
    assert main([*page, "--help"]) == 0
assert not {{"torch", "numba", "astropy", "scipy", "matplotlib"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Usage: rayknit") == len(pages)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search absent.csv --observatory auger --out out", "absent.csv"),
        ("search absent.csv --observatory augur --out out", "Unknown observatory 'augur'"),
        ("simulate --observatory ta --n-events 10 --n-signal 11 --out a.ecsv", "11 of 10"),
        ("simulate --observatory ta --seed=-1 --out a.ecsv", "seed must be 0 or more"),
        ("simulate --observatory ta --field jf13 --out a.ecsv", "no Galactic field 'jf13'"),
        ("train --settings absent.toml --out model", "absent.toml"),
        ("sensitivity --observatory ta auger --n-events 1 2 3 --out out", "one value, or 3"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_nothing(
    rayknit, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    status, printed, messages = rayknit("sky", *arguments.split())
    assert (status, printed, messages.count("\n")) == (1, "", 1)
    assert message in messages
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_names_the_command_that_installs_it(rayknit, tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    status, _, message = rayknit("sky", "tune", "--out", tmp_path / "best.toml")
    assert status == 1
    assert 'pip install ".[tune]"' in message


def test_a_terminated_run_leaves_nothing(rayknit, tmp_path, monkeypatch):
    def half_written(directory):
        (directory / "result.json").write_text("half")
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("rayknit.report.demo.sky.write_sky_demo", half_written)
    with pytest.raises(SystemExit, match="143"):
        rayknit("demo", "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
