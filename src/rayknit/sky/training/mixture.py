"""The training of the default model: its tracks, and the read-out of the field's evidence."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayknit.core.parallel import Workers
from rayknit.core.settings import Positive, validated
from rayknit.errors import InputError
from rayknit.learn import History
from rayknit.learn.tune import Range
from rayknit.sky.networks.mixture import MixtureNetwork, MixtureSettings
from rayknit.sky.networks.model import load_model
from rayknit.sky.networks.tracks import TrackNetwork, TrackSettings
from rayknit.sky.physics.composition import CHARGE_RESOLUTION
from rayknit.sky.training import distorted
from rayknit.sky.training.recipe import Run
from rayknit.sky.training.tracks import Pairs, TrackRecipe

_FIELD_SKIES = 2  # Sets their random numbers apart from those of the tracks.


class FieldExamples(NamedTuple):
    """Skies for the field's read-out.

    Attributes
    ----------
    features : (n_pairs, 2, n_fields, n_features)
        Those of a sky with a source, and of an isotropic one.
    field : (n_pairs,)
        The index of the field that was distorted.
    """

    features: Tensor
    field: Tensor

    def without(self, index: int) -> "FieldExamples":
        """Return the examples of a network that lacks a field, and has met no sky made with it."""
        kept, others = self.field != index, torch.arange(self.features.shape[2]) != index
        field = self.field[kept]
        return FieldExamples(self.features[kept][:, :, others], field - (field > index).long())


@validated(kw_only=True)
class MixtureRecipe(TrackRecipe):
    """Training of the default network. The inherited settings are those of its tracks.

    Attributes
    ----------
    fields, priors, field_width
        The `fields`, `priors` and `width` of `MixtureSettings`. Only these fields are distorted.
    field_skies_ratio, field_steps_ratio
        The skies and the steps of the field's read-out, over `n_skies` and the tracks' steps.
        With many more steps it learns the rare isotropic skies that score high by heart.
    tracks_from
        A model of straight tracks, such as ``tracks``. Its weights are kept, and only the
        field's read-out is trained.
    """

    fields: tuple[str, ...] = MixtureSettings.fields
    priors: tuple[Positive, Positive, Positive] = MixtureSettings.priors
    field_width: int = MixtureSettings.width
    field_skies_ratio: Positive = 0.2
    field_steps_ratio: Positive = 0.05
    tracks_from: str | None = None

    search_space: ClassVar[Mapping[str, Any]] = {
        **TrackRecipe.search_space,
        "field_width": [16, 32, 64],
        "field_steps_ratio": Range(0.02, 0.2, log=True),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settings(TrackSettings())
        own = self.network, self.n_member_skies
        if self.tracks_from and own != (TrackRecipe.network, TrackRecipe.n_member_skies):
            raise InputError("'network' and 'n_member_skies' have no effect beside tracks_from.")

    def _settings(self, tracks: TrackSettings) -> MixtureSettings:
        resolution = self.charge_resolution or tracks.charge_resolution or CHARGE_RESOLUTION
        return MixtureSettings(tracks, self.fields, self.priors, self.field_width, resolution)

    def _given_tracks(self) -> TrackNetwork | None:
        if self.tracks_from is None:
            return None
        network = load_model(self.tracks_from, "cpu").network
        if not isinstance(network, TrackNetwork):
            raise InputError(
                f"tracks_from needs a model of straight tracks, not {self.tracks_from}."
            )
        return network

    def tuned(self) -> Mapping[str, Any]:
        space = self.search_space.items()
        return {k: v for k, v in space if not (self.tracks_from and k.startswith("network."))}

    def identity(self) -> list:
        given = self._given_tracks()
        return [*super().identity(), given and given.state_dict()]

    def build(self) -> MixtureNetwork:
        tracks = self._given_tracks() or super().build()
        network = MixtureNetwork(self._settings(tracks.settings))
        network.tracks.load_state_dict(tracks.state_dict())
        return network

    def prior(self) -> str:
        track, field, blob = (prior / sum(self.priors) for prior in self.priors)
        return (
            f"one source, in most cases near the threshold of detection: a track of light nuclei "
            f"({track:.0%}), {distorted.PRIOR} ({field:.0%}), or a blob ({blob:.0%})"
        )

    def train(self, network: MixtureNetwork, run: Run) -> History:
        with self.workers(run) as workers:
            examples = self.field_examples(network, run, workers)
            if self.tracks_from:
                return self.fit_field(network, examples, run)
            # This fit is short, so a resumed run repeats it.
            field = self.fit_field(network, examples, Run(run.seed, run.device))
            pairs = self.track_pairs(network.tracks, run, workers)
            history = self.fit_pairs(pairs, run, field.validation_loss[-1])
            self.train_members(network.tracks, run, workers)
        return history

    def field_examples(self, network: MixtureNetwork, run: Run, workers: Workers) -> FieldExamples:
        """Draw and describe the skies. The likelihoods have no weights, so once is enough."""
        fields = network.settings.fields

        def pairs_of_case(index: int) -> dict[str, np.ndarray]:
            random, generator = run.random(_FIELD_SKIES, index), run.generator(_FIELD_SKIES, index)
            empty, n_skies = self.case(random)
            null, field = empty.null(), index % len(fields)
            skies = distorted.heavy_sources(null, fields[field], n_skies, random, generator)
            skies = skies.followed_by(null.draw(n_skies, generator))
            features = network.in_batches(network.field_features, skies, null.exposure)
            pairs = torch.stack(features.chunk(2), dim=1).numpy()
            return {"features": pairs, "field": np.full(n_skies, field)}

        cases = self.cases(round(self.field_skies_ratio * self.n_skies))
        pieces = workers.map(pairs_of_case, cases, "Leading skies back")
        columns = (np.concatenate([p[name] for p in pieces]) for name in FieldExamples._fields)
        return FieldExamples(*map(torch.from_numpy, columns))

    def fit_field(self, network: MixtureNetwork, examples: FieldExamples, run: Run) -> History:
        """Fit the field's read-out."""
        features, field = examples
        n_fields = features.shape[2]
        # In every other sky the model that was distorted is hidden. The rest then differ from the
        # true field as the models do from each other.
        hidden = (torch.arange(len(field)) % 2 == 0) & (n_fields > 1)
        used = ~(hidden[:, None] & (field[:, None] == torch.arange(n_fields)))

        def scores(rows: Tensor) -> Tensor:
            batch = features[rows].flatten(0, 1), used[rows].repeat_interleave(2, dim=0)
            return network.distorted_terms(*batch).logsumexp(dim=(1, 2))

        steps = math.ceil(self.field_steps_ratio * self.optimisation.steps)
        short = replace(self, optimisation=replace(self.optimisation, steps=steps))
        return short.fit_pairs(Pairs(network.field, len(field), scores), run)
