"""The charges of events, and how well they are estimated."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import BeforeValidator, model_validator
from pydantic_core import ArgsKwargs
from torch import Tensor

from rayknit.core.settings import NonNegative, validated
from rayknit.errors import InputError
from rayknit.sky.physics.elements import parse_nuclei

CHARGE_OF = {"h": 1, "he": 2, "c": 6, "n": 7, "o": 8, "si": 14, "fe": 26}
# Keeps the inverse of the normal distribution finite in single precision.
SMALLEST_QUANTILE = 1e-7
CHARGE_RESOLUTION = 0.5
"""The width in ln Z that charge estimates are taken to have, unless the user gives theirs."""
# A group's own spread in ln Z, and the chance of an estimate that is simply wrong.
_GROUP_SPREAD, _WRONG_CHARGE = 0.1, 1e-3


@validated
class Composition:
    """Shares of nuclei. Only their ratios matter, and a nucleus that is not named has none.

    With no argument it is the paper's for a population: 88% nitrogen and 12% silicon.
    """

    h: NonNegative = 0.0
    he: NonNegative = 0.0
    n: NonNegative = 0.0
    si: NonNegative = 0.0
    fe: NonNegative = 0.0
    c: NonNegative = 0.0
    o: NonNegative = 0.0

    replaced_whole: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, given: Any) -> Any:
        if isinstance(given, ArgsKwargs) and not (given.args or given.kwargs):
            return {"n": 0.88, "si": 0.12}
        if isinstance(given, str) and given not in NAMED:
            raise InputError(f"Unknown composition '{given}'. Give shares, or {', '.join(NAMED)}.")
        return vars(NAMED[given]) if isinstance(given, str) else given

    def __post_init__(self) -> None:
        if not any(vars(self).values()):
            raise InputError("The composition needs a species with a share above 0.")

    @property
    def by_charge(self) -> dict[int, float]:
        """The shares above 0, from the lowest charge up. They add up to 1."""
        shares, total = vars(self), sum(vars(self).values())
        return {charge: shares[name] / total for name, charge in CHARGE_OF.items() if shares[name]}


NAMED = {
    "proton": Composition(h=1),
    "helium": Composition(he=1),
    "nitrogen": Composition(n=1),
    # Bister et al. 2021, section 2.1, with astrotools' equal parts of carbon, nitrogen and oxygen.
    "mixed": Composition(h=0.15, he=0.45, c=0.4 / 3, n=0.4 / 3, o=0.4 / 3),
    "light": Composition(h=0.21, he=0.64, c=0.05, n=0.05, o=0.05),
}


def shares_of(nuclei: str | Composition) -> dict[int, float]:
    """Return the shares by charge of a composition, one in `NAMED`, or one for `parse_nuclei`."""
    known = NAMED.get(nuclei, nuclei) if isinstance(nuclei, str) else nuclei
    return parse_nuclei(known) if isinstance(known, str) else known.by_charge


def _understood(nuclei: Any) -> Any:
    if isinstance(nuclei, str | int):
        shares_of(nuclei := str(nuclei))
    return nuclei


Nuclei = Annotated[str, BeforeValidator(_understood)] | Composition


def charge_at(nuclei: Nuclei, quantile: Tensor) -> Tensor:
    """Return the charge at each quantile of a composition."""
    shares = shares_of(nuclei)
    steps = quantile.new_tensor(np.cumsum([*shares.values()])[:-1])
    return quantile.new_tensor([*shares])[torch.bucketize(quantile.contiguous(), steps, right=True)]


def smeared(values: Tensor, resolution: float, quantile: Tensor) -> Tensor:
    """Multiply by a log-normal factor of width `resolution`, taken at these quantiles."""
    pull = torch.special.ndtri(quantile.clamp(SMALLEST_QUANTILE, 1 - SMALLEST_QUANTILE))
    return values * (resolution * pull).exp()


def charge_ratios(estimates: Tensor, charges: Sequence[float], resolution: float) -> Tensor:
    """Return how much likelier each estimate is from each nucleus than in its own sky.

    `estimates` ``(n_skies, n_events)`` have the width `resolution` in ln Z. The result has the
    shape ``(n_skies, len(charges), n_events)``, and is 1 where an estimate is NaN.
    """
    width = math.hypot(resolution, _GROUP_SPREAD)
    pull = (estimates[:, None] / estimates.new_tensor(charges)[:, None]).log() / width
    likelihood = (-(pull**2) / 2).softmax(dim=1) + _WRONG_CHARGE
    return (likelihood / likelihood.nanmean(dim=2, keepdim=True)).nan_to_num(1)
