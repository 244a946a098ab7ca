"""All that a training run has to remember, and its checkpoint file."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rayknit.errors import InputError
from rayknit.learn.modelfile import read_tensors, write_tensors
from rayknit.learn.muon import MIN_SIDE, Muon
from rayknit.output import new_file

log = logging.getLogger(__name__)

_WORST_LOSS = torch.finfo(torch.float32).max


@dataclass
class History:
    """The course of a training run.

    Attributes
    ----------
    steps
        The number of steps taken.
    validated_at, training_loss, validation_loss
        At each validation: the step, the mean loss since the last one, and the validation loss.
    skipped_steps
        Steps that changed no weight, because their gradient was not finite.
    recent_losses
        The losses since the last validation.
    """

    steps: int = 0
    validated_at: list[int] = field(default_factory=list)
    training_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    skipped_steps: list[int] = field(default_factory=list)
    recent_losses: list[float] = field(default_factory=list)


class TrainingState:
    """A network with its optimiser, its averaged and best weights, and its history."""

    def __init__(
        self, network: nn.Module, weight_decay: float, average_decay: float, muon_ratio: float
    ) -> None:
        self.network = network.train()
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        hidden = [
            p for p in self.parameters if muon_ratio and p.ndim == 2 and min(p.shape) >= MIN_SIDE
        ]
        others = [p for p in self.parameters if not any(p is matrix for matrix in hidden)]
        groups = [
            {"params": [p for p in others if p.ndim > 1], "weight_decay": weight_decay},
            {"params": [p for p in others if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimisers: dict[str, Optimizer] = {"adam": torch.optim.AdamW(groups, fused=True)}
        if hidden:
            self.optimisers["muon"] = Muon(hidden, weight_decay)
        self.rate_ratios = {"adam": 1.0, "muon": muon_ratio}
        self.average_decay = average_decay
        self.weights = network.state_dict()
        self.average = _copy(self.weights) if average_decay else {}
        self.best: dict[str, Tensor] = {}
        self.history = History()

    def descend(self, rate: float) -> None:
        """Change the weights along their gradients, at this learning rate."""
        for name, optimiser in self.optimisers.items():
            for group in optimiser.param_groups:
                group["lr"] = rate * self.rate_ratios[name]
            optimiser.step()

    def update_average(self) -> None:
        """Move the averaged weights towards the current ones; early on, faster."""
        decay = min(self.average_decay, self.history.steps / (self.history.steps + 9))
        if names := [name for name, value in self.average.items() if value.is_floating_point()]:
            average, current = (
                [values[n] for n in names] for values in (self.average, self.weights)
            )
            torch._foreach_lerp_(average, current, 1 - decay)

    def record(self, validate: Callable[[], float] | None, keep_best: bool) -> float | None:
        """Close a stretch of training in the history, and return its validation loss."""
        history = self.history
        history.validated_at.append(history.steps)
        history.training_loss.append(sum(history.recent_losses) / (len(history.recent_losses) or 1))
        history.recent_losses = []
        if validate is None:
            return None
        current = _copy(self.weights)
        self.network.load_state_dict(self.average or current)
        self.network.eval()
        with torch.no_grad():
            loss = float(validate())
        loss = loss if math.isfinite(loss) else _WORST_LOSS
        if keep_best and loss < min(history.validation_loss, default=math.inf):
            self.best = _copy(self.weights)
        history.validation_loss.append(loss)
        self.network.load_state_dict(current)
        training_loss = history.training_loss[-1]
        log.info("Step %d: loss %.4f, validation %.4f", history.steps, training_loss, loss)
        return loss

    def finish(self) -> None:
        """Give the network the weights that are to be kept."""
        self.network.load_state_dict(self.best or self.average or self.weights)
        self.network.eval()

    def save(self, path: Path, run: str) -> None:
        """Write a checkpoint of the run whose hash is `run`."""
        groups = {"weights": self.weights, "average": self.average, "best": self.best}
        for name, optimiser in self.optimisers.items():
            groups |= {f"{name}.{i}": state for i, state in optimiser.state_dict()["state"].items()}
        tensors = {
            f"{group}/{name}": tensor
            for group, members in groups.items()
            for name, tensor in members.items()
        }
        with new_file(path, overwrite=True) as draft:
            header = {"kind": "checkpoint", "run": run, "history": self.history}
            write_tensors(draft, tensors, header)

    def restore(self, path: Path, run: str) -> None:
        """Go back to a checkpoint, if it belongs to the run whose hash is `run`."""
        tensors, header = read_tensors(path)
        if header.get("run") != run:
            raise InputError(
                f"The checkpoint {path} is from a run with other settings or data. Repeat that "
                "run's command to resume it, or delete the file to start again."
            )
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = tensor.to(self.parameters[0].device)
        self.network.load_state_dict(groups.pop("weights"))
        self.average, self.best = groups.pop("average", {}), groups.pop("best", {})
        for name, optimiser in self.optimisers.items():
            own = [group for group in groups if group.startswith(f"{name}.")]
            moments = {int(group.partition(".")[2]): groups[group] for group in own}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
        self.history = History(**header["history"])


def _copy(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in weights.items()}
