"""What a correlation assumes about the objects, and about the way from them to us."""

from typing import Annotated, Any, Literal

from pydantic import field_validator

from rayknit.core.settings import NonNegative, Positive, validated, within
from rayknit.errors import InputError
from rayknit.sky.physics.composition import Composition
from rayknit.sky.physics.galaxy.fields import FIELDS
from rayknit.sky.population.universe import Universe
from rayknit.sky.simulate.tracked import Mixture

NO_FIELD = "none"
LOCAL_GROUP_EDGE_MPC = 1.0
# The reference fit of JCAP 04 (2017) 038, which Auger's catalogue searches assume.
AUGER_SOURCES = Universe(0.96, 18.68, Composition(he=0.673, n=0.281, si=0.046))


@validated
class Assumptions:
    """The settings of a `Correlation`, which describes them."""

    field: tuple[str, ...] = (*FIELDS, NO_FIELD)
    weights: Literal["flux", "equal", "candle"] = "flux"
    attenuation: Literal["auger", "none"] | Positive | Universe = "auger"
    min_distance_mpc: NonNegative = LOCAL_GROUP_EDGE_MPC
    max_distance_mpc: Positive | None = None
    composition: Mixture = "heavy"
    smearing_deg: Annotated[float, within(0, 40)] = 0.0

    @field_validator("field", mode="before")
    @classmethod
    def _spelt_out(cls, given: Any) -> tuple[str, ...]:
        names = {
            str(name).lower() for name in (given if isinstance(given, list | tuple) else [given])
        }
        known = {name.lower(): name for name in (*FIELDS, NO_FIELD)}
        if not names or names - {"all", *known}:
            raise InputError(
                f"The field must be one of all, {', '.join(known.values())}; not {given!r}."
            )
        return tuple(name for key, name in known.items() if names & {"all", key})

    def __post_init__(self) -> None:
        if self.max_distance_mpc and self.max_distance_mpc <= self.min_distance_mpc:
            raise InputError("The largest distance must lie above the smallest.")
        if self.is_augers and (self.composition != "heavy" or self.smearing_deg):
            raise InputError(
                "With no field the blur is fitted, so give no composition or smearing."
            )

    @property
    def is_augers(self) -> bool:
        """Whether there is no field, so that the test is Auger's likelihood."""
        return self.field == (NO_FIELD,)

    @property
    def uses_distances(self) -> bool:
        """Whether anything depends on the objects' distances."""
        is_cut = self.min_distance_mpc or self.max_distance_mpc
        return bool(is_cut or self.attenuation != "none" or self.weights == "candle")
