import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from astropy.table import Table

from rayknit import sky
from rayknit.core import sphere
from rayknit.report.page import Page
from rayknit.report.sky_search import FILES, sources, write_search
from rayknit.sky.classical import TESTS
from rayknit.sky.inference.search import SearchResult, Trial
from rayknit.sky.inference.significance import NullDistribution
from rayknit.sky.inputs import Catalogue, Dataset, get_observatory, read_events
from rayknit.sky.simulate import SingleSource

MARKUP = "<img src=x onerror=f()> $x_$"


@pytest.fixture(scope="module")
def significant():
    scenario = SingleSource(80, 15, observatory="auger")
    generator = torch.Generator().manual_seed(1)
    skies, exposure = scenario.draw(1, generator), scenario.exposure
    ra, dec = np.degrees(sphere.lon_lat(skies.directions[0].double()))
    events = read_events({"ra": ra, "dec": dec, "energy": skies.energy_eev[0].numpy()})
    events = replace(events, source=replace(events.source, name=MARKUP))
    null_skies, trials = scenario.null().draw(1000, generator), []
    for name, test in TESTS.items():
        null = NullDistribution({}, test.evaluate(null_skies, exposure).numpy())
        score = test.evaluate(skies, exposure).item()
        trials.append(
            Trial(name, score, null.p_value(score), null, *test.describe(skies, exposure))
        )
    membership = np.where(skies.member[0], 0.9, 0.01)
    (fit,) = sky.locate(events.table, "auger")
    return SearchResult(
        events=events,
        exposure=exposure,
        min_energy_eev=40,
        null_kind="isotropic",
        headline=trials[-1],
        further_trials=tuple(trials[:-1]),
        membership=membership,
        membership_prior="a stated prior",
        sources=(fit,),
        catalogue=Catalogue((MARKUP, "far"), np.array([fit.direction, -fit.direction])),
        notes=("A note.",),
        provenance={"seed": 5},
        data=Dataset((events,), (get_observatory(exposure),), 40),
    )


def written(result, directory):
    write_search(result, directory)
    return (
        json.loads((directory / "result.json").read_text()),
        Table.read(directory / "events.ecsv"),
        (directory / "report.html").read_text(),
    )


def test_a_significant_sky(significant, tmp_path):
    record, events, html = written(significant, tmp_path)
    for key in "n_events", "statistic", "p_value", "p_value_error", "significance":
        assert record[key] == getattr(significant, key)
    assert record["member_rows"] == list(events["row"][events["member"]]) == list(range(1, 16))
    assert [item["name"] for item in record["catalogue_objects"]] == [MARKUP]
    assert [trial["test"] for trial in record["further_trials"]] == ["autocorrelation", "top-hat"]
    assert (events.meta["seed"], events.meta["membership_prior"]) == (5, "a stated prior")
    again = read_events(tmp_path / "events.ecsv")
    np.testing.assert_allclose(again.directions, significant.events.directions, atol=1e-7)
    assert (tmp_path / "skymap.png").read_bytes().startswith(b"\x89PNG")
    stored = NullDistribution.read(tmp_path / "null.safetensors")
    assert stored.p_value(significant.statistic).value == significant.p_value

    for words in "15 events have a probability", "further trials", "upper bound", "A note.":
        assert words in html
    assert "<img src=x" not in html
    assert html.count("&lt;img src=x") >= 3
    assert set(re.findall(r'(?:src|href)="(.{5})', html)) == {"data:"}


def test_a_bound_is_written_with_its_confidence_and_no_error(significant, tmp_path):
    record, _, html = written(significant, tmp_path)
    assert (record["p_value_error"], record["p_value_bound_confidence"]) == (None, 0.95)
    assert "&lt; 3.0e-3 (95% confidence)" in html
    assert not re.search(r"&lt;[^<]*±", html)
    assert {file.name for file in tmp_path.iterdir()} == {name.replace("*", "1") for name in FILES}


def test_each_source_has_its_keys_its_column_its_map_and_its_section(tmp_path):
    catalogue = {"name": ["Cen A", "NGC 253"], "ra": [201.37, 11.89], "dec": [-43.02, -25.29]}
    rough = {"precision": sky.Precision(1, 0.01, 1000), "further_trials": False}
    path = Path(__file__).parents[1] / "sky" / "cases" / "two_sources.csv"
    result = sky.search(path, "auger", model="top-hat", catalogue=catalogue, **rough)
    record, events, page = sources.record(result), sources.columns(result), Page("")
    sources.write_regions(result, tmp_path)
    sources.add_sources(page, result)
    page.write(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert record["source"] == record["sources"][0]
    places = sky.read_catalogue(catalogue)
    for number, (source, n_events) in enumerate(zip(record["sources"], (30, 26), strict=True), 1):
        (best,) = source["catalogue_objects"]
        assert best["name"] == places.names[number - 1] and best["probability"] > 0.9
        assert source["significance"] > 5 and f"Source {number}" in html
        own = events[f"membership_{number}"] > 0.5
        assert own.sum() == pytest.approx(n_events, abs=3) and result.members[own].all()
        assert list(result.events.rows[own]) == list(source["member_rows"])
        assert set(events["source"][own]) == {number}
        region = sky.Region.from_map(Table.read(tmp_path / source["region_file"])["PROB"])
        assert region.credible_level(places.directions)[number - 1] < 0.95


class Dipole:
    """A test from outside the package."""

    name = "dipole"
    description = sky.Description(
        "It is the length of the events' mean direction.", scanned=("the dipole's direction",)
    )

    def evaluate(self, skies, exposure):
        return skies.directions.mean(dim=1).norm(dim=1)

    def describe(self, skies, exposure):
        return [f"an amplitude of {3 * length:.2f}" for length in self.evaluate(skies, exposure)]


class Silent:
    """One that says nothing of itself."""

    name, evaluate = "silent", Dipole.evaluate


@pytest.mark.parametrize(
    ("test", "said"),
    [
        (Dipole(), ["length of the events", "search over the dipole", "has an amplitude of 0."]),
        (Silent(), ["allows for whatever it scans"]),
        (
            sky.TopHat((27,), thresholds_eev=(40, 50, 60), centres_deg=[(201.4, -43)]),
            ["around RA 201.4°, Dec -43°", "search over 3 energy thresholds from 40 to 60 EeV."],
        ),
        (sky.TopHat((27,), centres_deg=[(201.4, -43)]), ["scans nothing"]),
    ],
    ids=["described", "silent", "thresholds", "one circle"],
)
def test_the_report_describes_the_test_that_ran(tmp_path, test, said):
    events = sky.event_table(sky.SingleSource(60, 0))
    result = sky.search(events, "uniform", model=test, further_trials=False)
    record, _, html = written(result, tmp_path)
    assert record["test"] == test.name
    assert [words for words in said if words not in html] == []
    assert [
        words for words in ("whole sky", "other thresholds", "classical") if words in html
    ] == []


def test_one_line_makes_a_test_a_model_by_name_and_a_further_trial(tmp_path, monkeypatch):
    monkeypatch.setitem(TESTS, "dipole", Dipole())
    events = sky.event_table(sky.SingleSource(60, 0))
    by_name = sky.search(events, "uniform", model="dipole", further_trials=False)
    record, _, html = written(sky.search(events, "uniform", model="top-hat"), tmp_path)
    assert record["further_trials"][-1]["p_value"] == by_name.p_value
    assert "an amplitude of 0." in html
    assert "search over the whole sky and 14 radii" in html


def test_no_member_is_named_in_a_sky_that_is_not_significant(significant, tmp_path):
    null = significant.headline.null
    score = float(np.median(null.direct))
    headline = Trial("default", score, null.p_value(score), null)
    record, events, html = written(replace(significant, headline=headline, sources=()), tmp_path)
    assert record["member_rows"] == []
    assert record["source"] is None
    assert not events["member"].any()
    assert events["membership"].max() == 0.9
    assert "No members are named" in html
    assert "50% of isotropic skies score at least as high" in html
