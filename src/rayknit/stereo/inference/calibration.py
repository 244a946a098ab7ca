"""Scales a network's uncertainties so that they hold on the validation showers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from rayknit.stereo.events.graphs import Graphs
from rayknit.stereo.events.prediction import COVERAGE
from rayknit.stereo.events.selection import MIN_IMAGES
from rayknit.stereo.inference.regions import ELLIPSE, containment_radius, two_sided
from rayknit.stereo.networks.base import Estimates

# Platt's line is pulled towards no change as by a few events, and its slope stays positive.
_PULL, _LEAST_SLOPE = 5, 0.05
# With fewer validation gamma rays of their kind, the errors of single images are not scaled.
_FEWEST_SINGLE = 20


@dataclass(frozen=True)
class Calibration:
    """Factors on the network's errors, and the straight lines that its logits go through."""

    logit_slope: float = 1.0
    logit_offset: float = 0.0
    radius: float = 1.0
    ellipse: float = 1.0
    energy: float = 1.0
    core: float = 1.0
    side_slope: float = 1.0

    def regions(self, found: Mapping[str, np.ndarray], kind: str) -> dict[str, np.ndarray]:
        """Return the 68% radius and covariance of some sources, and each side's probability."""
        covariance = found["source_covariance"]
        radius, share = containment_radius(covariance), np.full(len(covariance), np.nan)
        if kind != "stereo":
            share = probability(self.side_slope * found["side_logit"])
            radius, covariance = two_sided(found, share)
            share[np.isinf(found["side_logit"])] = np.nan
        scaled = {"radius": self.radius * radius, "covariance": self.ellipse**2 * covariance}
        return scaled | {"side_probability": share}


def probability(logit: np.ndarray) -> np.ndarray:
    """Return the logistic function."""
    return np.exp(-np.logaddexp(0, -logit))


def kinds(graphs: Graphs) -> dict[str, np.ndarray]:
    """Mark the events with two good images, with one in an array, and of a single telescope."""
    stereo, alone = graphs.labels.n_good.numpy() >= MIN_IMAGES, graphs.alone.numpy()
    return {"stereo": stereo, "single": ~stereo & ~alone, "alone": alone}


def of_events(estimates: Estimates, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return some events' own estimates, in double precision."""
    own = (name for name in estimates if not name.startswith(("image_", "pixel_")))
    return {name: estimates[name].numpy()[rows].astype(float) for name in own}


def calibrate(estimates: Estimates, graphs: Graphs) -> dict[str, Calibration]:
    """Fit the factors to a network's estimates for labelled events, for each of the `kinds`."""
    fitted = {}
    for kind, rows in kinds(graphs).items():
        truth = of_events(graphs.labels._asdict(), rows)
        enough = truth["is_gamma"].sum() >= (1 if kind == "stereo" else _FEWEST_SINGLE)
        fitted[kind] = _fitted(of_events(estimates, rows), truth, kind) if enough else Calibration()
    return fitted


def _fitted(found: dict[str, np.ndarray], truth: dict[str, np.ndarray], kind: str) -> Calibration:
    is_gamma, weight = truth["is_gamma"] == 1, truth["class_weight"]
    # Within a kind of event, too, both particles are to be equally common.
    totals = np.bincount(is_gamma, weight, 2)
    weight = weight * (totals.mean() / totals.clip(min=1))[is_gamma.astype(int)]
    line = Calibration(*_logit_line(found["logit"], is_gamma, weight * totals.all()))
    if "source_covariance" not in found:
        return line
    found, truth = ({name: x[is_gamma] for name, x in xs.items()} for xs in (found, truth))
    miss = truth["source"] - found["source"]
    if kind != "stereo":
        sided = np.isfinite(found["side_logit"])
        step, logit = (found["other_source"] - found["source"])[sided], found["side_logit"][sided]
        right = (miss[sided] * step).sum(1) < (step * step).sum(1) / 2
        both = np.r_[logit, -logit], np.r_[right, ~right], np.full(2 * len(logit), 0.5)
        line = replace(line, side_slope=_logit_line(*both)[0])

    def factor(ratios: np.ndarray) -> float:
        return float(np.quantile(abs(ratios), COVERAGE))

    regions = line.regions(found, kind)
    distance2 = np.einsum("ni,nij,nj->n", miss, np.linalg.pinv(regions["covariance"]), miss)
    core_sigma = np.sqrt(np.einsum("nii->ni", found["core_covariance"]))
    return replace(
        line,
        radius=factor(np.hypot(*miss.T) / regions["radius"]),
        ellipse=math.sqrt(factor(distance2) / ELLIPSE),
        energy=factor(
            np.expm1(truth["log_energy"] - found["log_energy"]) / found["log_energy_scale"]
        ),
        core=factor((found["core"] - truth["core"]) / core_sigma),
    )


def _logit_line(logit: np.ndarray, is_true: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """Fit Platt's scaling."""
    from scipy.optimize import minimize

    def cost(line: np.ndarray) -> float:
        margins = (line[0] * logit + line[1]) * (2 * is_true - 1)
        return weight @ np.logaddexp(0, -margins) + _PULL * ((line[0] - 1) ** 2 + line[1] ** 2)

    slope, offset = minimize(cost, [1, 0], bounds=[(_LEAST_SLOPE, None), (None, None)]).x
    return float(slope), float(offset)
