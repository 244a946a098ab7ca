"""The `rayknit` command. Sub-commands are imported only when they are called."""

import signal
import sys
from collections.abc import Sequence

from cyclopts import App, Parameter

from rayknit import InputError, __version__

_HALVES = {
    "sky": "Source patterns in the arrival directions of cosmic rays.",
    "stereo": "Direction, energy and particle type of a Cherenkov array's events.",
}
_COMMANDS = {
    "sky": (
        "search",
        "correlate",
        "limit",
        "dipole",
        "origin",
        "simulate",
        "train",
        "sensitivity",
        "tune",
        "tables",
    ),
    "stereo": ("train", "apply", "evaluate", "compare", "irf", "dl3", "show", "export", "tune"),
}

app = App(
    name="rayknit",
    help="Graph neural networks for astroparticle physics.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=()),
    result_action="return_value",
)
app.command("rayknit.cli.demo:demo", name="demo", help="Run both analyses on shipped input.")
for half, commands in _COMMANDS.items():
    group = App(name=half, help=_HALVES[half])
    app.command(group)
    for command in commands:
        group.command(f"rayknit.cli.{half}.{command}:{command}", name=command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A refused input gives one message."""
    from rayknit.cli.terminal import terminal

    # A batch system ends a job with SIGTERM. Unwinding removes the unfinished output.
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        with terminal():
            app(arguments)
    except (InputError, OSError) as error:
        print(f"rayknit: {error}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
