"""Training graphs, shuffled into temporary files so that only one is in memory at a time."""

import math
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

from rayknit.core.parallel import piece_generator
from rayknit.stereo.events.graphs import Graphs


class Shard:
    """Graphs in a file without a name, which the system removes however the process ends."""

    def __init__(self, directory: Path | None, files: ExitStack) -> None:
        self._file = files.enter_context(tempfile.TemporaryFile(dir=directory))  # noqa: SIM115
        self._pieces: list[range] = []
        self.n_events = 0

    def append(self, graphs: Graphs) -> None:
        """Add graphs. All appending comes before any reading."""
        if len(graphs):
            for tensor in (tensors := graphs.tensors()):
                np.save(self._file, tensor.numpy(), allow_pickle=False)
            self._pieces.append(range(len(tensors)))
            self.n_events += len(graphs)

    def read(self) -> Graphs:
        """Return all the graphs."""
        self._file.seek(0)
        pieces = [[torch.from_numpy(np.load(self._file)) for _ in piece] for piece in self._pieces]
        return Graphs.concatenate(list(map(Graphs.from_tensors, pieces)))


class Batches:
    """Goes through the shards in random order, and through each at random, anew in each epoch.

    `prepare` is applied to a shard's graphs when they are read.
    """

    def __init__(
        self, shards: Sequence[Shard], size: int, seed: int, prepare: Callable[[Graphs], Graphs]
    ) -> None:
        self._shards, self._seed, self._prepare = shards, seed, prepare
        self._steps = np.array([math.ceil(shard.n_events / size) for shard in shards])
        self.steps_per_epoch = int(self._steps.sum())
        self._loaded: dict[int, Graphs] = {}
        self._rows: dict[tuple[int, int], Sequence[torch.Tensor]] = {}

    def at(self, step: int) -> Graphs:
        """Return the batch of a step. It depends on nothing but the step and the seed."""
        epoch, step = divmod(step, self.steps_per_epoch)
        order = torch.randperm(len(self._shards), generator=piece_generator(self._seed, epoch))
        ends = self._steps[order.tolist()].cumsum()
        place = int(np.searchsorted(ends, step, side="right"))
        shard = int(order[place])
        if shard not in self._loaded:
            self._loaded.clear()
            self._loaded[shard] = self._prepare(self._shards[shard].read())
        graphs = self._loaded[shard]
        if (epoch, shard) not in self._rows:
            rows = torch.randperm(len(graphs), generator=piece_generator(self._seed, epoch, shard))
            rows = rows.to(graphs.sizes.device)
            self._rows = {(epoch, shard): rows.tensor_split(int(self._steps[shard]))}
        return graphs.take(self._rows[epoch, shard][step - ends[place]])
