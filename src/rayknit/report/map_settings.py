"""How a report's maps are drawn."""

from typing import Annotated, Literal

from rayknit.core.settings import Positive, validated, within


@validated
class Maps:
    """The maps of a report. They change no p-value.

    Parameters
    ----------
    map_frame
        Their coordinates.
    map_centre
        The longitude of their middle, in degrees. By default, one that cuts no excess in two.
    map_radius
        The radius of the circles for flux and significance, in degrees.
    total_exposure
        In km² sr yr. Without it, fluxes are given relative to their mean.
    """

    map_frame: Literal["galactic", "equatorial"] = "galactic"
    map_centre: Annotated[float, within(-360, 360)] | None = None
    map_radius: Annotated[float, within(1, 90)] = 25.0
    total_exposure: Positive | None = None
