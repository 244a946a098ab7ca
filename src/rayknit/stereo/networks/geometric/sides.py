"""One image leaves two places for the source. The network tries both, and scores each."""

import math

import torch
from torch import Tensor

from rayknit.stereo.events.graphs import Graphs
from rayknit.stereo.networks.base import Estimates
from rayknit.stereo.networks.geometric.axis_fit import AxisFit

_OF_NODES, _OF_PIXELS = ("image_source", "image_weight"), ("pixel_weight",)
_OTHERS = {"source": "source", "covariance": "source_covariance"}


class Sides:
    """A batch in which each event with one image comes a second time, at the end.

    Attributes
    ----------
    doubled
        The longer batch.
    backwards
        The mask of the copies' nodes.
    """

    def __init__(self, graphs: Graphs) -> None:
        self._graphs, self._single = graphs, (graphs.sizes == 1).nonzero()[:, 0]
        self.doubled = graphs
        if len(self._single):
            self.doubled = Graphs.concatenate([graphs, graphs.take(self._single)])
        nodes = torch.arange(len(self.doubled.nodes.axis), device=graphs.sizes.device)
        self.backwards = nodes >= len(graphs.nodes.axis)

    def merged(
        self, found: Estimates, fits: list[AxisFit], told: bool
    ) -> tuple[Estimates, list[AxisFit]]:
        """Take the likelier side, or if `told` the true one. Energy and class draw on both."""
        score, side, single = found.pop("side_score"), found.pop("side"), self._single
        n = len(self._graphs)
        side_logit = score.new_full([n], math.inf)
        if not len(single):
            others = {f"other_{x}": found[y] for x, y in _OTHERS.items()}
            return found | others | {"side_logit": side_logit}, fits
        copies = torch.arange(n, n + len(single), device=single.device)
        lead = score[single] - score[n:]
        keep = self._source_is_ahead(side) if told else lead >= 0
        chosen, other = (torch.arange(n, device=single.device) for _ in range(2))
        chosen[single], other[single] = single.where(keep, copies), copies.where(keep, single)
        side_logit[single] = lead.where(keep, -lead)
        rows = dict.fromkeys(found, chosen)
        if not rows.keys().isdisjoint(_OF_NODES + _OF_PIXELS):
            nodes, pixels = self.doubled.parts_of(chosen)
            rows |= dict.fromkeys(_OF_NODES, nodes) | dict.fromkeys(_OF_PIXELS, pixels)
        merged = {name: values[rows[name]] for name, values in found.items()}
        # Double precision keeps the batch from showing in the last bit.
        share = lead.detach().double().sigmoid().float()
        for name in "log_energy", "log_energy_scale":
            merged[name][single] = share * found[name][single] + (1 - share) * found[name][n:]
        # The scores know the geomagnetic field, so they must not weigh the classes.
        either = found["logit"][single].double().logaddexp(found["logit"][n:].double())
        merged["logit"][single] = either.float() - math.log(2)
        merged |= {f"other_{x}": found[y][other] for x, y in _OTHERS.items()}
        fits = [f._replace(values=f.values[chosen], covariance=f.covariance[chosen]) for f in fits]
        return merged | {"side_logit": side_logit}, fits

    def _source_is_ahead(self, side: Tensor) -> Tensor:
        graphs, single = self._graphs, self._single
        node = (graphs.sizes.cumsum(0) - 1)[single]
        disp = graphs.labels.source[single] - graphs.nodes.centroid[node]
        return side[single] * (disp * graphs.nodes.axis[node]).sum(1) >= 0
