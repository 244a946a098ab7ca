"""`rayknit sky simulate`."""

import logging

from rayknit.cli import options
from rayknit.cli.sky.scenarios import scenario_from
from rayknit.core.settings import changes_from
from rayknit.errors import InputError

log = logging.getLogger(__name__)

_OF_THE_SOURCE = (
    "composition coherent turbulent angular_resolution_deg energy_resolution sources n_sources "
    "brightness field field_strength smearing_deg"
)


def simulate(
    *,
    observatory: options.Observatory,
    out: options.OutFile,
    n_events: int | None = None,
    min_energy: float | None = None,
    n_signal: int | None = None,
    composition: options.Nuclei = None,
    source: options.SourcePlaces = (),
    n_sources: int | None = None,
    brightness: options.Brightness = (),
    coherent: float | None = None,
    turbulent: float | None = None,
    density: float | None = None,
    field: str | None = None,
    settings: options.SettingsFile = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Simulate an event list with a few sources, or with a population of them.

    With --field, --source or --n-sources the events are tracked through a Galactic field. Without
    these, one source gives the straight track of Bister et al.

    Parameters
    ----------
    out
        The ECSV file to write.
    n_events
        Events in all; 1000 by default.
    min_energy
        The threshold in EeV; 40 by default.
    n_signal
        Events from each source; 18 by default, or 60 in a tracked field. 0 gives an isotropic sky.
    n_sources
        The number of sources. Those that --source does not name lie at random.
    coherent
        A straight track's deflection D in rad EV; by default JF12's in a random direction.
    turbulent
        Its scatter T in rad EV; by default JF12's in that direction.
    density
        Simulate a population with this many sources per cubic Mpc.
    field
        The Galactic field: jf12, uf23-base, ...; all, for one of them that the seed picks; or
        paper, for a population.
    """
    from rayknit.output import new_file
    from rayknit.sky.simulate.event_table import event_table

    changes = {
        "observatory": observatory,
        "n_events": n_events,
        "n_signal": n_signal,
        "composition": composition,
        "sources": source or None,
        "n_sources": n_sources,
        "brightness": brightness or None,
        "coherent": coherent,
        "turbulent": turbulent,
        "density": density,
        "field": field,
    }
    scenario = scenario_from(settings, changes, min_energy)
    inputs = [settings, observatory]
    with new_file(out, overwrite=overwrite, inputs=inputs) as draft:
        if not out.endswith(".ecsv"):
            raise InputError(f"The list is written as ECSV, so name it {draft.stem}.ecsv.")
        table = event_table(scenario, seed)
        table.write(draft, format="ascii.ecsv")
    idle = [name for name in _OF_THE_SOURCE.split() if name in changes_from(settings, changes)]
    if idle and getattr(scenario, "n_signal", None) == 0:
        log.warning(f"No event is from the source, so nothing depends on {', '.join(idle)}.")
    print(f"{out}: {len(table)} events")
