"""The geometric network for any pointing. It sees each event as if it came from the zenith.

At a larger air mass a shower is farther away and in thinner air. It looks smaller, its light
spreads wider and arrives over a longer time, and less of it reaches a mirror. Scaled by powers of
the air mass, showers of all zenith angles look nearly alike.
"""

from dataclasses import replace

import torch
from torch import Tensor

from rayknit.stereo.events.graphs import Graphs
from rayknit.stereo.events.pixels import LAT, LON, TIME
from rayknit.stereo.networks.base import Estimates
from rayknit.stereo.networks.geometric import features
from rayknit.stereo.networks.geometric.axis_fit import Axes, AxisFit
from rayknit.stereo.networks.geometric.network import GeometricNetwork
from rayknit.stereo.networks.geometric.sides import Sides

# The powers of the air mass with which the angle to the source, the impact distance, the energy
# and the pulses' spread in time grow, for equally bright images of Geant4's gamma rays at zenith
# angles of 20° and 35°.
_ANGLE, _LENGTH, _ENERGY, _TIME = -0.25, 1.05, 2.7, 0.6
# The same for the logarithms among the features. The others' powers are below 0.2.
_FEATURE_POWERS = {
    "log(hillas_length)": -0.2,
    "log(hillas_intensity / area)": 0.2,
    "log(morphology_n_pixels / area)": 0.2,
    "log(peak_time_std + 0.05)": _TIME,
    "log(peak_time_max - peak_time_min + 0.1)": _TIME,
}
_ESTIMATE_POWERS = {
    **dict.fromkeys(["source", "other_source", "image_source"], _ANGLE),
    **dict.fromkeys(["source_covariance", "other_covariance"], 2 * _ANGLE),
    "core": _LENGTH,
    "core_covariance": 2 * _LENGTH,
    "inverse_depth": _ANGLE - _LENGTH,
}
# About the field's strength on La Palma.
_FIELD_UNIT_UT = 40.0


class AllSkyNetwork(GeometricNetwork):
    """Scales angles, lengths, energies and the field's bending by the air mass, and back.

    It is also told the air mass, and so learns what the scaling leaves over. An event with one
    image goes through twice, with the source on either side.
    """

    name, latest_inputs = "all-sky", replace(features.INPUTS, field_unit_ut=_FIELD_UNIT_UT)
    n_field_terms, n_event_inputs, n_heads, least_images = 3, 3, 7, 1

    def _event_inputs(self, graphs: Graphs) -> list[Tensor]:
        return [*super()._event_inputs(graphs), graphs.alone.float()]

    def _first_fit(self, axes: Axes, statements: Tensor) -> AxisFit:
        """One axis crosses nothing, so there the first statements stand in."""
        if not (single := axes.graphs.sizes == 1).any():
            return axes.first_fit
        crossed, stated = axes.first_fit, axes.fit(statements)
        return crossed._replace(
            values=stated.values.where(single[:, None], crossed.values),
            covariance=stated.covariance.where(single[:, None, None], crossed.covariance),
        )

    def _run(self, graphs: Graphs, told: bool) -> tuple[Estimates, list[AxisFit]]:
        sides = Sides(graphs)
        return sides.merged(*self._pass(sides.doubled, sides.backwards), told)

    def _at_zenith(self, graphs: Graphs) -> Graphs:
        nodes, labels, log_mass = graphs.nodes, graphs.labels, graphs.exact_log_air_mass
        of_event = _factors(log_mass, -_ANGLE, -_LENGTH, 1, -_TIME)
        angle, length, mass, time = of_event.repeat_interleave(graphs.sizes, dim=0).split(1, dim=1)
        powers = log_mass.new_tensor([_FEATURE_POWERS.get(n, 0) for n in self.inputs.features])
        # The field bends an electron over a radiation length, which grows as the air thins. Its
        # square, which the network sees, is to grow only linearly where it is large.
        field = nodes.field * mass
        field = field * (field * field).sum(1, keepdim=True).add_(1).sqrt_().sqrt_().reciprocal_()
        of_image = torch.ones_like(angle).repeat(1, graphs.pixels.shape[1])
        of_image[:, LON : LAT + 1] = angle
        of_image[:, TIME : TIME + 1] = time
        each = of_image.repeat_interleave(nodes.n_pixels, dim=0, output_size=len(graphs.pixels))
        return replace(
            graphs,
            pixels=graphs.pixels * each,
            nodes=nodes._replace(
                features=nodes.features
                - log_mass.repeat_interleave(graphs.sizes)[:, None] * powers,
                centroid=nodes.centroid * angle,
                foot=nodes.foot * length,
                field=field,
            ),
            labels=labels._replace(
                source=labels.source * of_event[:, :1],
                core=labels.core * of_event[:, 1:2],
                log_energy=labels.log_energy - _ENERGY * log_mass,
            ),
        )

    def forward(self, graphs: Graphs) -> Estimates:
        found, log_mass = super().forward(self._at_zenith(graphs)), graphs.exact_log_air_mass
        factors = _factors(log_mass, *_ESTIMATE_POWERS.values()).unbind(1)
        for name, factor in zip(_ESTIMATE_POWERS, factors, strict=True):
            if name in found:
                each = factor.repeat_interleave(graphs.sizes) if name == "image_source" else factor
                found[name] = found[name] * each.view(-1, *[1] * (found[name].ndim - 1))
        return found | {"log_energy": found["log_energy"] + _ENERGY * log_mass}

    def loss(self, graphs: Graphs) -> Tensor:
        return super().loss(self._at_zenith(graphs))


def _factors(log_mass: Tensor, *powers: float) -> Tensor:
    """Return powers of the air mass, (n, n_powers), with the same bits in any batch."""
    return torch.outer(log_mass.double(), log_mass.new_tensor(powers).double()).exp_().float()
