"""The posterior of one more source, over the three kinds of pattern.

The real Galactic field is none of the models. Two things allow for that, with constants that were
set on skies whose field was left out or distorted: the likelihood ratios of the patterns are
tempered, and a source that a field leads back to is blurred by the field's error.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from rayknit.sky.inputs import Observatory
from rayknit.sky.region import cell_centres, cell_side
from rayknit.sky.source_fit import grid
from rayknit.sky.source_fit.patterns import Patterns
from rayknit.sky.source_fit.posterior import Kernels
from rayknit.sky.source_fit.sampling import LARGEST_R_HAT, Chains
from rayknit.sky.source_fit.scan import Cells, scan
from rayknit.sky.source_fit.source import KINDS, LEAST_TRACK, Source

_LOG_PRIOR = np.log([0.45, 0.4, 0.15])  # of the `KINDS`
# A model's misfit grows with the signal. A log Bayes factor of this size halves all differences.
_TEMPERING = 40.0
# The field's error is a coherent deflection: its width per axis in rad EV, and that width's chance.
_FIELD_ERRORS = {0.22: 0.6, 0.96: 0.4}
_CELL_WIDTH = 0.45  # A cell is drawn as a kernel of this share of its side.
_N_DRAWS, _N_TRACK_DRAWS, _LEAST_KIND = 1200, 50, 1e-4
_MOST_PAIRS = 2**22  # of draws and events at once

# The chains give the evidence after so many sweeps. They go on to each further length if a straight
# track has that probability, until they agree.
_FIRST_SWEEPS, _FURTHER_SWEEPS = 150, {600: 0.02, 1500: LEAST_TRACK, 4000: LEAST_TRACK}
_LEAST_OCCAM = 7.0  # A track's log Bayes factor lies at least this far below its best fit.

# Two patterns are the same one if the cosine between their memberships is above this.
_SAME_PATTERN = 0.3
# Patterns with the first share of the best log Bayes factor fit about as well. Those with the
# second could be right too, unless they need so many times the best one's events.
_CLOSE_EVIDENCE, _RIVAL_EVIDENCE, _RIVAL_EVENTS = 0.7, 0.4, 1.6
_MOST_RIVALS, _N_TRACK_RIVALS = 150, 12
# A pattern that covers this share of the view may be several, each with this share of its events.
_WIDE, _CORE = 0.13, 0.55


@dataclass(frozen=True, eq=False)
class Events:
    """The events that are fitted. The attributes are the arguments of `Patterns`."""

    directions: np.ndarray
    energy_eev: np.ndarray
    site: Observatory
    field_names: tuple[str, ...]
    by_charge: Mapping[int, np.ndarray] | None
    recorded_by: np.ndarray

    @cached_property
    def patterns(self) -> Patterns:
        """The patterns through a field, and the blobs."""
        given = self.directions, self.energy_eev, self.site, self.field_names
        return Patterns(*given, self.by_charge, self.recorded_by)


class _Kind(NamedTuple):
    """The posterior under one kind of pattern."""

    kernels: Kernels
    membership: np.ndarray
    shares: np.ndarray
    weights: np.ndarray


class Candidate:
    """The strongest pattern above a `background`: all else's density over the exposure's.

    `hint` has probabilities of membership that point to where a straight track may be. Below the
    log Bayes factor `least`, the evidence for a track is not worked out, and counts as none.

    Attributes
    ----------
    log_evidence
        The log Bayes factor of each of the `KINDS`.
    """

    def __init__(
        self,
        events: Events,
        background: np.ndarray,
        hint: np.ndarray,
        rng: np.random.Generator,
        least: float = -math.inf,
    ) -> None:
        self._events, self._patterns, self._background = events, events.patterns, background
        self._cells = cells = scan(events.patterns, background)
        self._by_pattern = cells.log_evidence(len(self._patterns.patterns))
        self._of_kind = ~self._patterns.is_blob, self._patterns.is_blob
        on_grid = [logsumexp(self._by_pattern[kind]) for kind in self._of_kind]
        self.log_evidence = np.array([-np.inf, *on_grid])

        self._peak, self._rng = cells.peak(), rng
        own = self._claims(self._templates(self._peak), self._peak.share)[0]
        hints = [hint + own] if _cosine(hint, own) > _SAME_PATTERN else [hint, own]
        given = events.site, rng, background, events.by_charge
        scouts = [Chains(events.directions, events.energy_eev, one, *given) for one in hints]
        self._chains = chains = max(scouts, key=lambda one: one.height)
        if logsumexp([self.log_bayes_factor, chains.height - _LEAST_OCCAM]) >= least:
            chains.run(_FIRST_SWEEPS)
            self.log_evidence[0] = chains.log_evidence()

    @property
    def log_bayes_factor(self) -> float:
        """The evidence for a source of any kind, against the background alone."""
        return float(logsumexp(_LOG_PRIOR + self.log_evidence))

    @cached_property
    def best(self) -> np.ndarray:
        """The source's density over the exposure's at each event, by the likeliest kind."""
        if self._probabilities.argmax() == 0:
            return self._chains.templates(_N_TRACK_RIVALS)[0].mean(axis=0)
        return self._templates(self._peak)[0]

    @property
    def share(self) -> float:
        """Its share of the events, likewise."""
        if self._probabilities.argmax() == 0:
            return self._chains.share
        return float(self._peak.share[0])

    @property
    def close_fits(self) -> np.ndarray:
        """`best`, and the patterns that fit its members about as well, ``(n, n_events)``."""
        templates, is_close = self._alternatives
        return templates[is_close]

    @property
    def rivals(self) -> np.ndarray:
        """All that the source may send: `close_fits`, worse fits, blobs and tracks."""
        return self._alternatives[0]

    @cached_property
    def _alternatives(self) -> tuple[np.ndarray, np.ndarray]:
        cells, patterns = self._cells, self._patterns
        alone = self._by_pattern - np.log([pattern.prior for pattern in patterns.patterns])
        good = np.argsort(-alone)[:_MOST_RIVALS]
        good = good[alone[good] >= _RIVAL_EVIDENCE * alone.max()]
        order = np.argsort(-cells.log_mass)
        firsts = order[np.unique(cells.which[order], return_index=True)[1]]
        peaks = cells.at(firsts[np.union1d(good, np.flatnonzero(patterns.is_blob))])
        tracks, shares = self._chains.templates(_N_TRACK_RIVALS)
        templates = np.vstack([self.best, tracks, self._templates(peaks)])
        shares = np.concatenate([[self.share], shares, peaks.share])
        is_close = alone[peaks.which] >= _CLOSE_EVIDENCE * alone.max()
        is_close = np.concatenate([[True], np.zeros(len(tracks), bool), is_close])
        claims = self._claims(templates, shares)
        kept = is_close | (shares <= _RIVAL_EVENTS * self.share)
        kept &= _cosine(claims, claims[0]) > _SAME_PATTERN
        return templates[kept], is_close[kept]

    @property
    def membership(self) -> np.ndarray:
        """Each event's probability of being from the source, by `best`."""
        return self._claims(self.best[None], np.array([self.share]))[0]

    @property
    def spread(self) -> float:
        """The share of the view that its pattern covers."""
        return float(self.membership.sum() / (self.membership @ self.best))

    def split(self, least: float) -> tuple["Candidate", float] | None:
        """If the pattern is wide, take its best core for a source, and fit the rest anew.

        Return that fit, and the log Bayes factor of the two sources against this one.
        """
        cells, claims = self._cells, self.membership
        cores = cells.at(cells.share <= _CORE * self.share)
        if self.spread < _WIDE or not len(cores.which):
            return None
        kind_prior = np.where(self._patterns.is_blob[cores.which], *_LOG_PRIOR[[2, 1]])
        if (evidence := logsumexp(cores.log_mass + kind_prior)) < least:
            return None
        core = cores.peak()
        background = (1 - core.share) * self._background + core.share * self._templates(core)[0]
        gain = evidence - self.log_bayes_factor
        hint = claims * self._background / background
        rest = Candidate(self._events, background, hint, self._rng, least - gain)
        return rest, gain + rest.log_bayes_factor

    def source(self, log_bayes_factor: float) -> Source:
        """Finish the posterior, and return it as a source with this evidence."""
        fit = self._chains.fit()
        for n_sweeps, least in _FURTHER_SWEEPS.items():
            if self._probabilities[0] < least:
                break
            self._chains.run(n_sweeps)
            fit, self.log_evidence[0] = self._chains.fit(), self._chains.log_evidence()
            if fit.r_hat <= LARGEST_R_HAT:
                break
        templates, shares = self._chains.templates(_N_TRACK_DRAWS)
        membership, n_events = self._claims(templates, shares).mean(axis=0), len(self._background)
        track = _Kind(fit.kernels, membership, fit.counts / n_events, fit.kernels.weights)

        probabilities, (through_field, as_blob) = self._probabilities, self._pattern_weights()
        bent = self._on_grid(through_field, probabilities[1], _FIELD_ERRORS)
        kinds = track, bent, self._on_grid(as_blob, probabilities[2], {0: 1})
        kept = [pair for pair in zip(probabilities, kinds, strict=True) if pair[0] > _LEAST_KIND]
        kernels = [kind.kernels._replace(weights=p * kind.kernels.weights) for p, kind in kept]
        counts = n_events * np.concatenate([kind.shares for _, kind in kept])
        chances = np.concatenate([p * kind.weights for p, kind in kept])
        return Source(
            **{field.name: getattr(fit, field.name) for field in fields(fit)},
            places=Kernels(*map(np.concatenate, zip(*kernels, strict=True))),
            membership=np.sum([p * kind.membership for p, kind in kept], axis=0),
            n_source_events=float(np.quantile(counts, 0.5, weights=chances, method="inverted_cdf")),
            log_bayes_factor=log_bayes_factor,
            kinds=dict(zip(KINDS, probabilities.tolist(), strict=True)),
            fields=self._totals(through_field, "field"),
            compositions=self._totals(through_field, "composition"),
            blob_width_deg=math.degrees(as_blob @ [p.width for p in self._patterns.patterns]),
        )

    @property
    def _probabilities(self) -> np.ndarray:
        return softmax(_LOG_PRIOR + _tempering(self.log_evidence.max()) * self.log_evidence)

    def _pattern_weights(self) -> list[np.ndarray]:
        """Return each pattern's probability if the source is seen through a field; as a blob."""
        prior = np.log([pattern.prior for pattern in self._patterns.patterns])
        powers = _tempering(self.log_evidence[1]), 1
        return [
            softmax(np.where(kind, prior + power * (self._by_pattern - prior), -np.inf))
            for kind, power in zip(self._of_kind, powers, strict=True)
        ]

    def _totals(self, weights: np.ndarray, name: str) -> dict[str, float]:
        """Add the patterns' weights up by one of their attributes, the largest first."""
        totals: dict[str, float] = {}
        for pattern, weight in zip(self._patterns.patterns, weights.tolist(), strict=True):
            if value := getattr(pattern, name):
                totals[value] = totals.get(value, 0) + weight
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def _on_grid(self, by_pattern: np.ndarray, probability: float, errors: dict) -> _Kind:
        """Draw cells of one kind, at even steps of their cumulative probability."""
        cells, n_draws = self._cells, math.ceil(_N_DRAWS * math.sqrt(max(probability, _LEAST_KIND)))
        within = np.exp(cells.log_mass - self._by_pattern[cells.which])
        mass = np.cumsum(by_pattern[cells.which] * within)
        steps = np.searchsorted(mass, (np.arange(n_draws) + 0.5) / n_draws * mass[-1])
        index, counts = np.unique(steps, return_counts=True)
        cells, weights = cells.at(index), counts / n_draws
        centres = cell_centres(cells.orders, cells.pixels)
        membership, softness = np.zeros(len(self._background)), np.zeros(len(index))
        for rows, spots, densities in self._densities(cells):
            odds = densities * (cells.share / (1 - cells.share))[rows, None] / self._background
            claims = odds / (1 + odds.sum(axis=0))
            membership += weights[rows] @ claims.sum(axis=0)
            # A coherent error moves the source as it moves the members that fix its place.
            pulls = claims * spots[:, grid.KAPPA, None]
            inverse_rigidity = self._patterns.inverse_rigidity(cells.which[rows[0]])
            pulls /= pulls.sum(axis=(0, 2), keepdims=True)
            softness[rows] = np.einsum("kni,ki->n", pulls, inverse_rigidity)
        widths = np.hypot(_CELL_WIDTH * cell_side(cells.orders), np.outer([*errors], softness))
        chances = np.outer([*errors.values()], weights)
        kernels = Kernels(np.tile(centres, (len(errors), 1)), widths.ravel(), chances.ravel())
        return _Kind(kernels, membership, cells.share, weights)

    def _densities(self, cells: Cells) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield rows of `cells` with one pattern, its spots, and what each nucleus sends there."""
        centres = cell_centres(cells.orders, cells.pixels)
        most = max(_MOST_PAIRS // len(self._background), 1)
        for which in np.unique(cells.which):
            spots, rows = self._patterns.spots_of(which), np.flatnonzero(cells.which == which)
            for some in np.split(rows, range(most, len(rows), most)):
                yield some, spots, grid.densities(spots, centres[some]) / cells.seen[some, None]

    def _templates(self, cells: Cells) -> np.ndarray:
        templates = np.empty((len(cells.which), len(self._background)))
        for rows, _, densities in self._densities(cells):
            templates[rows] = densities.sum(axis=0)
        return templates

    def _claims(self, templates: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return each event's probability of being from a source of each density and share."""
        own = shares[:, None] * templates
        return own / (own + (1 - shares[:, None]) * self._background)


def _tempering(log_bayes_factor: float) -> float:
    return 1 / (1 + max(log_bayes_factor, 0) / _TEMPERING)


def _cosine(some: np.ndarray, other: np.ndarray) -> np.ndarray:
    return some @ other / (np.linalg.norm(some, axis=-1) * np.linalg.norm(other)).clip(1e-30)
