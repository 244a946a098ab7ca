"""What every analysis of an event list starts from: the events, the test, and their record."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rayknit.core.parallel import Workers
from rayknit.errors import InputError
from rayknit.learn import choose_device
from rayknit.output import PathLike, digest, provenance
from rayknit.sky.classical import TESTS
from rayknit.sky.inference.aiming import aimed
from rayknit.sky.inference.common_band import DISAGREEMENT, common_bands
from rayknit.sky.inference.energy_scan import EnergyScan, Scanned, halving
from rayknit.sky.inference.nulls import NullLike, null_skies
from rayknit.sky.inference.significance import NullSampler
from rayknit.sky.inference.significance.scorer import fingerprint, placed, uses_gpu
from rayknit.sky.inputs import Catalogue, Columns, ColumnsOfLists, Dataset
from rayknit.sky.inputs.dataset import as_list, files_among
from rayknit.sky.inputs.guards import MIN_EVENTS
from rayknit.sky.inputs.targets import in_words
from rayknit.sky.networks.model import Model, load_model
from rayknit.sky.simulate import Null
from rayknit.sky.skies import MAX_EVENTS, Description, Skies, Statistic

log = logging.getLogger(__name__)


def get_statistic(choice: PathLike | Statistic, device: str, scheduler: Any) -> Statistic:
    """Return a classical test, a shipped model or a model file. A statistic passes through.

    For a scheduler it stays on the CPU, and each worker takes it to its own device.
    """
    if isinstance(choice, str | os.PathLike):
        choice = TESTS[str(choice)] if choice in TESTS else load_model(choice, "cpu")
    if str(device) not in ("auto", "cpu") and not uses_gpu(choice):
        log.warning("The test '%s' has no use for a GPU, so it runs on the cores.", choice.name)
    return placed(choice, choose_device(device if scheduler is None else "cpu"))


def description_of(test: Statistic, min_energy_eev: float) -> Description:
    """Return what a test says of itself, if it can run on events above this threshold."""
    description = getattr(test, "description", Description())
    if (lowest := description.lowest_threshold_eev) and lowest < min_energy_eev:
        raise InputError(
            f"The test '{test.name}' has a threshold of {lowest:g} EeV, but only events from "
            f"{min_energy_eev:g} EeV on are kept. Lower min_energy, or raise the test's thresholds."
        )
    return description


def identify(test: Statistic) -> dict[str, Any]:
    """Return a test's entry in the provenance."""
    sha256 = getattr(test, "sha256", None)
    return {"name": test.name, "sha256": sha256, "fingerprint": fingerprint(test)}


class Analysis:
    """A data set, its null hypothesis, and the test that is run on it.

    With a dipole as the `null`, the lists' declinations are checked here, against that dipole.

    Attributes
    ----------
    sky, exposure
        The events as the test takes them, and where the `null` skies put them.
    site
        One observatory that stands for all: that exposure without a dipole, the coarsest
        resolutions, and no further scaling of energies.
    model
        The test as it was chosen.
    threshold_eev
        The lowest of the lists' own thresholds.
    common_bands
        How each pair of observatories agrees.
    notes
        What the reader has to know.
    record
        The provenance, once `sampler` has been entered.
    """

    def __init__(
        self,
        data: Dataset,
        columns: ColumnsOfLists,
        model: PathLike | Statistic,
        device: str,
        scheduler: Any,
        *,
        null: NullLike = "isotropic",
        scan: EnergyScan | None = None,
        targets: Catalogue | None = None,
        charge_resolution: float | None = None,
    ) -> None:
        self.data, self.events, self.scan, self.targets = data, data.events, scan, targets
        if len(data) > MAX_EVENTS:
            raise InputError(f"{len(data):,} events are over the limit of {MAX_EVENTS:,}.")
        self.min_energy_eev, self.threshold_eev = data.min_energy_eev, min(data.thresholds_eev)
        self.model = get_statistic(model, device, scheduler)
        self.notes: list[str] = []
        charge = self._charges(columns, charge_resolution)
        recorded_by = data.recorded_by if len(data.lists) > 1 else None
        self.sky = Skies.from_arrays(data.directions, data.energy_eev, charge, recorded_by)
        self.null = null_skies(data, self.sky, null)
        self.exposure, self.site = self.null.exposure, data.site
        self.common_bands = common_bands(data)
        self.record: dict[str, Any] = {}
        self._device, self._workers = device, Workers(scheduler)
        self._settings = {
            "observatory": self.site.name,
            "min_energy_eev": data.min_energy_eev,
            "observatories": [site.as_dict() for site in data.observatories],
            "columns": columns or Columns(),
        }
        self._settings |= {"scan_energy": scan} if scan else {}
        self._settings |= {"targets": in_words(targets)} if targets else {}
        self._settings |= {"charge_resolution": charge_resolution} if charge_resolution else {}
        self.test = self.prepared(self.model)
        self.description = description_of(self.test, data.min_energy_eev)
        self._note_lists()

    def _charges(self, columns: ColumnsOfLists, resolution: float | None) -> np.ndarray | None:
        """Return the charge estimates that the model is given, and tell it their resolution."""
        name, charge = self.model.name, self.events.charge
        if not description_of(self.model, self.min_energy_eev).uses_charge:
            if resolution is not None or any(one and one.charge_column for one in as_list(columns)):
                option = "--charge-column" if resolution is None else "--charge-resolution"
                raise InputError(
                    f"The test '{name}' takes no charge estimates. Leave {option} out, or use "
                    "the model 'default'."
                )
            return None
        if charge is None or np.isnan(charge).all():
            charge = None
            if any(one.source.headings_for("charge") for one in self.data.lists):
                self.note("No charge estimates are used: no one column holds numbers above 0.")
        if resolution is not None:
            if charge is None:
                raise InputError(
                    f"{self.events.name} has no charge estimates for --charge-resolution to "
                    "describe. Name their column with --charge-column."
                )
            if not hasattr(self.model, "with_charge_resolution"):
                raise InputError(f"The test '{name}' takes no --charge-resolution.")
            self.model = self.model.with_charge_resolution(resolution)
        if charge is not None and (width := getattr(self.model, "charge_resolution", None)):
            self.note(f"Charge estimates are used, with a resolution of {width:g} in ln Z.")
        return charge

    def prepared(self, test: Statistic) -> Statistic:
        """Return a test that is aimed at this analysis's targets, and scans its thresholds."""
        fewest = max(getattr(getattr(test, "network", None), "min_events", 0), MIN_EVENTS)
        if self.targets is not None:
            test = aimed(test, self.targets, self.exposure)
        if self.scan is None:
            return test
        energies = self.events.energy_eev
        thresholds = self.scan.thresholds(energies, fewest) or (self.min_energy_eev,)
        if thresholds[-1] < self.scan.high_eev:
            self.note(
                f"The scan ends at {thresholds[-1]:g} EeV, since higher thresholds keep fewer "
                f"than {fewest} events."
            )
        if hasattr(test, "scanning"):
            return test.scanning(thresholds)
        thresholds = thresholds if self.scan.step_eev else halving(thresholds, energies)
        return Scanned.of(test, thresholds, self.null, self._workers, self._device)

    def note(self, text: str) -> None:
        """Tell the user now, and keep the words for the result."""
        if text not in self.notes:
            log.warning(text)
            self.notes.append(text)

    def note_training_range(self, consequence: str) -> None:
        """Say so if the test is a model that was trained for other skies."""
        if not isinstance(self.model, Model):
            return
        ends = [self.threshold_eev]
        if isinstance(self.test, Scanned):
            ends.append(max(self.test.thresholds_eev[-1], self.threshold_eev))
        found = [
            departure
            for end in ends
            for departure in self.model.training_range.departures(
                int((self.events.energy_eev >= end).sum()), end, self.exposure
            )
        ]
        if found:
            trained_for = "; ".join(dict.fromkeys(found))
            self.note(f"The model '{self.model.name}' was trained for {trained_for}. {consequence}")

    def _note_lists(self) -> None:
        names, thresholds = [one.name for one in self.data.lists], self.data.thresholds_eev
        if len(names) == 1 and self.data.observatories[0].weight is not None:
            self.note("The weight is not used: it compares the lists of several observatories.")
        if len(set(thresholds)) > 1:
            starts = ", ".join(f"{n} at {e:g} EeV" for n, e in zip(names, thresholds, strict=True))
            self.note(
                f"The lists start at different energies: {starts}. The p-value holds, but fluxes "
                "can be compared only above the highest."
            )
        for band in self.common_bands:
            if differing := [name for name, p in band.p_values.items() if p < DISAGREEMENT]:
                first, second = (names[place - 1] for place in band.lists)
                self.note(
                    f"{first} and {second} disagree in {' and '.join(differing)} where both see "
                    f"the sky: {band}. Null skies keep each event's observatory and energy, so "
                    "a difference in flux or spectrum does not bias the p-value. Check the "
                    "weights and the energy scales."
                )

    @contextmanager
    def sampler(self, null: Null, seed: int, settings: dict, *given: Any) -> Iterator[NullSampler]:
        """Record the run with the files among `given`, and yield the test's null sampler.

        The whole record names the run's finished pieces, so no other run shares them.
        """
        settings = self._settings | settings | {"device": self._device}
        self.record = provenance(settings=settings, seed=seed, inputs=files_among(*given)) | {
            "events_digest": digest([self.events.directions, self.events.energy_eev]),
            "model": identify(self.model) | {"fingerprint": fingerprint(self.test)},
        }
        with self._workers.resumable([self.record, null.identity()]) as workers:
            sampler = NullSampler(self.test, null, seed, workers, self._device)
            yield sampler
            self.record["settings"]["device"] = sampler.scorer.device_type
