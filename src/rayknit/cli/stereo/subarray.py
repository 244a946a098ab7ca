"""The options that choose telescopes."""

from typing import Annotated

from cyclopts import Parameter

Telescopes = Annotated[
    list[str] | None,
    Parameter(
        help="The ids of the telescopes that take part, as in 1-4,19. Default: all; in apply, "
        "those that train was given.",
        consume_multiple=True,
        negative=(),
    ),
]
MinTelescopes = Annotated[
    int | None,
    Parameter(
        help="The number of good images that an event needs. Default: the number that train was "
        "given, or else two, and one for a single telescope."
    ),
]
Efficiency = Annotated[
    list[str] | None,
    Parameter(
        help="The light that the telescopes collect, as a share of the simulation's: 0.9 for all, "
        "1-4=0.8 for some, or both.",
        consume_multiple=True,
        negative=(),
    ),
]
