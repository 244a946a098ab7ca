"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, TypeVar

from cyclopts import Parameter

from rayknit.report.map_settings import Maps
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
Observatory = Annotated[
    str,
    Parameter(
        help="auger, auger-vertical, ta, agasa or uniform; a site as LATITUDE:MAX_ZENITH or "
        "LATITUDE:MIN_ZENITH:MAX_ZENITH in degrees (--observatory=-35.2:60); or a file with "
        "exposure against declination.",
        allow_leading_hyphen=True,
    ),
]
MinEnergy = Annotated[float, Parameter(help="Keep events at or above this energy, in EeV.")]
SkyPreset = Annotated[
    str, Parameter(help="The network and its skies: default, population, paper-gcn or paper-dgcnn.")
]
TrainedObservatory = Annotated[
    str | None,
    Parameter(help="Train for this exposure alone; as for sky search.", allow_leading_hyphen=True),
]
Nuclei = Annotated[
    str | None,
    Parameter(help="The source's nuclei: proton, helium (by default), nitrogen, mixed or light."),
]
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
        help="The network and its recipe: default, paper or paper-released. Without it, that of "
        "the settings file."
    ),
]
SeedOverFile = Annotated[int | None, Parameter(help="The same seed gives the same result.")]
