"""Brings the model files of earlier format versions up to date. Version 1 is rayknit 0.1's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rayknit.learn import ModelFile
from rayknit.stereo.events.encoding import Feature
from rayknit.stereo.inference.shift import N_MOMENTS

# Such a file names only its preset. These are the networks that it meant.
_NETWORKS = {
    "default": "geometric",
    "paper": "stereograph",
    "paper-released": "stereograph-released",
}
# Nor has it a pointing, a field strength or a place. Those of geant4-north are known from its
# training files. The file cannot say so, since wrappers and DL2 tables find it by its hash.
FIRST_GEANT4_NORTH = "9e44c06c716bb615122e54f63dbd2b9fbbdefb2b95059467f7cf20870f158d54"
_NORTH_POINTINGS_DEG = [(70.0, 0.0)]
_NORTH_SITE = {
    "field_ut": 38.7,
    "itrs_m": (5326752.265760089, -1719675.8738371558, 3051858.490293769),
}
_OF_CAMERA = {
    f"leakage_pixels_width_{rings}": f"leakage_pixels_width_{rings} of the camera"
    for rings in (1, 2)
}


def _share_of_camera(column: str) -> Feature:
    def feature(columns: Mapping[str, np.ndarray]) -> np.ndarray:
        return columns[column] * columns["morphology_n_pixels"] / columns["n_pixels"]

    return feature


#: From files of ctapipe up to 0.20, a model learnt the border pixels as a share of the camera's.
OLD_FEATURES = {name: _share_of_camera(column) for column, name in _OF_CAMERA.items()}


def current_moments(moments: np.ndarray) -> np.ndarray:
    """Up to version 2 the images' moments had none for their trends. Zeros mean no trend."""
    return np.pad(moments, [(0, 0), (0, N_MOMENTS - moments.shape[1]), *[(0, 0)] * 3])


def current_header(file: ModelFile) -> dict[str, Any]:
    """Return a stereo model's header as this rayknit would write it."""
    header = file.header
    if stereo := (steps := header["preprocessing"]).get("calibration"):
        header = header | {"preprocessing": steps | {"calibrations": {"stereo": stereo}}}
    if header["format_version"] > 1:
        return header
    known, features = header["training_range"], header["features"]
    if file.sha256 == FIRST_GEANT4_NORTH:
        known = known | {"pointings_deg": _NORTH_POINTINGS_DEG, "site": known["site"] | _NORTH_SITE}
    # As a share of the image, the border pixels average about as much as the border's light.
    means = dict(zip(features["inputs"], file.tensors["network.feature_mean"], strict=True))
    if means["leakage_pixels_width_2"] < means["leakage_intensity_width_2"] / 4:
        features = features | {"inputs": [_OF_CAMERA.get(name, name) for name in means]}
    network = _NETWORKS[header["architecture"]["preset"]]
    return header | {"network": network, "training_range": known, "features": features}
