"""Open a file in any of the formats that astronomers exchange.

What astropy drops is put back: blank cells are masked, a column's ``meta`` holds its declared
``null`` and its frame. An odd cell fails only a column that is used.
"""

import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from astropy.io import ascii, fits, votable
from astropy.table import Column, MaskedColumn, Table
from astropy.utils.data import get_readable_fileobj

from rayknit.errors import InputError
from rayknit.sky.inputs.tables.delimited import read_delimited
from rayknit.sky.inputs.tables.frames import FRAME_KEYWORDS

MAX_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000
_MOST_OTHER_LINES = 10_000  # of headers and comments
_FORMATS = "CSV, TSV, whitespace, ECSV, FITS, VOTable, IPAC or a CDS or AAS table"
_IPAC_HEADER = re.compile(r"(\\.*\n\s*)*(\|.*\| *\n){1,4}[^|\n]*\d[^|\n]*(\n|$)")
_README_SECTION = r"Byte-by-byte Description.*\s{}\b(?s:.*?------.*?)(?=Byte-by-byte|\Z)"
_COLUMN_KEYS = {"coordsys": "TCTYP", "radesys": "RADE", "equinox": "EQUI", "ucd": "TUCD"}
_VO_WHOLE_NUMBERS = rb"""datatype=.(boolean|bit|unsignedByte|short|int|long)\b."""


def read_file(path: Path, role_of: Callable[[str], str | None]) -> Table:
    """Return the table of a file; of several, the one whose headings `role_of` knows."""
    try:
        with warnings.catch_warnings():
            # astropy remarks on every departure from a standard; a short file is an error.
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", message=".*truncated.*")
            with path.open("rb") as raw, get_readable_fileobj(raw, encoding="binary") as file:
                content = file.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise InputError(f"{path.name} is larger than {MAX_BYTES // 2**20} MB, the limit.")
            if content.startswith(b"SIMPLE  ="):
                primary, *units = fits.open(io.BytesIO(content), lazy_load_hdus=False)
                kinds = fits.BinTableHDU | fits.TableHDU
                tables = [_fits_table(unit, primary) for unit in units if isinstance(unit, kinds)]
            elif b"<VOTABLE" in content[:4096]:
                tables = _vo_tables(content, path.name)
            else:
                text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace").read()
                tables = [_text_table(text, path, role_of)]
    except InputError:
        raise
    except Exception as error:  # astropy's readers raise a dozen kinds for a damaged file
        reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot read {path}: {reason.rstrip('.')}.") from None

    suitable = [t for t in tables if len(list(filter(role_of, t.colnames))) >= 2] or tables[:1]
    if len(suitable) != 1:
        raise InputError(f"{path.name} holds {len(suitable)} tables of this kind; it needs one.")
    return suitable[0]


def refuse_too_many(n_rows: int, name: str) -> None:
    """Refuse a table of more than `MAX_ROWS` rows."""
    if n_rows > MAX_ROWS:
        raise InputError(f"{name} has {n_rows:,} rows; the limit is {MAX_ROWS:,}.")


def _fits_table(unit: fits.BinTableHDU | fits.TableHDU, primary: fits.PrimaryHDU) -> Table:
    """Read a table. astropy takes a blank for zero in text, and misses a scaled null."""
    stored, header, blanks = unit.data.view(np.ndarray), unit.header.copy(), {}
    for n, name in enumerate(stored.dtype.names, 1):
        cells, null = stored[name], str(header.get(f"TNULL{n}", "")).strip()
        if isinstance(unit, fits.TableHDU) and not header[f"TFORM{n}"].startswith("A"):
            is_number = re.compile(rb"[+-]?(\d+\.?\d*|\.\d+)([DEe][+-]?\d+)?").fullmatch
            words = np.char.strip(cells)
            blanks[name] = (words == null.encode()) | [not is_number(word) for word in words]
            cells[blanks[name]], unit.columns[name].null = b"0", None
        elif cells.ndim == 1 and cells.dtype.kind in "iuf" and re.fullmatch(r"-?\d+\.?\d*", null):
            blanks[name] = cells == float(null)
    table = Table.read(unit, character_as_bytes=False).copy()
    for n, name in enumerate(stored.dtype.names, 1):
        if isinstance(table.columns.get(name), Column):
            if name in blanks:
                table[name] = MaskedColumn(table[name], mask=blanks[name])
            table[name].meta.update({k: header.get(f"{v}{n}") for k, v in _COLUMN_KEYS.items()})
            table[name].meta["comments"] = [header.comments[f"TTYPE{n}"], header.get(f"TCOMM{n}")]
    if not any(key.lower() in FRAME_KEYWORDS for key in table.meta):
        table.meta.update(c[:2] for c in primary.header.cards if c[0].lower() in FRAME_KEYWORDS)
    elif equinox := primary.header.get("EQUINOX"):  # It yields to the table's own keywords.
        table.meta["description"] = f"{primary.header.get('RADESYS')} equinox {equinox}"
    return table


def _vo_tables(content: bytes, name: str) -> list[Table]:
    if re.search(rb"<(\w+:)?STREAM[^>]*href", content):
        raise InputError(f"{name} only links to its data. Save it with the rows in the file.")
    try:
        document = votable.parse(io.BytesIO(content), verify="ignore")
    except ValueError:
        if b"TABLEDATA" not in content:
            raise
        # astropy masks an odd cell only among real numbers.
        content = re.sub(_VO_WHOLE_NUMBERS, b'datatype="double"', content)
        document = votable.parse(io.BytesIO(content), verify="ignore")
    systems = {one.ID: f"{one.system} equinox {one.equinox}" for one in document.iter_coosys()}
    tables = []
    for element in document.iter_tables():
        table = element.to_table(use_names_over_ids=True)
        groups = {getattr(e, "ref", None): g.ref for g in element.groups for e in g.entries}
        refs = [field.ref or groups.get(field.ID) for field in element.fields]
        for column, ref in zip(table.itercols(), refs, strict=True):
            column.meta["frame"] = systems.get(ref, "")
        table.meta.update({param.name: param.value for param in element.params})
        if unclaimed := [text for ref, text in systems.items() if ref not in refs]:
            table.meta["coosys"] = " ".join(unclaimed)
        tables.append(table)
    return tables


def _text_table(text: str, path: Path, role_of: Callable[[str], str | None]) -> Table:
    if "\0" in text:
        raise InputError(f"{path.name} is not UTF-8 text or FITS. Save it as {_FORMATS}.")
    if not text.strip():
        raise InputError(f"{path.name} is empty.")
    if (n_lines := text.count("\n")) > MAX_ROWS + _MOST_OTHER_LINES:
        refuse_too_many(n_lines, path.name)
    if text.lstrip().startswith("# %ECSV"):
        return _typed_table(ascii.Ecsv(), text)
    if _IPAC_HEADER.match(text.lstrip()):
        # A sign may stand under the bar.
        return _typed_table(ascii.Ipac(definition="right"), text.lstrip())
    readme = path.with_name("ReadMe")
    if readme.is_file():
        section = _README_SECTION.format(re.escape(path.name))
        if described := re.search(section, readme.read_text("utf-8", "replace")):
            text = f"{described[0]}\n------\n{text}"
    if re.search(r"^Byte-by-byte Description", text, re.MULTILINE | re.IGNORECASE):
        table = _typed_table(ascii.Cds(), text)
        top = text.rstrip().splitlines()[: -len(table)]
        table.meta["comments"] = [line for line in top if not line.lstrip()[:1].isdigit()]
        return table
    return read_delimited(text, path.name, role_of)


def _typed_table(reader: ascii.BaseReader, text: str) -> Table:
    """Read a format that declares its columns' types, and keep as text those that break them."""
    to_table = reader.outputter

    def leniently(columns: list[ascii.Column], meta: dict) -> Table:
        try:
            return to_table(columns, meta)
        except ValueError:
            odd = next((column for column in columns if not hasattr(column, "data")), None)
            if odd is None or odd.dtype == "str":
                raise
            odd.type, odd.dtype, odd.shape, odd.subtype = ascii.NoType, "str", [], None
            return leniently(columns, meta)

    reader.outputter, reader.data.fill_values = leniently, [("", "0")]
    table = reader.read(text.rstrip().splitlines())
    for null, _, heading in reader.data.fill_values[1:]:
        table[heading].meta["null"] = null
    return table
