"""Events as packed graphs, with one node for each image that a network can use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from rayknit.errors import InputError
from rayknit.stereo.events.selection import MIN_IMAGES

#: Positions in the tilted plane are in this unit, so that they are of the order of one.
LENGTH_UNIT_M = 100.0


class Nodes(NamedTuple):
    """One row for each image. Vectors, (n_nodes, 2), are in the frame of its event.

    Attributes
    ----------
    features : (n_nodes, n_features)
    centroid, axis, to_camera_centre
        The image's centroid in degrees, its unit axis, and the way to the camera's centre.
    foot
        Where the ray to the centroid crosses the tilted plane.
    field
        The geomagnetic field across the line of sight: see `Inputs.field_unit_ut`.
    n_pixels : (n_nodes,)
        How many rows of `Graphs.pixels` are the image's.
    """

    features: Tensor
    centroid: Tensor
    axis: Tensor
    to_camera_centre: Tensor
    foot: Tensor
    field: Tensor
    n_pixels: Tensor


class Labels(NamedTuple):
    """One row for each event, with NaN where the truth is unknown.

    Attributes
    ----------
    source, core : (n_events, 2)
        In the event's frame.
    log_energy, is_gamma
        The logarithm of the energy in TeV, and 1 for a gamma ray.
    condition, class_weight
        Among which events the classes are balanced, and the weight that does it.
    """

    source: Tensor
    core: Tensor
    log_energy: Tensor
    is_gamma: Tensor
    condition: Tensor
    class_weight: Tensor


@dataclass(frozen=True)
class Graphs:
    """The input of a network. An event owns consecutive nodes, and a node consecutive pixels.

    Attributes
    ----------
    sizes : (n_events,)
    log_air_mass, exact_log_air_mass : (n_events,)
        The first is what a network may learn from: in training the mean of a band that has both
        particles, and later the nearest trained value. The second is for fixed formulas alone.
    pixels : (n_pixels, n_pixel_features)
        Empty for a network that reads image parameters alone.
    """

    sizes: Tensor
    log_air_mass: Tensor
    exact_log_air_mass: Tensor
    labels: Labels
    nodes: Nodes
    pixels: Tensor

    def __len__(self) -> int:
        return len(self.sizes)

    def tensors(self) -> list[Tensor]:
        """List all the content, for `from_tensors`."""
        masses = self.log_air_mass, self.exact_log_air_mass
        return [self.sizes, *masses, *self.labels, *self.nodes, self.pixels]

    @classmethod
    def from_tensors(cls, tensors: Sequence[Tensor]) -> "Graphs":
        """Undo `tensors`."""
        sizes, told, exact, *rest, pixels = tensors
        split = len(Labels._fields)
        return cls(sizes, told, exact, Labels(*rest[:split]), Nodes(*rest[split:]), pixels)

    def to(self, device: torch.device) -> "Graphs":
        """Return the batch on a device."""
        return self.from_tensors([tensor.to(device) for tensor in self.tensors()])

    @cached_property
    def _starts(self) -> tuple[Tensor, Tensor]:
        """Each event's first node and first pixel, and last the totals, which must be right."""
        nodes, pixels = _starts(self.sizes), _starts(self.nodes.n_pixels)
        lengths = [len(self)] * (3 + len(self.labels)) + [int(nodes[-1])] * len(self.nodes)
        found = [len(tensor) for tensor in self.tensors()]
        if found != [*lengths, int(pixels[-1])] or (self.sizes < 1).any():
            raise InputError("The graphs' sizes do not match their events, nodes and pixels.")
        return nodes, pixels[nodes]

    def take(self, rows: Tensor) -> "Graphs":
        """Return some graphs."""
        nodes, pixels = (_ranges(starts[rows], starts[rows + 1]) for starts in self._starts)
        return self._rows(rows, nodes, pixels)

    def tiles(self, size: int) -> list["Graphs"]:
        """Cut the batch into pieces of about `size` pairs of nodes and pixels together."""
        nodes, pixels = self._starts
        work = _starts(self.sizes.square()) + pixels
        if work[-1] <= size:
            return [self]
        cuts = _starts((work[:-1] // size).unique_consecutive(return_counts=True)[1])
        bounds = torch.stack([cuts, nodes[cuts], pixels[cuts]], dim=1).tolist()
        return [self._rows(*map(slice, first, last)) for first, last in pairwise(bounds)]

    def thinned_at_random(self, share: float) -> "Graphs":
        """Leave out each image with this probability, unless its event would keep too few."""
        event = torch.repeat_interleave(self.sizes)
        keep = torch.rand(len(event), device=event.device) >= share
        sizes = torch.zeros_like(self.sizes).index_add_(0, event, keep.long())
        whole = sizes < MIN_IMAGES
        keep |= whole[event]
        kept = self._rows(slice(None), keep, keep.repeat_interleave(self.nodes.n_pixels))
        return replace(kept, sizes=torch.where(whole, self.sizes, sizes))

    def _rows(
        self, events: Tensor | slice, nodes: Tensor | slice, pixels: Tensor | slice
    ) -> "Graphs":
        return Graphs(
            self.sizes[events],
            self.log_air_mass[events],
            self.exact_log_air_mass[events],
            Labels(*(tensor[events] for tensor in self.labels)),
            Nodes(*(tensor[nodes] for tensor in self.nodes)),
            self.pixels[pixels],
        )


def _starts(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def _ranges(starts: Tensor, stops: Tensor) -> Tensor:
    """Join the ranges from each start to its stop."""
    counts = stops - starts
    shifts = (stops - counts.cumsum(0)).repeat_interleave(counts)
    return shifts + torch.arange(len(shifts), device=shifts.device)
