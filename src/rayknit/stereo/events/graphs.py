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
# So many pixels take about the memory of one pair of nodes.
_PIXELS_PER_PAIR = 8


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
    n_good
        The number of good images.
    condition, class_weight
        Among which events the classes are balanced, and the weight that does it.
    """

    source: Tensor
    core: Tensor
    log_energy: Tensor
    is_gamma: Tensor
    n_good: Tensor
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
    alone : (n_events,)
        Marks the events of a single telescope, of which no other one tells by staying dark.
    pixels, neighbours : (n_pixels, 6)
        As in `Pixels`, but placed along and across the image's axis, from its centroid. Empty for
        a network that reads image parameters alone.
    """

    sizes: Tensor
    log_air_mass: Tensor
    exact_log_air_mass: Tensor
    alone: Tensor
    labels: Labels
    nodes: Nodes
    pixels: Tensor
    neighbours: Tensor

    def __len__(self) -> int:
        return len(self.sizes)

    def tensors(self) -> list[Tensor]:
        """List all the content, for `from_tensors`."""
        of_events = self.sizes, self.log_air_mass, self.exact_log_air_mass, self.alone
        return [*of_events, *self.labels, *self.nodes, self.pixels, self.neighbours]

    @classmethod
    def from_tensors(cls, tensors: Sequence[Tensor]) -> "Graphs":
        """Undo `tensors`."""
        sizes, told, exact, alone, *rest, pixels, neighbours = tensors
        labels, nodes = Labels(*rest[: len(Labels._fields)]), Nodes(*rest[len(Labels._fields) :])
        return cls(sizes, told, exact, alone, labels, nodes, pixels, neighbours)

    @classmethod
    def concatenate(cls, parts: Sequence["Graphs"]) -> "Graphs":
        """Join batches."""
        return cls.from_tensors([*map(torch.cat, zip(*map(cls.tensors, parts), strict=True))])

    def to(self, device: torch.device) -> "Graphs":
        """Return the batch on a device."""
        return self.from_tensors([tensor.to(device) for tensor in self.tensors()])

    @cached_property
    def _starts(self) -> tuple[Tensor, Tensor]:
        """Each event's first node and first pixel, and last the totals, which must be right."""
        nodes, pixels = starts_of(self.sizes), starts_of(self.nodes.n_pixels)
        lengths = [len(self)] * (4 + len(self.labels)) + [int(nodes[-1])] * len(self.nodes)
        found = [len(tensor) for tensor in self.tensors()]
        if found != [*lengths, *[int(pixels[-1])] * 2] or (self.sizes < 1).any():
            raise InputError("The graphs' sizes do not match their events, nodes and pixels.")
        return nodes, pixels[nodes]

    def take(self, rows: Tensor) -> "Graphs":
        """Return some graphs."""
        return self._rows(rows, *self.parts_of(rows))

    def parts_of(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows of some graphs' nodes, and of their pixels."""
        nodes, pixels = (_ranges(starts[rows], starts[rows + 1]) for starts in self._starts)
        return nodes, pixels

    def tiles(self, size: int) -> list["Graphs"]:
        """Cut the batch into pieces of about as much work as `size` pairs of nodes."""
        nodes, pixels = self._starts
        work = starts_of(self.sizes.square()) + pixels // _PIXELS_PER_PAIR
        if work[-1] <= size:
            return [self]
        return [self._rows(*rows) for rows in pieces(work, size, nodes, pixels)]

    def thinned_at_random(self, share: float) -> "Graphs":
        """Leave out each image with this probability, unless its event would keep too few."""
        event = torch.repeat_interleave(self.sizes)
        keep = torch.rand(len(event), device=event.device) >= share
        sizes = torch.zeros_like(self.sizes).index_add_(0, event, keep.long())
        whole = sizes < MIN_IMAGES
        keep |= whole[event]
        kept = self._rows(slice(None), keep, keep.repeat_interleave(self.nodes.n_pixels))
        return replace(kept, sizes=torch.where(whole, self.sizes, sizes))

    def with_lone_images(self, share: float) -> "Graphs":
        """Add this share of an array's images, at random, as events of a single telescope."""
        event = torch.repeat_interleave(self.sizes)
        chosen = (torch.rand(len(event), device=event.device) < share) & ~self.alone[event]
        lone = self._rows(event[chosen], chosen, chosen.repeat_interleave(self.nodes.n_pixels))
        ones = torch.ones_like(lone.sizes)
        lone = replace(
            lone, sizes=ones, alone=ones.bool(), labels=lone.labels._replace(n_good=ones)
        )
        return self.concatenate([self, lone])

    def _rows(
        self, events: Tensor | slice, nodes: Tensor | slice, pixels: Tensor | slice
    ) -> "Graphs":
        # A mask would be searched anew for each tensor.
        nodes, pixels = (
            rows.nonzero()[:, 0] if isinstance(rows, Tensor) and rows.dtype == torch.bool else rows
            for rows in (nodes, pixels)
        )
        return Graphs(
            self.sizes[events],
            self.log_air_mass[events],
            self.exact_log_air_mass[events],
            self.alone[events],
            Labels(*(tensor[events] for tensor in self.labels)),
            Nodes(*(tensor[nodes] for tensor in self.nodes)),
            self.pixels[pixels],
            self.neighbours[pixels],
        )


def pieces(work: Tensor, size: int, *parts: Tensor) -> list[list[slice]]:
    """Cut items into runs of about `size` work. Return each run's items, and its rows of `parts`.

    `work` and `parts` are `starts_of` the items.
    """
    cuts = starts_of((work[:-1] // size).unique_consecutive(return_counts=True)[1])
    bounds = torch.stack([cuts, *(starts[cuts] for starts in parts)], dim=1).tolist()
    return [list(map(slice, first, last)) for first, last in pairwise(bounds)]


def starts_of(counts: Tensor) -> Tensor:
    """Return where each item of so many rows starts, and last the total."""
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def _ranges(starts: Tensor, stops: Tensor) -> Tensor:
    """Join the ranges from each start to its stop."""
    counts = stops - starts
    shifts = (stops - counts.cumsum(0)).repeat_interleave(counts)
    return shifts + torch.arange(len(shifts), device=shifts.device)
