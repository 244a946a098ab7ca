"""The three baselines, trained one on top of the other and applied together."""

from collections.abc import Iterator, Sequence
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable, vstack

from rayknit.core.progress import task
from rayknit.errors import InputError
from rayknit.output import PathLike
from rayknit.stereo.evaluation.baselines.boosted import Boosted, event_features
from rayknit.stereo.evaluation.baselines.disp import Disp
from rayknit.stereo.evaluation.baselines.forest import Averaged
from rayknit.stereo.evaluation.baselines.hillas_images import HillasImages, usable_images
from rayknit.stereo.evaluation.baselines.one_image import SignedDisp
from rayknit.stereo.evaluation.evaluation_settings import BaselineSettings
from rayknit.stereo.evaluation.samples.sample import STANDARD
from rayknit.stereo.evaluation.samples.simulated import SimulatedFile, listed, lots, open_simulated
from rayknit.stereo.evaluation.samples.stored import read_geometry
from rayknit.stereo.events import frames
from rayknit.stereo.events.batch import Events
from rayknit.stereo.events.domain import TrainingRange, air_mass, describe_pointing, types_in

_MIN_SHOWERS_PER_FOLD = 5
# The standard analysis's energy and class, and the rivals that stand on it.
_Models = tuple[Averaged, Averaged, tuple[Disp, Boosted] | SignedDisp | None]


class Baselines:
    """The standard analysis, sign-resolving disp and boosted residuals.

    The files are read and checked at once. Tuning and training wait until the first use.

    Parameters
    ----------
    gammas, protons
        Simulated files with image parameters and HillasReconstructor's geometry. Of several
        pointings, each needs both; the forests then get the pointing as features.
    one_image
        Train on the events with one good image instead, as for a single telescope. The standard
        analysis then takes its direction from ctapipe's disp method, and has no rivals.
    """

    def __init__(
        self,
        gammas: Sequence[PathLike],
        protons: Sequence[PathLike],
        settings: BaselineSettings | None = None,
        seed: int = 0,
        one_image: bool = False,
    ) -> None:
        gammas, protons = listed(gammas), listed(protons)
        if not (gammas and protons):
            raise InputError("The baselines need training files of both gammas and protons.")
        self.settings, self.seed = settings or BaselineSettings(), seed
        self.paths = [*gammas, *protons]
        with open_simulated(gamma=gammas, proton=protons) as files:
            parts = files[: len(gammas)], files[len(gammas) :]
            self._range = _common_range(*parts)
            self.one_image = one_image or all(len(file.array) == 1 for file in files)
            (self._gammas, self._truth), (self._protons, others) = map(self._read, parts)
        self.training_showers = np.union1d(self._truth["shower"], others["shower"])
        self._models: _Models | None = None

    def _candidates(self, file: SimulatedFile) -> np.ndarray:
        return file.has_one_image if self.one_image else np.isfinite(read_geometry(file)[:, 0])

    def _chunks(
        self, files: Sequence[SimulatedFile], description: str
    ) -> Iterator[tuple[Events, np.ndarray | None, QTable]]:
        """Yield events with their HillasReconstructor geometry, if it is used, and their truth."""
        with task(description, total=sum(map(len, files))) as advance:
            for file in files:
                geometry, start = None if self.one_image else read_geometry(file), 0
                for events in file.chunks():
                    rows = slice(start, start := start + len(events))
                    yield (
                        events,
                        None if geometry is None else geometry[rows],
                        file.truth_table[rows],
                    )
                    advance(len(events))

    def _read(self, files: Sequence[SimulatedFile]) -> tuple[HillasImages, QTable]:
        """Read the events that HillasReconstructor could place, or whole showers among them."""
        settings, particle, parts, truths = self.settings, files[0].particle, [], []
        n_events = sum(self._candidates(file).sum() for file in files)
        share = settings.max_events / max(n_events, settings.max_events)
        for events, geometry, truth in self._chunks(files, f"Reading the training {particle}s"):
            lot = lots(truth["shower"], self.seed) / share
            drawn = events.select(slice(None), (lot < 1)[events.event])
            fold = (lot * settings.n_folds).astype(int)
            usable, images = usable_images(drawn, geometry, self._range, fold)
            parts.append(images)
            truths.append(truth[usable])
        images, truth = HillasImages.concatenate(parts), vstack(truths)
        folds = images.fold[np.unique(truth["shower"], return_index=True)[1]]
        if np.bincount(folds, minlength=settings.n_folds).min() < _MIN_SHOWERS_PER_FOLD:
            raise InputError(
                f"The baselines cannot be trained on {len(folds)} {particle} showers: each of "
                f"their {settings.n_folds} folds needs {_MIN_SHOWERS_PER_FOLD}."
            )
        return images, truth

    def train(self) -> _Models:
        """Tune and train the models, unless that has been done, and return them."""
        if self._models:
            return self._models
        options, log_energy = (self.settings, self.seed), np.log(self._truth["true_energy"].value)
        direction = frames.frame_at(self._truth["true_alt"].value, self._truth["true_az"].value)
        source = frames.offsets_deg(self._gammas.frames, direction[:, 2])
        energy = Averaged(self._gammas, log_energy, *options)
        gammas, energies = _with_energy(self._gammas, energy)
        both = HillasImages.concatenate([gammas, _with_energy(self._protons, energy)[0]])
        classifier = Averaged(both, np.arange(len(both.fold)) < len(source), *options)
        rivals: tuple[Disp, Boosted] | SignedDisp | None = None
        if self.one_image:
            rivals = SignedDisp(gammas, source, *options)
        elif not self.settings.standard_only:
            disp = Disp(gammas, source, *options)
            inputs = event_features(gammas, disp, *energies)
            rivals = disp, Boosted(*inputs, np.c_[source, log_energy], gammas.fold, *options)
        self._models = energy, classifier, rivals
        return self._models

    def check(self, file: SimulatedFile) -> None:
        """Refuse, before any training, a file with training showers or of other conditions."""
        file.refuse_showers(self.training_showers, "the baselines")
        self._candidates(file)
        self._check_range(next(file.chunks()))

    def _check_range(self, events: Events) -> None:
        try:
            self._range.check(events)
        except InputError as error:
            raise InputError(f"The baselines do not apply here. {error}") from None

    def apply(self, files: Sequence[SimulatedFile]) -> dict[str, QTable]:
        """Return what `predict` gives for all events of some files."""
        self.train()
        parts = [
            self.predict(*chunk[:2]) for chunk in self._chunks(files, "Applying the baselines")
        ]
        return {name: vstack([part[name] for part in parts]) for name in parts[0]}

    def tuning(self) -> dict[str, Any]:
        """Return the settings that tuning chose."""
        energy, classifier, rivals = self.train()
        chosen = {"energy": energy.chosen, "gammaness": classifier.chosen}
        if isinstance(rivals, SignedDisp):
            return chosen | rivals.chosen
        return chosen | ({"disp": rivals[0].chosen} | rivals[1].chosen if rivals else {})

    def predict(self, events: Events, geometry: np.ndarray | None) -> dict[str, QTable]:
        """Return each method's table for a `Sample`. `geometry` is from `read_geometry`."""
        self._check_range(events)
        usable, images = usable_images(events, geometry, self._range)
        found = np.full((7, len(events)), np.nan)
        if usable.any():
            energy, classifier, rivals = self.train()
            images, energies = _with_energy(images, energy)
            found[0, usable], found[3, usable] = classifier.predict(images)[1], np.exp(energies[1])
            if isinstance(rivals, SignedDisp):
                source = frames.directions(images.frames, rivals.predict(images))
                found[1:3, usable] = frames.alt_az(source)
            elif rivals:
                estimates, features = event_features(images, rivals[0], *energies)
                for row, values in (1, estimates), (4, rivals[1].predict(estimates, features)):
                    alt, az = frames.alt_az(frames.directions(images.frames, values[:, :2]))
                    found[row : row + 3, usable] = alt, az, np.exp(values[:, 2])
        score, disp_alt, disp_az, forest_tev, alt, az, boosted_tev = found
        direction = found[1:3] if geometry is None else geometry[:, :2].T
        tables = {
            STANDARD: _table(*direction, reco_energy=forest_tev * u.TeV, gh_score=score),
            "disp": _table(disp_alt, disp_az),
            "boosted": _table(alt, az, reco_energy=boosted_tev * u.TeV),
        }
        return (
            {STANDARD: tables[STANDARD]}
            if self.settings.standard_only or self.one_image
            else tables
        )


def _with_energy(images: HillasImages, energy: Averaged) -> tuple[HillasImages, tuple]:
    """Add the image's and the event's estimates of log energy to the features; return them too."""
    per_image, per_event = energy.predict(images)
    return images.with_features(per_image, per_event[images.event]), (per_image, per_event)


def _table(alt_deg: np.ndarray, az_deg: np.ndarray, **others: np.ndarray) -> QTable:
    return QTable({"reco_alt": alt_deg * u.deg, "reco_az": az_deg * u.deg, **others})


def _common_range(
    gammas: Sequence[SimulatedFile], protons: Sequence[SimulatedFile]
) -> TrainingRange:
    """Return the conditions of the files. A classifier would learn any that the types differ in."""
    ours, theirs = (
        {(alt, az) for file in files for alt, az in file.pointings().tolist()}
        for files in (gammas, protons)
    )
    if lone := ours ^ theirs:
        raise InputError(
            "The baselines need training gammas and protons of the same pointings, and only one "
            f"type has {describe_pointing(*min(lone))}."
        )
    types = types_in(file.array for file in (*gammas, *protons))
    mass = air_mass(np.array([*ours])[:, 0])
    return TrainingRange(types, gammas[0].site, (mass.min(), mass.max()), pointings_deg=(*ours,))
