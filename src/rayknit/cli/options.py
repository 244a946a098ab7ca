"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from cyclopts import Parameter

from rayknit.cli.sites import OBSERVATORY_HELP, SiteOptions
from rayknit.errors import InputError
from rayknit.report.map_settings import Maps
from rayknit.sky.inputs.catalogue_columns import CatalogueColumns
from rayknit.sky.inputs.columns import Columns

Item = TypeVar("Item")
Several = Annotated[tuple[Item, ...], Parameter(consume_multiple=True, show_default=False)]

OutDirectory = Annotated[Path, Parameter(help="The directory to write.")]
# Text, since a path forgets its closing slash.
OutFile = Annotated[str, Parameter(help="The file to write.")]
Overwrite = Annotated[bool, Parameter(help="Replace existing output.", negative=())]
Seed = Annotated[int, Parameter(help="The same seed gives the same result.")]
Device = Annotated[str, Parameter(help="cpu, cuda or cuda:N; auto takes the GPU if there is one.")]
Scheduler = Annotated[
    str | None, Parameter(help="A Dask scheduler's address. Without it the local cores are used.")
]
SettingsFile = Annotated[Path | None, Parameter(help="A TOML file with changes to the settings.")]
Observatory = Annotated[str, Parameter(help=OBSERVATORY_HELP, allow_leading_hyphen=True)]
EventLists = Annotated[
    list[Path],
    Parameter(help="A table with ra and dec, or l and b, and energy; or one for each observatory."),
]
Sites = Annotated[SiteOptions, Parameter(name="*", group="Observatories")]
Threshold = Annotated[
    float | None, Parameter(help="Keep events at or above this energy, in EeV; by default 40.")
]
ScanEnergy = Annotated[
    tuple[float, float] | None,
    Parameter(help="LOW HIGH: scan the threshold, in EeV. The p-value allows for the scan."),
]
EnergyStep = Annotated[
    float | None,
    Parameter(
        help="The step of that scan. By default 1 EeV, or for a network thresholds that halve the "
        "list."
    ),
]
NullKind = Annotated[
    Literal["isotropic", "scrambled", "dipole"] | None,
    Parameter(
        help="Skies without a pattern: isotropic (by default); scrambled in right ascension, which "
        "needs no exact exposure; or with the list's own dipole."
    ),
]
GivenDipole = Annotated[
    tuple[float, float, float] | None,
    Parameter(help="AMPLITUDE RA DEC: null skies have this dipole, as in 0.07 97 -38."),
]
MinEnergy = Annotated[float, Parameter(help="Keep events at or above this energy, in EeV.")]
SkyPreset = Annotated[
    str, Parameter(help="The recipe: default, tracks, population, paper-gcn, paper-dgcnn.")
]
TrainedObservatory = Annotated[
    str | None,
    Parameter(help="Train for this exposure alone; as for sky search.", allow_leading_hyphen=True),
]
Nuclei = Annotated[
    str | None,
    Parameter(
        help="The source's nuclei: an element up to iron, by name, symbol or charge; shares, as in "
        "N:0.7,Si:0.3; mixed or light; or, in a tracked field, heavy. By default helium, or heavy."
    ),
]
CatalogueFileColumns = Annotated[CatalogueColumns | None, Parameter(name="*", group="Catalogue")]
SourcePlaces = Annotated[
    Several[str],
    Parameter(help='Where the sources lie: names such as "Cen A", or RA,DEC in degrees.'),
]
Brightness = Annotated[Several[float], Parameter(help="A factor on --n-signal for each source.")]
ListColumns = Annotated[Columns | None, Parameter(name="*", group="Columns")]
MapOptions = Annotated[Maps | None, Parameter(name="*", group="Maps")]

AllowMismatch = Annotated[
    bool,
    Parameter(
        help="Go on with a pointing, a site or images that do not fit the model's training. The "
        "results may be wrong, and the output records it.",
        negative=(),
    ),
]
Gammas = Annotated[
    list[Path],
    Parameter(help="ctapipe files of simulated diffuse gamma rays.", consume_multiple=True),
]
Protons = Annotated[
    list[Path], Parameter(help="ctapipe files of simulated protons.", consume_multiple=True)
]
StereoPreset = Annotated[
    str | None,
    Parameter(
        help="The network and its recipe: default, pixels, paper or paper-released. Without it, "
        "that of the settings file."
    ),
]
SeedOverFile = Annotated[int | None, Parameter(help="The same seed gives the same result.")]


def scan_of(ends: tuple[float, float] | None, step: float | None) -> Any:
    """Return the `scan_energy` of an analysis from --scan-energy and --energy-step."""
    from rayknit import sky

    if step is not None and ends is None:
        raise InputError("--energy-step is the step of --scan-energy, which is not given.")
    return ends and sky.EnergyScan(*ends, step)


def null_of(kind: str | None, dipole: tuple[float, float, float] | None) -> Any:
    """Return the `null` of an analysis from --null and --dipole."""
    from rayknit import sky

    if dipole is not None and kind not in (None, "dipole"):
        raise InputError(f"Null skies cannot be {kind} and have a --dipole. Give one of the two.")
    return (kind or "isotropic") if dipole is None else sky.Dipole(*dipole)
