"""From options and settings files to what the sky commands simulate. Options win."""

from pathlib import Path
from typing import Any

from rayknit.core.settings import changes_from, updated
from rayknit.errors import InputError

_OF_TRACKED_SOURCES = {"field", "sources", "n_sources", "brightness"}


def scenario_from(settings: Path | None, options: dict[str, Any], min_energy: float | None) -> Any:
    """Return a population, sources in a tracked field, or the paper's single source."""
    from rayknit.sky import Population, SingleSource, TrackedSources

    changes, threshold = changes_from(settings, options), {"min_energy_eev": min_energy}
    base: Any = TrackedSources if changes.keys() & _OF_TRACKED_SOURCES else SingleSource
    base = Population if "density" in changes else base
    for other in (SingleSource, Population, TrackedSources):
        for name in changes.keys() & other.__annotations__.keys() - base.__annotations__.keys():
            raise InputError(
                f"Unknown setting '{name}' of a {base.__name__}: it is one of a {other.__name__}. "
                "--density gives a Population; --field, --source or --n-sources give "
                "TrackedSources; and without these it is a SingleSource on a straight track."
            )
    if min_energy is not None and base is Population:
        changes |= threshold
    if min_energy is not None and (base is not Population or "spectrum" in changes):
        changes = _with_nested(changes, "spectrum", threshold)
    return updated(base(), changes)


def recipe_changes(
    settings: Path | None, options: dict[str, Any], steps: int | None
) -> dict[str, Any]:
    """Return the changes to a training preset."""
    changes = changes_from(settings, options)
    return changes if steps is None else _with_nested(changes, "optimisation", {"steps": steps})


def _with_nested(changes: dict[str, Any], table: str, values: dict[str, Any]) -> dict[str, Any]:
    """Add values to a table. Anything else in its place is left for the settings to refuse."""
    given = changes.get(table, {})
    return changes | {table: given | values if isinstance(given, dict) else given}
