import numpy as np
import pytest

from rayknit.core import jit
from rayknit.sky.physics.galaxy import lens as lenses
from rayknit.sky.physics.galaxy.lens import PAPER, RAYS_PER_PIXEL, Optics, lens


@pytest.mark.parametrize("field", [PAPER, "jf12"])
def test_an_isotropic_flux_fills_every_arrival_pixel_equally(field):
    starts, arrivals, _ = lens(Optics(field), 3.0)
    assert (starts[-1] == arrivals.shape[1]).all()
    assert all((np.bincount(row) == RAYS_PER_PIXEL).all() for row in arrivals)
    magnification = np.diff(starts[:, lenses.rigidity_bin(6.0)]) / RAYS_PER_PIXEL
    assert magnification.std() > 0.4


def test_the_cache_is_keyed_by_the_settings_and_holds_what_a_rebuild_gives(monkeypatch):
    first, row = lens(Optics(PAPER), 3.0), 16
    assert np.array_equal(lenses._build_bin(Optics(PAPER), row)["arrivals"], first.arrivals[row])

    def fail(*_):
        raise RuntimeError("computed")

    monkeypatch.setattr(lenses, "_build_bin", fail)
    lenses._assemble.cache_clear()
    assert all(map(np.array_equal, lens(Optics(PAPER), 3.0), first))
    with pytest.raises(RuntimeError, match="computed"):
        lens(Optics(PAPER, smearing=0.1), 3.0)


@pytest.fixture
def built(monkeypatch, tmp_path):
    """Return a function that asks for a short lens afresh, and says how many bins that built."""
    monkeypatch.setenv("RAYKNIT_CACHE", str(tmp_path))
    build, calls = lenses._build_bin, []
    monkeypatch.setattr(lenses, "_build_bin", lambda *given: calls.append(1) or build(*given))

    def ask():
        calls.clear()
        return lenses._assemble.__wrapped__(Optics(PAPER), 2), len(calls)

    return ask


def test_an_empty_or_cut_file_in_the_cache_is_computed_again(built, tmp_path):
    first, _ = built()
    empty, cut = tmp_path.rglob("*.npz")
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:5000])
    again, n_built = built()
    assert all(map(np.array_equal, again, first))
    assert (n_built, built()[1]) == (2, 0)


@pytest.mark.parametrize("changed", ["jf12.py", "uf23.py", "tracker.py", "sphere.py", "lens.py"])
def test_a_change_to_the_code_that_makes_a_lens_makes_it_anew(built, monkeypatch, changed):
    assert (built()[1], built()[1]) == (2, 0)
    read = jit._read
    edited = lambda path: (read(path)[0] + "#" * (path.name == changed), read(path)[1])  # noqa: E731
    monkeypatch.setattr(jit, "_read", edited)
    assert built()[1] == 2
