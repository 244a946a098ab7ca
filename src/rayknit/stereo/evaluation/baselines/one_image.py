"""ctapipe's disp method for one image: forests for the distance to the source and its side."""

import numpy as np

from rayknit.stereo.evaluation.baselines.forest import Forest
from rayknit.stereo.evaluation.baselines.hillas_images import HillasImages
from rayknit.stereo.evaluation.evaluation_settings import BaselineSettings


class SignedDisp:
    """Trained on gammas with one image each, whose true directions are `source`, (n_events, 2)."""

    def __init__(
        self, gammas: HillasImages, source: np.ndarray, settings: BaselineSettings, seed: int
    ) -> None:
        along, held_out = ((source - gammas.centre) * gammas.axis).sum(axis=1), gammas.fold == 0
        root, side = np.sqrt(abs(along)), np.where(along < 0, -1.0, 1.0)

        def miss(found: np.ndarray) -> float:
            return abs(found - root)[held_out].mean()

        def wrong(found: np.ndarray) -> float:
            return (found * side <= 0)[held_out].mean()

        self._distance = Forest("disp", gammas, root, miss, settings, seed)
        self._side = Forest("side", gammas, side, wrong, settings, seed)
        self.chosen = {"disp": self._distance.chosen, "side": self._side.chosen}

    def predict(self, images: HillasImages) -> np.ndarray:
        """Return each event's source, (n_events, 2)."""
        along = np.copysign(self._distance.predict(images) ** 2, self._side.predict(images))
        return images.centre + along[:, None] * images.axis
