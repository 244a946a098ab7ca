"""The cuts and the responses of all event types at one pointing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.io import fits

from rayknit.errors import InputError
from rayknit.stereo.irf.binning import Binning
from rayknit.stereo.irf.cuts import passing
from rayknit.stereo.irf.gadf import response_hdus
from rayknit.stereo.irf.response import MeasuredResponse, Response
from rayknit.stereo.irf.weighting import Simulated


@dataclass(frozen=True, repr=False)
class Node:
    """The `responses` of the event types, the most precise first, at an altitude and azimuth."""

    pointing_deg: tuple[float, float]
    responses: Sequence[Response]
    binning: Binning
    point_like: bool

    def event_types(self, events: Mapping[str, Any]) -> np.ndarray:
        """Return each event's type, from 1 on, or 0 if it fails the cuts.

        `events` has ``reco_energy`` and ``gh_score`` and, for several types, ``direction_error``.
        The direction cut of a point-like response is left to the analysis, which knows the source.
        """
        types = np.zeros(len(events["reco_energy"]), int)
        for number, response in enumerate(self.responses, 1):
            types[passing(events, response.cuts)] = number
        return types

    def hdus(self, event_type: int = 1, **header: Any) -> dict[str, fits.BinTableHDU]:
        """Return a type's response functions by GADF's ``HDU_TYPE``, with further header cards."""
        if event_type not in range(1, len(self.responses) + 1):
            raise InputError(f"The event types are 1 to {len(self.responses)}, not {event_type}.")
        alt, az = self.pointing_deg
        header = {"ALT_PNT": (alt, "[deg]"), "AZ_PNT": (az, "[deg]")} | header
        response = self.responses[event_type - 1]
        return response_hdus(response, self.binning, self.point_like, **header)


@dataclass(frozen=True, repr=False)
class SimulatedNode(Node):
    """A node with the `simulated` events of each particle type."""

    responses: Sequence[MeasuredResponse]
    simulated: dict[str, Simulated]
