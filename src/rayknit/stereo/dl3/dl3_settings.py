"""The settings of a data store, and of the quick look at it."""

from typing import Annotated

from pydantic import Field

from rayknit.core.settings import validated, within

_DeadShare = Annotated[float, Field(ge=0, lt=1)]
_Latitude = Annotated[float, within(-90, 90)]


@validated(kw_only=True)
class Dl3Settings:
    """What the files of the runs may leave open.

    Attributes
    ----------
    dead_time
        The share of the good time in which the array could not trigger, for all runs. Without
        it, each run's is measured from its trigger times.
    dead_times
        The same by run number, for those that differ.
    site
        Geodetic latitude and longitude (east) in degrees, and the height in metres. Without it,
        the place that the files give their array.
    skip_runs
        Numbers of runs to leave out.
    max_pointing_error_deg
        Time in which the array points further than this from the run's target is not good.
    observatory
        For the header keyword ``TELESCOP``.
    """

    dead_time: _DeadShare | None = None
    dead_times: dict[int, _DeadShare] = Field(default_factory=dict)
    site: (
        tuple[_Latitude, Annotated[float, within(-180, 360)], Annotated[float, within(-500, 7000)]]
        | None
    ) = None
    skip_runs: tuple[int, ...] = ()
    max_pointing_error_deg: Annotated[float, within(0.001, 5)] = 0.1
    observatory: str = "CTAO"


@validated(kw_only=True)
class Source:
    """Where to count events: a place in ICRS, and the radius of the on region."""

    ra_deg: Annotated[float, within(0, 360)]
    dec_deg: _Latitude
    radius_deg: Annotated[float, within(0.01, 1)] = 0.2
