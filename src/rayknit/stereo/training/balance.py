"""Keeps the conditions of a production from telling the classifier which particle it holds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayknit.errors import InputError
from rayknit.stereo.events import frames
from rayknit.stereo.events.domain import AZIMUTH_SECTORS, TelescopeType, pointing_cells
from rayknit.stereo.events.encoding import Encoding
from rayknit.stereo.events.graphs import Graphs
from rayknit.stereo.training.files import CLASSES

# Up to this share of a class may lie in conditions of its own. It gets no weight.
_NEGLIGIBLE = 0.02


class Balance:
    """Weights events so that gamma rays and protons are equally common in each condition.

    A condition is a band of air mass, a sector of azimuth and a number of telescopes of each
    type. Within a band the network is told its mean air mass.
    """

    def __init__(self) -> None:
        # For each condition: protons, gamma rays, and the sum of the log air mass.
        self._sums: dict[tuple[int, tuple[int, ...], int], np.ndarray] = {}
        self._types: tuple[set[int], set[int]] = set(), set()

    def add(
        self, encoding: Encoding, layout: np.ndarray, used: np.ndarray, is_gamma: bool
    ) -> Tensor:
        """Count a batch, and return each graph's condition, for `applied` to find in the labels.

        `layout` and `used` are the types of the array's telescopes and of the batch's images.
        """
        self._types[is_gamma].update(np.unique(used).tolist())
        log_mass = encoding.graphs.log_air_mass.numpy()
        codes = pointing_cells(*frames.alt_az(encoding.frames[:, 2]))
        conditions = torch.empty(len(codes), dtype=torch.int64)
        for code in np.unique(codes).tolist():
            key = code // AZIMUTH_SECTORS, tuple(np.bincount(layout)), code % AZIMUTH_SECTORS
            sums, chosen = self._sums.setdefault(key, np.zeros(3)), codes == code
            sums[[int(is_gamma), 2]] += chosen.sum(), log_mass[chosen].sum(dtype=float)
            conditions[chosen] = list(self._sums).index(key)
        return conditions

    def settle(self, types: Sequence[TelescopeType]) -> list[int]:
        """Refuse classes that cannot be balanced, and return the rows of `types` that occur."""
        keys, sums = list(self._sums), np.array(list(self._sums.values()))
        counts = sums[:, :2]
        # For each condition, the sums over those that share its band, and its array too.
        in_band, in_array = (
            np.array([[key[:n] == other[:n] for other in keys] for key in keys]) @ sums
            for n in (1, 2)
        )
        log_mass = in_band[:, 2] / in_band[:, :2].sum(1)
        cause = "The classifier would learn that instead of the showers."

        def lopsided(totals: np.ndarray) -> Iterator[tuple[Any, str]]:
            """Yield the conditions that only one class has, unless they hold very few events."""
            alone = totals[:, :2].min(1) == 0
            if (counts[alone].sum(0) > _NEGLIGIBLE * counts.sum(0)).any():
                yield from ((row, CLASSES[counts[row].argmax()]) for row in np.flatnonzero(alone))

        for row, name in lopsided(in_band):
            zenith = np.degrees(np.arccos(np.exp(-max(log_mass[row], 0))))
            raise InputError(
                f"At a zenith angle of {zenith:.0f}° there are only {name}. {cause} Give gamma "
                "rays and protons for each zenith angle."
            )
        if any(lopsided(in_array)):
            raise InputError(
                f"The gamma rays and the protons were seen by different arrays. {cause}"
            )
        for row in self._types[0] ^ self._types[1]:
            raise InputError(f"Telescopes of {types[row]} saw only one of the particles. {cause}")
        for row, name in lopsided(sums):
            raise InputError(
                f"Near an azimuth of {keys[row][2] * 360 / AZIMUTH_SECTORS:.0f}° there are only "
                f"{name}, and the geomagnetic field shapes their images. {cause} Give gamma rays "
                "and protons for each pointing."
            )
        weights = counts.sum(1, keepdims=True) / (2 * counts.clip(min=1))
        self._weights = torch.tensor(weights * counts.all(1, keepdims=True), dtype=torch.float32)
        self._log_mass = torch.tensor(log_mass, dtype=torch.float32)
        return sorted(self._types[1])

    def applied(self, graphs: Graphs) -> Graphs:
        """Give the events their conditions' weights, and their bands' air masses."""
        condition, is_gamma = graphs.labels.condition, graphs.labels.is_gamma.long()
        labels = graphs.labels._replace(class_weight=self._weights[condition, is_gamma])
        return replace(graphs, labels=labels, log_air_mass=self._log_mass[condition])
