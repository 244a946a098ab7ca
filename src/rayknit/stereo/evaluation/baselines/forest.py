"""Random forests with one model per telescope type, tuned and cross-fitted by shower.

A forest is made of parts, and each part leaves out one fold of the showers. A training event
is judged by the part that never saw it, so the next model of a chain trains on honest estimates
without a second sample of gammas. New events are judged by all parts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import roc_auc_score

from rayknit.core.progress import task
from rayknit.errors import InputError
from rayknit.stereo.evaluation.baselines.hillas_images import WEIGHTINGS, HillasImages
from rayknit.stereo.evaluation.evaluation_settings import BaselineSettings

# Reused showers resemble each other, so a tree loses nothing by drawing half of the images.
_SAMPLES_PER_TREE = 0.5


class Forest:
    """A regressor of each image's `target`, or a classifier with balanced classes if it is boolean.

    `loss` judges the estimates for fold 0; those of other images are zero. The leaf size is tuned
    first, and the share of the features second.
    """

    def __init__(
        self,
        name: str,
        images: HillasImages,
        target: np.ndarray,
        loss: Callable[[np.ndarray], float],
        settings: BaselineSettings,
        seed: int,
    ) -> None:
        classify, fold = target.dtype == bool, images.fold[images.event]
        # Otherwise a classifier would learn at which pointings protons are common.
        weights = images.class_weights(target) if classify else np.ones(len(target))

        def fit_part(left_out: int, chosen: dict[str, Any]) -> dict[int, Any]:
            part = {}
            for kind in np.unique(images.kind):
                rows = (images.kind == kind) & (fold != left_out)
                if len(np.unique(target[rows])) < 2:
                    raise InputError(f"A telescope type has too few showers for the {name} forest.")
                model = (RandomForestClassifier if classify else RandomForestRegressor)(
                    n_estimators=-(-settings.n_trees // settings.n_folds),
                    max_samples=max(1, round(_SAMPLES_PER_TREE * rows.sum())),
                    n_jobs=torch.get_num_threads(),
                    random_state=(seed + left_out) % 2**32,
                    **chosen | ({"class_weight": "balanced"} if classify else {}),
                )
                uneven = weights[rows] if np.ptp(weights) > 1e-9 else None
                model.fit(images.features[rows], target[rows], uneven)
                # Threads would add up the trees' estimates in a varying order.
                part[kind] = model.set_params(n_jobs=1)
            advance(1)
            return part

        least, (first, *others) = np.inf, settings.feature_shares
        self.chosen: dict[str, Any] = {"min_samples_leaf": None, "max_features": first}
        total = len(settings.leaf_sizes) + len(others) + settings.n_folds - 1
        with task(f"Training the {name} forest", total=total) as advance:
            for key, values in ("min_samples_leaf", settings.leaf_sizes), ("max_features", others):
                for value in values:
                    part = fit_part(0, trial := self.chosen | {key: value})
                    if (found := loss(_predict(part, images, fold == 0))) < least:
                        least, self.chosen, self._parts = found, trial, [part]
            self._parts += [fit_part(index, self.chosen) for index in range(1, settings.n_folds)]

    def predict(self, images: HillasImages) -> np.ndarray:
        """Return each image's estimate: from the part that left out its fold, or from all."""
        fold = images.fold[images.event]
        judged = [(fold == index) | (fold < 0) for index in range(len(self._parts))]
        parts = zip(self._parts, judged, strict=True)
        return sum(_predict(part, images, rows) for part, rows in parts) / np.sum(judged, axis=0)


def _predict(part: dict[int, Any], images: HillasImages, wanted: np.ndarray) -> np.ndarray:
    estimates = np.zeros(len(wanted))
    for kind in np.unique(images.kind[wanted]):
        if kind not in part:
            raise InputError("The baselines' training files have no image of one telescope type.")
        model, rows = part[kind], wanted & (images.kind == kind)
        if isinstance(model, RandomForestClassifier):
            estimates[rows] = model.predict_proba(images.features[rows])[:, 1]
        else:
            estimates[rows] = model.predict(images.features[rows])
    return estimates


class Averaged:
    """The standard analysis: a `Forest` for each event's `target`, averaged over its images."""

    def __init__(
        self, images: HillasImages, target: np.ndarray, settings: BaselineSettings, seed: int
    ) -> None:
        classify = target.dtype == bool

        def loss(estimates: np.ndarray, weighting: str, events: np.ndarray) -> float:
            found = images.combine(estimates, images.weights(weighting))[0][events]
            true = target[events]
            return -roc_auc_score(true, found) if classify else abs(found - true).mean()

        def held_out(estimates: np.ndarray) -> float:
            return min(loss(estimates, weighting, images.fold == 0) for weighting in WEIGHTINGS)

        name = "gammaness" if classify else "energy"
        self._forest = Forest(name, images, target[images.event], held_out, settings, seed)
        estimates = self._forest.predict(images)
        weighting = min(WEIGHTINGS, key=lambda name: loss(estimates, name, images.fold >= 0))
        self.chosen = self._forest.chosen | {"weighting": weighting}

    def predict(self, images: HillasImages) -> tuple[np.ndarray, np.ndarray]:
        """Return the estimates for each image and for each event."""
        per_image = self._forest.predict(images)
        return per_image, images.combine(per_image, images.weights(self.chosen["weighting"]))[0]
