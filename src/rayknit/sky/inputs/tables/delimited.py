"""Find the header and the rows of delimited text, among titles and comments."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice, takewhile

import astropy.units as u
import numpy as np
from astropy.io import ascii
from astropy.table import Table

from rayknit.errors import InputError
from rayknit.sky.inputs.tables.headings import parse_heading, parse_unit

_DELIMITERS = "\t;|, "
_MAX_PREAMBLE_LINES = 2000
_TOP_LINES = 2 * _MAX_PREAMBLE_LINES  # They settle the header, the delimiter and the types.
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?|\d+[:hd]\d\d[:m][\d.]+s?)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_THOUSANDS_WITH_POINT = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_BLANK_OR_RULE = re.compile(r'[# ]*[-=_`\s,;|:+"]*')
# A spreadsheet's "#N/A" is a missing value, and its row must not vanish.
_COMMENT = re.compile(r'\s*"?(%|#(?!N/A|[A-Z/0]+[!?]))')
# Whole cells, each ended by the delimiter d, and then one whose quote is never closed.
_OPEN_QUOTE = r'(?: *+(?:"(?:[^"]|"")*+"|(?!"))[^{d}]*+[{d}])*+ *"(?:[^"]|"")*+'
_WORD_WITH_UNIT = re.compile(
    r'(?<=")[^"\s][^"]*(?=")|[^"\s]+(?:\s+(?:[(\[].*?[)\]]|/ *\S+|deg\b))*'
)
_LABEL = re.compile(r"^[#% ]*((columns?|fields|units): *)?", re.IGNORECASE)


def read_delimited(text: str, name: str, role_of: Callable[[str], str | None]) -> Table:
    """Return the table in `text`, with the ``comments`` and the rows' ``__lines__`` in its meta.

    `role_of` tells the headings that mark the header. `name` is for messages.
    """
    *top, rest = text.split("\n", _TOP_LINES)
    if len(top) == _TOP_LINES and rest.strip():
        # Reading line by line is ten times slower, and is needed only if some line is odd.
        with suppress(InputError, ValueError):
            return _with_plain_rows(*_read_lines("\n".join(top), name, role_of), rest)
    return _read_lines(text, name, role_of)[0]


def _with_plain_rows(top: Table, delimiter: str, rest: str) -> Table:
    """Continue a table of numbers. Raises ValueError unless each line is a row just like its."""
    lines = rest.rstrip().split("\n")
    if top.has_masked_values or any(one.dtype.kind not in "if" for one in top.itercols()):
        raise ValueError("not only numbers")
    # Older versions of NumPy only warn of a fraction in a column of whole numbers, and cut it off.
    with warnings.catch_warnings(action="error", category=DeprecationWarning):
        rows = np.loadtxt(lines, top.dtype, None, delimiter.strip(" ") or None, ndmin=1)
    if len(rows) < len(lines):
        raise ValueError("empty lines")
    units = {name: column.unit for name, column in top.columns.items()}
    numbers = np.append(top.meta["__lines__"], _TOP_LINES + 1 + np.arange(len(rows)))
    meta = top.meta | {"__lines__": numbers}
    return Table(np.append(top.as_array(), rows), units=units, meta=meta)


def _read_lines(text: str, name: str, role_of: Callable[[str], str | None]) -> tuple[Table, str]:
    """Return the table and its delimiter."""
    # Word processors and web pages put these in place of a minus sign and a space.
    text = re.sub("[\u2212\u2013]", "-", text).replace("\xa0", " ").replace("\ufeff", "")
    numbered = enumerate(text.split("\n"), 1)
    lines = {n: line for n, line in numbered if not _BLANK_OR_RULE.fullmatch(line)}
    header, delimiter, headings = _named_header(lines, role_of) or _other_header(lines, role_of)
    if not headings:
        raise InputError(f"{name} holds no table: no line has two or more numbers in columns.")
    for n in takewhile(lambda n: n < header, lines):
        if _is_row(lines[n], delimiter) and _fits(lines[n], delimiter, headings):
            raise InputError(
                f"{name}, line {n}: a row of values above the header. Move the header to the "
                "top, or start the line with #."
            )
    units = _units(lines, header, delimiter, len(headings), name)

    # The header and the units come again where two files were joined.
    words = (["", *map(re.escape, filter(None, cells)), ""] for cells in (headings, units))
    is_top = re.compile("|".join(r'[\s",;|]*'.join(line) for line in words)).fullmatch
    rows = {n: _tidy(row, delimiter) for n, row in _below(lines, header) if not is_top(row)}
    if not rows:
        raise InputError(f"{name} has a header and no rows.")
    table = _read_rows(rows, delimiter, len(headings), name)
    table = Table(list(table.itercols()), names=_distinct(headings), copy=False)
    for column, cell in zip(table.itercols(), units, strict=False):
        if cell.strip("-_ ()[]") not in ("", "J2000", "B1950"):
            column.unit = parse_unit(cell) or u.UnrecognizedUnit(cell)
    comments = [line for n, line in lines.items() if n not in rows and n != header]
    comments += lines.get(header, "").split(" # ")[1:]
    table.meta.update(comments=comments, __lines__=np.array(list(rows)))
    return table, delimiter


def with_decimal_points(cells: list[str]) -> list[str]:
    """Replace decimal commas, unless they may part thousands, as in 1,500 beside 900."""
    is_ambiguous = all(_THOUSANDS.fullmatch(cell) for cell in cells if "," in cell) and any(
        "," not in cell and cell.strip("0") for cell in cells
    )
    return cells if is_ambiguous else [cell.replace(",", ".") for cell in cells]


def _read_rows(rows: dict[int, str], delimiter: str, n_columns: int, name: str) -> Table:
    """Have astropy split the rows, which are keyed by their line numbers."""

    def without_surplus(cells: list[str], _: int) -> list[str]:
        if len(cells) > n_columns and not "".join(cells[n_columns:]).partition("#")[0]:
            return cells[:n_columns]
        cure = "Name every column, and put text that holds a delimiter in double quotes."
        if len(cells) < n_columns:
            cure = "Complete the row, or start the line with # if it is not one."
        elif delimiter == ",":
            cure = "Decimal commas need semicolons between the columns."
        n = list(rows)[len(reader.cols[0].str_vals)]
        raise InputError(
            f"{name}, line {n}: the header has {n_columns} columns and this line has "
            f"{len(cells)}: {rows[n].strip()[:80]!r}. {cure}"
        )

    commas = (lambda cells: np.array(with_decimal_points(cells), float), ascii.FloatType)
    kinds = {"*": [*map(ascii.convert_numpy, (int, float)), commas, ascii.convert_numpy(str)]}
    reader = ascii.get_reader(
        ascii.Basic, delimiter=delimiter, comment=None, converters=kinds, fill_values=("", "0")
    )
    reader.data.splitter.process_line = None  # It would strip a leading tab.
    reader.inconsistent_handler = without_surplus
    table = reader.read([delimiter.join(map(str, range(n_columns))), *rows.values()])
    if len(table) < len(rows):
        raise InputError(f"{name} has a quoted cell that does not end on its line.")
    pairs = zip(table.itercols(), reader.cols, strict=True)
    floats = [(column, read.str_vals) for column, read in pairs if column.dtype.kind == "f"]
    if any("," in "".join(cells) for _, cells in floats):
        for column, cells in floats:
            pointed = [cell for cell in cells if "." in cell]
            if pointed and all(map(_THOUSANDS_WITH_POINT.fullmatch, pointed)):
                column.meta["may_be_thousands"] = pointed[0]
    return table


def _named_header(
    lines: dict[int, str], role_of: Callable[[str], str | None]
) -> tuple[int, str, list[str]] | None:
    """Find a header with two known headings: its line number, the delimiter and the headings."""
    best, best_rank = None, (False, 0, False, 0)
    for n, line in islice(lines.items(), _MAX_PREAMBLE_LINES):
        if best and _is_row(line, best[1]):
            break
        readings = [(delimiter, _headings(line, delimiter)) for delimiter in _DELIMITERS]
        if any(map(_is_only_a_unit, readings[-1][1])):
            readings.pop()  # Even if the rows have a cell to spare for it.
        # In the last reading, "RA (deg)" is one heading.
        readings += [(" ", _WORD_WITH_UNIT.findall(_LABEL.sub("", line).partition(" # ")[0]))]
        for delimiter, headings in readings:
            n_known = len(set(map(role_of, headings)) - {None})
            if n_known >= 2:
                below = islice(_below(lines, n), 3)
                fits = any(_fits(row, delimiter, headings) for _, row in below)
                # Of two lines that serve equally, the lower is the header and the upper a title.
                rank = (fits, n_known, not _COMMENT.match(line), n)
                is_repeat = best and (*best[1:], *best_rank[:3]) == (delimiter, headings, *rank[:3])
                if rank > best_rank and not is_repeat:
                    best, best_rank = (n, delimiter, headings), rank
    return best


def _is_only_a_unit(word: str) -> bool:
    """Tell a part of the heading before it, such as (deg) or [10^19, from a column (m-M)."""
    if not word.startswith(("(", "[")):
        return word in ("deg", "/")
    is_unit = not isinstance(u.Unit(word[1:-1], parse_strict="silent"), u.UnrecognizedUnit)
    return is_unit or word[-1] not in ")]" or bool(parse_unit(word) or parse_heading(word).frame)


def _other_header(
    lines: dict[int, str], role_of: Callable[[str], str | None]
) -> tuple[int, str, list[str]]:
    """Find a line with a word for each cell of the first row, or else leave the columns unnamed."""
    top = list(islice(lines, _MAX_PREAMBLE_LINES))
    starts = ((n, d) for n in top for d in _DELIMITERS if _is_row(lines[n], d))
    first, delimiter = next(starts, (0, " "))
    unnamed = [""] * len(_headings(lines.get(first, ""), delimiter))
    rows = (n for n in top if _is_row(lines[n], delimiter, share=0))
    first = next((n for n in rows if len(_headings(lines[n], delimiter)) == len(unnamed)), first)
    best, best_rank = (first - 1, delimiter, unnamed), (False,) * 4
    legend: set[str] = set()  # The lines that explain a header begin with its headings.
    for n in reversed([n for n in top if n < first]):
        headings, is_adjacent = _headings(lines[n], delimiter), not legend
        is_plain = is_adjacent and not _COMMENT.match(lines[n])
        is_known = len(headings) > 2 and any(map(role_of, headings))
        rank = (is_plain, not legend.isdisjoint(headings), is_known, is_adjacent)
        if len(headings) == len(unnamed) and rank > best_rank:
            best, best_rank = (n, delimiter, headings), rank
        legend.add(re.split(r"[\s:=,]", lines[n].lstrip("#% "))[0])
    return best


def _units(lines: dict[int, str], header: int, delimiter: str, width: int, name: str) -> list[str]:
    """Find the line of units under the header. A comment is one only if it holds little else."""
    for n in (n for n in lines if n > header):
        cells, is_comment = _headings(lines[n], delimiter), _COMMENT.match(lines[n])
        units = set(map(parse_unit, cells)) - {None}
        n_words = sum(not parse_unit(cell) and cell[:1] not in "-_([" for cell in cells)
        is_prose = is_comment and n_words > (width / 2 if len(cells) == width else 0)
        if units and not is_prose and not any(map(_NUMBER.fullmatch, cells)):
            if len(cells) == width or not (is_comment or delimiter == " "):
                return cells
            if not (is_comment and units <= {u.deg, u.EeV}):
                raise InputError(
                    f"{name}, line {n}: {len(cells)} units for {width} columns. Give each column "
                    "one, or remove the line."
                )
        if not is_comment:
            break
    return []


def _below(lines: dict[int, str], header: int) -> Iterator[tuple[int, str]]:
    return ((n, line) for n, line in lines.items() if n > header and not _COMMENT.match(line))


def _tidy(line: str, delimiter: str) -> str:
    """Drop a comment after the values, and keep an open quote from swallowing further rows."""
    if delimiter == " ":
        line = " ".join(line.partition(" # ")[0].split())
    elif " # " in line:
        line = re.sub(r"(?<=\d) +# .*", "", line)
    if '"' not in line or not re.fullmatch(_OPEN_QUOTE.format(d=delimiter), line):
        return line
    return "'".join(line.rsplit('"', 1)) if delimiter == " " else line + '"'


def _cells(line: str, delimiter: str) -> list[str]:
    splitter = ascii.DefaultSplitter()
    splitter.delimiter, splitter.process_line = delimiter, None
    return next(splitter([_tidy(line, delimiter)]))


def _headings(line: str, delimiter: str) -> list[str]:
    cells = _cells(_LABEL.sub("", line), delimiter)
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _fits(line: str, delimiter: str, headings: list[str]) -> bool:
    cells = _cells(line, delimiter)
    return len(cells) >= len(headings) and not any(cells[len(headings) :])


def _is_row(line: str, delimiter: str, share: float = 0.5) -> bool:
    """Tell whether a line is mostly numbers, as a title with a year or two in it is not."""
    cells = list(filter(None, _cells(line, delimiter)))
    n_numbers = sum(_NUMBER.fullmatch(cell) is not None for cell in cells)
    return not _COMMENT.match(line) and n_numbers >= 2 and n_numbers > share * len(cells)


def _distinct(headings: list[str]) -> list[str]:
    """Number the unnamed columns, and mark a repeated heading so that it keeps its role."""
    names: list[str] = []
    for position, heading in enumerate(headings, 1):
        name = heading or f"col{position}"
        while name in names:
            name += "_"
        names.append(name)
    return names
