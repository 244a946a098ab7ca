"""The learned part of the field's evidence, and the sum over the three kinds of pattern."""

import math
from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from rayknit.core.settings import Positive, validated, within
from rayknit.errors import InputError
from rayknit.sky.networks.base import SkyNetwork
from rayknit.sky.networks.mixture.blob import BLOB_WIDTHS_DEG, blobs
from rayknit.sky.networks.mixture.field import VARIANTS, FieldSearch, Peaks
from rayknit.sky.networks.scaling import log_scaled, scaled
from rayknit.sky.networks.tracks import TrackNetwork, TrackSettings
from rayknit.sky.networks.tracks.network import read_out
from rayknit.sky.physics.composition import CHARGE_RESOLUTION
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.physics.galaxy.fields import FIELDS, field_name
from rayknit.sky.skies import Skies

# A field's evidence has a term for each variant at its peak, and one for the rest of the sphere.
_N_TERMS, _N_DESCRIBED = len(VARIANTS) + 1, 6
_LOG_PRIORS = torch.tensor([*(variant.prior for variant in VARIANTS), 1]).log()
_MOST_INPUT, _HIDDEN = 2, -1e4
# A source that is fitted with a wrong field lies about this far from the true one, per axis.
# The smaller figure is what the lattice of the scan can tell apart.
_SOURCE_ERRORS_DEG = (4.0, 10.0)


@validated
class MixtureSettings:
    """The architecture of the default network.

    Attributes
    ----------
    tracks
        That of its part for straight tracks.
    fields
        The models of the Galactic field that it averages over.
    priors
        The odds of a straight track, of a source seen through the field, and of a blob.
    width
        The width of the hidden layers of the field's read-out.
    charge_resolution
        The width in ln Z that charge estimates are taken to have.
    """

    tracks: TrackSettings = TrackSettings()
    fields: Annotated[tuple[str, ...], Field(min_length=1)] = tuple(FIELDS)
    priors: tuple[Positive, Positive, Positive] = (0.55, 0.4, 0.05)
    width: Annotated[int, within(1, 4096)] = 32
    charge_resolution: Annotated[float, within(0.05, 10)] = CHARGE_RESOLUTION

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", tuple(map(field_name, self.fields)))
        if len(set(self.fields)) < len(self.fields):
            raise InputError("Name each Galactic field once.")


def _bounded(value: Tensor, *, typical: float = 0, spread: float) -> Tensor:
    return _MOST_INPUT * scaled(value, typical=typical, spread=_MOST_INPUT * spread).tanh()


class MixtureNetwork(SkyNetwork):
    """Scores a sky by the Bayes factor of one source, whatever kind of pattern it makes.

    The evidence for a source behind the Galactic field is a likelihood under each field model,
    plus a learned term for how the real field may differ from them. That term starts at zero.
    """

    name = "mixture"
    Settings = MixtureSettings
    method = (
        "It weighs three patterns of one source: a track of light nuclei, heavy nuclei seen "
        "through models of the Galactic field, and a blob. Each is a likelihood, and the first "
        "two have a learned correction."
    )
    preprocessing = f"{TrackNetwork.preprocessing}; directions led back through each field"
    uses_charge = True
    events_per_batch, skies_per_batch = 48_000, 128

    def __init__(self, settings: MixtureSettings) -> None:
        super().__init__(settings)
        self.tracks = TrackNetwork(settings.tracks, settings.charge_resolution)
        self.charge_resolution = settings.charge_resolution
        self.charge_is_optional = not self.tracks.uses_charge
        n_inputs = _N_DESCRIBED + _N_TERMS + len(BLOB_WIDTHS_DEG) + 3
        self.field = read_out(n_inputs, settings.width, _N_TERMS)
        for weights in self.field[-1].parameters():
            nn.init.zeros_(weights)

    def assume_charge_resolution(self, resolution: float) -> None:
        """Take charge estimates to have this width in ln Z."""
        self.settings = replace(self.settings, charge_resolution=resolution)
        self.charge_resolution = self.tracks.charge_resolution = resolution

    def _search(self, skies: Skies, exposure: Exposure) -> FieldSearch:
        return FieldSearch(skies, exposure, self.settings.fields, self.settings.charge_resolution)

    def _describe(self, search: FieldSearch, peaks: Peaks, blob: Tensor) -> Tensor:
        evidence = peaks.sources.evidence
        seen = (evidence[:, 0].softmax(dim=-1) * peaks.sources.seen[:, 0]).sum(dim=-1)
        columns = [
            log_scaled(torch.tensor(search.density), typical=100, spread=2),
            log_scaled(search.softness[:, None], typical=0.2, spread=0.5),
            log_scaled(seen, floor=0.05),
            log_scaled(peaks.sigma, typical=0.15, spread=0.5),
            log_scaled(peaks.shift, typical=0.2, floor=0.1),
            peaks.here,
            *blob[:, None].unbind(-1),
            *evidence.logsumexp(dim=-1).unbind(1),
            peaks.elsewhere,
        ]
        return torch.stack(torch.broadcast_tensors(*columns), dim=-1)

    def field_features(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return all that the field's and the blob's evidence depend on.

        The shape is ``(n_skies, n_fields, n_features)``. No field's row depends on another field.
        """
        search, blob = self._search(skies, exposure), blobs(skies, exposure)
        return self._describe(search, search.peaks(), blob.evidence.logsumexp(dim=(2, 3)))

    def field_terms(self, features: Tensor) -> Tensor:
        """Return the logarithms of the terms of the field's Bayes factor.

        The shape is ``(n_skies, n_fields, n_terms)``. It is even odds whether the real field is
        one of the models, or a distorted one.
        """
        modelled = features[..., -_N_TERMS:] + _LOG_PRIORS - math.log(features.shape[1])
        distorted = self.distorted_terms(features, torch.ones(features.shape[:2], dtype=torch.bool))
        return modelled.logaddexp(distorted) - math.log(2)

    def distorted_terms(self, features: Tensor, used: Tensor) -> Tensor:
        """Return the learned terms. `used` ``(n_skies, n_fields)`` marks the fields that count."""
        described, scanned, blob, logs = features.split(
            [_N_DESCRIBED - 1, 1, len(BLOB_WIDTHS_DEG), _N_TERMS], dim=-1
        )
        share = (used / used.sum(dim=1, keepdim=True))[..., None]
        own = (logs + _LOG_PRIORS).logsumexp(dim=-1, keepdim=True)
        pooled = (own + share.log()).logsumexp(dim=1, keepdim=True)
        # Whether the other fields see the pattern too says how much it owes to this one's detail.
        agreement = (own * share).sum(dim=1, keepdim=True) - pooled
        inputs = [
            described,
            _bounded(torch.cat([scanned, blob, logs], dim=-1) - own, typical=-1, spread=3),
            _bounded(own, typical=2, spread=4),
            _bounded(own - pooled, spread=2),
            _bounded(agreement, typical=-1.5, spread=1.5).expand_as(own),
        ]
        learned = self.field(torch.cat(inputs, dim=-1))
        return logs + _LOG_PRIORS + learned + share.log().clamp(min=_HIDDEN)

    def kinds(self, tracks: Tensor, features: Tensor) -> Tensor:
        """Return `kind_evidence` from the score of the tracks and the `field_features`."""
        blob = features[:, 0, _N_DESCRIBED:-_N_TERMS].logsumexp(-1) - math.log(len(BLOB_WIDTHS_DEG))
        return torch.stack([tracks, self.field_terms(features).logsumexp(dim=(1, 2)), blob], dim=-1)

    def kind_evidence(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return the log Bayes factors of a track, the field and a blob, ``(n_skies, 3)``."""
        return self.kinds(self.tracks(skies, exposure), self.field_features(skies, exposure))

    def _log_priors(self) -> Tensor:
        return torch.tensor(self.settings.priors).log().log_softmax(dim=0)

    def score(self, kinds: Tensor) -> Tensor:
        """Return the score from `kind_evidence`."""
        return (kinds + self._log_priors()).logsumexp(dim=-1)

    def forward(self, skies: Skies, exposure: Exposure) -> Tensor:
        return self.score(self.kind_evidence(skies, exposure))

    def membership(self, skies: Skies, exposure: Exposure) -> Tensor:
        search, blob = self._search(skies, exposure), blobs(skies, exposure)
        peaks, tracks = search.peaks(), self.tracks(skies, exposure)
        features = self._describe(search, peaks, blob.evidence.logsumexp(dim=(2, 3)))
        kinds = self.kinds(tracks, features) + self._log_priors()
        # The first of these is isotropy.
        posterior = nn.functional.pad(kinds, (1, 0)).log_softmax(dim=-1)[:, 1:]
        # The tracks' membership allows for isotropy already, at even odds against tracks alone.
        posterior[:, 0] -= nn.functional.logsigmoid(tracks)
        terms = self.field_terms(features)[..., :-1].mT[..., None]
        claims = [
            self.tracks.membership(skies, exposure),
            peaks.sources.claims(terms + peaks.sources.evidence.log_softmax(dim=-1)),
            blob.claims(blob.evidence),
        ]
        return torch.einsum("sk,ksn->sn", posterior.exp(), torch.stack(claims)).clamp(max=1)

    def evidence_at(self, skies: Skies, exposure: Exposure, sources: Tensor) -> Tensor:
        """Return the log Bayes factor of a source at each of the ICRS directions ``(n, 3)``."""
        scan = self._search(skies, exposure).scan()
        field = torch.stack([scan.near(sources, error) for error in _SOURCE_ERRORS_DEG])
        kinds = [
            self.tracks.evidence_at(skies, exposure, sources),
            field.logsumexp(dim=0) - math.log(len(field)),
            blobs(skies, exposure).near(sources, _SOURCE_ERRORS_DEG[0]),
        ]
        return self.score(torch.stack(kinds, dim=-1))
