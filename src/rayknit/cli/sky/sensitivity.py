"""`rayknit sky sensitivity`."""

from typing import Any

from rayknit.cli import options
from rayknit.cli.options import Several
from rayknit.cli.sky.scenarios import scenario_from
from rayknit.core.settings import changes_from
from rayknit.errors import InputError

_N_SIGNAL = (6, 8, 10, 12, 14, 17, 20, 24, 28, 32)
_N_TRACKED = (8, 12, 18, 25, 32, 40, 50, 62, 76, 95)


def sensitivity(
    *,
    observatory: Several[str],
    out: options.OutDirectory,
    model: Several[str] = ("default",),
    n_events: Several[int] = (),
    composition: Several[str] = (),
    field: Several[str] = (),
    source: options.SourcePlaces = (),
    n_sources: int | None = None,
    brightness: options.Brightness = (),
    n_signal: Several[int] = (),
    density: Several[float] = (),
    min_energy: float | None = None,
    sigma: Several[float] = (3, 5),
    n_skies: int = 1000,
    precision: float = 0.25,
    settings: options.SettingsFile = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Find the signal at which each test sees the median sky, and how well it names members.

    Several values of --observatory, --n-events, --composition or --field give several curves;
    the first values of each go together, then the second ones, and so on.

    Parameters
    ----------
    observatory
        As for sky search.
    model
        Models and classical tests, as for sky search; "default" by default.
    n_events
        Events in a sky; 1000 by default.
    composition
        As for sky simulate.
    field
        The Galactic field: jf12, uf23-base, ...; all, for each in turn; or paper, for a population.
    n_sources
        The number of sources in each sky, as for sky simulate.
    n_signal
        The numbers of events from each source to scan; by default ten from 6 to 32, or from 8 to
        95 in a tracked field.
    density
        Scan these densities of a population, per cubic Mpc, in place of one source.
    min_energy
        The threshold in EeV; 40 by default.
    sigma
        The significances to find; 3 and 5 by default.
    n_skies
        Signal skies at each point.
    precision
        The relative error of the null's tail at the highest significance.
    """
    from rayknit import sky
    from rayknit.output import new_directory
    from rayknit.report.sky_sensitivity import FILES, write_sensitivity

    given: dict[str, Any] = {
        "observatory": observatory,
        "n_events": n_events,
        "composition": composition,
        "field": field,
    }
    n_cases = max(map(len, given.values()))
    if any(len(values) not in (0, 1, n_cases) for values in given.values()):
        raise InputError(f"Each option that defines the curves needs one value, or {n_cases}.")
    if density and (n_signal or composition):
        raise InputError("--n-signal and --composition describe one source; --density, many.")
    if not (density or n_signal) and {"density", "n_signal"} & changes_from(settings, {}).keys():
        raise InputError(f"Give the values to scan as --n-signal or --density, not in {settings}.")
    parameter, scanned = ("density", density) if density else ("n_signal", n_signal)
    shared: dict[str, Any] = {"sources": source or None, "n_sources": n_sources}
    shared |= {"brightness": brightness or None, parameter: scanned[0] if scanned else 0}
    cases = {}
    for index in range(n_cases):
        case = {name: values[index % len(values)] for name, values in given.items() if values}
        words = (f"{value} events" if name == "n_events" else value for name, value in case.items())
        cases[", ".join(words)] = scenario_from(settings, case | shared, min_energy)
    is_tracked = any(isinstance(case, sky.TrackedSources) for case in cases.values())
    scanned = scanned or (_N_TRACKED if is_tracked else _N_SIGNAL)
    inputs = [*observatory, *model, settings]
    with new_directory(out, overwrite=overwrite, inputs=inputs, writes=FILES) as directory:
        result = sky.sensitivity(
            cases,
            parameter,
            scanned,
            model,
            sigmas=sigma,
            n_skies=n_skies,
            members=not density,
            precision=sky.Precision(precision),
            seed=seed,
            device=device,
            scheduler=scheduler,
        )
        write_sensitivity(result, directory)
    print(result)
    print(f"Report: {out / 'report.html'}")
