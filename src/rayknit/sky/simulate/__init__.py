"""Simulated skies: isotropic ones, and those with point sources."""

from rayknit.sky.physics.spectrum import Spectrum
from rayknit.sky.simulate.null import Background, Isotropic, Null, Scenario, Scrambled
from rayknit.sky.simulate.single_source import SingleSource
from rayknit.sky.simulate.tracked import TrackedSources

__all__ = [
    "Background",
    "Isotropic",
    "Null",
    "Scenario",
    "Scrambled",
    "SingleSource",
    "Spectrum",
    "TrackedSources",
]
