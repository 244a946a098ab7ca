from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rayknit import InputError, stereo
from rayknit.core.settings import from_dict
from rayknit.output import plain
from rayknit.stereo.events.selection import good_images
from rayknit.stereo.events.subarray import Subarray, describe_telescopes, telescope_ids
from rayknit.stereo.io.origin import Origin, common_origin, read_origin

ALL = (*range(1, 12), 19, 35)


def origin_of(path, *prefixes):
    with stereo.EventFile(path) as file:
        return read_origin(file, prefixes or None)


@pytest.mark.parametrize("given", ["1-3,19", ["19", "1", "2-3"], "3, 1 - 2, 19", (19, 2, 3, 1, 1)])
def test_telescopes_as_users_type_them(given):
    assert describe_telescopes(telescope_ids(given)) == "1-3,19"


@pytest.mark.parametrize(
    "given", ["0.9,1-2=0.8", ["2=.8", "1 = 0.80", "0.9"], {1: 0.8, 2: 0.8, 3: 0.9}]
)
def test_efficiencies_as_users_type_them(given):
    assert Subarray().changed(efficiency=given).efficiency_of([1, 2, 3]).tolist() == [0.8, 0.8, 0.9]


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"telescopes": "LST"}, "'LST' is no telescope id"),
        ({"telescopes": "4-1"}, "no telescope id"),
        ({"telescopes": []}, "no telescope id"),
        ({"telescopes": 1, "min_telescopes": 2}, "needs 2 telescopes"),
        ({"telescopes": "1-12"}, "Telescope 12 is chosen"),
        ({"min_telescopes": 0}, "from 1 on"),
        ({"min_telescopes": 14}, "needs 14 telescopes"),
        ({"efficiency": 80}, "from 0.5 to 1.5"),
        ({"efficiency": "0,8"}, "from 0.5 to 1.5"),
        ({"efficiency": float("nan")}, "from 0.5 to 1.5"),
        ({"efficiency": ["0.8", "0.9"]}, "both 0.8 and 0.9"),
        ({"efficiency": {12: 0.9}}, "names telescope 12"),
        ({"efficiency": "5=0.9", "telescopes": "1-4"}, "names telescope 5"),
    ],
)
def test_a_choice_that_cannot_act_is_refused(gamma_file, model, tmp_path, choice, cause):
    with pytest.raises(InputError, match=cause):
        stereo.apply(gamma_file, model, tmp_path / "out.h5", **choice)
    assert not list(tmp_path.iterdir())


def test_a_subarray_is_an_array_without_the_others(gamma_events, model):
    large = gamma_events.array.tel_id[gamma_events.telescope] <= 4
    expected = model.predict(gamma_events.select(slice(None), large))
    # The others are not looked at: they may be of a type that the model does not know.
    array = gamma_events.array
    array = replace(array, n_pixels=np.where(array.tel_id <= 4, array.n_pixels, 1039))
    found = model.using("1-4").predict(replace(gamma_events, array=array))
    np.testing.assert_array_equal(found.energy_tev, expected.energy_tev)
    assert found.is_valid.any() and not found.image_used[~large].any()


def test_a_least_multiplicity_counts_good_images(gamma_events, model):
    every, found = (model.using(min_telescopes=n).predict(gamma_events) for n in (2, 4))
    enough = np.bincount(gamma_events.event, good_images(gamma_events), len(gamma_events)) >= 4
    np.testing.assert_array_equal(found.alt_deg, np.where(enough, every.alt_deg, np.nan))


def test_one_efficiency_for_all_changes_the_energy_alone(gamma_events, model):
    nominal, dim = model.predict(gamma_events), model.using(efficiency=0.8).predict(gamma_events)
    np.testing.assert_allclose(dim.energy_tev, nominal.energy_tev / 0.8)
    np.testing.assert_array_equal(dim.gammaness, nominal.gammaness)


def test_a_dim_telescope_is_levelled_with_the_others(gamma_events, model):
    nominal, dim = (model.using(efficiency={2: e}).encode(gamma_events) for e in (1, 0.7))
    event = np.repeat(np.arange(len(dim.graphs)), dim.graphs.sizes)
    own = np.where(gamma_events.telescope[dim.images] == 1, 0.7, 1)
    light = list(model.network.inputs.features).index("log(hillas_intensity)")
    scaled = (dim.graphs.nodes.features - nominal.graphs.nodes.features)[:, light].exp()
    np.testing.assert_allclose(scaled, dim.efficiency[event] / own, rtol=1e-5)
    assert dim.efficiency.min() == pytest.approx(0.7**0.5) and dim.efficiency.max() == 1


def test_the_tables_record_what_they_were_made_with(rayknit, proton_file, model, tmp_path):
    first, second = tmp_path / "first.h5", tmp_path / "second.h5"
    choice = "--telescopes", "1-4", "19", "--min-telescopes", 3, "--efficiency", "0.9", "2=0.8"
    status, printed, _ = rayknit(
        "stereo", "apply", proton_file, "--model", "geant4-north", *choice, "--out", first
    )
    assert status == 0 and "of other telescopes" in printed
    expected = Origin(model.name, model.sha256, (1, 2, 3, 4, 19), 3, (0.9, 0.8, 0.9, 0.9, 0.9))
    assert origin_of(first) == expected == from_dict(Origin, plain(expected))

    stereo.apply(first, model, second, name="Whole")
    whole = origin_of(second)
    assert (whole.telescopes, whole.min_telescopes, set(whole.efficiency)) == (ALL, 2, {1})
    assert origin_of(second, "RayknitEnergy", "HillasReconstructor") == expected
    assert origin_of(second, "HillasReconstructor") is origin_of(proton_file) is None
    with pytest.raises(InputError, match="different telescopes"):
        origin_of(second, "RayknitEnergy", "WholeClassifier")
    with stereo.EventFile(first) as a, stereo.EventFile(second) as b:  # noqa: SIM117
        with pytest.raises(InputError, match="different telescopes: 1-4,19 and 1-11,19,35"):
            common_origin([a, b])

    nominal = replace(expected, efficiency=(1.0,) * 5, model="a copy")
    assert expected.difference(nominal).endswith("efficiencies: 2=0.8,1=0.9,3-4=0.9,19=0.9 and 1")
    assert expected.difference(nominal, efficiency=False) is None


def test_a_file_of_the_first_release_was_made_with_its_whole_array():
    origin = origin_of(Path(__file__).parents[1] / "formats/stereo-dl2-1.h5", "RayknitEnergy")
    assert (origin.telescopes, origin.min_telescopes, len(origin.sha256)) == (ALL, 2, 64)
