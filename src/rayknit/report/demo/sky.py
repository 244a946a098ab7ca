"""The sky half of the demonstration."""

from pathlib import Path

from rayknit.report import sky_search
from rayknit.sky.inference.search import SearchResult, search
from rayknit.sky.inference.significance import Precision
from rayknit.sky.inputs.named import NAMED_OBJECTS
from rayknit.sky.simulate.event_table import event_table
from rayknit.sky.simulate.tracked import TrackedSources

FILES = ("simulated.ecsv", *sky_search.FILES)


def write_sky_demo(directory: Path) -> SearchResult:
    """Search 400 simulated events, and write the report.

    Cen A and NGC 253 each send 60 nitrogen and silicon nuclei through the Galactic field.
    """
    scenario = TrackedSources(
        n_events=400,
        n_signal=60,
        sources=("Cen A", "NGC 253"),
        field="uf23-base",
        observatory="auger",
        angular_resolution_deg=1,
        energy_resolution=0.07,
    )
    events = directory / "simulated.ecsv"
    event_table(scenario, seed=1).write(events)
    ra, dec = zip(*NAMED_OBJECTS.values(), strict=True)
    result = search(
        events,
        scenario.observatory,
        seed=1,
        precision=Precision(relative_error=1, smallest_p_value=1e-3, min_skies=3000),
        catalogue={"name": [*NAMED_OBJECTS], "ra": ra, "dec": dec},
    )
    sky_search.write_search(result, directory)
    return result
