"""Responses on a grid of pointings: what `rayknit stereo irf` wrote, ready for observed runs."""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rayknit.core.settings import from_dict
from rayknit.core.summary import Summarised
from rayknit.errors import InputError
from rayknit.output import PathLike, digest
from rayknit.stereo.evaluation.samples.stored import stored_methods
from rayknit.stereo.io.origin import Origin
from rayknit.stereo.io.reader import EventFile
from rayknit.stereo.irf.apparatus import Apparatus
from rayknit.stereo.irf.binning import Binning
from rayknit.stereo.irf.gadf import read_gadf
from rayknit.stereo.irf.interpolation import interpolated
from rayknit.stereo.irf.node import Node
from rayknit.stereo.irf.pointings import Pointings, mean_pointing
from rayknit.stereo.irf.response import Response

#: Of ``result.json``. Version 0.1.0 wrote none, which counts as 1.
FORMAT_VERSION = 2


@dataclass(frozen=True, repr=False)
class ResponseGrid(Summarised):
    """Cuts and responses at the simulated pointings, the `nodes`, and `at` any between them.

    Attributes
    ----------
    files
        Those that it was read from.
    """

    method: str
    nodes: Sequence[Node]
    provenance: dict[str, Any]
    files: tuple[Path, ...] = ()

    @property
    def prefixes(self) -> list[str]:
        """The names of the DL2 tables that the cuts are for."""
        return self.provenance["tables"]

    @property
    def n_types(self) -> int:
        """The number of event types."""
        return len(self.nodes[0].responses)

    @property
    def point_like(self) -> bool:
        """Whether the responses hold within the direction cut."""
        return self.nodes[0].point_like

    @property
    def binning(self) -> Binning:
        """The first node's bins. Only the true energies differ between nodes."""
        return self.nodes[0].binning

    @property
    def pointings_deg(self) -> np.ndarray:
        """The nodes' altitudes and azimuths, (n_nodes, 2); NaN in a folder of version 0.1.0."""
        return np.array([node.pointing_deg for node in self.nodes])

    @cached_property
    def digest(self) -> str:
        """A hash of the inputs, the settings, the cuts and the areas."""
        parts = [response for node in self.nodes for response in node.responses]
        content = [(part.cuts["gh_cut"].value, part.effective_area[:, 0].value) for part in parts]
        return digest([self.provenance, content])

    @cached_property
    def apparatus(self) -> Apparatus:
        """The array, the site and the reconstruction that the responses hold for."""
        if "apparatus" not in self.provenance:
            raise InputError(
                f"These responses are of rayknit {self.provenance['rayknit_version']} and do not "
                "record their pointing, array or safe range, so they cannot be matched to a run. "
                "Make them again with 'rayknit stereo irf'."
            )
        return from_dict(Apparatus, self.provenance["apparatus"])

    @property
    def origin(self) -> Origin | None:
        """The model and its telescopes, unless the reconstruction is not rayknit's."""
        return self.apparatus.origin

    @cached_property
    def pointings(self) -> Pointings:
        """The nodes' places, which say what is covered and give the weights."""
        return Pointings(self.pointings_deg, self.apparatus.site)

    def check(self, file: EventFile) -> None:
        """Refuse a file of another reconstruction, model, subarray, array or site."""
        ours = self.apparatus
        stored_methods([file], [f"{self.method}={','.join(self.prefixes)}"])
        if difference := ours.difference(Apparatus.of(file, self.prefixes)):
            raise InputError(f"The responses and {file.path} were made with {difference}.")

    def at(self, alt_deg: ArrayLike, az_deg: ArrayLike, weights: ArrayLike | None = None) -> Node:
        """Interpolate cuts and responses to a pointing, or to the mean of a run's track.

        `weights` are the times spent at the track's points. A pointing that the grid does not
        cover is refused.
        """
        alt, az, time = np.broadcast_arrays(alt_deg, az_deg, 1.0 if weights is None else weights)
        track, time = np.c_[alt.ravel(), az.ravel()].astype(float), time.ravel()
        if not (np.isfinite(track).all() and (abs(track[:, 0] - 45) <= 45 + 1e-4).all()):
            raise InputError("A pointing needs an altitude from 0° to 90°, and a finite azimuth.")
        if not ((time >= 0).all() and 0 < time.sum() < np.inf):
            raise InputError("A track needs points whose weights are not negative, nor all zero.")
        mean = mean_pointing(track, time)
        self.pointings.check(mean, track[time > 0])
        per_decade = self.provenance["settings"]["true_bins_per_decade"]
        place = float(mean[0]), float(mean[1])
        return interpolated(self.nodes, self.pointings.weights(mean), place, per_decade)

    def summary(self) -> tuple[str, dict[str, str]]:
        offsets = self.binning.gamma_offset.value
        return f"Response functions of {self.method}", {
            "at": str(self.pointings) if "apparatus" in self.provenance else "an unknown pointing",
            "kind": "point-like" if self.point_like else "full-enclosure",
            "event types": str(self.n_types),
            "offsets": f"{offsets[0]:g}° to {offsets[-1]:g}°",
        }


def open_irfs(directory: PathLike) -> ResponseGrid:
    """Read the folder that `rayknit stereo irf` wrote, of any version."""
    index = Path(directory, "result.json")
    if not index.is_file():
        raise InputError(f"{directory} is not a folder of 'rayknit stereo irf': no {index.name}.")
    with _reading(index):
        content = json.loads(index.read_text("utf-8"))
        if (version := content.get("format_version", 1)) > FORMAT_VERSION:
            raise InputError(f"{index} has the format {version}. Upgrade rayknit to read it.")
        record, method, names = content["provenance"], content["method"], content["files"]
        found = {name: _own_file(index.with_name(name), record) for name in names}
        # Only a file with a background has its bins.
        shared = max(found.values(), key=lambda pair: pair[0].background is not None)[1]
        nodes, unknown = [], {"alt_deg": np.nan, "az_deg": np.nan, "files": names}
        for entry in content["pointings"] if version > 1 else [unknown]:
            responses, bins = zip(*(found[name] for name in entry["files"]), strict=True)
            binning = replace(shared, true_energy=bins[0].true_energy)
            pointing = entry["alt_deg"], entry["az_deg"]
            nodes.append(Node(pointing, responses, binning, record["settings"]["point_like"]))
    return ResponseGrid(method, nodes, record, (index, *map(index.with_name, names)))


def _own_file(path: Path, record: dict[str, Any]) -> tuple[Response, Binning]:
    with _reading(path):
        response, binning, own = read_gadf(path)
    if own != record:
        raise InputError(f"{path} is of another run than the result.json beside it.")
    return response, binning


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError, AttributeError) as e:
        raise InputError(
            f"{path} is damaged, or was not written by 'rayknit stereo irf' ({e!r})."
        ) from None
