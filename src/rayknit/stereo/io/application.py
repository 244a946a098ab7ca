"""Applies a model to ctapipe files."""

import os
import re
from collections.abc import Container, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from rayknit.core.parallel import Workers
from rayknit.core.progress import task
from rayknit.core.settings import from_dict
from rayknit.core.summary import Summarised
from rayknit.errors import InputError
from rayknit.learn import choose_device
from rayknit.output import PathLike, names_directory, plain, provenance
from rayknit.stereo.events.counts import ImageCounts
from rayknit.stereo.events.subarray import Efficiency, Subarray, Telescopes
from rayknit.stereo.inference import shift
from rayknit.stereo.inference.model import Model, load_model
from rayknit.stereo.io.dl2 import dl2_output, dl2_tables
from rayknit.stereo.io.origin import Origin
from rayknit.stereo.io.reader import CHUNK_SIZE, EventFile

Device = str | torch.device | None
# So many events of each of several files are checked before any is written.
_FIRST_EVENTS = 2000


@dataclass(frozen=True, repr=False)
class Applied(Summarised):
    """What became of one file.

    Attributes
    ----------
    images
        The number of images by their fate.
    shifts
        How far the image parameters lie from the training images', the largest first.
    mismatches
        What would have been refused without `allow_mismatch`.
    """

    out: Path
    n_events: int
    n_valid: int
    images: dict[str, int]
    shifts: list[shift.Shift]
    mismatches: list[str] = field(default_factory=list)

    def summary(self) -> tuple[str, dict[str, str]]:
        return f"Wrote {self.out}", {
            "events": f"{self.n_valid:,} of {self.n_events:,} reconstructed",
            "images": ", ".join(f"{n:,} {fate}" for fate, n in reversed(self.images.items()) if n),
            "largest shift": str(self.shifts[0]) if self.shifts else "too few images to measure",
            **({"went on despite": " ".join(self.mismatches)} if self.mismatches else {}),
        }


def apply(
    file: PathLike,
    model: Model | PathLike,
    out: PathLike,
    *,
    telescopes: Telescopes | None = None,
    min_telescopes: int | None = None,
    efficiency: Efficiency | None = None,
    name: str = "Rayknit",
    chunk_size: int = CHUNK_SIZE,
    device: Device = None,
    scheduler: Any = None,
    allow_mismatch: bool = False,
    overwrite: bool = False,
) -> Applied:
    """Write a copy of a ctapipe file with three DL2 tables added, one row for each event.

    Parameters
    ----------
    model
        A loaded model, or a model's file or shipped name.
    telescopes, min_telescopes, efficiency
        See `Model.using`. The tables record them.
    name
        The tables are called ``<name>Direction``, ``<name>Energy`` and ``<name>Classifier``.
    chunk_size
        The number of events in memory at a time.
    device
        By default where a loaded model is, or else the GPU if there is one.
    scheduler
        A Dask scheduler's address or a ``distributed.Client``, whose workers see the same paths.
    allow_mismatch
        Go on with a pointing, a site or images that do not fit the model. The output records it.
    """
    model, device = _placed(model, device, scheduler, allow_mismatch)
    model = model.using(telescopes, min_telescopes, efficiency)
    job = _Job(model, device, name, chunk_size, overwrite)
    if scheduler is None:
        return job.write(Path(file), out)
    job.check_output(out, [_full(file)])
    if Path(out).is_file() and not overwrite:
        raise InputError(f"{out} exists. Choose another output, or pass --overwrite.")
    [result] = Workers(scheduler).map(job, [(_full(file), _full(out))], "Reconstructing")
    return result


def _full(path: PathLike) -> Path:
    return Path(os.path.realpath(path))


def _placed(
    model: Model | PathLike, device: Device, scheduler: Any, allow_mismatch: bool
) -> tuple[Model, Device]:
    """Return the model, and the device that is to run it. Each Dask worker chooses for itself."""
    target = device if scheduler is None else "cpu"
    if not isinstance(model, Model):
        model = load_model(model, target)
    elif target is not None and choose_device(target) != model.network.feature_mean.device:
        model = replace(model, network=deepcopy(model.network).to(choose_device(target)))
    model = replace(model, allow_mismatch=allow_mismatch or model.allow_mismatch)
    return model, model.network.feature_mean.device if scheduler is None else device


@dataclass(frozen=True)
class _Job:
    model: Model
    device: Device
    name: str
    chunk_size: int
    overwrite: bool

    def __post_init__(self) -> None:
        if not re.fullmatch("[A-Za-z][A-Za-z0-9]*", self.name):
            raise InputError(f"The tables' name must be letters and digits, not '{self.name}'.")

    def write(self, path: Path, out: PathLike) -> Applied:
        model, record = self.model, dict[str, Any]()
        with (
            EventFile(path) as source,
            dl2_output(
                source,
                out,
                provenance=record,
                training_showers=model.training_showers,
                attributes=self.origin(source).attributes(model.allow_mismatch),
                overwrite=self.overwrite,
                inputs=[model.path],
            ) as append,
            task("Reconstructing", len(source)) as advance,
        ):
            images, n_valid = ImageCounts(model.settings.preset), 0
            guard, unguarded = model.guard(path.name), replace(model, allow_mismatch=True)
            for events in source.chunks(self.chunk_size, cleaning=model.cleaning):
                guard.add(events)
                encoding = unguarded.encode(events)
                prediction = model.predict(events, encoding)
                append(dl2_tables(events, prediction, self.name))
                images.add(events, encoding)
                n_valid += int(prediction.is_valid.sum())
                advance(len(events))
            images.report(path)
            found = dict(images.fates), model.shifts(guard.moments), list(guard.mismatches.values())
            result = Applied(Path(out), len(source), n_valid, *found)
            stored = replace(result, out=Path(result.out.name))
            record |= self._provenance(path) | {"result": stored}
        return result

    def origin(self, file: EventFile) -> Origin:
        """Return what a file's tables are made with, and refuse telescopes that it lacks."""
        self.model.subarray.ids_in(file.array, str(file.path))
        return Origin.of(self.model.name, self.model.sha256, self.model.subarray, file.array)

    def _provenance(self, path: Path) -> dict[str, Any]:
        model = self.model
        described = {key: getattr(model, key) for key in ("name", "sha256", "allow_mismatch")}
        chosen = {} if model.subarray == Subarray() else plain(model.subarray)
        settings = {"name": self.name, **chosen}
        record = provenance(settings=settings, seed=model.settings.seed, inputs=[path])
        return record | {"model": described | {"settings": plain(model.settings)}}

    def check_output(self, out: PathLike, inputs: Container[Path]) -> None:
        """Refuse, before any work, an output that could not be written after it."""
        if names_directory(out):
            raise InputError(f"{out} is a directory; the output here is a file.")
        if _full(out).is_symlink():
            raise InputError(f"Cannot write {out}: it is a loop of links.")
        if _full(out) in inputs or (self.model.path and _full(out) == _full(self.model.path)):
            raise InputError(f"{out} is an input of this run. Choose another output.")

    def finished(self, path: Path, out: Path) -> Applied | None:
        """Return the result of an earlier run of this very job; refuse any other output there."""
        if self.overwrite or not out.exists():
            return None
        with suppress(InputError), EventFile(out) as file:
            record = file.provenance() or {}
            if self.model.sha256 and self._provenance(path).items() <= record.items():
                return replace(from_dict(Applied, record.get("result", {})), out=out)
        raise InputError(f"{out} exists. Choose another output, or pass --overwrite.")

    def __call__(self, paths: tuple[Path, Path]) -> Applied:
        self.model.network.to(choose_device(self.device))
        # Dask runs a piece again if its worker dies, even just after the output has appeared.
        return self.finished(*paths) or self.write(*paths)


def apply_many(
    files: Sequence[PathLike],
    model: Model | PathLike,
    out: PathLike,
    *,
    telescopes: Telescopes | None = None,
    min_telescopes: int | None = None,
    efficiency: Efficiency | None = None,
    name: str = "Rayknit",
    chunk_size: int = CHUNK_SIZE,
    device: Device = None,
    scheduler: Any = None,
    allow_mismatch: bool = False,
    overwrite: bool = False,
) -> list[Applied]:
    """Apply a model to each file, and write the results under their names in the directory `out`.

    Each output appears whole or not at all. One that the same model has already made from the
    same input is kept, so the same call resumes a killed run.

    The files are spread over the local cores, or over the workers of `scheduler`. The other
    parameters are those of `apply`.
    """
    model, device = _placed(model, device, scheduler, allow_mismatch)
    model = model.using(telescopes, min_telescopes, efficiency)
    job = _Job(model, device, name, chunk_size, overwrite)
    if Path(out).is_file():
        raise InputError(f"{out} is a file; for several inputs the output is a directory.")
    pairs = [(_full(file), _full(Path(out, Path(file).name))) for file in files]
    sources, results = {source for source, _ in pairs}, dict[Path, Applied | None]()
    for source, target in pairs:
        if target in results:
            raise InputError(
                f"Two inputs are called {target.name}, so their outputs would collide."
            )
        job.check_output(target, sources)
        with EventFile(source) as file:
            job.origin(file)
            first = next(file.chunks(_FIRST_EVENTS, cleaning=model.cleaning))
        if not job.model.allow_mismatch:
            job.model.guard(source.name).add(first)
        results[target] = job.finished(source, target)
    pending = [(source, target) for source, target in pairs if results[target] is None]
    written = iter(Workers(scheduler).map(job, pending, "Reconstructing"))
    return [result or next(written) for result in results.values()]
