"""Files of format version 1 keep opening, and keep their meaning. Never make them anew."""

import json
from pathlib import Path

import pytest

from rayknit import InputError, sky
from rayknit.sky.inference.significance import NullDistribution

HERE = Path(__file__).parent
EVENTS = HERE / "sky-events-1.ecsv"


@pytest.mark.parametrize(
    ("network", "score", "n_members"),
    [
        ("mixture", 20.967, 5.9593),
        ("tracks", 21.564, 5.9593),
        ("paper", 0.080748, 0.25804),
        ("population", 13.806, 14.277),
    ],
)
def test_a_stored_model_gives_the_values_that_it_gave(network, score, n_members):
    model, events = sky.load_model(HERE / f"sky-{network}-1.safetensors"), sky.read_events(EVENTS)
    arrays = events.directions[None], events.energy_eev[None], "auger"
    assert model.score(*arrays)[0] == pytest.approx(score, rel=1e-3)
    assert model.membership(*arrays).sum() == pytest.approx(n_members, rel=1e-3)


def test_a_stored_mixture_gives_each_kind_of_pattern_the_evidence_that_it_gave():
    network, events = (
        sky.load_model(HERE / "sky-mixture-1.safetensors").network,
        sky.read_events(EVENTS),
    )
    skies = sky.Skies.from_arrays(events.directions, events.energy_eev)
    found = network.in_batches(network.kind_evidence, skies, sky.get_exposure("auger"))
    assert found[0].tolist() == pytest.approx([21.564, 9.9053, 7.3675], rel=1e-3)


def test_a_null_of_the_first_default_belongs_to_tracks():
    options = {"stored_null": HERE / "sky-null-default-1.safetensors", "further_trials": False}
    options["precision"] = sky.Precision(smallest_p_value=0.1, min_skies=1)
    result = sky.search(EVENTS, "auger", model="tracks", **options)
    assert result.statistic == pytest.approx(21.564, rel=1e-3)
    assert (
        result.headline.null.direct == NullDistribution.read(options["stored_null"]).direct
    ).all()
    assert not any("not used" in note for note in result.notes)
    with pytest.raises(InputError, match="--model tracks"):
        sky.search(EVENTS, "auger", **options)


def test_a_stored_null_and_result_serve_the_same_search(rayknit, tmp_path):
    status, _, messages = rayknit(
        *("sky", "search", EVENTS, "--observatory", "auger", "--no-further-trials"),
        *("--model", HERE / "sky-tracks-1.safetensors", "--null-skies", 1, "--smallest-p", 0.1),
        *("--stored-null", HERE / "sky-null-1.safetensors", "--out", tmp_path),
    )
    assert status == 0, messages
    stored = json.loads((HERE / "sky-result-1.json").read_text())
    result = json.loads((tmp_path / "result.json").read_text())
    assert stored.keys() <= result.keys()
    for key in "p_value_is_bound", "n_null_skies", "member_rows":
        assert result[key] == stored[key]
    assert result["significance"] < 3
    assert any("rank among the null skies, 1 in 1,025" in note for note in result["notes"])
    assert "too few to establish 3σ" in (tmp_path / "report.html").read_text()
    # The same count, none of 1024 skies, is now given as a bound at 95% with no error.
    count = NullDistribution.read(HERE / "sky-null-1.safetensors").p_value(result["statistic"])
    assert (count.estimate, count.standard_error) == (stored["p_value"], stored["p_value_error"])
    assert (result["p_value"], result["p_value_error"]) == (1 - (1 - 0.95) ** (1 / 1024), None)


def test_a_stored_null_of_version_2_keeps_its_weighted_skies():
    """Its scores are normal, and its weighted ones were drawn around 4."""
    p = NullDistribution.read(HERE / "sky-null-2.safetensors").p_value(4)
    assert (p.method, p.n_skies) == ("importance sampling", 400)
    assert abs(p.value - 3.167e-5) < 2 * p.error < 1e-5
