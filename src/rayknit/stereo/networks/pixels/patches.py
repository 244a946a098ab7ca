"""The graphs of the images' pixels, and what the network is told about each pixel."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from rayknit.stereo.events.graphs import Graphs, pieces, starts_of
from rayknit.stereo.networks.geometric.axis_fit import TYPICAL_K

#: The number of a pixel's features, of those that it also gets as its neighbours' mean, of those
#: that place it against a fitted axis, and of the powers of its place and time.
N_FEATURES, N_SHARED, N_PLACED, N_POWERS = 8, 4, 4, 9
# About the half length and half width of an image, in degrees, and its spread in ns.
_ALONG_DEG, _ACROSS_DEG, _TIME_NS = 0.3, 0.1, 1.5
# A pixel's time counts fully from about this charge on, in thresholds, and up to this many ns.
_TIMED_CHARGE, _LATEST_NS = 0.8, 20
# Added to a charge in thresholds, and to distances in degrees, before they meet a logarithm.
_SOFT_CHARGE, _SOFT_ALONG, _SOFT_ACROSS = 0.4, 0.15, 0.04
# On a CPU the hidden features of so many pixels stay in the cache.
_PATCH_SIZE = 3000


def squashed(values: Tensor) -> Tensor:
    """Let values beyond 1 grow only as their square root."""
    return values * (values * values + 1).sqrt().sqrt().reciprocal()


class _NeighbourMean(torch.autograd.Function):
    """Neighbours are mutual, and a pixel stands in for those it lacks: the mean is symmetric."""

    @staticmethod
    def forward(context: Any, values: Tensor, neighbours: Tensor) -> Tensor:
        context.neighbours = neighbours
        return embedding_bag(neighbours, values.detach(), mode="sum").div_(neighbours.size(1))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return _NeighbourMean.apply(gradients[0].contiguous(), context.neighbours), None


class Patch:
    """The pixels of some consecutive images, with the axes turned by `sign`.

    Attributes
    ----------
    nodes, node
        The images' rows in the batch, and each pixel's image among them.
    features : (n_pixels, N_FEATURES + N_SHARED)
    powers : (n_pixels, N_POWERS)
        The light times 1, a, c, a², ac, c², a³, t and at: a is along, c across, t the time.
    """

    def __init__(self, graphs: Graphs, sign: Tensor, nodes: slice, pixels: slice) -> None:
        values, steps = graphs.pixels[pixels], graphs.neighbours[pixels]
        self.nodes, self.counts = nodes, graphs.nodes.n_pixels[nodes]
        self.node = torch.repeat_interleave(self.counts, output_size=len(values))
        self._neighbours = torch.arange(len(steps), device=steps.device)[:, None] + steps
        along, across, charge, time, cleaned, border = values.T.contiguous().unbind()
        turn = sign[nodes].index_select(0, self.node)
        self._along, self._across = along * turn, across * turn
        light = charge.clamp(min=0)
        trust = (light / (light + _TIMED_CHARGE)).square()
        t = squashed(time.clamp(-_LATEST_NS, _LATEST_NS) / _TIME_NS) * trust
        a, c = self._along / _ALONG_DEG, self._across / _ACROSS_DEG
        shared = [(light + _SOFT_CHARGE).log(), charge.clamp(-1, 1) * 1.5, 2 * t, cleaned]
        own = torch.stack([*shared, border, light.sqrt() / 3, squashed(a), squashed(c)], dim=1)
        self.features = torch.cat([own, self.neighbour_mean(own[:, :N_SHARED].contiguous())], 1)
        w = light + _SOFT_CHARGE / 4
        wa, wc, wt = w * a, w * c, w * t
        self.powers = torch.stack([w, wa, wc, wa * a, wa * c, wc * c, wa * a * a, wt, wt * a], 1)

    def neighbour_mean(self, values: Tensor) -> Tensor:
        """Return the mean of values (n_pixels, n) over each pixel's neighbours."""
        return _NeighbourMean.apply(values, self._neighbours) if len(values) else values

    def placed(self, lines: Tensor) -> Tensor:
        """Say where the pixels lie against the `fitted_lines`, (n_pixels, N_PLACED)."""
        disp, miss, cos, sin = lines[self.nodes].index_select(0, self.node).T.contiguous().unbind()
        x, y = disp - self._along, miss - self._across
        back, aside = x * cos + y * sin, x * sin - y * cos
        columns = [
            squashed(aside / _ACROSS_DEG),
            ((aside * aside + _SOFT_ACROSS**2) / _ACROSS_DEG**2).log() / 2,
            2 * (back.clamp(min=0) + _SOFT_ALONG).log(),
            squashed(back) - 1,
        ]
        return torch.stack(columns, dim=1)


def patches(graphs: Graphs, sign: Tensor) -> list[Patch]:
    """Cut a batch's pixels into pieces that suit the device."""
    if not graphs.pixels.is_cpu:
        return [Patch(graphs, sign, slice(None), slice(None))]
    starts = starts_of(graphs.nodes.n_pixels)
    return [Patch(graphs, sign, *rows) for rows in pieces(starts, _PATCH_SIZE, starts)]


def fitted_lines(levers: Tensor) -> Tensor:
    """Return each image's fitted source, and the unit vector of the axis to it: (n_nodes, 4)."""
    way = levers[0] + TYPICAL_K * levers[1]
    way = way / (way[0] * way[0] + way[1] * way[1] + _SOFT_ACROSS**2).sqrt()
    return torch.cat([levers[0], way]).T.contiguous()


def shapes(moments: Tensor, lines: Tensor) -> Tensor:
    """Turn sums of weighted `Patch.powers`, (n_nodes, N_POWERS, n), into image parameters."""
    light = moments[:, :1] + _SOFT_CHARGE
    a, c, aa, ac, cc, aaa, t, at = (moments[:, 1:] / light).unbind(1)
    length2, width2 = ((xx - x * x).clamp(min=0) + 0.03 for x, xx in ((a, aa), (c, cc)))
    tilt = (ac - a * c) / length2
    # Where the weighted image's own axis passes the source.
    miss = c + tilt * (lines[:, :1] / _ALONG_DEG - a)
    skew = (aaa - a * (3 * aa - 2 * a * a)) / (length2 * length2.sqrt())
    odd = torch.stack([2 * a, 3 * c, 3 * tilt, miss, skew, 4 * (at - a * t) / length2], dim=1)
    logs = torch.stack([light[:, 0] / 50, length2, width2], dim=1).log()
    return torch.cat([squashed(odd), logs / 2], dim=1).flatten(1)
