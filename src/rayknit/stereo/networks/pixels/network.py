"""The geometric network with a graph of pixels inside each node."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rayknit.core.simd import LANES
from rayknit.stereo.events.encoding import Inputs
from rayknit.stereo.events.graphs import Graphs
from rayknit.stereo.events.pixels import CHARGE, TIME
from rayknit.stereo.networks.base import Estimates
from rayknit.stereo.networks.geometric.all_sky import AllSkyNetwork
from rayknit.stereo.networks.geometric.axis_fit import RESIDUALS, Axes, AxisFit
from rayknit.stereo.networks.geometric.layers import normalised
from rayknit.stereo.networks.geometric.network import Reader
from rayknit.stereo.networks.operations import Dense, summed_products
from rayknit.stereo.networks.pixels import patches
from rayknit.stereo.networks.pixels.patches import Patch

# Pixels are narrower than nodes, since they are fifty times as many.
_PIXEL_SHARE, _TYPICAL_COUNT = 0.5, 50
# A pixel gets so many weights, each within this logarithm of its light.
_N_WEIGHTS, _LARGEST_SCORE = LANES, 4
# Half of the training events get noise of up to so many thresholds, pixels whose gains are off by
# up to this share, and clocks that are off by up to so many ns.
_NOISE, _GAIN_ERROR, _TIME_ERROR_NS = 0.3, 0.06, 0.4


class Stem(nn.Module):
    """Two steps of message passing between neighbouring pixels."""

    def __init__(self, width: int, pixel_width: int) -> None:
        super().__init__()
        self.context = Dense(width, pixel_width, bias=False)
        self.input = Dense(patches.N_FEATURES + patches.N_SHARED, pixel_width, activated=True)
        self.sent = Dense(pixel_width, pixel_width, bias=False)
        self.own = Dense(pixel_width, pixel_width, activated=True)

    def forward(self, state: Tensor, pieces: list[Patch]) -> list[Tensor]:
        """Return the hidden features of each patch's pixels."""
        context, found = self.context(normalised(state)), []
        for patch in pieces:
            hidden = self.input(patch.features, context[patch.nodes].index_select(0, patch.node))
            found.append(self.own(hidden, self.sent(patch.neighbour_mean(hidden), hidden)))
        return found


class Look(nn.Module):
    """Reads the pixels in the light of the last fit, and tells each node what it saw.

    That is the sum of the pixels' features, and Hillas's parameters under learned weights.
    """

    def __init__(self, width: int, pixel_width: int, dropout: float) -> None:
        super().__init__()
        self.context = Dense(width + len(RESIDUALS), pixel_width, bias=False)
        self.place = Dense(patches.N_PLACED, pixel_width, bias=False)
        self.hidden = Dense(pixel_width, pixel_width, activated=True)
        self.update = Dense(pixel_width, pixel_width, activated=True)
        self.scores = Dense(pixel_width, _N_WEIGHTS)
        self.summary = Dense(pixel_width + patches.N_POWERS * _N_WEIGHTS, width, activated=True)
        self.dropout = nn.Dropout(dropout)
        self.output = Dense(width, width)

    def forward(
        self,
        state: Tensor,
        residuals: Tensor,
        lines: Tensor,
        pieces: list[Patch],
        hidden: list[Tensor],
        shares: list[Tensor] | None = None,
    ) -> Tensor:
        """Return the nodes' new state. `hidden` is renewed, and `shares` gets the weights."""
        context, sums, moments = self.context(torch.cat([normalised(state), residuals], 1)), [], []
        for index, patch in enumerate(pieces):
            groups = patch.node, len(patch.counts)
            told = self.place(patch.placed(lines), context[patch.nodes].index_select(0, patch.node))
            hidden[index] = pixels = self.update(self.hidden(hidden[index], told), hidden[index])
            weights = self.scores(pixels).clamp(-_LARGEST_SCORE, _LARGEST_SCORE).exp()
            sums.append(summed_products(pixels.new_ones(len(pixels), 1), pixels, *groups)[:, 0])
            moments.append(summed_products(patch.powers, weights, *groups))
            if shares is not None:
                totals = moments[-1][:, 0].index_select(0, patch.node)
                shares.append((weights / totals).mean(1) * patch.powers[:, 0])
        counts = torch.cat([patch.counts for patch in pieces])[:, None]
        pooled = torch.cat(sums) / (_TYPICAL_COUNT * (counts + 1)).sqrt()
        seen = self.summary(torch.cat([pooled, patches.shapes(torch.cat(moments), lines)], 1))
        return self.output(self.dropout(seen) if self.training else seen, state)


class PixelNetwork(AllSkyNetwork):
    """Looks at the pixels before the last layer, and before every second one back from there."""

    name, preset = "pixels", "pixels"
    latest_inputs = replace(AllSkyNetwork.latest_inputs, pixels=True)
    recipe: ClassVar[Mapping[str, Any]] = {"width": 96, "layers": 5}

    def __init__(self, inputs: Inputs, width: int, layers: int, dropout: float) -> None:
        super().__init__(inputs, width, layers, dropout)
        pixel_width = LANES * max(round(_PIXEL_SHARE * width / LANES), 1)
        self.stem = Stem(width, pixel_width)
        self.looks = nn.ModuleDict(
            {str(number): Look(width, pixel_width, dropout) for number in range(layers, 0, -2)}
        )

    def _reader(self, graphs: Graphs, axes: Axes, state: Tensor, found: Estimates) -> Reader:
        pieces = patches.patches(graphs, axes.sign)
        hidden = self.stem(state, pieces)

        def read(number: int, state: Tensor, fit: AxisFit, residuals: Tensor) -> Tensor:
            if str(number) not in self.looks:
                return state
            lines = patches.fitted_lines(axes.levers(fit))
            shares: list[Tensor] | None = None if self.training or number < len(self.layers) else []
            state = self.looks[str(number)](state, residuals, lines, pieces, hidden, shares)
            if shares:
                found["pixel_weight"] = torch.cat(shares)
            return state

        return read

    def loss(self, graphs: Graphs) -> Tensor:
        return super().loss(_disturbed_at_random(graphs) if self.training else graphs)


def _disturbed_at_random(graphs: Graphs) -> Graphs:
    """Give the pixels a brighter sky and a worse calibration than the simulation has."""
    pixels, device = graphs.pixels.clone(), graphs.pixels.device
    sizes = (2 * torch.rand(len(graphs), 3, device=device) - 1).clamp(min=0)
    sizes = sizes.repeat_interleave(graphs.sizes, dim=0, output_size=len(graphs.nodes.n_pixels))
    sizes = sizes.repeat_interleave(graphs.nodes.n_pixels, dim=0, output_size=len(pixels))
    noise, gain, delay = (sizes * torch.randn_like(sizes)).unbind(1)
    pixels[:, CHARGE] += _NOISE * noise + _GAIN_ERROR * gain * pixels[:, CHARGE]
    pixels[:, TIME] += _TIME_ERROR_NS * delay
    return replace(graphs, pixels=pixels)
