"""What a user says about a catalogue whose header does not say it."""

from rayknit.core.settings import validated
from rayknit.errors import InputError


@validated
class CatalogueColumns:
    """The columns of a catalogue. What is left at None is taken from the file.

    Parameters
    ----------
    flux_column
        The catalogue's column of fluxes, in any unit.
    magnitude_column
        Its column of apparent magnitudes, in place of fluxes.
    distance_column
        Its column of distances; in Mpc, if the file names no unit.
    modulus_column
        Its column of distance moduli.
    velocity_column
        Its column of velocities cz; in km/s, if the file names no unit.
    redshift_column
        Its column of redshifts.
    """

    flux_column: str | None = None
    magnitude_column: str | None = None
    distance_column: str | None = None
    modulus_column: str | None = None
    velocity_column: str | None = None
    redshift_column: str | None = None

    def __post_init__(self) -> None:
        if self.flux_column and self.magnitude_column:
            raise InputError("Name a column of fluxes or one of magnitudes, not both.")
        if len(set(self.chosen().values())) < len(self.chosen()):
            raise InputError(f"One column is named for two quantities: {self.chosen()}.")

    def chosen(self) -> dict[str, str]:
        """Return the column names that were given, by role: ``{"flux": "S1400"}``."""
        return {key.removesuffix("_column"): name for key, name in vars(self).items() if name}
