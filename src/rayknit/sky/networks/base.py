"""What every sky network offers."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from rayknit.errors import InputError
from rayknit.learn import batch_on, choose_device
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import MAX_EVENTS, Skies

log = logging.getLogger(__name__)

# Enough work that a GPU's time does not go into launching it.
_EVENTS_PER_GPU_BATCH = 256_000


class SkyNetwork(nn.Module, ABC):
    """A network that scores skies and their events. It is built from one settings object.

    Attributes
    ----------
    name
        What model files call it.
    Settings
        The frozen dataclass that describes its architecture.
    method, preprocessing
        What it looks for, for reports, and how the events become its input, for the model file.
    uses_charge, charge_is_optional
        Whether it takes estimates of the events' charges, and whether it can do without.
    charge_resolution
        The width in ln Z that it takes them to have, if it needs to know.
    uses_gpu
        Whether it goes to a GPU where there is one. Networks that loop over events do not:
        as tensors on an H100, tracks were slower than on three cores, and populations than on one.
    min_events
        The smallest sky that it takes.
    events_per_batch, skies_per_batch
        How many events the CPU works on best at once, and in how many skies at most.
    bytes_per_event
        The most memory that an event of a batch takes on a GPU.
    """

    name: ClassVar[str]
    Settings: ClassVar[type]
    method: ClassVar[str]
    preprocessing: ClassVar[str]
    bytes_per_event = 0.0
    uses_charge = False
    charge_is_optional = False
    charge_resolution: float | None = None
    uses_gpu = False
    min_events = 2
    events_per_batch, skies_per_batch = 32_000, MAX_EVENTS

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings

    @abstractmethod
    def forward(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return each sky's score, ``(n_skies,)``, which grows without bound with a pattern."""

    @abstractmethod
    def membership(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return each event's probability of belonging to a pattern, ``(n_skies, n_events)``."""

    @property
    def device(self) -> torch.device:
        """Where it computes."""
        return next(self.parameters()).device

    def place(self, name: str | torch.device) -> Self:
        """Move to the device that a user named, or say why not."""
        device = choose_device(name)
        if not self.uses_gpu and device.type != "cpu" and name != "auto":
            log.warning(f"The network '{self.name}' runs on the CPU, where it is faster.")
        return self.to(device) if self.uses_gpu else self

    def in_batches(self, method: Callable[..., Tensor], skies: Skies, *further: Any) -> Tensor:
        """Apply one of its methods, without gradients, to as many skies at once as suit the device.

        The result is on the device of `skies`.
        """
        n_events, device = skies.n_events, self.device
        if not self.min_events <= n_events <= MAX_EVENTS:
            raise InputError(
                f"The network '{self.name}' takes {self.min_events} to {MAX_EVENTS:,} events, "
                f"and there are {n_events:,}."
            )
        if self.charge_is_optional:
            if skies.charge is not None and ((skies.charge <= 0) | skies.charge.isinf()).any():
                raise InputError("A charge estimate must be above 0, or NaN where there is none.")
        elif self.uses_charge and (skies.charge is None or not skies.charge.log().isfinite().all()):
            raise InputError("This model needs a charge above 0 for every event.")
        on_cpu = min(self.events_per_batch, self.skies_per_batch * n_events)
        most = on_cpu if device.type == "cpu" else _EVENTS_PER_GPU_BATCH
        room = batch_on(device, most // n_events, self.bytes_per_event * n_events)
        with torch.inference_mode(), room as size:
            batches = (skies[start : start + size] for start in range(0, len(skies), size))
            parts = [method(batch.to(device), *further) for batch in batches]
            return torch.cat(parts).to(skies.directions.device)
