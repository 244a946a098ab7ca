import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from rayknit import stereo
from rayknit.errors import InputError
from rayknit.report.stereo_evaluation.evaluation_page import write_evaluation_report
from rayknit.stereo.evaluation.baselines.disp import resolve
from rayknit.stereo.evaluation.baselines.forest import Forest
from rayknit.stereo.evaluation.baselines.hillas_images import usable_images
from rayknit.stereo.evaluation.samples.stored import read_geometry
from rayknit.stereo.events import PARAMETERS
from rayknit.stereo.events.domain import TrainingRange, types_in
from rayknit.stereo.io.reader import EventFile

QUICK = stereo.BaselineSettings(
    n_trees=9, n_folds=3, leaf_sizes=(3, 300), feature_shares=(0.3,), n_boosted_trees=10
)
TRAINING = [[path] for path in stereo.demo_files("train")]


def range_of(events):
    return TrainingRange(types_in([events.array]), events.site)


@pytest.fixture(scope="module")
def baselines():
    return stereo.Baselines(*TRAINING, QUICK)


@pytest.fixture(scope="module")
def events_and_geometry(gamma_file):
    with EventFile(gamma_file) as file:
        return file.read(), read_geometry(file)


def test_the_baselines_learn_all_three_tasks(baselines, gamma_file, proton_file):
    settings = stereo.EvaluationSettings(energy_edges_tev=(0.01, 100), n_resamples=10)
    result = stereo.evaluate([gamma_file], [proton_file], baselines=baselines, settings=settings)
    found = {name: {k: v[0] for k, v in got.items()} for name, got in result.overall().items()}
    assert list(found) == ["standard", "disp", "boosted"]
    assert found["standard"]["energy"] < 0.45 and found["standard"]["auc"] > 0.8
    assert max(found[name]["angle"] for name in ("disp", "boosted")) < found["standard"]["angle"]
    assert found["boosted"]["energy"] < found["standard"]["energy"]
    assert result.tuning["energy"]["min_samples_leaf"] == 3


def test_a_method_named_by_hand_stays_beside_the_baselines(baselines, gamma_file):
    """Only the unnamed HillasReconstructor gives way to 'standard', which has its directions."""
    settings = stereo.EvaluationSettings(energy_edges_tev=(0.01, 100), n_resamples=10)
    methods = ["mine=HillasReconstructor"]
    result = stereo.evaluate([gamma_file], methods=methods, baselines=baselines, settings=settings)
    found = result.overall()
    assert list(found) == ["mine", "standard", "disp", "boosted"]
    assert found["mine"]["angle"] == pytest.approx(found["standard"]["angle"])


def test_their_training_showers_are_refused_before_any_training():
    fresh = stereo.Baselines(*TRAINING, QUICK)
    with pytest.raises(InputError, match="were used to train the baselines"):
        stereo.evaluate(*TRAINING, baselines=fresh)
    assert fresh._models is None


def test_an_axis_written_the_other_way_round_changes_nothing(baselines, events_and_geometry):
    events, geometry = events_and_geometry
    turned = events.parameters.copy()
    turned[:, PARAMETERS.index("hillas_psi")] += 180
    turned[:, [PARAMETERS.index(name) for name in ("hillas_skewness", "timing_slope")]] *= -1
    before = baselines.predict(events, geometry)
    after = baselines.predict(replace(events, parameters=turned), geometry)
    for name, table in before.items():
        for column in table.colnames:
            change = abs(np.asarray(after[name][column] - table[column]))
            # Rounding in psi may tip a rare event over one of the boosted trees' thresholds.
            assert np.nanquantile(change, 0.99) < 1e-4


def test_another_zenith_angle_is_refused(baselines, events_and_geometry):
    events, geometry = events_and_geometry
    with pytest.raises(InputError, match=r"baselines do not apply.*60\.0°.*20\.0°"):
        baselines.predict(replace(events, pointing_deg=events.pointing_deg - [40, 0]), geometry)


def test_events_without_geometry_get_no_estimate(baselines, events_and_geometry):
    events, geometry = events_and_geometry
    for table in baselines.predict(events, geometry * np.nan).values():
        assert len(table) == len(events) and np.isnan(table["reco_alt"]).all()


def test_the_stereo_features_are_ctapipes(gamma_file, events_and_geometry):
    from ctapipe.io import TableLoader

    events, geometry = events_and_geometry
    usable, images = usable_images(events, geometry, range_of(events))
    with TableLoader(gamma_file) as loader:
        rows = loader.read_telescope_events(true_parameters=False)
    used = rows["HillasReconstructor_telescopes"][
        np.arange(len(rows)), loader.subarray.tel_ids_to_indices(rows["tel_id"])
    ]
    rows = rows[used & rows["HillasReconstructor_is_valid"]]
    assert usable.sum() == 1037 and len(images.event) == len(rows)
    for ours, theirs in {
        "impact": "HillasReconstructor_tel_impact_distance",
        "average_intensity": "HillasReconstructor_average_intensity",
    }.items():
        assert images.column(ours) == pytest.approx(np.asarray(rows[theirs]), rel=1e-3, abs=0.1)


def test_pairs_resolve_the_sign_of_exact_distances(events_and_geometry):
    events, geometry = events_and_geometry
    _, images = usable_images(events, geometry, range_of(events))
    generator = np.random.default_rng(0)
    source = generator.normal(size=(len(images.counts), 2))
    along = generator.uniform(0.3, 2, len(images.event)) * generator.choice(
        [-1, 1], len(images.event)
    )
    images = replace(images, centre=source[images.event] - along[:, None] * images.axis)
    assert resolve(images, abs(along), generator.random(len(along)), 0.1) == pytest.approx(source)


def test_a_training_image_is_judged_by_trees_that_never_saw_its_shower():
    generator = np.random.default_rng(0)
    shower = np.repeat(np.arange(150), 8)
    features, noise = generator.normal(size=(150, 3))[shower], generator.normal(size=150)[shower]
    kind, fold = np.zeros(len(shower), int), shower % 3
    seen = SimpleNamespace(features=features, kind=kind, fold=fold, event=np.arange(len(kind)))
    as_new = SimpleNamespace(**vars(seen) | {"fold": np.full(len(kind), -1)})
    forest = Forest("noise", seen, noise, np.sum, replace(QUICK, leaf_sizes=(1,)), 0)
    assert np.corrcoef(forest.predict(as_new), noise)[0, 1] > 0.8
    assert abs(np.corrcoef(forest.predict(seen), noise)[0, 1]) < 0.25


def test_large_training_sets_are_thinned_by_whole_showers(baselines):
    thinned = stereo.Baselines(*TRAINING, replace(QUICK, max_events=300))._truth["shower"]
    assert len(thinned) == pytest.approx(300, rel=0.35)
    assert len(thinned) == np.isin(baselines._truth["shower"], thinned).sum()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dl2/event/subarray/geometry": None}, "no HillasReconstructor result"),
        (
            {
                "dl2/event/subarray/geometry": lambda r: r["HillasReconstructor_is_valid"][
                    30:
                ].fill(0)
            },
            r"cannot be trained on \d+ gamma showers",
        ),
    ],
)
def test_unfit_training_files_are_refused(edit_file, changes, message):
    with pytest.raises(InputError, match=message):
        stereo.Baselines([edit_file(TRAINING[0][0], changes)], TRAINING[1], QUICK)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"configuration/telescope/pointing": lambda r: r["telescope_pointing_azimuth"].fill(3)},
            "same pointings",
        ),
        ({"configuration/simulation/run": lambda r: r["prod_site_alt"].fill(5000)}, "two sites"),
    ],
)
def test_training_protons_of_other_conditions_are_refused(edit_file, changes, message):
    with pytest.raises(InputError, match=message):
        stereo.Baselines(TRAINING[0], [edit_file(TRAINING[1][0], changes)], QUICK)


def test_h_max_is_above_sea_level_in_old_files_too(shared):
    with EventFile(shared / "stereo/data/formats/gamma_prod5_ctapipe0.17.dl2.h5") as file:
        assert read_geometry(file)[:, 4] == pytest.approx([8290 + 2158], abs=15)


def test_several_pointings_are_told_apart_but_do_not_tell_the_class(
    edit_file, at_zenith, gamma_file, proton_file, tmp_path
):
    """At 50°, the same images have four times the energy, and most protons are missing."""

    def steep(path):
        return edit_file(path, at_zenith(50, 4), path.name)

    few = dict.fromkeys(
        ["dl1/event", "dl2", "simulation/event"], lambda rows: rows[rows["event_id"] < 40_000]
    )
    (gammas,), (protons,) = TRAINING
    training = [gammas, steep(gammas)], [protons, edit_file(steep(protons), few)]
    chosen = replace(QUICK, leaf_sizes=(10,), standard_only=True)
    baselines = stereo.Baselines(*training, chosen)
    settings = stereo.EvaluationSettings(energy_edges_tev=(0.01, 100), n_resamples=10)
    test = [gamma_file, steep(gamma_file)], [proton_file, steep(proton_file)]
    result = stereo.evaluate(*test, baselines=baselines, settings=settings)
    assert [(at.zenith_deg, at.azimuth_deg) for at in result.pointings] == [(20, 0), (50, 0)]
    assert sum(at.n_gammas + at.n_protons for at in result.pointings) == len(result.sample)
    for at in result.pointings:
        assert abs(at.comparison.overall()["standard"]["bias"][0]) < 0.25
    score = result.sample.methods["standard"]["gh_score"][result.sample.truth["is_gamma"]]
    assert abs(np.diff(np.reshape(score, (2, -1)).mean(1))) < 0.04

    result.write(tmp_path)
    write_evaluation_report(result, tmp_path)
    stored = json.loads((tmp_path / "result.json").read_text())["pointings"][1]
    assert stored["zenith_deg"] == 50 and stored["methods"]["standard"]["auc"]["value"] > 0.8
    assert "By pointing" in (tmp_path / "report.html").read_text()
