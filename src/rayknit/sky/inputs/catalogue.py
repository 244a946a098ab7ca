"""A catalogue of candidate sources."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import astropy.units as u
import numpy as np

from rayknit.errors import InputError
from rayknit.sky.inputs.catalogue_columns import CatalogueColumns
from rayknit.sky.inputs.tables.headings import parse_heading, parse_unit
from rayknit.sky.inputs.tables.positions import icrs_vectors, read_positions
from rayknit.sky.inputs.tables.table import InputTable, TableLike, read_table

HUBBLE_KM_S_MPC, OMEGA_MATTER = 70.0, 0.3
LOCAL_GROUP_MPC = 0.5
"""The distance of an object that does not recede."""

_LIGHT_KM_S = 299_792.458
# The Sun moves through the Local Group at 316 km/s towards (l, b) = (93°, -4°): Karachentsev and
# Makarov 1996, AJ 111, 794. This is that vector in ICRS.
_SUN_KM_S = np.array([175.58, -121.26, 233.08])

_FRAMES = "cmb|3k|lg|gsr|cos|cosmo|flow"
_KINDS = rf"({_FRAMES}|h|hel|helio|sun|obs|opt|rad|r|spec|sp|phot|ph|best|group|grp|gr|gal)*"
# Headings that only a catalogue has, in lower case and without their units and separators.
_SPELLINGS = {
    "magnitude": r"(app(arent)?)?([ugrizbvjhk]|ks|w[1-4])?(t|c|tc|tot)?mag(nitude)?|"
    r"mag([ugrizbvjhk]|ks)|ks|m?[jhk]t?c|k|kt|kmext",
    "modulus": r"\(?m-m\)?0?|dm|mod0?|distmod|(distance)?modulus",
    "velocity": rf"(cz|v|vel|velocity|h?rv|r(adial|ecession)velocity){_KINDS}(kms)?",
    "redshift": rf"(z|redshift){_KINDS}",
}
# Magnitudes beyond these are absolute ones, or stand for a missing value.
_APPARENT = -2, 40
_HIGHEST_REDSHIFT, _SLOWEST_KM_S = 10, 40
_MISTYPED = re.compile(r"(?!-9+(\.0*)?$).*\d")  # -999 stands for an unknown value.


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Named objects, with ICRS unit vectors `directions` of shape ``(n_objects, 3)``.

    Fluxes and distances are read from `source` when they are asked for, so that they cannot fail
    an analysis that needs neither. Each is None if the table has no column for it.
    """

    names: tuple[str, ...]
    directions: np.ndarray
    source: InputTable | None = None

    def __post_init__(self) -> None:
        if np.shape(self.directions) != (len(self.names), 3):
            raise InputError("A catalogue needs one unit vector for each name.")

    @property
    def flux(self) -> np.ndarray | None:
        """Each object's flux: in Jy or the table's unit, or 10^(-0.4 m) for a magnitude m."""
        return self._fluxes[0]

    @property
    def distance_mpc(self) -> np.ndarray | None:
        """Each object's distance, with NaN where the table gives none.

        It comes from the first of distance, distance modulus, velocity and redshift that its row
        has. The last two give comoving distances, in the frame of the Local Group unless their
        heading names another, such as ``z_cmb``.
        """
        return self._distances[0]

    @property
    def flux_column(self) -> str | None:
        """The heading that `flux` comes from."""
        return self._fluxes[1]

    @property
    def distance_columns(self) -> tuple[str, ...]:
        """The headings that `distance_mpc` comes from."""
        return self._distances[1]

    @cached_property
    def _fluxes(self) -> tuple[np.ndarray | None, str | None]:
        if (source := self.source) is not None:
            for role in _roles(source, ("flux", "magnitude")):
                if found := _one(source, role, partial(_flux, source, role == "magnitude")):
                    return found
        return None, None

    @cached_property
    def _distances(self) -> tuple[np.ndarray | None, tuple[str, ...]]:
        distance, headings = np.full(len(self.names), np.nan), []
        if (source := self.source) is not None:
            readers: dict[str, Callable[[str], np.ndarray]] = {
                "distance": partial(_distance, source),
                "modulus": partial(_from_modulus, source),
                "velocity": partial(_from_velocity, source, self.directions),
                "redshift": partial(_from_redshift, source, self.directions),
            }
            for role in _roles(source, tuple(readers)):
                if np.isnan(distance).any() and (found := _one(source, role, readers[role])):
                    distance = np.where(np.isnan(distance), found[0], distance)
                    headings.append(found[1])
        return distance if headings else None, tuple(headings)

    def __repr__(self) -> str:
        name = "" if self.source is None else f" from {self.source.name}"
        return f"<Catalogue of {len(self.names):,} objects{name}>"


def read_catalogue(
    table_or_path: TableLike | Catalogue, columns: CatalogueColumns | None = None
) -> Catalogue:
    """Read a table with the columns ra and dec, or l and b, in any format of an event list.

    Objects are named by a column such as ``name``, or else by the first column of text, or else
    by their rows. A flux or a magnitude is optional, and so is a distance (Mpc, if it has no
    unit), a distance modulus, a velocity (km/s) or a redshift. `columns` names them where their
    headings do not. A `Catalogue` passes through.
    """
    chosen = (columns or CatalogueColumns()).chosen()
    if isinstance(table_or_path, Catalogue):
        if chosen:
            raise InputError("This catalogue is read already. Give its columns to read_catalogue.")
        return table_or_path
    source = read_table(table_or_path, chosen)
    directions = icrs_vectors(*read_positions(source))
    headings = source.headings_for("name") or [
        heading
        for heading, column in source.table.columns.items()
        if np.ndim(column) == 1 and source.is_text(heading) and _has_no_role(heading)
    ]
    names = source.texts(headings[0]) if headings else [""] * len(directions)
    named = tuple(name or f"row {row}" for name, row in zip(names, source.rows, strict=True))
    return Catalogue(named, directions, source)


def _stem(heading: str) -> str:
    return re.sub(r"(?<=.)[(\[].*|[\s_.]|km/s", "", heading.lower())


def _has_no_role(heading: str) -> bool:
    spelt = (re.fullmatch(pattern, _stem(heading)) for pattern in _SPELLINGS.values())
    return parse_heading(heading).role is None and not any(spelt)


def _roles(source: InputTable, roles: tuple[str, ...]) -> list[str]:
    """Return those of some rival roles that the user chose a column for, or else all."""
    return [role for role in roles if role in source.chosen] or list(roles)


def _headings(source: InputTable, role: str) -> list[str]:
    if role in source.chosen or role not in _SPELLINGS:
        return source.headings_for(role)
    taken = [heading for other in source.chosen for heading in source.headings_for(other)]
    stems = {heading: _stem(heading) for heading in source.table.colnames if heading not in taken}
    found = [heading for heading, stem in stems.items() if re.fullmatch(_SPELLINGS[role], stem)]
    # A bare letter may be a coordinate, or one of several bands.
    others = {"z": ("y", "i"), "v": ("u", "r")}
    return [h for h in found if not set(others.get(stems[h], ())) & set(stems.values())]


def _one(
    source: InputTable, role: str, read: Callable[[str], np.ndarray]
) -> tuple[np.ndarray, str] | None:
    """Read the columns for a role, if there are any, and name the first. Several must agree."""
    if not (headings := _headings(source, role)):
        return None
    first = read(headings[0])
    for other in headings[1:]:
        with suppress(InputError):
            if np.allclose(first, read(other), rtol=0.01, atol=0, equal_nan=True):
                continue
        raise InputError(
            f"{source.name}: the columns {', '.join(map(repr, headings))} could each be the "
            f"{role}, and they differ. Choose one with --{role}-column."
        )
    return first, headings[0]


def _flux(source: InputTable, is_magnitude: bool, heading: str) -> np.ndarray:
    unit = getattr(source.table[heading], "unit", None) or parse_unit(parse_heading(heading).unit)
    values = source.complete(heading)
    if is_magnitude or unit == u.mag:
        source.refuse_rows(
            (values < _APPARENT[0]) | (values > _APPARENT[1]),
            f"{heading!r} is no apparent magnitude. Give those, or fluxes.",
        )
        return 10 ** (-0.4 * values)
    if re.fullmatch(_SPELLINGS["magnitude"], _stem(heading)):
        raise InputError(f"{source.name}: {heading!r} holds magnitudes. Give --magnitude-column.")
    flux = values * (unit or u.one)
    flux = getattr(flux, "physical", flux)  # of a logarithm
    source.refuse_rows(flux.value < 0, f"{heading!r} is negative.")
    return flux.to_value(u.Jy) if flux.unit.is_equivalent(u.Jy) else flux.value


def _where_known(source: InputTable, heading: str) -> np.ndarray:
    """Return a column with NaN for what is empty or a word. A mistyped number is not unknown."""
    values = source.numbers(heading)
    if source.is_text(heading):
        mistyped = [bool(_MISTYPED.match(cell)) for cell in source.texts(heading)]
        source.refuse_rows(
            np.isnan(values) & mistyped,
            f"{heading!r} is no plain number. Correct it, or leave it empty if it is unknown.",
        )
    return values


def _distance(source: InputTable, heading: str) -> np.ndarray:
    unit = source.unit(heading, "Give Mpc.") or u.Mpc
    if not unit.is_equivalent(u.Mpc):
        raise InputError(f"{source.name}: {heading!r} is in {unit}, which is no distance.")
    distance = (_where_known(source, heading) * unit).to_value(u.Mpc)
    source.refuse_rows(distance <= 0, f"{heading!r} is not above zero. Leave unknown ones empty.")
    return distance


def _from_modulus(source: InputTable, heading: str) -> np.ndarray:
    modulus = _where_known(source, heading)
    source.refuse_rows(
        (modulus <= 0) | (modulus > 50),
        f"{heading!r} is no distance modulus. Leave unknown ones empty, or give --distance-column.",
    )
    return 10 ** (modulus / 5 - 5)


def _from_velocity(source: InputTable, directions: np.ndarray, heading: str) -> np.ndarray:
    text = str(getattr(source.table[heading], "unit", None) or parse_heading(heading).unit)
    unit = u.Unit(text.replace("sec", "s").replace("kms", "km/s") or "km/s", parse_strict="silent")
    if not unit.is_equivalent(u.km / u.s):
        raise InputError(f"{source.name}: {heading!r} is in {text!r}, which is no velocity.")
    velocity = _where_known(source, heading) * unit.to(u.km / u.s)
    if 0 < np.nan_to_num(np.abs(velocity)).max() < _SLOWEST_KM_S:
        raise InputError(
            f"{source.name}: {heading!r} stays below {_SLOWEST_KM_S}, so it holds no velocities in "
            "km/s. Rename it, or give --redshift-column or --distance-column."
        )
    return _receding(velocity / _LIGHT_KM_S, directions, heading)


def _from_redshift(source: InputTable, directions: np.ndarray, heading: str) -> np.ndarray:
    redshift = _where_known(source, heading)
    source.refuse_rows(
        (redshift > _HIGHEST_REDSHIFT) | (redshift < -0.01),
        f"{heading!r} is no redshift. Leave unknown ones empty; for km/s give --velocity-column.",
    )
    # Catalogues of active galaxies put 0 for an unknown redshift.
    return _receding(np.where(redshift == 0, np.nan, redshift), directions, heading)


def _receding(redshift: np.ndarray, directions: np.ndarray, heading: str) -> np.ndarray:
    """Return comoving distances in a flat universe, from the table's redshifts."""
    from astropy.cosmology import FlatLambdaCDM  # It is slow to import.

    if not re.search(_FRAMES, _stem(heading)):
        redshift = redshift + directions @ _SUN_KM_S / _LIGHT_KM_S
    universe = FlatLambdaCDM(HUBBLE_KM_S_MPC, OMEGA_MATTER)
    distance = universe.comoving_distance(np.nan_to_num(redshift).clip(0)).to_value(u.Mpc)
    return np.where(np.isnan(redshift), np.nan, distance.clip(LOCAL_GROUP_MPC))
