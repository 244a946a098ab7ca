"""The shower axis as the weighted least-squares solution of what each image says about it.

With the source at s, the core at c and a telescope's foot at q, a shower point at distance 1/k
is seen at m = s + k (c - q). Each image states three things, along its axis and across it, each
with an offset and a precision: where s is, where c is, and that its centroid obeys this law. A
fifth unknown stretches all the images' k together, since the depth of a shower varies.

Nodes and edges run along the last dimension here, where PyTorch works fastest.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rayknit.nn import PackedGraphs
from rayknit.stereo.events.graphs import Nodes
from rayknit.stereo.networks.operations import least_squares

#: Six offsets, their six log precisions, the logarithm of k, and how the stretch moves a centroid.
N_STATEMENTS = 14
# The usual k, in degrees per 100 m: a shower maximum about 10 km away.
TYPICAL_K = 0.6
# Units in which a statement of order one is a typical one.
_OFFSET_UNITS = (1.0, 0.2, -1.5, 0.3, 0.2, 0.05)
_PRECISION_UNITS = (2.0, 5.0, 1.0, 2.0, 3.0, 10.0)
# The stretch moves a centroid by these parts of the last statement, and of the way to the source.
_LEVER_UNIT, _LEVER_OF_OFFSET = 0.1, 0.15
# Precisions and k stay within a factor of 90 of their units.
_LOG_LIMIT = 4.5
# A weak pull to the origin keeps the system regular where all axes are parallel.
_PRIOR_PRECISION = (0.01, 0.01, 0.01, 0.01, 1.0)
# The first fit is a crossing of the axes: its log precisions along them are low, or the lowest.
_FIRST_ALONG = (-2.0, -2.0, -_LOG_LIMIT)
# Where an axis points at right angles to the source, the odd features decide with this weight.
_TIE_BREAK = 1e-4

# Added to squares and variances that can vanish, before they divide or meet a logarithm.
_SOFT_DISP2_AND_IMPACT2 = 0.003, 0.005
_SOFT_SINE2, _SOFT_BASELINE2, _LEAST_VARIANCE = 0.01, 0.01, 1e-6
#: The features that describe a fit to an image, with the factor and the shift that bring each to
#: order one. "Disp" runs from the centroid to the source, and "impact" from the core to the foot.
RESIDUALS = {
    "disp along": (1, 0),
    "disp across": (8, 0),
    "impact along": (0.6, 0),
    "impact across": (4, 0),
    "sine of disp": (6, 0),
    "sine of impact": (6, 0),
    "disp across impact": (20, 0),
    "cosine of disp": (1, 0),
    "cosine of impact": (1, 0),
    "log disp": (1.5, 0),
    "log impact": (1.5, -0.7),
    "log k": (3, 1.5),
    "impact": (0.6, -1.2),
    "log variance of source": (0.4, 1),
    "log variance of core": (0.4, 1),
    "stretch": (1, 0),
}
# So many of them, from the first on, have long tails.
_N_SQUASHED = 7
#: The same for another image as seen from this one: its centroid on the sky, foot on the ground,
#: and axis; where the axes cross; and how the centroids' parallax follows the baseline.
EDGES = {
    "sky along": (1.5, 0),
    "sky across": (1.5, 0),
    "ground along": (1, 0),
    "ground across": (1, 0),
    "cosine of axis": (1, 0),
    "sine of axis": (1, 0),
    "log baseline squared": (1, 0),
    "miss of the centroid": (2, 0),
    "crossing on the sky": (1, 0),
    "crossing on the ground": (0.6, 0),
    "parallax per baseline": (-4, -4 * TYPICAL_K),
    "parallax across baseline": (8, 0),
    "unusual parallax along": (4, 0),
    "unusual parallax across": (6, 0),
}
_RESIDUAL_UNITS, _EDGE_UNITS = (tuple(zip(*t.values(), strict=True)) for t in (RESIDUALS, EDGES))


@cache
@torch.inference_mode(False)
def _column(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """Return constants as a tensor with one more dimension, made once for each device."""
    return torch.tensor(values, dtype=torch.float32, device=device)[..., None]


def _scaled(rows: Tensor, units: tuple[Any, ...], n_squashed: int) -> Tensor:
    """Put rows of features into units, and let the first ones grow only as their square root."""
    factor, shift = _column(units, rows.device).unbind()
    rows = rows.mul_(factor).add_(shift)
    first = rows[:n_squashed]
    first.mul_((first * first).add_(1).sqrt_().rsqrt_())
    return rows.T.contiguous()


def _in_frame(vectors: Tensor, rotation: Tensor) -> Tensor:
    """Return the parts of vectors (..., 2, n) along the two rows of rotations (2, 2, n)."""
    (x, y), (of_x, of_y) = vectors.split_with_sizes([1, 1], dim=-2), rotation.unbind(1)
    return (x * of_x).addcmul_(y, of_y)


class AxisFit(NamedTuple):
    """The solution for each event.

    Attributes
    ----------
    values, covariance : (n_events, 5), (n_events, 5, 5)
        Of the source, the core and the stretch.
    equations : (6, 6, n_nodes)
        Each image's weighted equations, with the right-hand side last.
    """

    values: Tensor
    covariance: Tensor
    equations: Tensor


class Axes:
    """The geometry of a batch's images. Each axis is turned to point towards the source.

    That makes everything after it independent of which way round an axis was written.

    Attributes
    ----------
    first_fit
        The crossing of the axes with their `log_weight`, which nothing learned enters.
    sign : (n_nodes,)
        -1 where the axis was turned. Those in the mask `backwards` point away from the source.
    """

    def __init__(
        self,
        nodes: Nodes,
        graphs: PackedGraphs,
        log_weight: Tensor,
        tie_break: Tensor,
        backwards: Tensor | bool = False,
    ) -> None:
        self.graphs, device = graphs, log_weight.device
        vectors = torch.stack([nodes.centroid.T, nodes.foot.T, nodes.axis.T]).contiguous()
        self._points, (cos, sin) = vectors[:2], vectors[2].unbind()
        self._rotation = rotation = torch.stack([cos, sin, -sin, cos]).view(2, 2, -1)
        centroid, foot = _in_frame(self._points, rotation).unbind()
        # The six equations are `fixed` + k `per_k`, before offsets and weights.
        fixed, per_k = self._fixed, self._per_k = log_weight.new_zeros(2, 6, 6, len(cos)).unbind()
        fixed[0:2, 0:2] = fixed[2:4, 2:4] = fixed[4:6, 0:2] = per_k[4:6, 2:4] = rotation
        fixed[0:2, 5] = fixed[4:6, 5] = centroid
        fixed[2:4, 5] = per_k[4:6, 5] = foot
        statements = log_weight.new_zeros(N_STATEMENTS, len(log_weight))
        statements[6:12:2], statements[7:12:2] = _column(_FIRST_ALONG, device), log_weight
        self.first_fit = self.fit(statements)
        disp, impact = self.levers(self.first_fit)[:, 0].unbind()
        ahead = disp.add(impact, alpha=TYPICAL_K).add_(tie_break, alpha=_TIE_BREAK)
        self.sign = torch.where((ahead < 0) ^ backwards, -1.0, 1.0)
        for odd in rotation, fixed, per_k:
            odd.mul_(self.sign)

    def own_frame(self, vectors: Tensor) -> Tensor:
        """Return the parts of vectors (n_nodes, 2) along and across each axis, (2, n_nodes)."""
        return _in_frame(vectors.T.contiguous(), self._rotation)

    def fit(self, statements: Tensor) -> AxisFit:
        """Solve for each event from `statements` (14, n_nodes)."""
        device = statements.device
        offsets, logarithms, lever = statements.split_with_sizes([6, 7, 1])
        units = _column((*_PRECISION_UNITS, TYPICAL_K), device)
        positive = logarithms.clamp(-_LOG_LIMIT, _LOG_LIMIT).exp() * units
        weights, k = positive.split_with_sizes([6, 1])
        equations = self._fixed.addcmul(self._per_k, k)
        equations[:, 5].addcmul_(offsets, _column(_OFFSET_UNITS, device))
        stretch = equations[4, 4:5]
        stretch.add_(lever, alpha=_LEVER_UNIT).add_(offsets[0].detach(), alpha=_LEVER_OF_OFFSET)
        equations = equations * weights[:, None]
        solved = least_squares(equations, self.graphs, _PRIOR_PRECISION)
        covariance, values = solved.split_with_sizes([5, 1], 2)
        return AxisFit(values.squeeze(2), covariance, equations)

    def levers(self, fit: AxisFit) -> Tensor:
        """Return the disp and the impact, along and across each axis: (2, 2, n_nodes)."""
        found = fit.values.detach().T[:4].index_select(1, self.graphs.graph_of_node)
        ways = found.view(2, 2, -1).sub_(self._points)
        ways[1].neg_()
        return _in_frame(ways, self._rotation)

    def residuals(self, fit: AxisFit) -> Tensor:
        """Return the `RESIDUALS`, (n_nodes, 16). No gradient passes through them."""
        levers = self.levers(fit)
        soft = _column(_SOFT_DISP2_AND_IMPACT2, levers.device)
        lengths = (levers * levers).sum(1).add_(soft).sqrt_()
        cosines, sines = (levers / lengths[:, None]).unbind(1)
        aside = (levers[0, 0] * sines[1:]).addcmul_(levers[0, 1], cosines[1], value=-1)
        logs, variances = lengths.log(), fit.covariance.detach().diagonal(0, 1, 2)
        sizes = (variances[:, 0:4:2] + variances[:, 1:4:2]).clamp_(min=_LEAST_VARIANCE).log_()
        of_event = torch.cat([sizes, fit.values.detach()[:, 4:]], dim=1)
        rows = [levers.flatten(0, 1), sines, aside, cosines, logs, logs[:1] - logs[1], lengths[1:]]
        rows.append(of_event.T.index_select(1, self.graphs.graph_of_node))
        return _scaled(torch.cat(rows), _RESIDUAL_UNITS, _N_SQUASHED)

    def edges(self) -> Tensor:
        """Return the `EDGES`, (n_edges, 14), which describe each sender to its receiver."""
        nodes = torch.cat([self._points, self._rotation]).flatten(0, 1).T.contiguous()
        other, own = (
            nodes.index_select(0, ends).T.contiguous().view(4, 2, len(ends))
            for ends in (self.graphs.senders, self.graphs.receivers)
        )
        other[:2].sub_(own[:2])
        seen = _in_frame(other[:3], own[2:])
        (sky, ground, _), (x, y) = seen.unbind(), seen.unbind(1)
        misses = (x[:2] * y[2]).addcmul_(y[:2], x[2], value=-1)
        baseline2 = (ground * ground).sum(0, keepdim=True).add_(_SOFT_BASELINE2)
        rows = [
            *(seen.flatten(0, 1), baseline2.log(), misses[:1]),
            misses * (y[2] / y[2].square().add_(_SOFT_SINE2)),
            (sky * ground).sum(0) / baseline2,
            (x[0] * y[1]).addcmul_(y[0], x[1], value=-1) * baseline2.rsqrt(),
            sky.add(ground, alpha=TYPICAL_K),
        ]
        return _scaled(torch.cat(rows), _EDGE_UNITS, len(EDGES))

    def explain(self, fit: AxisFit, statements: Tensor) -> dict[str, Tensor]:
        """Return each image's own source and its share of the precision, and each event's k."""
        event = self.graphs.graph_of_node
        # How far each equation moves the source, in units of the source's error.
        root = torch.linalg.cholesky_ex(fit.covariance[:, :2, :2]).L
        moves = torch.linalg.solve_triangular(root, fit.covariance[:, :2], upper=False)
        moves = moves.index_select(0, event).permute(1, 2, 0).contiguous()
        # In double precision the order of these sums, which depends on the batch, does not show.
        share = (fit.equations[:, None, :5] * moves).double().sum(2).square_().sum((0, 1)).float()
        lengths = self.levers(fit).square().sum(1).sqrt_()
        terms = torch.cat([share[None], share * lengths[1] * lengths])
        total, disp, impact = terms.new_zeros(3, len(root)).index_add_(1, event, terms).unbind()
        offset = statements[:2] * _column(_OFFSET_UNITS[:2], event.device)
        return {
            "image_source": (self._points[0] + _in_frame(offset, self._rotation.transpose(0, 1))).T,
            "image_weight": share / total[event],
            "inverse_depth": disp / impact,
        }
