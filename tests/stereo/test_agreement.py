"""`stereo compare`: honest errors on made-up events, and its verdicts on files."""

import json

import numpy as np
import pytest
import stereo_compare_rates
from astropy.table import Table
from scipy import stats

from rayknit import stereo
from rayknit.errors import InputError
from rayknit.stereo.agreement.differences import measure
from rayknit.stereo.agreement.event_set import EventSet
from rayknit.stereo.agreement.quantities import Quantities
from rayknit.stereo.agreement.weights import matched

IMAGES, SHOWERS = "dl1/event/telescope/parameters", "simulation/event/subarray/shower"


def made_up(generator, n, index=2.0, uses=1, truth=True, zeniths=(20,), shift=0.0, gammas=1.0):
    """A `value` that belongs to the shower, and follows its energy, its type and the zenith."""
    energy = np.exp(generator.normal(0, 1, n) - index)
    is_gamma, zenith = generator.random(n) < gammas, generator.choice(zeniths, n)
    depth = -np.log(np.cos(np.radians(zenith)))
    events = {
        "shower": generator.integers(2**63, size=n).astype(np.uint64),
        "pointing_deg": np.c_[90 - zenith, np.zeros(n)],
        "value": generator.normal(shift, 1, n) + np.log(energy) + 5 * depth + 2 * is_gamma,
        "gh_score": stats.norm.cdf(generator.normal(3 * is_gamma - 1.5)),
        "true_energy": energy * np.exp(2.5 * depth),
        "is_gamma": is_gamma,
    }
    events = {name: column.repeat(uses, axis=0) for name, column in events.items()}
    events["light"] = energy.repeat(uses) * generator.lognormal(0, 0.7, n * uses)
    events["centroid_deg"] = events["true_offset_deg"] = generator.uniform(0, 2, n * uses)
    if not truth:
        del events["true_energy"], events["is_gamma"], events["true_offset_deg"]
    return EventSet(events, {"event": np.arange(n * uses)})


def difference(observed, simulated, by_light=True):
    sets, uncovered = matched(observed, simulated, stereo.Site())
    events = sets.both.events
    size, column = events["light"] if by_light else None, {"value": events["value"]}
    found = measure(Quantities("telescope", np.arange(len(sets.both)), size, column), sets)
    assert not uncovered
    return found["value"], sets


@pytest.mark.parametrize(
    ("observed", "simulated"),
    [
        ({"uses": 5}, {"uses": 8}),
        ({"index": 2.5, "truth": False}, {"uses": 4}),
        ({"zeniths": (26, 28), "truth": False}, {"zeniths": (20, 35, 60)}),
        ({"gammas": 0.3, "truth": False}, {"gammas": 0.6, "uses": 2}),
    ],
)
def test_reuse_spectrum_pointing_and_mix_leave_the_pulls_standard(observed, simulated):
    generator, pulls = np.random.default_rng(0), []
    for _ in range(60):
        found, _ = difference(
            made_up(generator, 400, **observed), made_up(generator, 900, **simulated)
        )
        pulls.append(found.shift.value / found.shift.error)
    assert np.mean(pulls) == pytest.approx(0, abs=0.45) and 0.75 < np.std(pulls) < 1.25


def test_a_shift_is_in_standard_deviations_and_the_share_of_gammas_is_found():
    generator = np.random.default_rng(0)
    moved, plain = (made_up(generator, 8000, shift=shift) for shift in (0.3 * np.sqrt(2), 0))
    found, _ = difference(moved, plain, by_light=False)
    assert found.shift.value == pytest.approx(0.3, abs=0.04) and found.shift.p_value < 1e-20
    mixed = made_up(generator, 8000, gammas=0.1, truth=False), made_up(generator, 8000, gammas=0.5)
    share, error = difference(*mixed)[1].gamma_share
    assert share == pytest.approx(0.1, abs=3 * error) and 0.003 < error < 0.01


def test_two_samples_of_one_simulation_agree_even_without_their_truth(gamma_file, edit_file):
    other = stereo.demo_files("train")[0]
    whole = stereo.compare(other, gamma_file)
    blind = stereo.compare(edit_file(other, {SHOWERS: None}), gamma_file)
    assert not whole.differs and not blind.differs and "Only images" in str(blind)
    assert blind.sizes["observed"] == whole.sizes["observed"]
    assert whole.sizes["observed"]["showers"] < whole.sizes["observed"]["events"] / 5


def test_the_command_finds_faults_and_says_which_matter(
    rayknit, model, gamma_file, edit_file, tmp_path
):
    def faults(rows):
        rows["hillas_width"] *= 1.2
        rows["hillas_length_uncertainty"] *= 2

    def blind(rows):
        rows["hillas_intensity"] = np.nan

    faulty = edit_file(gamma_file, {IMAGES: faults, f"{IMAGES}/tel_006": blind})
    observed, simulated = (
        stereo.apply(path, model, tmp_path / name, allow_mismatch=True).out
        for path, name in ((faulty, "a<b>.h5"), (gamma_file, "b.h5"))
    )
    files, out = ("--observed", observed, "--simulated", simulated), tmp_path / "out"
    status, printed, _ = rayknit("stereo", "compare", *files, "--out", out)
    assert status == 0 and "differ enough to bias" in printed
    rows = {(row["group"], row["quantity"]): row for row in Table.read(out / "differences.ecsv")}
    large = "387 m², 1855 pixels"
    assert rows[large, "hillas_width"]["change"] == pytest.approx(0.2, abs=0.005)
    assert rows["telescope 6", "share of the events"]["change"] == pytest.approx(-1, abs=0.02)
    assert {
        key: rows[key]["verdict"] for key in rows if rows[key]["verdict"] != "agrees"
    }.items() >= {
        (large, "hillas_width"): "matters",
        (large, "hillas_length_uncertainty"): "not used",
        ("events", "gammaness"): "matters",
        ("telescope 6", "share of the events"): "matters",
    }.items()
    assert rows[large, "hillas_length"]["verdict"] == "agrees"
    assert json.loads((out / "result.json").read_text())["matters"] is True
    page = (out / "report.html").read_text()
    assert "Single telescopes" in page and "a<b>" not in page


def test_a_file_agrees_with_itself_and_a_share_of_its_showers_can_be_taken(toy_files):
    result = stereo.compare(*[toy_files[0]] * 2, settings=stereo.AgreementSettings(max_events=2000))
    assert abs(result.table()["shift"]).max() < 1e-3 and not result.differs
    assert 500 < result.sizes["observed"]["events"] < 1500


def test_sets_that_cannot_agree_are_refused(gamma_file, proton_file, edit_file):
    def steeper(rows):
        rows["telescope_pointing_altitude"] = np.radians(50)

    def few(rows):
        rows["hillas_intensity"][rows["event_id"] > 5000] = np.nan

    low = edit_file(
        gamma_file, {"configuration/telescope/pointing": steeper, SHOWERS: None}, "a.h5"
    )
    flat = {"configuration/instrument/subarray/layout": lambda rows: rows["pos_z"].fill(0)}
    for observed, message in [
        (low, r"zenith angle of 40\.0°.*--allow-mismatch"),
        (edit_file(gamma_file, flat, "b.h5"), "different arrays"),
        (edit_file(gamma_file, {IMAGES: few}, "c.h5"), "A comparison needs 20"),
        ([gamma_file] * 2, "the same file, in one set"),
        ([], "needs both"),
    ]:
        with pytest.raises(InputError, match=message):
            stereo.compare(observed, gamma_file)
    assert "That alone changes" in str(stereo.compare(low, gamma_file, allow_mismatch=True))
    result = stereo.compare(proton_file, gamma_file)
    assert result.matters and "Only the first set has showers other" in str(result)


def test_the_benchmark_counts_alarms(gamma_file, capsys):
    stereo_compare_rates.main([str(gamma_file), "--trials", "1", "--fault-trials", "1"])
    printed = capsys.readouterr().out
    assert "| 1 | 0 | 0 |" in printed and "| 1 | 1 | 1 |" in printed
