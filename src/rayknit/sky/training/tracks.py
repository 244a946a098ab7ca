"""The training of the track network: first its evidence, then its membership."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from rayknit.core.jit import source_digest
from rayknit.core.parallel import Workers
from rayknit.core.settings import validated
from rayknit.errors import InputError
from rayknit.learn import History, Optimisation, fit
from rayknit.learn.tune import Range
from rayknit.sky.networks.base import SkyNetwork
from rayknit.sky.networks.tracks import TrackNetwork, TrackSettings
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.simulate import SingleSource
from rayknit.sky.skies import Skies
from rayknit.sky.training import variations
from rayknit.sky.training.recipe import Recipe, Run

_EVIDENCE, _MEMBERS = 0, 1
# A case's skies are fitted together. Large skies are dear, so a source gets fewer of them.
_SOURCES_PER_CASE, _SKIES_PER_SOURCE, _EVENTS_PER_SOURCE = 4, 8, 24_000
_VALIDATION_SHARE = 0.1
# Beside the likely members, the membership learns from a few events of each sky at random.
_RANDOM_EVENTS_PER_SKY, _MEMBER_BATCH = 10, 4096
# The loss is that of classifiers whose prior odds against a source are e to these powers. Each
# is least where the score is the log Bayes factor; the higher ones look at the tail.
_LOG_ODDS = (0.0, 2.5, 5.0)

_SkyCount = Annotated[int, Field(ge=2)]


class Pairs(NamedTuple):
    """A read-out, and pairs of a sky with a source and an isotropic one to fit it to.

    `scores` takes indices of pairs, and returns the scores of their skies in turn.
    """

    read_out: nn.Module
    size: int
    scores: Callable[[Tensor], Tensor]

    @property
    def n_held_out(self) -> int:
        """The number of pairs that only validate."""
        return math.ceil(_VALIDATION_SHARE * self.size)

    def loss(self, rows: Tensor) -> Tensor:
        """Return the loss of these pairs."""
        signal, isotropic = self.scores(rows).view(-1, 2).T
        terms = [
            softplus(odds - signal).mean() + math.exp(odds) * softplus(isotropic - odds).mean()
            for odds in _LOG_ODDS
        ]
        return torch.stack(terms).mean()


@validated(kw_only=True)
class TrackRecipe(Recipe):
    """Training of the track network.

    The fitting of tracks has no weights, so each sky is fitted once and seen many times.

    Attributes
    ----------
    n_skies, n_member_skies
        The skies for the evidence and for the membership; half of each are isotropic.
    batch_size
        Skies in a batch, for the evidence.
    """

    optimisation: Optimisation = Optimisation(
        steps=6000,
        learning_rate=6e-3,
        warmup_share=0.02,
        weight_decay=0.03,
        max_gradient_norm=1.0,
        validate_every=500,
    )
    network: TrackSettings = TrackSettings()
    n_skies: _SkyCount = 200_000
    n_member_skies: _SkyCount = 20_000
    batch_size: _SkyCount = 512

    search_space: ClassVar[Mapping[str, Any]] = {
        "optimisation.learning_rate": Range(1e-3, 3e-2, log=True),
        "optimisation.weight_decay": Range(1e-3, 0.3, log=True),
        "network.width": [24, 48, 96],
        "network.tracks_per_scale": [3, 5, 8],
    }

    def __post_init__(self) -> None:
        if self.network.charge_resolution not in (None, self.charge_resolution):
            raise InputError("Set charge_resolution itself, and not network.charge_resolution.")

    def build(self) -> SkyNetwork:
        return TrackNetwork(replace(self.network, charge_resolution=self.charge_resolution))

    def prior(self) -> str:
        return variations.PRIOR

    def train(self, network: Any, run: Run) -> History:
        with self.workers(run) as workers:
            history = self.fit_pairs(self.track_pairs(network, run, workers), run)
            self.train_members(network, run, workers)
        return history

    def workers(self, run: Run) -> AbstractContextManager[Workers]:
        """Return workers that keep their pieces for as long as the run may be resumed."""
        identity = [self.identity(), run.seed, source_digest(type(self).train)]
        # A run without a checkpoint, such as a trial that may be pruned, leaves nothing behind.
        return Workers().resumable(identity) if run.checkpoint else nullcontext(Workers())

    def cases(self, n_skies: int) -> range:
        """Return the indices of as many cases as give at most about `n_skies`."""
        return range(max(n_skies // (2 * _SOURCES_PER_CASE * _SKIES_PER_SOURCE), 2))

    def case(self, random: np.random.Generator) -> tuple[SingleSource, int]:
        """Draw a scenario without a source, and say how many skies with one it is to have."""
        empty = variations.empty_sky(random, self.observatory, self.n_events, self.min_energy_eev)
        n_affordable = _SKIES_PER_SOURCE if self.n_events else _EVENTS_PER_SOURCE // empty.n_events
        n_skies = _SOURCES_PER_CASE * min(n_affordable, _SKIES_PER_SOURCE)
        return replace(empty, charge_resolution=self.charge_resolution), n_skies

    def _skies(self, run: Run, *index: int) -> tuple[Skies, Exposure]:
        """Draw one case: signal skies, then as many isotropic ones."""
        random, generator = run.random(*index), run.generator(*index)
        empty, n_skies = self.case(random)
        skies, n_each = empty.draw(n_skies, generator), n_skies // _SOURCES_PER_CASE
        for _ in range(_SOURCES_PER_CASE):
            skies = variations.with_source(empty, random).draw(n_each, generator).followed_by(skies)
        return skies, empty.exposure

    def _pool(self, work: Any, n_skies: int, description: str, workers: Workers) -> Tensor:
        return torch.from_numpy(np.concatenate(workers.map(work, self.cases(n_skies), description)))

    def track_pairs(self, network: TrackNetwork, run: Run, workers: Workers) -> Pairs:
        """Draw skies and fit their tracks, and return what the evidence is fitted to."""

        def pairs_of_case(index: int) -> np.ndarray:
            features = network.in_batches(
                network.track_features, *self._skies(run, _EVIDENCE, index)
            )
            return torch.stack(features.chunk(2), dim=1).numpy()

        pairs = self._pool(pairs_of_case, self.n_skies, "Fitting tracks", workers)
        return Pairs(
            network.evidence, len(pairs), lambda rows: network.score(pairs[rows].flatten(0, 1))
        )

    def fit_pairs(self, pairs: Pairs, run: Run, other_loss: float = 0) -> History:
        """Fit a read-out. The first pairs only validate, and `other_loss` is added to theirs."""

        def loss_at_step(step: int) -> Tensor:
            return pairs.loss(torch.randint(pairs.n_held_out, pairs.size, (self.batch_size // 2,)))

        def validate() -> float:
            return float(pairs.loss(torch.arange(pairs.n_held_out))) + other_loss

        return self.fit(pairs.read_out, loss_at_step, validate, run)

    def train_members(self, network: TrackNetwork, run: Run, workers: Workers) -> None:
        """Fit the membership, once the evidence is fitted."""

        def events_of_case(index: int) -> np.ndarray:
            """Keep the likelier events more often, with weights that undo this."""
            skies, exposure = self._skies(run, _MEMBERS, index)
            assert skies.member is not None
            features = network.in_batches(network.event_features, skies, exposure)
            chance = network.widest_claim(features).sqrt() + _RANDOM_EVENTS_PER_SKY / skies.n_events
            chance = chance.clamp(max=1)
            kept = torch.bernoulli(chance, generator=run.generator(_MEMBERS, index, 0)).bool()
            columns = [features, skies.member[..., None], 1 / chance[..., None]]
            return torch.cat(columns, dim=-1)[kept].numpy()

        events = self._pool(events_of_case, self.n_member_skies, "Finding members", workers)

        def loss_at_step(step: int) -> Tensor:
            batch = events[torch.randint(len(events), (_MEMBER_BATCH,))]
            logits = network.member_logits(batch[:, :-2])
            return binary_cross_entropy_with_logits(logits, batch[:, -2], batch[:, -1])

        steps = replace(self.optimisation, weight_decay=0, validate_every=0)
        fit(network.members, loss_at_step, steps, seed=run.seed, description="Training membership")
