"""What is taken to be known of the events whose origin is asked for."""

from typing import Annotated

from rayknit.core.settings import NonNegative, Share, validated, within
from rayknit.errors import InputError


@validated(kw_only=True)
class OriginSettings:
    """The nuclei, the errors and the fields. Every error is one standard deviation.

    Parameters
    ----------
    charge
        The nucleus's charge, from 1 to 26, in place of a list's column of charges.
    charge_error
        Its error, or that of the column. By default --charge is exact, and a column is
        uncertain by a factor of 1.6.
    composition
        The arriving nuclei: an element, shares as in N:0.7,Si:0.3, mixed, light or heavy. With
        charges it is their prior.
    energy_error
        The statistical error, in EeV.
    energy_resolution
        The same as a share of the energy. By default the observatory's, or 0.15.
    scale_error
        The systematic error of the energy, as a share of it.
    angular_error
        Per axis, in degrees. By default the observatory's, or 1.
    smearing
        The blur by extragalactic fields, per axis, in degrees at 10 EV.
    source_index
        For the distance: the sources emit E to the minus this power, up to 1000 EeV.
    """

    charge: Annotated[float, within(1, 26)] | None = None
    charge_error: NonNegative | None = None
    composition: str | None = None
    energy_error: NonNegative | None = None
    energy_resolution: Share | None = None
    scale_error: Share = 0.14  # Auger's
    angular_error: Annotated[float, within(0, 90)] | None = None
    smearing: Annotated[float, within(0, 180)] = 0.0
    source_index: Annotated[float, within(-1, 4)] = 2.0

    def __post_init__(self) -> None:
        if None not in (self.energy_error, self.energy_resolution):
            raise InputError("Give --energy-error in EeV or --energy-resolution, not both.")
