"""Simulated files with their truth, and the checks that keep a test on them honest."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable

from rayknit.errors import InputError
from rayknit.output import PathLike
from rayknit.stereo.evaluation.samples.stored import applied_model, find_model
from rayknit.stereo.events.batch import describe_ids, scrambled
from rayknit.stereo.events.selection import good_images
from rayknit.stereo.inference.model import Model
from rayknit.stereo.io.reader import EventFile

#: By sim_telarray's id of the primary.
PARTICLES = {0: "gamma", 1: "electron", -1: "electron", 101: "proton"}
RUNS = "configuration/simulation/run"
#: sim_telarray numbers an event as 100 times its shower's number, plus its use.
IDS_PER_SHOWER = 100


class SimulatedFile(EventFile):
    """A file that is given as the simulation of one type of `particle`."""

    def __init__(self, path: PathLike, particle: str) -> None:
        super().__init__(path)
        self.particle = particle

    @cached_property
    def truth_table(self) -> QTable:
        """The truth table of a `Sample`, with a row for every triggered event."""
        truth, (obs_id, event_id), is_shower = self.truth(), self.keys(), self.is_shower()
        ids = np.unique(truth.primary_id[is_shower])
        if (found := {PARTICLES.get(i, f"particle id {i}") for i in ids}) != {self.particle}:
            held = " and ".join(sorted(found)) or "no"
            raise InputError(f"{self.path} is given as {self.particle}s, but holds {held} showers.")
        known = np.isfinite(truth.alt_deg + truth.az_deg + truth.energy_tev)
        if (unknown := is_shower & ~(known & (truth.energy_tev > 0))).any():
            events = describe_ids(obs_id[unknown], event_id[unknown])
            raise InputError(f"{self.path} lacks the true direction or energy of {events}.")
        return QTable(
            {
                "obs_id": obs_id,
                "event_id": event_id,
                "true_energy": truth.energy_tev * u.TeV,
                "true_alt": truth.alt_deg * u.deg,
                "true_az": truth.az_deg * u.deg,
                "is_shower": is_shower,
                "is_gamma": truth.primary_id == 0,
                "shower": truth.shower,
            }
        )

    @cached_property
    def has_one_image(self) -> np.ndarray:
        """The mask of the events with exactly one good image."""
        counts = [np.bincount(e.event[good_images(e)], minlength=len(e)) for e in self.chunks()]
        return np.concatenate(counts) == 1

    def refuse_showers(self, trained: np.ndarray, who: str) -> None:
        """Refuse the file if it has any of the `trained` showers, which are known by content."""
        showers = np.unique(self.truth_table["shower"][self.truth_table["is_shower"]])
        if seen := np.isin(showers, trained).sum():
            raise InputError(
                f"{seen} of the {len(showers)} showers in {self.path} were used to train {who}, so "
                "the result would be too good. Use showers from other simulation runs."
            )

    def refuse_own_training(self, known: Sequence[Model] = ()) -> None:
        """Refuse the file if the models applied to it were trained on its showers."""
        trained = self.training_showers()
        # ctapipe's tools do not carry the showers along, so the model itself must tell.
        if not len(trained) and (record := applied_model([self])):
            if not (model := find_model(self, known)):
                raise InputError(
                    f"{self.path} does not list the showers that its model was trained on. Put "
                    f"that model, {record['name']}, beside it, so that they can be kept out."
                )
            trained = model.training_showers
        self.refuse_showers(trained, "the model applied to it")


@contextmanager
def open_simulated(**paths: Sequence[PathLike]) -> Iterator[list[SimulatedFile]]:
    """Open the files of each particle type. They must be of one site, and share no event."""
    with ExitStack() as stack:
        files: list[SimulatedFile] = []
        for particle, group in paths.items():
            files += [stack.enter_context(SimulatedFile(path, particle)) for path in group]
        _refuse_repeats(files)
        for file in files:
            if difference := file.site.difference(files[0].site):
                raise InputError(f"{file.path} and {files[0].path} are of two sites: {difference}.")
        yield files


def listed(given: Any) -> list:
    """Take a single path, name or model for a list of one."""
    return [given] if isinstance(given, str | os.PathLike | Model) else list(given)


def _refuse_repeats(files: Sequence[SimulatedFile]) -> None:
    """Equal ids alone are no sign of one event: run numbers repeat."""
    keys = [
        np.concatenate([np.asarray(file.truth_table[name]) for file in files])
        for name in ("obs_id", "event_id", "shower", "is_shower")
    ]
    order = np.lexsort(keys)
    equal = np.all([key[order[1:]] == key[order[:-1]] for key in keys], axis=0) & keys[3][order[1:]]
    if equal.any():
        file_of = np.repeat(np.arange(len(files)), list(map(len, files)))
        first, second = (files[i].path for i in file_of[order[equal.argmax() :][:2]])
        raise InputError(
            f"{first} and {second} hold the same events, which would count twice. "
            "Give each event once; reconstructions to be compared belong in one file."
        )


def lots(showers: np.ndarray, seed: int) -> np.ndarray:
    """Draw a number from 0 to 1 for each event, the same for all uses of a shower."""
    return scrambled(np.asarray(showers) ^ scrambled(np.array([seed], np.uint64))) / 2.0**64
