import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

DEMO_WITHOUT_NETWORK = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"The network was used: {arguments}")

sys.addaudithook(refuse)
import rayknit.cli.main
assert "unpacked" in rayknit.__file__
sys.exit(rayknit.cli.main.main(["demo"]))
"""


def test_the_wheel_is_small_and_runs_the_demo_outside_the_checkout(tmp_path):
    build = sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path
    subprocess.run(build, cwd=Path(__file__).parents[1], check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 25e6
    zipfile.ZipFile(wheel).extractall(tmp_path / "unpacked")
    # Kernels are keyed by their source, so those that other tests have compiled serve here too.
    source = Path(__file__).parents[1] / "src"
    for kernel in source.rglob("*.nb[ic]"):
        copy = tmp_path / "unpacked" / kernel.relative_to(source)
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(kernel, copy)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "unpacked")}
    command = sys.executable, "-c", DEMO_WITHOUT_NETWORK
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "demo" / "sky" / "result.json").read_text())["significance"] > 3
    for half in "sky", "stereo":
        assert "data:image/png" in (tmp_path / "demo" / half / "report.html").read_text()
    night = json.loads((tmp_path / "demo/stereo/dl3/result.json").read_text())
    assert night["source"]["significance"] > 30 and not night["warnings"]
