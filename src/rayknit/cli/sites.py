"""The options that say what recorded each event list."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from rayknit.errors import InputError
from rayknit.sky.inputs.columns import Columns

OBSERVATORY_HELP = (
    "auger, auger-vertical, ta, agasa or uniform; a site as LATITUDE:MAX_ZENITH or "
    "LATITUDE:MIN_ZENITH:MAX_ZENITH in degrees (--observatory=-35.2:60); or a file with "
    "exposure against declination."
)
_ForEach = Annotated[tuple[float, ...], Parameter(consume_multiple=True, show_default=False)]


@dataclass(frozen=True)
class SiteOptions:
    """Each option has a value for each event list, in the lists' order.

    Parameters
    ----------
    weight
        Each list's integrated exposure, in one unit. It lets fluxes be compared.
    energy_scale
        For each list, the factor that puts its energies on the common scale.
    energy_power
        For each list, the exponent in E' = 10 EeV x scale x (E / 10 EeV)^power.
    angular_resolution
        For each list, the width per axis in degrees, in place of the observatory's own.
    energy_resolution
        For each list, the width of ln E, in place of the observatory's own.
    """

    observatory: Annotated[
        list[str],
        Parameter(
            help=f"{OBSERVATORY_HELP} Repeat the option for each list.",
            metavar="NAME",
            allow_leading_hyphen=True,
        ),
    ]
    weight: _ForEach = ()
    energy_scale: _ForEach = ()
    energy_power: _ForEach = ()
    angular_resolution: _ForEach = ()
    energy_resolution: _ForEach = ()

    def lists(self, events: Sequence[Path], columns: Columns | None) -> tuple[Any, Any, Any]:
        """Return the tables, observatories and columns as an analysis takes them."""
        from rayknit.sky.inputs import get_observatory

        given = {name: values for name, values in vars(self).items() if values}
        for name, values in given.items():
            if len(values) != len(events):
                how = "anew" if name == "observatory" else "with a value"
                raise InputError(
                    f"Give --{name.replace('_', '-')} {how} for each event list, in their order. "
                    f"It has {', '.join(map(str, values))} for {', '.join(map(str, events))}."
                )
        sites: list[Any] = []
        for index, observatory in enumerate(given.pop("observatory")):
            changes = {name: values[index] for name, values in given.items()}
            if "angular_resolution" in changes:
                changes["angular_resolution_deg"] = changes.pop("angular_resolution")
            sites.append(get_observatory(observatory, **changes) if changes else observatory)
        if len(events) == 1:
            return events[0], sites[0], columns
        return list(events), sites, columns and _for_each(columns, len(events))


def _for_each(columns: Columns, n_lists: int) -> list[Columns]:
    """Give each list its own part of a value such as ``E,energy``. An empty part says nothing."""
    parts = {key: text.split(",") for key, text in vars(columns).items() if text}
    own = {key: texts for key, texts in parts.items() if len(texts) == n_lists}
    return [
        replace(columns, **{key: texts[index].strip() or None for key, texts in own.items()})
        for index in range(n_lists)
    ]
