"""The network that has the stereo geometry built in."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rayknit.core.simd import LANES
from rayknit.learn.tune import Range
from rayknit.stereo.events.encoding import Inputs
from rayknit.stereo.events.graphs import Graphs
from rayknit.stereo.events.pixels import LAT
from rayknit.stereo.networks.base import DEGREES_OF_FREEDOM, Estimates, Network, class_loss
from rayknit.stereo.networks.geometric import features
from rayknit.stereo.networks.geometric.axis_fit import N_STATEMENTS, RESIDUALS, Axes, AxisFit
from rayknit.stereo.networks.geometric.layers import Layer, Readout, Topology
from rayknit.stereo.networks.operations import Dense

#: Takes a layer's number, the nodes' state, the last fit and its residuals; returns the state.
Reader = Callable[[int, Tensor, AxisFit, Tensor], Tensor]

_N_ODD = len(features.ODD)
_PARTS = {"source": slice(0, 2), "core": slice(2, 4)}
# Messages are narrower than nodes, since edges are five times as many.
_MESSAGE_SHARE = 0.4
# These bring the way to the camera's centre, the log multiplicity and log air mass to order one.
_CENTRE_FACTOR, _SIZE_FACTOR, _SIZE_SHIFT, _AIR_MASS_FACTOR = 0.6, 2, -3, 3
# In the first fit an axis counts by the fourth root of its light relative to a typical image's,
# and by how thin and how whole it is. The margin above one leaves some weight to every image.
_TYPICAL_INTENSITY, _ONE_AND_MARGIN = 200, 1.05
# What outputs of zero mean: 0.22 TeV, within 13.5%, and a tenth more variance across the field.
_TYPICAL_LOG_ENERGY, _TYPICAL_ENERGY_ERROR, _TYPICAL_SPREAD = -1.5, 0.135, 0.1
# These keep errors finite, and covariances regular.
_LOG_SCALE_LIMIT, _LEAST_VARIANCE, _LEAST_DETERMINANT = 5, 1e-5, 1e-14

# The weights of the loss's terms, relative to the energy's likelihood for a gamma ray.
_PART_WEIGHTS = {"source": 0.5, "core": 0.2}
_FIXED_SCALE_WEIGHT, _EARLY_LAYER_WEIGHT, _PROTON_WEIGHT, _CLASS_WEIGHT = 0.5, 0.2, 0.15, 2.0
# The fixed scales: about the 68% errors of the direction, in degrees, and of the log energy.
_ANGLE_SCALE, _ENERGY_SCALE = 0.1, 0.15


class GeometricNetwork(Network):
    """Each layer corrects what every image says about the shower axis, and fits the axis anew.

    All inputs are expressed in each image's own frame, so the answer turns with the event. The
    geomagnetic field enters the last layer only, after the class has been read out: it tells
    where the telescopes point, and that must not tell gamma rays from protons.
    """

    name, preset, latest_inputs = "geometric", "default", features.INPUTS
    #: So many of the field's products tell its line, and from the third on its strength.
    n_field_terms: ClassVar = 2
    #: The numbers that a node is told about its event, and those read out for energy and errors.
    n_event_inputs: ClassVar = 2
    n_heads: ClassVar = 6
    search_space: ClassVar = {
        "width": [48, 64, 96, 128],
        "layers": [3, 4, 5],
        "dropout": Range(0, 0.3),
        "image_dropout": Range(0, 0.4),
        "learning_rate": Range(5e-4, 1e-2, log=True),
        "weight_decay": Range(0.01, 0.5, log=True),
    }

    def __init__(self, inputs: Inputs, width: int, layers: int, dropout: float) -> None:
        super().__init__(inputs, width, layers, dropout)
        message = LANES * max(round(_MESSAGE_SHARE * width / LANES), 1)
        n_inputs = len(inputs.features) + 2 + self.n_event_inputs + len(RESIDUALS)
        self.input = Dense(n_inputs, width, activated=True)
        self.embed = Dense(width, width)
        self.layers = nn.ModuleList(Layer(width, message, dropout) for _ in range(layers))
        self.field = Dense(self.n_field_terms, width, bias=False)
        self.classifier = Readout(width, 1)
        self.energy_and_errors = Readout(width, self.n_heads)

    def adapt(self, mean: Tensor, std: Tensor) -> None:
        super().adapt(mean, std)
        self.feature_mean[:_N_ODD] = 0

    def _log_axis_weight(self, nodes: Tensor) -> Tensor:
        """Return a rough log precision of each image's axis, from its raw features."""
        names = "log(hillas_intensity)", "hillas_width / hillas_length", "leakage_intensity_width_2"
        light, *flaws = (nodes[:, list(self.inputs.features).index(name)] for name in names)
        shape = (_ONE_AND_MARGIN - torch.stack(flaws).clamp_(0, 1)).log_().sum(0)
        return shape.add_(light, alpha=1 / 4).add_(1 - math.log(_TYPICAL_INTENSITY) / 4)

    def _event_inputs(self, graphs: Graphs) -> list[Tensor]:
        size = _SIZE_FACTOR * graphs.sizes.log() + _SIZE_SHIFT
        return [size, _AIR_MASS_FACTOR * graphs.log_air_mass]

    def _first_fit(self, axes: Axes, statements: Tensor) -> AxisFit:
        return axes.first_fit

    def _reader(self, graphs: Graphs, axes: Axes, state: Tensor, found: Estimates) -> Reader:
        """Return what adds to the nodes' state before each layer, and perhaps to the results."""
        return lambda number, state, fit, residuals: state

    def _first_state(self, graphs: Graphs, nodes: Tensor, axes: Axes, residuals: Tensor) -> Tensor:
        nodes[:, :_N_ODD].mul_(axes.sign[:, None])
        centre = axes.own_frame(graphs.nodes.to_camera_centre).T * _CENTRE_FACTOR
        of_event = torch.stack(self._event_inputs(graphs), dim=1)
        of_event = of_event.index_select(0, axes.graphs.graph_of_node)
        return self.embed(self.input(torch.cat([nodes, centre, of_event, residuals], dim=1)))

    def _run(self, graphs: Graphs, told: bool) -> tuple[Estimates, list[AxisFit]]:
        """Return the results and each layer's fit. If `told`, the labels may settle a choice."""
        return self._pass(graphs)

    def _pass(
        self, graphs: Graphs, backwards: Tensor | bool = False
    ) -> tuple[Estimates, list[AxisFit]]:
        packed, nodes = Topology(graphs.sizes), self.standardised(graphs.nodes.features)
        weight = self._log_axis_weight(graphs.nodes.features)
        axes = Axes(graphs.nodes, packed, weight, nodes[:, :_N_ODD].sum(1), backwards)
        # At first each image puts the source and the core one unit along its axis.
        statements = nodes.new_zeros(N_STATEMENTS, len(nodes))
        statements[0:3:2] = 1
        fit, fits, found = self._first_fit(axes, statements), [], dict[str, Tensor]()
        edges, residuals = axes.edges(), axes.residuals(fit)
        state = self._first_state(graphs, nodes, axes, residuals)
        read = self._reader(graphs, axes, state, found)
        for number, layer in enumerate(self.layers, 1):
            state = read(number, state, fit, residuals)
            if number == len(self.layers):
                found["logit"] = self.classifier(state, residuals, packed)[:, 0]
                # The field splits charges both ways, so only its line matters, not its sign.
                x, y = axes.own_frame(graphs.nodes.field).unbind()
                terms = [x * x - y * y, 2 * x * y, x * x + y * y][: self.n_field_terms]
                state = self.field(torch.stack(terms, dim=1), state)
            state, statements = layer(state, statements, residuals, edges, packed)
            fits.append(fit := axes.fit(statements))
            residuals = axes.residuals(fit)
        heads = self.energy_and_errors(state, residuals, packed)
        found |= _estimates(graphs, fit, heads)
        if self.least_images == 1:
            found |= {"side_score": heads[:, -1], "side": axes.sign[graphs.sizes.cumsum(0) - 1]}
        return found | ({} if self.training else axes.explain(fit, statements)), fits

    def forward(self, graphs: Graphs) -> Estimates:
        return self._run(graphs, told=False)[0]

    def loss(self, graphs: Graphs) -> Tensor:
        """Add Student-t likelihoods of source, core and energy, and the class's cross-entropy.

        A likelihood attends most to the precise events, so terms at a fixed scale are added for
        the typical ones. Protons take part with a small weight, which teaches the early layers
        about the images that the classifier needs.
        """
        graphs = _mirrored_at_random(graphs) if self.training else graphs
        labels, (found, fits) = graphs.labels, self._run(graphs, told=True)
        energy2, scale = (found["log_energy"] - labels.log_energy) ** 2, found["log_energy_scale"]
        angle2 = (found["source"] - labels.source).square().sum(1)
        losses = [
            scale.log() + _student_tail(energy2 / scale**2, n_dimensions=1),
            _FIXED_SCALE_WEIGHT * (angle2 / _ANGLE_SCALE**2).log1p(),
            _FIXED_SCALE_WEIGHT * (energy2 / _ENERGY_SCALE**2).log1p(),
        ]
        for name, part in _PARTS.items():
            truth, weight = getattr(labels, name), _PART_WEIGHTS[name]
            losses.append(weight * _student(found[name] - truth, found[f"{name}_covariance"]))
            for fit in fits[:-1]:
                early = _student(fit.values[:, part] - truth, _block(fit.covariance, part))
                losses.append(_EARLY_LAYER_WEIGHT * weight * early)
        if "side_logit" in found:
            losses.append(softplus(-found["side_logit"]))
        weights = _PROTON_WEIGHT + (1 - _PROTON_WEIGHT) * labels.is_gamma
        regression = (torch.stack(losses) * weights).sum(0).mean()
        return regression + _CLASS_WEIGHT * class_loss(found["logit"], labels)


def _mirrored_at_random(graphs: Graphs) -> Graphs:
    """Mirror each event or not. Showers look the same in a mirror, if the field is mirrored too."""
    signs = torch.ones_like(graphs.labels.source)
    signs[:, 0] = 2 * torch.randint(2, (len(graphs),), device=signs.device) - 1
    labels, nodes, each = graphs.labels, graphs.nodes, signs.repeat_interleave(graphs.sizes, dim=0)
    vectors = "centroid", "axis", "to_camera_centre", "foot", "field"
    pixels = graphs.pixels.clone()
    pixels[:, LAT] *= each[:, 0].repeat_interleave(nodes.n_pixels, output_size=len(pixels))
    return replace(
        graphs,
        pixels=pixels,
        labels=labels._replace(source=labels.source * signs, core=labels.core * signs),
        nodes=nodes._replace(**{name: getattr(nodes, name) * each for name in vectors}),
    )


def _estimates(graphs: Graphs, fit: AxisFit, heads: Tensor) -> Estimates:
    """Scale the fit's errors, and widen them across the field, where it spreads the showers."""
    energy_scale, *scales = heads[:, 1:6].clamp(-_LOG_SCALE_LIMIT, _LOG_SCALE_LIMIT).exp().unbind(1)
    x, y = graphs.nodes.field[graphs.sizes.cumsum(0) - 1].unbind(1)
    across = torch.stack([-y, x], dim=1)
    widening = _TYPICAL_SPREAD * across[:, :, None] * across[:, None]
    estimates = {
        "log_energy": heads[:, 0] + _TYPICAL_LOG_ENERGY,
        "log_energy_scale": _TYPICAL_ENERGY_ERROR * energy_scale,
    }
    for (name, part), scale, spread in zip(_PARTS.items(), scales[::2], scales[1::2], strict=True):
        block = _block(fit.covariance, part) * (scale * scale).view(-1, 1, 1)
        variance = spread * block.diagonal(0, 1, 2).sum(1)
        estimates[name] = fit.values[:, part]
        estimates[f"{name}_covariance"] = block.addcmul(variance.view(-1, 1, 1), widening)
    return estimates


def _block(covariance: Tensor, part: slice) -> Tensor:
    """Return the covariance of two unknowns, kept away from singular."""
    identity = torch.eye(2, device=covariance.device)
    return covariance[:, part, part].add(identity, alpha=_LEAST_VARIANCE)


def _student_tail(distance2: Tensor, n_dimensions: int) -> Tensor:
    return (DEGREES_OF_FREEDOM + n_dimensions) / 2 * (distance2 / DEGREES_OF_FREEDOM).log1p()


def _student(error: Tensor, covariance: Tensor) -> Tensor:
    """Return the negative log-likelihood of errors (n, 2) under a Student-t distribution."""
    (xx, xy, _, yy), (x, y) = covariance.flatten(1).unbind(1), error.unbind(1)
    determinant = (xx * yy - xy**2).clamp(min=_LEAST_DETERMINANT)
    distance2 = ((yy * x**2 - 2 * xy * x * y + xx * y**2) / determinant).clamp(min=0)
    return determinant.log() / 2 + _student_tail(distance2, n_dimensions=2)
