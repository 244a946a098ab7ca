"""Methods side by side on identical events, against true energy."""

from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import QTable

from rayknit.core.progress import task
from rayknit.stereo.evaluation.evaluation_settings import EvaluationSettings
from rayknit.stereo.evaluation.metrics.bootstrap import ShowerBootstrap, standard_error
from rayknit.stereo.evaluation.metrics.definitions import METRICS, measure
from rayknit.stereo.evaluation.samples.sample import HILLAS, STANDARD, Sample
from rayknit.stereo.events import frames
from rayknit.stereo.events.domain import pointing_cells

_EDGES = ("true_energy_low", "true_energy_high")


class Key(NamedTuple):
    """One curve. `selection` is ``all``, ``common`` or ``own``; see `compare`."""

    method: str
    metric: str
    selection: str = "all"


class Curve(NamedTuple):
    """A metric in each energy bin and, last, over all energies, with the counts of the gammas.

    The `replicates`, ``(n_bins + 1, 1 + n_resamples)``, are NaN in bins with too few showers.
    """

    replicates: np.ndarray
    n_events: np.ndarray
    n_showers: np.ndarray
    n_failed: np.ndarray


@dataclass(frozen=True)
class Comparison:
    """The curves of all methods, and the method whose gammaness makes the common selection."""

    edges_tev: np.ndarray
    curves: dict[Key, Curve]
    selected_by: str | None

    def reference(self, metric: str) -> str:
        """Name the method that the others are compared with: the most standard one there is."""
        names = [key.method for key in self.curves if key.metric == metric]
        return next((name for name in (STANDARD, HILLAS) if name in names), names[-1])

    def ratio(self, key: Key, reference: str) -> np.ndarray:
        """Return the replicates of a curve over those of another method, on the same resamples."""
        other = self.curves.get(key._replace(method=reference))
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.curves[key].replicates / (other.replicates if other else np.nan)

    def overall(self) -> dict[str, dict[str, np.ndarray]]:
        """Return the replicates over all events, by method and metric."""
        found: dict[str, dict[str, np.ndarray]] = {}
        for key, curve in self.curves.items():
            if key.selection == "all":
                found.setdefault(key.method, {})[key.metric] = curve.replicates[-1]
        return found

    def table(self) -> QTable:
        """Return one row per curve and bin. The row from 0 to infinity holds all energies."""
        rows, bins = [], [*pairwise(self.edges_tev), (0.0, np.inf)]
        for key, curve in self.curves.items():
            reference = self.reference(key.metric)
            ratios = self.ratio(key, reference) * (np.nan if key.metric == "bias" else 1.0)
            for edges, ratio, values, *counts in zip(bins, ratios, *curve, strict=True):
                value, relative = ((r[0], standard_error(r)) for r in (values, ratio))
                rows.append((*key, *edges, *counts, *value, reference, *relative))
        names = [*Key._fields, *_EDGES, *Curve._fields[1:], "value", "error"]
        names += ["reference", "ratio", "ratio_error"]
        return QTable(rows=rows, names=names, units=dict.fromkeys(_EDGES, u.TeV))


def compare(
    sample: Sample, settings: EvaluationSettings, selected_by: str | None = None
) -> Comparison:
    """Measure every metric of every method, with errors from resampling the showers.

    There are three selections of gammas: ``all``; ``common``, the most gamma-like of each bin
    by the gammaness of `selected_by` (the first method that has one, if not given), which are
    the same events for every method; and ``own``, the same by each method's own gammaness. The
    AUC and the protons left in a bin set its gammas against the protons of all energies.
    """
    truth, edges = sample.truth, np.array(settings.energy_edges_tev)
    bootstrap = ShowerBootstrap(truth["shower"], settings.n_resamples, settings.seed)
    is_gamma = np.asarray(truth["is_gamma"])
    energy_bin = np.digitize(truth["true_energy"].to_value(u.TeV), edges) - 1
    in_bins = [*(energy_bin == index for index in range(len(edges) - 1)), True]

    def by_bin(selected: np.ndarray) -> list[np.ndarray]:
        return [np.flatnonzero(selected & inside) for inside in in_bins]

    gammas, gamma_like = by_bin(is_gamma), {}
    for name in sample.giving("gh_score"):
        score = np.asarray(sample.methods[name]["gh_score"])
        gamma_like[name] = by_bin(_most_gamma_like(score, is_gamma, energy_bin, settings.kept))
    selected_by = selected_by or next(iter(gamma_like), None)

    def curve(estimates: QTable, metric: str, bins: list[np.ndarray]) -> Curve:
        failed = np.isnan(estimates[METRICS[metric].column])
        counts = [(len(rows), bootstrap.n_showers(rows), failed[rows].sum()) for rows in bins]
        statistic = measure(metric, truth, estimates, bootstrap)
        found = Curve(np.array([statistic(rows) for rows in bins]), *np.transpose(counts))
        found.replicates[found.n_showers < settings.min_showers] = np.nan
        return found

    curves = {}
    with task("Resampling showers", total=len(sample.methods)) as advance:
        for method, estimates in sample.methods.items():
            cuts = {"common": gamma_like.get(selected_by or ""), "own": gamma_like.get(method)}
            for metric, (selection, bins) in product(METRICS, {"all": gammas, **cuts}.items()):
                wanted = selection == "all" or metric not in ("auc", "protons")
                if wanted and bins and METRICS[metric].column in estimates.colnames:
                    curves[Key(method, metric, selection)] = curve(estimates, metric, bins)
            advance(1)
    return Comparison(edges, curves, selected_by)


class AtPointing(NamedTuple):
    """The comparison, in one bin of energy, of the events at one pointing."""

    zenith_deg: float
    azimuth_deg: float
    n_gammas: int
    n_protons: int
    comparison: Comparison

    def __str__(self) -> str:
        return f"zenith {self.zenith_deg:.0f}°, azimuth {round(self.azimuth_deg) % 360}°"


def compare_by_pointing(
    sample: Sample, pointing_deg: np.ndarray, settings: EvaluationSettings
) -> list[AtPointing]:
    """Compare at each pointing of the gammas, if they have several. Each has its own cut."""
    is_gamma, cells = np.asarray(sample.truth["is_gamma"]), pointing_cells(*pointing_deg.T)
    edges, found = settings.energy_edges_tev, []
    whole = replace(settings, energy_edges_tev=(edges[0], edges[-1]))
    for cell in distinct if len(distinct := np.unique(cells[is_gamma])) > 1 else ():
        here = cells == cell
        axis = frames.frame_at(*pointing_deg[here & is_gamma].T)[:, 2].mean(0, keepdims=True)
        alt, az = (round(float(angle[0]), 2) for angle in frames.alt_az(axis))
        counts = int((here & is_gamma).sum()), int((here & ~is_gamma).sum())
        comparison = compare(sample.select(here), whole)
        found.append(AtPointing(round(90 - alt, 2), az % 360, *counts, comparison))
    return found


def _most_gamma_like(
    score: np.ndarray, is_gamma: np.ndarray, energy_bin: np.ndarray, share: float
) -> np.ndarray:
    """Select by rank, so that tied scores cannot change the share. Failures come last."""
    selected = np.zeros(len(score), bool)
    for index in np.unique(energy_bin):
        rows = np.flatnonzero(is_gamma & (energy_bin == index))
        best_first = rows[np.argsort(-score[rows], kind="stable")]
        selected[best_first[: round(share * len(rows))]] = True
    return selected
