import numba
import numpy as np

from rayknit.core import simd


def test_the_vector_logarithm_has_single_precision():
    @numba.njit
    def logarithms(values):
        for start in range(0, len(values), simd.LANES):
            simd.store(values, start, simd.log(simd.load(values, start)))

    values = np.r_[np.geomspace(2e-38, 3e38, 800), np.linspace(0.6, 1.5, 800)].astype(np.float32)
    expected = np.log(values.astype(float))
    logarithms(values)
    np.testing.assert_allclose(values, expected, rtol=3e-7, atol=1e-9)
