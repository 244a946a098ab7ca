"""The settings of a stereo model and its training."""

from dataclasses import fields, replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import ArgsKwargs

from rayknit.core.settings import (
    NonNegative,
    Positive,
    Whole,
    changes_from,
    updated,
    validated,
    within,
)
from rayknit.errors import InputError
from rayknit.learn import Optimisation
from rayknit.output import PathLike
from rayknit.stereo.events.subarray import Subarray, telescope_ids
from rayknit.stereo.networks import network_of
from rayknit.stereo.networks.base import Network

# The cosine schedule rises over this share of the steps, and falls by this factor.
_WARMUP_SHARE, _RATE_DECAY = 0.03, 100
#: The settings that a trained network fixes.
ARCHITECTURE = "preset", "width", "layers"
# A trained network is adapted at this share of its preset's rate. The production is then small,
# so more of it is needed to calibrate. Chosen on validation showers.
_ADAPTING_RATE, _ADAPTING_VALIDATION_SHARE = 0.2, 0.2


@validated
class Settings:
    """How a model is built and trained. What is not given has its preset's value.

    The values here are those of ``default``, which were chosen on validation showers.

    Attributes
    ----------
    preset
        Which network, features and recipe to use: ``default``, ``pixels``, ``paper`` or
        ``paper-released``.
    width, layers
        The number of features of a node, and of graph layers.
    dropout, image_dropout
        The share of the hidden features, and of the images, that is left out in training.
    validation_share
        The share of the showers that is kept for validation and calibration.
    learning_rate, schedule, muon_ratio, weight_decay, max_gradient_norm, average_decay
        See `rayknit.learn.Optimisation`.
    patience
        If above 0, keep the best epoch, and stop after this many epochs without a better one.
    telescopes, min_telescopes
        The ids of the telescopes that take part, as numbers or as text such as ``"1-4,19"``, and
        the number of good images that an event needs. The model keeps both for `apply`. Without
        the second, it learns from events of any size, and `apply` asks an array for two images.
    """

    preset: str = "default"
    width: Annotated[int, within(16, 2048)] = 80
    layers: Annotated[int, within(2, 16)] = 4
    dropout: Annotated[float, within(0, 0.9)] = 0.1
    image_dropout: Annotated[float, within(0, 0.9)] = 0.12
    epochs: Annotated[int, within(1, 10_000)] = 24
    batch_size: Annotated[int, within(8, 65_536)] = 256
    learning_rate: Positive = 3e-3
    schedule: Literal["cosine", "constant"] = "cosine"
    muon_ratio: NonNegative = 3.3
    weight_decay: NonNegative = 0.1
    max_gradient_norm: NonNegative = 2.0
    average_decay: Annotated[float, Field(ge=0, lt=1)] = 0.99
    patience: Whole = 0
    validation_share: Annotated[float, within(0.01, 0.5)] = 0.1
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    telescopes: Annotated[tuple[int, ...], BeforeValidator(telescope_ids)] | None = None
    min_telescopes: int | None = None

    def __post_init__(self) -> None:
        self.subarray()

    def subarray(self) -> Subarray:
        """Return the choice of telescopes."""
        return Subarray().changed(self.telescopes, self.min_telescopes)

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, given: Any) -> Any:
        if isinstance(given, ArgsKwargs):
            leading = dict(zip((field.name for field in fields(cls)), given.args, strict=False))
            given = dict(**leading, **(given.kwargs or {}))
        if isinstance(given, dict):
            return {**network_of(given.get("preset", "default")).recipe, **given}
        return given

    def new_network(self, start: Network | None = None) -> Network:
        """Return the untrained network of these settings, or a copy of `start` to train further."""
        if start is None:
            kind = network_of(self.preset)
            return kind(kind.latest_inputs, self.width, self.layers, self.dropout)
        network = type(start)(start.inputs, self.width, self.layers, self.dropout)
        network.load_state_dict(start.state_dict())
        return network

    def optimisation(self, steps_per_epoch: int) -> Optimisation:
        """Return what the training loop needs. It validates after each epoch."""
        shared = vars(self).keys() & {field.name for field in fields(Optimisation)}
        return Optimisation(
            steps=self.epochs * steps_per_epoch,
            final_learning_rate=self.learning_rate / _RATE_DECAY,
            warmup_share=_WARMUP_SHARE if self.schedule == "cosine" else 0,
            validate_every=steps_per_epoch,
            keep_best=self.patience > 0,
            **{name: getattr(self, name) for name in shared},
        )


def settings_for(
    preset: str | None = None,
    file: PathLike | None = None,
    *,
    start_from: Settings | None = None,
    **changes: Any,
) -> Settings:
    """Return a preset's settings, changed by a TOML file and then by `changes` other than None.

    With the settings of a model to `start_from`, they begin as those that adapt this model.

    Examples
    --------
    >>> settings_for("paper", width=512).layers
    5
    """
    values = changes_from(None if file is None else str(file), changes)
    named = values.get("preset", preset or (start_from.preset if start_from else "default"))
    if preset not in (None, named):
        raise InputError(f"{file} is for the preset '{named}', but '{preset}' was asked for.")
    base = Settings(named)
    if start_from is not None:
        base = replace(
            base,
            width=start_from.width,
            layers=start_from.layers,
            learning_rate=_ADAPTING_RATE * base.learning_rate,
            validation_share=_ADAPTING_VALIDATION_SHARE,
        )
    return updated(base, values)
