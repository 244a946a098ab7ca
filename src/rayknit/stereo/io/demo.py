"""The small sample of simulated events that comes with the package."""

from pathlib import Path
from typing import Literal

_DATA = Path(__file__).parents[1] / "data"


def demo_files(use: Literal["test", "train"] = "test") -> tuple[Path, Path]:
    """Return a file of gamma rays and one of protons.

    The two uses hold different showers, and ``geant4-north`` was trained on neither.
    """
    return _DATA / f"gamma_{use}.h5", _DATA / f"proton_{use}.h5"


def demo_pixels() -> Path:
    """Return a file of a few gamma rays with their pixels. No shipped model was trained on them."""
    return _DATA / "gamma_pixels.h5"


def demo_night() -> tuple[Path, Path]:
    """Return a file of two simulated runs, and one of gamma rays for their responses.

    The runs wobble about a point source at RA 39.5°, Dec 48.7°, for 150 s each, as it passes north
    at 20° zenith angle. Its spectrum is 3.2e-11 (E / TeV)^-2.5 per TeV, cm² and s, like the Crab's.
    """
    return _DATA / "runs.h5", _DATA / "gamma_near.h5"
