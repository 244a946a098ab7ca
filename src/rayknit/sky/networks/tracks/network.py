"""The learned part: from fitted tracks to a sky's score and each event's membership."""

from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from rayknit.core.settings import validated, within
from rayknit.sky.networks.base import SkyNetwork
from rayknit.sky.networks.scaling import log_scaled, scaled
from rayknit.sky.networks.tracks import aimed
from rayknit.sky.networks.tracks.fitting import MAX_SHARE, Component, Fit, claims, refine
from rayknit.sky.networks.tracks.nodes import EventNodes, expected_density
from rayknit.sky.networks.tracks.seeds import propose
from rayknit.sky.physics.composition import NAMED, charge_ratios
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import Skies

_PURE: tuple[Component, ...] = (Component(1, 1, 1),)
_NUCLEI = tuple(Component(z / 2, z / 2, share) for z, share in NAMED["mixed"].by_charge.items())
# Protons, helium and the CNO group, relative to helium. The group's spread of charges widens it.
_CHARGES, _CNO_WIDTH, _GROUP_OF_NUCLEUS = (1.0, 2.0, 7.0), 3.9, [0, 1, 2, 2, 2]
_MIXED = (*_NUCLEI[:2], Component(_CHARGES[2] / 2, _CNO_WIDTH, sum(c.share for c in _NUCLEI[2:])))
_PURE_PRIOR = (0.16, 0.7, 0.14)  # Their shares of the training's sources of one nucleus.
_FOUND_AS_PURE = 0.55  # The share of a mixture that one nucleus claims: a little over its helium.
# A track that was fitted to its helium only roughly predicts its protons, so they start wide.
_MIXED_ROUNDS = tuple(
    (_MIXED[0]._replace(width_ratio=ratio), *_MIXED[1:]) for ratio in (1.2, 0.9, 0.65, 0.5, 0.5)
)
_PURE_ROUNDS = (_PURE,) * 4
_N_CONTEXT, _N_PER_FIT, _N_PER_EVENT = 5, 7, 9
_STRETCHES = (1, 1.5, 3)  # An event is also compared with wider tracks, as the fit is uncertain.
_TRACKS_FOR_MEMBERS, _MEMBER_WIDTH = 4, 32
# Before training, a track's evidence is its likelihood less about what the best of an isotropic
# sky reaches. The read-outs add to that, and to the logit of a claim, in a unit of a few.
_TRIALS_PENALTY, _OUTPUT_UNIT, _LOGIT_SPREAD = 13, 3, 4
# Inputs are cut off where more would say nothing new, and shares of next to nothing stay finite.
_MOST_LIKELIHOOD, _MOST_SPREAD, _MOST_ELONGATION = 2, 0.6, 40
_LEAST_COUNT, _LEAST_CLAIM, _LEAST_SUM, _LEAST_TOTAL = 0.3, 1e-5, 1e-4, 0.1


@validated
class TrackSettings:
    """The architecture of the track network.

    Attributes
    ----------
    tracks_per_scale
        Tracks that are fitted at each of the five angular scales.
    width
        The width of the read-outs' hidden layers.
    charge_resolution
        If set, charge estimates with this width in ln Z say which nuclei an event can be.
    """

    tracks_per_scale: Annotated[int, within(1, 100)] = 5
    width: Annotated[int, within(1, 4096)] = 48
    charge_resolution: Annotated[float, Field(ge=0.05)] | None = None


def read_out(n_in: int, width: int, n_out: int) -> nn.Sequential:
    """Return a network with two hidden layers."""
    hidden = nn.Linear(n_in, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
    return nn.Sequential(*hidden, nn.Linear(width, n_out))


class TrackNetwork(SkyNetwork):
    """Scores a sky by the evidence for its tracks.

    Each track is fitted as one nucleus and as a mixture. Its evidence is the fit's
    log-likelihood ratio plus a learned term, which stands for the prior and for the freedom that
    the fit had. The score, the log-sum-exp over the tracks, estimates the logarithm of the Bayes
    factor against isotropy. Only invariants of rotation and reflection reach the learned layers.

    With an `assumed_resolution`, a network that was trained without charge estimates uses those
    that a sky has.
    """

    name = "tracks"
    Settings = TrackSettings
    method = "A graph network looks for the events of one source, deflected in proportion to 1/E."
    preprocessing = "unit vector, 1 / E over its mean in the sky, and expected isotropic density"

    def __init__(self, settings: TrackSettings, assumed_resolution: float | None = None) -> None:
        super().__init__(settings)
        self.charge_resolution = assumed_resolution or settings.charge_resolution
        self.uses_charge = settings.charge_resolution is not None
        self.n_hypotheses = 1 + (len(_CHARGES) if self.uses_charge else 1)
        n_features = _N_CONTEXT + self.n_hypotheses * _N_PER_FIT + len(_MIXED)
        self.evidence = read_out(n_features, settings.width, self.n_hypotheses)
        self.members = read_out(_N_PER_EVENT, _MEMBER_WIDTH, 1)

    def _fit(self, skies: Skies, exposure: Exposure) -> tuple[EventNodes, list[Fit]]:
        """Return the events, and the tracks as fitted to each composition; the mixture is last."""
        events = EventNodes.of(skies, exposure)
        plain = 1 / events.density[:, None]
        pure = refine(events, plain, propose(events, self.settings.tracks_per_scale), _PURE_ROUNDS)
        found = [pure]
        weights = plain.expand(-1, len(_MIXED), -1)
        if self.charge_resolution and skies.charge is not None:
            weights = weights * charge_ratios(skies.charge, _CHARGES, self.charge_resolution)
            found = [refine(events, one, pure.tracks, _PURE_ROUNDS) for one in weights.split(1, 1)]
        size = (pure.tracks.size / _FOUND_AS_PURE).clamp(max=MAX_SHARE * skies.n_events)
        mixed = refine(events, weights, replace(pure.tracks, size=size), _MIXED_ROUNDS)
        return events, [*found, mixed]

    def _describe(self, skies: Skies, exposure: Exposure, found: list[Fit]) -> Tensor:
        inverse, n_events = 1 / skies.energy_eev, skies.n_events
        mean = inverse.mean(dim=1, keepdim=True)
        first = found[0].tracks
        centre = first.frames[:, :, 0]
        # Seeds that ended on the same pattern must not be counted as several.
        apart = 1 - centre @ centre.mT
        widths = first.width[:, None] ** 2 + first.width[..., None] ** 2
        n_alike = (-2 * apart / widths).exp().sum(dim=2)
        energy_spread = (inverse.std(dim=1, keepdim=True) / mean).clamp(max=_MOST_SPREAD)
        columns = [
            log_scaled(expected_density(centre, n_events, exposure), typical=80, spread=2),
            log_scaled(torch.full_like(mean, n_events), typical=1000, spread=2),
            log_scaled(mean, typical=1 / 50, spread=0.5),
            scaled(energy_spread, typical=0.2, spread=0.2),
            scaled(n_alike.log(), typical=0.5, spread=1),
        ]
        for fit in found:
            slope, width, size = fit.tracks.slope, fit.tracks.width, fit.tracks.size
            columns += [
                _MOST_LIKELIHOOD * scaled(fit.log_likelihood, typical=9, spread=15).tanh(),
                log_scaled(fit.counts.sum(dim=-1), typical=15, floor=0.05),
                # Over the mean of 1 / E these are D Z and T Z, in rad EV.
                log_scaled(slope / mean, typical=10, floor=0.1),
                scaled((slope / width).clamp(max=_MOST_ELONGATION), typical=8, spread=8),
                log_scaled(width / mean, typical=2),
                log_scaled(fit.position_precision * width**2 / (size + 1), spread=0.5),
                log_scaled(fit.slope_precision / fit.position_precision, typical=0.05),
            ]
        counts = found[-1].counts + _LEAST_COUNT
        columns += scaled(counts / counts.sum(-1, True), typical=1 / 3, spread=1 / 6).unbind(-1)
        columns += [fit.log_likelihood for fit in found]
        return torch.stack(torch.broadcast_tensors(*columns), dim=-1)

    def track_features(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return all that the score depends on, ``(n_skies, n_tracks, n_features)``."""
        return self._describe(skies, exposure, self._fit(skies, exposure)[1])

    def track_evidence(self, features: Tensor) -> Tensor:
        """Return the logarithm of the evidence, ``(n_skies, n_tracks, n_hypotheses)``."""
        described, log_likelihood = features.tensor_split([-self.n_hypotheses], dim=-1)
        return log_likelihood - _TRIALS_PENALTY + _OUTPUT_UNIT * self.evidence(described)

    def score(self, features: Tensor) -> Tensor:
        """Return the score from `track_features`."""
        return self.track_evidence(features).logsumexp(dim=(1, 2))

    def forward(self, skies: Skies, exposure: Exposure) -> Tensor:
        return self._weigh(skies, exposure, self._fit(skies, exposure)[1]).logsumexp(dim=(1, 2))

    def _weigh(self, skies: Skies, exposure: Exposure, found: list[Fit]) -> Tensor:
        """Return the `track_evidence` of each fit."""
        if len(found) == self.n_hypotheses:
            return self.track_evidence(self._describe(skies, exposure, found))
        # Each nucleus in turn takes the place of the one that the read-out knows.
        pairs = torch.stack([self._weigh(skies, exposure, [one, found[-1]]) for one in found[:-1]])
        pairs += pairs.new_tensor(_PURE_PRIOR).log()[:, None, None, None]
        return torch.stack([*pairs[..., 0], pairs[..., 1].logsumexp(dim=0)], dim=-1)

    def evidence_at(self, skies: Skies, exposure: Exposure, sources: Tensor) -> Tensor:
        """Return the score for a source at each of the ICRS unit vectors, ``(n_skies, n)``."""
        found = self._fit(skies, exposure)[1]
        return aimed.evidence_at(self._weigh(skies, exposure, found), found, sources)

    @torch.no_grad()
    def event_features(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return what the best tracks say of each event, ``(n_skies, n_events, n_features)``."""
        events, found = self._fit(skies, exposure)
        evidence = self._weigh(skies, exposure, found)
        best, index = evidence.topk(min(_TRACKS_FOR_MEMBERS, evidence.shape[1]), dim=1)
        posterior = best.flatten(1).softmax(dim=1).view_as(best)
        sums = torch.zeros(len(_STRETCHES) + 2, *events.softness.shape)
        for which, fit in enumerate(found):
            tracks, weights, components = fit.tracks.at(index[..., which]), fit.weights, _PURE
            if fit is found[-1]:
                weights, components = weights[:, _GROUP_OF_NUCLEUS], _NUCLEI
            for row, stretch in enumerate(_STRETCHES):
                wider = replace(tracks, width=tracks.width * stretch)
                claimed = claims(events, weights, wider, components)
                claimed = (claimed * posterior[..., which, None, None]).sum(dim=1)
                sums[row] += claimed.sum(dim=1)
                if stretch == 1 and components is _NUCLEI:
                    sums[-2], sums[-1] = claimed[:, 0], claimed[:, 2:].sum(dim=1)
        score = evidence.logsumexp(dim=(1, 2))[:, None]
        total = sums[0].sum(dim=1, keepdim=True) + _LEAST_TOTAL
        columns = [
            *scaled(sums[:-2].logit(eps=_LEAST_CLAIM), spread=_LOGIT_SPREAD),
            *scaled(sums[-2:] / (sums[0] + _LEAST_SUM), spread=0.5),
            scaled(nn.functional.logsigmoid(score), spread=2),
            scaled(score, spread=10).tanh(),
            log_scaled(total, typical=20),
            scaled(sums[-1].sum(dim=1, keepdim=True) / total, spread=0.25),
        ]
        return torch.stack(torch.broadcast_tensors(*columns), dim=-1)

    def widest_claim(self, features: Tensor) -> Tensor:
        """Return, from `event_features`, the claim of the most stretched tracks on each event."""
        return (_LOGIT_SPREAD * features[..., len(_STRETCHES) - 1]).sigmoid()

    def member_logits(self, features: Tensor) -> Tensor:
        """Return the logits of membership from `event_features`."""
        return _OUTPUT_UNIT * (features[..., 0] + self.members(features)[..., 0])

    def membership(self, skies: Skies, exposure: Exposure) -> Tensor:
        return self.member_logits(self.event_features(skies, exposure)).sigmoid()
