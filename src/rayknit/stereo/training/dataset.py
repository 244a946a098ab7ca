"""Training events: read once, checked, split by shower, and served in batches from disk."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from rayknit.core.parallel import piece_generator, piece_seed
from rayknit.core.progress import task
from rayknit.errors import InputError
from rayknit.learn import seeded
from rayknit.output import PathLike
from rayknit.stereo.events.batch import Events, scrambled
from rayknit.stereo.events.counts import ImageCounts
from rayknit.stereo.events.domain import air_mass, distinct_pointings, type_rows
from rayknit.stereo.events.encoding import encode
from rayknit.stereo.events.graphs import Graphs
from rayknit.stereo.events.selection import enough_images
from rayknit.stereo.inference import shift
from rayknit.stereo.inference.guard import Guard
from rayknit.stereo.inference.model import Model
from rayknit.stereo.inference.pixel_checks import noise
from rayknit.stereo.io.reader import EventFile
from rayknit.stereo.networks import network_of
from rayknit.stereo.networks.settings import Settings
from rayknit.stereo.training.balance import Balance
from rayknit.stereo.training.files import CLASSES, checked_truth, survey
from rayknit.stereo.training.shards import Batches, Shard

log = logging.getLogger(__name__)

EVENTS_PER_SHARD = 500_000
MAX_VALIDATION_EVENTS = 200_000
_CHUNK_SIZE = 50_000
# With its pixels an event takes so many times the memory.
_PIXEL_FACTOR = 8
#: A model of an array also learns this share of the images as those of a single telescope.
LONE_SHARE = 0.06
# Of the images of a batch, so many are less noisy than the limit that the model keeps.
_NOISE_QUANTILE, _MIN_FOR_NOISE = 0.9, 30
# Where no batch has enough images, only noise that reaches the cleaning's threshold is refused.
_NO_LIMIT = 1.0
_MIN_EVENTS = {"training": 20, "validation": 3}
# So many events, with sources closer together than this, are of a point source.
_MIN_FOR_SPREAD, _POINT_DEG = 100, 0.01


class TrainingSet:
    """The events of some files. Make it with `training_set`.

    Attributes
    ----------
    training_range, showers, image_moments
        What a `Model` keeps of them.
    validation
        The graphs of the showers that are not trained on.
    feature_mean, feature_std
        Over the training nodes.
    lone_share
        `LONE_SHARE`, or 0 for a network or a training that takes no single images.
    """

    def __init__(
        self,
        files: Sequence[tuple[PathLike, bool]],
        settings: Settings,
        scratch: Path | None,
        stack: ExitStack,
        earlier: Model | None,
    ) -> None:
        network = type(earlier.network) if earlier else network_of(settings.preset)
        self._inputs = earlier.network.inputs if earlier else network.latest_inputs
        self._least = settings.min_telescopes or network.least_images
        self.lone_share = LONE_SHARE * (self._least == 1)
        self._learnt = earlier.training_showers if earlier else np.empty(0, np.uint64)
        self._seed, self._subarray = settings.seed, settings.subarray()
        paths, pixels = [path for path, _ in files], self._inputs.pixels
        n_events, self.training_range = survey(paths, self._subarray, pixels)
        if (1 if self.training_range.one_telescope else self._least) < network.least_images:
            raise InputError(
                f"The network '{network.name}' needs two images of an event. For single images, "
                "train the preset default or pixels, or start from a model that takes them."
            )
        factor = _PIXEL_FACTOR if pixels else 1
        most = MAX_VALIDATION_EVENTS // factor
        self._share = min(settings.validation_share, most / n_events)
        if self._share < settings.validation_share:
            log.info("At most %d events validate, whatever the share.", most)
        n_shards = math.ceil(factor * n_events / EVENTS_PER_SHARD)
        *self._shards, self._held_out = (Shard(scratch, stack) for _ in range(n_shards + 1))
        self._balance = Balance()
        self._generator = piece_generator(settings.seed, 0)
        self._counts: Counter[tuple[str, bool]] = Counter()
        # What each batch adds to the training range, the showers and the features' sums.
        self._seen: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self._moments: list[list[np.ndarray]] = [[], []]
        with task("Reading", n_events) as advance:
            for path, is_gamma in files:
                with EventFile(path) as file:
                    images = ImageCounts(settings.preset)
                    guard = Guard(self.training_range, name=file.path.name, subarray=self._subarray)
                    cleaning = self.training_range.cleaning
                    for events in file.chunks(_CHUNK_SIZE, truth=True, cleaning=cleaning):
                        guard.add(events)
                        showers = self._subarray.of(events.select(events.is_shower))
                        self._add(showers, is_gamma, file.path, images)
                        advance(len(events))
                    images.report(file.path)
        self._finish()

    def _add(self, events: Events, is_gamma: bool, path: Path, images: ImageCounts) -> None:
        truth = checked_truth(events, is_gamma, path)
        encoding = encode(events, self._inputs, self.training_range, self._subarray, self._least)
        images.add(events, encoding)
        self._seen["showers"].append(np.unique(truth.shower))
        if len(graphs := encoding.graphs) == 0:
            return
        if len(graphs) >= _MIN_FOR_SPREAD and graphs.labels.source.std(0).max() < _POINT_DEG:
            raise InputError(
                f"The {CLASSES[is_gamma]} of {path} come from one point. A network would learn "
                "that point instead of the geometry; train on diffuse events."
            )
        types = self.training_range.types
        used = events.telescope[encoding.images]
        self._moments[is_gamma].append(shift.moments(events, types))
        pointings = events.pointing_deg[encoding.images]
        self._seen["air mass"].append(np.quantile(air_mass(pointings[:, 0]), [0, 1]))
        if is_gamma:
            self._seen["pointings"].append(distinct_pointings(pointings))
            self._seen["energy"].append(np.quantile(graphs.labels.log_energy.exp(), [0, 1]))
        rows = type_rows(types, events.array)
        if events.pixels:
            kind, levels = rows[events.telescope], noise(events.pixels)
            groups = [levels[(kind == row) & (levels > 0)] for row in range(len(types))]
            highs = [
                np.quantile(g, _NOISE_QUANTILE) if len(g) >= _MIN_FOR_NOISE else 0 for g in groups
            ]
            self._seen["noise"].append(np.array([highs]))
        layout = rows[self._subarray.takes_part(events.array)]
        graphs.labels.condition[:] = self._balance.add(encoding, layout, rows[used], is_gamma)
        showers = truth.shower[encoding.events]
        lots = scrambled(showers ^ np.uint64(piece_seed(self._seed, 1))) / 2.0**64
        # On showers that it has learnt, a network's errors are too small to calibrate with.
        learnt = np.isin(showers, self._learnt)
        self._counts["learnt", is_gamma] += int(learnt.sum())
        held_out = torch.from_numpy((lots < self._share) & ~learnt)
        places = torch.randint(len(self._shards), (len(graphs),), generator=self._generator)
        validating = held_out & (graphs.labels.n_good >= self._least)
        places[held_out], places[validating] = -1, len(self._shards)
        for place, shard in enumerate([*self._shards, self._held_out]):
            shard.append(graphs.take((places == place).nonzero()[:, 0]))
        self._counts["validation", is_gamma] += int(validating.sum())
        self._counts["training", is_gamma] += int((~held_out).sum())
        values = graphs.nodes.features[~held_out.repeat_interleave(graphs.sizes)].double().numpy()
        self._seen["sums"].append(np.array([[(values**power).sum(0) for power in (0, 1, 2)]]))

    def _finish(self) -> None:
        for part, least in _MIN_EVENTS.items():
            for is_gamma, name in enumerate(CLASSES):
                if (count := self._counts[part, bool(is_gamma)]) < least:
                    learnt = self._counts["learnt", bool(is_gamma)] * (part == "validation")
                    why = f" {learnt} are of showers that the model has learnt." if learnt else ""
                    raise InputError(
                        f"Too few events: {count} {name} with "
                        f"{enough_images(self._least)} are left for {part}, and "
                        f"at least {least} are needed.{why}"
                    )
        types = self.training_range.types
        rows = self._balance.settle(types)
        seen = {name: np.concatenate(parts) for name, parts in self._seen.items()}
        self.training_range = replace(
            self.training_range,
            types=tuple(types[row] for row in rows),
            air_mass=(float(seen["air mass"].min()), float(seen["air mass"].max())),
            energy_tev=(float(seen["energy"].min()), float(seen["energy"].max())),
            pointings_deg=tuple(map(tuple, distinct_pointings(seen["pointings"]).tolist())),
        )
        if thresholds := self.training_range.threshold_pe:
            highs = np.where(seen["noise"].any(0), seen["noise"].max(0), _NO_LIMIT)
            self.training_range = replace(
                self.training_range,
                threshold_pe=tuple(thresholds[row] for row in rows),
                noise=tuple(highs[rows].tolist()),
            )
        self.image_moments = np.stack([np.sum(m, axis=0)[:, rows] for m in self._moments[::-1]])
        self.showers = np.union1d(seen["showers"], self._learnt)
        count, total, squares = torch.from_numpy(seen["sums"].sum(0))
        self.feature_mean = total / count
        self.feature_std = (squares / count - self.feature_mean**2).clamp(min=0).sqrt()
        with seeded(piece_seed(self._seed, 3)):
            held_out = self._balance.applied(self._held_out.read())
            self.validation = held_out.with_lone_images(self.lone_share)
        self.n_events = sum(shard.n_events for shard in self._shards)
        log.info("Training on %d events, validating on %d.", self.n_events, len(held_out))

    def batches(self, size: int, device: torch.device | str = "cpu") -> Batches:
        """Return the training events in batches of about this size, on a device."""

        def prepared(graphs: Graphs) -> Graphs:
            return self._balance.applied(graphs).to(torch.device(device))

        return Batches(self._shards, size, piece_seed(self._seed, 2), prepared)


@contextmanager
def training_set(
    gammas: Sequence[PathLike],
    protons: Sequence[PathLike],
    settings: Settings,
    scratch: Path | None = None,
    earlier: Model | None = None,
) -> Iterator[TrainingSet]:
    """Read the files, and keep their graphs in temporary files under `scratch` for the block.

    `earlier` is the model that the training starts from.
    """
    if not gammas or not protons:
        raise InputError("Training needs at least one file of gamma rays and one of protons.")
    files = [*((path, True) for path in gammas), *((path, False) for path in protons)]
    with ExitStack() as stack:
        yield TrainingSet(files, settings, scratch, stack, earlier)
