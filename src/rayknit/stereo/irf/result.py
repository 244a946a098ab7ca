"""What `compute_irfs` returns, and the folder that it writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import astropy.units as u
from astropy.table import QTable, vstack

from rayknit.core.summary import Summarised
from rayknit.errors import InputError
from rayknit.output import PathLike, write_json
from rayknit.stereo.irf.binning import Binning
from rayknit.stereo.irf.gadf import write_gadf
from rayknit.stereo.irf.grid import FORMAT_VERSION, ResponseGrid
from rayknit.stereo.irf.irf_settings import MAX_TYPES, IrfSettings
from rayknit.stereo.irf.node import Node, SimulatedNode
from rayknit.stereo.irf.response import MeasuredResponse
from rayknit.stereo.irf.weighting import Simulated

#: The names and patterns of all that `Irfs.write` can write.
FILES = (
    "irf.fits.gz",
    *(f"irf_type{number}.fits.gz" for number in range(1, MAX_TYPES + 1)),
    "irf_zd[0-9][0-9].[0-9]_az[0-9][0-9][0-9].[0-9]*.fits.gz",
    "cuts.ecsv",
    "sensitivity.ecsv",
    "result.json",
)


@dataclass(frozen=True, repr=False)
class Irfs(Summarised):
    """Cuts, responses and sensitivities at each simulated pointing, the `nodes`."""

    method: str
    nodes: list[SimulatedNode]
    settings: IrfSettings
    provenance: dict[str, Any]

    @cached_property
    def grid(self) -> ResponseGrid:
        """What `open_irfs` gives for the written folder."""
        nodes = [Node(n.pointing_deg, n.responses, n.binning, n.point_like) for n in self.nodes]
        return ResponseGrid(self.method, nodes, self.provenance)

    @property
    def responses(self) -> Sequence[MeasuredResponse]:
        """Those of the event types, the most precise first, if there is only one pointing."""
        return self._only.responses

    @property
    def binning(self) -> Binning:
        """The bins, if there is only one pointing."""
        return self._only.binning

    @property
    def simulated(self) -> dict[str, Simulated]:
        """The events of each particle type, if there is only one pointing."""
        return self._only.simulated

    @property
    def _only(self) -> SimulatedNode:
        if len(self.nodes) > 1:
            raise InputError("There are several pointings: take one of 'nodes', or 'grid.at(...)'.")
        return self.nodes[0]

    @property
    def has_protons(self) -> bool:
        """Whether any pointing has them."""
        return any("proton" in node.simulated for node in self.nodes)

    def file_names(self, node: Node | None = None) -> list[str]:
        """Name the GADF file of each event type, at one node or at all."""
        if node is None:
            return [name for node in self.nodes for name in self.file_names(node)]
        (alt, az), n_types = node.pointing_deg, len(node.responses)
        stem = "irf" if len(self.nodes) == 1 else f"irf_zd{abs(90 - alt):04.1f}_az{az:05.1f}"
        return [f"{stem}{f'_type{n}' * (n_types > 1)}.fits.gz" for n in range(1, n_types + 1)]

    def table(self, name: str) -> QTable:
        """Return the ``cuts`` or the ``sensitivity`` of all pointings and event types."""
        parts = [vstack([getattr(r, name) for r in node.responses]).copy() for node in self.nodes]
        for part, node in zip(parts, self.nodes, strict=True):
            part["pointing_alt"], part["pointing_az"] = node.pointing_deg * u.deg
        return QTable(vstack(parts), meta=self.provenance)

    def write(self, directory: PathLike) -> None:
        """Write the GADF files, the tables and ``result.json`` into an existing directory."""
        directory = Path(directory)
        for node in self.nodes:
            for index, name in enumerate(self.file_names(node)):
                parts = node.hdus(index + 1), node.responses[index], node.binning
                write_gadf(directory / name, *parts, self.provenance)
        for name in ("cuts", "sensitivity") if self.has_protons else ("cuts",):
            self.table(name).write(directory / f"{name}.ecsv")
        pointings = [
            dict(zip(("alt_deg", "az_deg"), node.pointing_deg, strict=True)) | self._listed([node])
            for node in self.nodes
        ]
        content = {"format_version": FORMAT_VERSION, "method": self.method}
        content |= self._listed(self.nodes) | {"pointings": pointings}
        write_json(directory / "result.json", {**content, "provenance": self.provenance})

    def _listed(self, nodes: Sequence[SimulatedNode]) -> dict[str, Any]:
        counts: dict[str, dict[str, int]] = {}
        for particle, part in (item for node in nodes for item in node.simulated.items()):
            own = counts.setdefault(particle, {"thrown": 0, "reconstructed": 0})
            own["thrown"] += part.thrown.n_showers
            own["reconstructed"] += len(part.events)
        responses = [response for node in nodes for response in node.responses]
        return {
            "files": [name for node in nodes for name in self.file_names(node)],
            "events": counts,
            "safe_energy_tev": [response.safe_energy.value for response in responses],
            "has_background": [response.background is not None for response in responses],
        }

    def summary(self) -> tuple[str, dict[str, str]]:
        lines = {"at": str(self.grid.pointings)} | {
            f"{particle}s": "{reconstructed:,} valid of {thrown:,} thrown".format(**counts)
            for particle, counts in self._listed(self.nodes)["events"].items()
        }
        fixed = self.settings.fixed_efficiencies(self.has_protons)
        lines["cuts"] = f"optimised for {self.settings.hours:g} hours"
        if fixed:
            lines["cuts"] = f"keep {fixed[0]:.0%} of the gammas by gammaness"
            lines["cuts"] += (
                f", and {fixed[1]:.0%} of those by direction" * self.settings.point_like
            )
            lines["cuts"] += "" if self.has_protons else "; no protons, so no background"
        for node in self.nodes:
            for name, response in zip(self.file_names(node), node.responses, strict=True):
                text = "safe from {:.3g} to {:.3g} TeV".format(*response.safe_energy.value)
                if "proton" in node.simulated:
                    reported = response.sensitivity["is_reported"][: len(response.cuts)]
                    text += f"; a sensitivity in {reported.sum()} of {len(reported)} bins"
                    if response.background is None:
                        text += "; no background, since too few of its showers pass the cuts"
                elif self.has_protons:
                    text += "; no background, since this pointing has no protons"
                lines[name] = text
        if mismatches := self.provenance["mismatches"]:
            lines["went on despite"] = " ".join(mismatches)
        return f"Response functions of {self.method}", lines
