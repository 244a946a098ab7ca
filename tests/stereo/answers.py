"""Changes events, and compares the answers for them."""

from dataclasses import replace

import numpy as np

from rayknit.stereo.events import PARAMETERS, frames


def vectors(found):
    return frames.frame_at(found.alt_deg, found.az_deg)[:, 2]


def angle_deg(a, b):
    return np.degrees(np.linalg.norm(vectors(a) - vectors(b), axis=1))


def assert_same(found, expected, rows=slice(None)):
    np.testing.assert_array_equal(found.is_valid, expected.is_valid[rows])
    np.testing.assert_allclose(vectors(found), vectors(expected)[rows], atol=np.radians(1e-4))
    for name in ("energy_tev", "energy_uncert_tev", "ang_distance_uncert_deg", "gammaness"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name)[rows], rtol=3e-4)
    np.testing.assert_allclose(found.core_m, expected.core_m[rows], atol=0.02)


def changed(events, images=slice(None), **columns):
    parameters = events.parameters.copy()
    for name, values in columns.items():
        parameters[images, PARAMETERS.index(name)] = np.broadcast_to(values, len(parameters))[
            images
        ]
    return replace(events, parameters=parameters)


def written_backwards(events, share):
    """Write this share of the images' axes the other way round."""
    c, images = events.column, np.random.default_rng(0).random(len(events.event)) < share
    odd = {name: -c(name) for name in ("hillas_skewness", "timing_slope")}
    return changed(events, images, hillas_psi=c("hillas_psi") + 180, **odd)
