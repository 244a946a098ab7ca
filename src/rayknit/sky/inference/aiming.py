"""Aim a test at given objects, in place of the whole sky."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayknit.errors import InputError
from rayknit.output import digest
from rayknit.sky.inference.significance.scorer import fingerprint, placed, uses_gpu
from rayknit.sky.inputs import Catalogue
from rayknit.sky.inputs.targets import in_words, positions_digest
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import Description, Skies, Statistic

# Beyond this every direction has a target within a few degrees, and only fluxes tell them apart.
_MOST_TARGETS = 2000
_REACH_DEG = 30  # of the widest circles and the longest lines
_N_SHARES = 5
_NEAR = math.radians(10)  # about the deflection of light nuclei at these energies


def can_be_aimed(test: Statistic) -> bool:
    """Say whether `aimed` takes a test."""
    return hasattr(test, "aimed_at") or hasattr(test, "member_probabilities")


def aimed(test: Statistic, targets: Catalogue, exposure: Exposure) -> Statistic:
    """Return the test for sources at the `targets`."""
    if not can_be_aimed(test):
        raise InputError(
            f"The test '{test.name}' looks at the whole sky at once, so it takes no --target. "
            "Choose a network, top-hat or multiplet with --model."
        )
    if len(targets.names) > _MOST_TARGETS:
        raise InputError(
            f"A stack of {len(targets.names):,} targets covers the sky; it can have "
            f"{_MOST_TARGETS:,}. Keep the brightest, or weigh them by flux with sky correlate."
        )
    dec = np.arcsin(targets.directions[:, 2:].clip(-1, 1))
    across = dec + np.radians(np.linspace(-_REACH_DEG, _REACH_DEG, 50))
    if not exposure.density_at(torch.tensor(np.sin(across))).any():
        raise InputError(
            f"The observatory '{exposure.name}' sees nothing within {_REACH_DEG}° of "
            f"{in_words(targets)}."
        )
    return test.aimed_at(targets) if hasattr(test, "aimed_at") else Aimed(test, targets)


@dataclass(frozen=True, eq=False)
class Aimed:
    """A network's evidence for sources at the targets.

    A network with ``evidence_at`` gives a Bayes factor for a source at each. In a stack, each
    target is a source with a chance that is not known, from one in their number up to a half.
    Any other test gives its events' membership, and the statistic adds that up near the targets.
    """

    test: Any
    targets: Catalogue

    @property
    def name(self) -> str:
        """That of the test."""
        return self.test.name

    @property
    def fingerprint(self) -> str:
        """A hash of the test and the targets' positions."""
        return digest([fingerprint(self.test), positions_digest(self.targets)])

    @property
    def _has_evidence(self) -> bool:
        return hasattr(getattr(self.test, "network", None), "evidence_at")

    @property
    def description(self) -> Description:
        """That of the test, without the search of the sky."""
        own, where = getattr(self.test, "description", Description()), in_words(self.targets)
        method = f"Its events' probabilities of being members are added up near {where}."
        if self._has_evidence:
            method = f"Only patterns that point back to {where} count."
        scanned = own.scanned and tuple(
            where if what == "the whole sky" else what
            for what in own.scanned
            if what != "the whole sky" or len(self.targets.names) > 1
        )
        method = f"{own.method} {method}".strip()
        return replace(own, method=method, scanned=scanned, membership_prior=None)

    @property
    def uses_gpu(self) -> bool:
        """Whether the test can use a GPU."""
        return uses_gpu(self.test)

    def on(self, device: torch.device) -> "Aimed":
        """Return a copy on `device`."""
        return replace(self, test=placed(self.test, device))

    def _by_target(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return the logarithm of each target's support, ``(n_skies, n_targets)``."""
        sources = skies.directions.new_tensor(self.targets.directions)
        if self._has_evidence:
            network = self.test.network
            at = partial(network.evidence_at, sources=sources.to(network.device))
            return network.in_batches(at, skies, exposure).double()
        weights = self.test.member_probabilities(skies, exposure).double()
        sums = [
            weight @ (1 + 2 * (1 - sky @ sources.T).double() / _NEAR**2) ** -2
            for sky, weight in zip(skies.directions, weights, strict=True)
        ]
        return torch.stack(sums).clamp(min=1e-300).log()

    def evaluate(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return the statistic of each sky, ``(n_skies,)``."""
        support, n_targets = self._by_target(skies, exposure), len(self.targets.names)
        if n_targets == 1 or not self._has_evidence:
            return support.logsumexp(dim=1)
        chance = support.new_tensor(np.geomspace(1 / n_targets, 0.5, _N_SHARES))[:, None, None]
        # Skies with no source at all are the null. Leaving them out keeps weak evidence apart.
        some = torch.logaddexp(support + chance.logit(), support.new_zeros(())).sum(dim=2)
        some = some + (-(-some.clamp(min=1e-300)).expm1()).log()
        none = n_targets * (-chance[:, 0]).log1p()
        return (some + none - (-none.expm1()).log()).logsumexp(dim=0) - math.log(_N_SHARES)

    def describe(self, skies: Skies, exposure: Exposure) -> list[str | None]:
        """Name the target of a stack that has the most support in each sky."""
        if len(self.targets.names) == 1:
            return [None] * len(skies)
        best = self._by_target(skies, exposure).argmax(dim=1).tolist()
        return [f"the most support for {self.targets.names[index]}" for index in best]
