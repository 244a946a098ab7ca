"""What all networks have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from rayknit.core.parallel import over_ranges
from rayknit.learn import batch_on
from rayknit.learn.tune import Range
from rayknit.stereo.events.encoding import Inputs
from rayknit.stereo.events.graphs import Graphs, Labels

#: A network's results, in the frames of the events. All give ``source`` (n_events, 2) in degrees,
#: ``log_energy`` and ``logit``. Some also give ``source_covariance``, ``core``,
#: ``core_covariance``, ``log_energy_scale`` and ``inverse_depth``, and for each node
#: ``image_source`` and ``image_weight``. One that takes single images gives ``other_source``,
#: ``other_covariance`` and ``side_logit``, which is infinite for other events. One that reads
#: pixels gives ``pixel_weight``.
Estimates = dict[str, Tensor]

#: Errors follow Student-t distributions. Few degrees give the long tails of badly seen showers.
DEGREES_OF_FREEDOM = 4

# The pairs of nodes in one pass: the fastest measured on a CPU, and enough to keep a GPU busy.
_CPU_TILE, _GPU_TILE = 24_000, 500_000
# About the bytes that a pass holds, for each pair and unit of the width.
_BYTES_EACH = 64
# One wild value must not swamp an event.
_LARGEST_SIGMAS = 8.0
# A feature with less spread is constant but for rounding.
_SMALLEST_STD = 1e-4


class Network(nn.Module, ABC):
    """Takes `Graphs` and returns `Estimates`. It standardises its own input.

    Attributes
    ----------
    name
        What model files call the network. A change to how it computes needs a new name.
    preset, recipe, search_space
        The preset that trains it, that preset's changes to the settings, and what `tune` tries.
    latest_inputs, inputs
        What a new model reads, and what this one does. A stored model keeps the features that it
        was trained with, so features can be added at any time.
    least_images
        The fewest images that it can reconstruct an event from.
    """

    name: ClassVar[str]
    preset: ClassVar[str]
    recipe: ClassVar[Mapping[str, Any]] = {}
    search_space: ClassVar[Mapping[str, Range | Sequence[int]]] = {}
    latest_inputs: ClassVar[Inputs]
    least_images: ClassVar = 2

    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, inputs: Inputs, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.inputs, self.width = inputs, width
        self.register_buffer("feature_mean", torch.zeros(len(inputs.features)))
        self.register_buffer("feature_scale", torch.ones(len(inputs.features)))

    def adapt(self, mean: Tensor, std: Tensor) -> None:
        """Take the features' means and spreads. A feature that does not vary is ignored."""
        self.feature_mean.copy_(mean)
        self.feature_scale.copy_(torch.where(std > _SMALLEST_STD, 1 / std, 0))

    def adapt_further(self, mean: Tensor, std: Tensor) -> None:
        """Do the same for a trained network: only for the features that it has ignored."""
        known, kept = (
            self.feature_scale > 0,
            (self.feature_mean.clone(), self.feature_scale.clone()),
        )
        self.adapt(mean, std)
        for buffer, values in zip((self.feature_mean, self.feature_scale), kept, strict=True):
            buffer[known] = values[known]

    def standardised(self, features: Tensor) -> Tensor:
        """Scale the features to a spread of one, and limit them."""
        scaled = (features - self.feature_mean).mul_(self.feature_scale)
        return scaled.clamp_(-_LARGEST_SIGMAS, _LARGEST_SIGMAS)

    @abstractmethod
    def loss(self, graphs: Graphs) -> Tensor:
        """Return the mean loss of a labelled batch."""

    def estimate(self, graphs: Graphs) -> Estimates:
        """Run on a batch of any size, in pieces that suit the device, and return to the CPU.

        On a CPU each piece has a thread of its own. PyTorch cannot spread the kernels over the
        cores, and on a busy machine its threads spend the many small steps waiting for each other.
        """
        device, n_threads = self.feature_mean.device, torch.get_num_threads()
        on_cpu = device.type == "cpu"

        @torch.inference_mode()
        def run(some: slice) -> list[Estimates]:
            torch.set_num_threads(1)
            return [self(tile.to(device)) for tile in tiles[some]]

        with batch_on(device, _CPU_TILE if on_cpu else _GPU_TILE, _BYTES_EACH * self.width) as size:
            tiles = graphs.tiles(size)
            try:
                parts = list(chain(*over_ranges(run, len(tiles), 1 if on_cpu else len(tiles))))
            finally:
                torch.set_num_threads(n_threads)
            return {name: torch.cat([part[name].cpu() for part in parts]) for name in parts[0]}


def class_loss(logit: Tensor, labels: Labels) -> Tensor:
    """Return the weighted cross-entropy of gamma rays against protons."""
    return functional.binary_cross_entropy_with_logits(logit, labels.is_gamma, labels.class_weight)
