"""ctapipe's HDF5 tables, read and written with h5py, which never unpickles anything."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import h5py
import hdf5plugin
import numpy as np

from rayknit.errors import InputError
from rayknit.output import PathLike

SECONDS_A_DAY = 86400
UNIX_EPOCH_MJD = 40587
_CHUNK_BYTES = 2**16
# Tables are read or written once, front to back, so a larger cache would only grow.
_CACHE_BYTES = 2 * _CHUNK_BYTES
_BLOCK_ROWS = 100_000


class Table:
    """A table in an open file. Boolean columns are read as bytes."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset
        self._dtype, self._file_type = dataset.dtype, dataset.id.get_type()
        self._length = dataset.shape[0] if dataset.ndim == 1 else 0
        self._known: dict[tuple[str, str], str | None] = {}
        self._scales: dict[str, list[float]] = {}
        self.names: tuple[str, ...] = self._dtype.names or ()
        if not self.names or dataset.ndim != 1 or self._dtype.hasobject:
            raise InputError(f"{self.label} is not one of ctapipe's tables.")

    @property
    def label(self) -> str:
        """The table's place, for a message."""
        return f"{self._dataset.name} in {Path(self._dataset.file.filename).name}"

    def __len__(self) -> int:
        return self._length

    def require(self, *names: str) -> "Table":
        """Return the table if it has these columns, and refuse it otherwise."""
        if missing := [name for name in names if name not in self.names]:
            raise InputError(f"{self.label} lacks the columns {', '.join(missing)}.")
        return self

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return some rows as a structured array."""
        span = range(len(self))[start:stop]
        rows = np.empty(len(span), self._dtype)
        if span:
            space = self._dataset.id.get_space()
            space.select_hyperslab((span.start,), (len(span),))
            memory = h5py.h5s.create_simple((len(span),))
            try:
                # With the file's own type HDF5 converts nothing. That is the fastest way, and
                # the only one that works for PyTables' arrays of bits.
                self._dataset.id.read(memory, space, rows, mtype=self._file_type)
            except OSError as error:
                raise InputError(f"{self.label} is damaged ({error}).") from None
        return rows

    def chunk_end(self, row: int) -> int:
        """Round a row up to the start of one of the table's stored chunks."""
        return row + -row % (self._dataset.chunks or (1,))[0]

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield all the rows, in blocks that fit in memory."""
        return (self.read(row, row + _BLOCK_ROWS) for row in range(0, len(self), _BLOCK_ROWS))

    def number(self, name: str) -> float:
        """Return one of the table's attributes, or NaN unless it is a number."""
        value = self._dataset.attrs.get(name)
        return float(value) if isinstance(value, np.number) else np.nan

    def attribute(self, name: str) -> str | None:
        """Return one of the table's attributes, if it is text."""
        return text_attribute(self._dataset, name)

    def _column_attribute(self, name: str, key: str) -> str | None:
        if (name, key) not in self._known:
            self._known[name, key] = self.attribute(f"CTAFIELD_{self.names.index(name)}_{key}")
        return self._known[name, key]

    def convert(self, rows: np.ndarray, name: str, unit: str | None) -> np.ndarray:
        """Return a column of `rows` in `unit`. A column without a unit is taken to be in it."""
        self.require(name)
        if unit is None or (own := self._column_attribute(name, "UNIT")) in (None, unit):
            return rows[name]
        from astropy.units import Unit

        try:
            return rows[name] * Unit(own).to(unit)
        except ValueError:
            raise InputError(
                f"Column {name} of {self.label} is in {own}, which is no {unit}."
            ) from None

    def decoded(self, rows: np.ndarray, name: str, chosen: np.ndarray) -> np.ndarray:
        """Return a column of some `rows` in single precision, also one of scaled integers."""
        stored = rows[name][chosen]
        values = stored.astype(np.float32, copy=False)
        if stored.dtype.kind == "f":
            return values
        scale, offset, *special = self._fixed_point(name)
        values -= offset
        values /= scale
        # The codes for what is not finite lie at the ends of the integers' range.
        if stored.max(initial=0) in special or stored.min(initial=0) in special:
            values[np.isin(stored, special)] = np.nan
        return values

    def _fixed_point(self, name: str) -> list[float]:
        if name not in self._scales:
            keys = (
                "TRANSFORM_SCALE",
                "TRANSFORM_OFFSET",
                "NAN_VALUE",
                "POSINF_VALUE",
                "NEGINF_VALUE",
            )
            found = [self.number(f"CTAFIELD_{self.names.index(name)}_{key}") for key in keys]
            if not found[0] > 0 or np.isnan(found[1]):
                raise InputError(f"Column {name} of {self.label} holds integers, and no scale.")
            self._scales[name] = found
        return self._scales[name]

    def seconds(self, rows: np.ndarray, name: str = "time") -> np.ndarray:
        """Return a column of times in seconds of TAI since 1970, from either format."""
        time = self.convert(rows, name, None)
        if time.ndim == 2:
            return time[:, 0] + time[:, 1] / 4e9
        form = self._column_attribute(name, "TIME_FORMAT") or "mjd"
        scale = self._column_attribute(name, "TIME_SCALE") or "tai"
        if (form, scale) != ("mjd", "tai"):
            raise InputError(f"{self.label} has times in {form} ({scale}); ctapipe writes TAI.")
        return (time - UNIX_EPOCH_MJD) * SECONDS_A_DAY


class TableFile:
    """An HDF5 file, opened for reading its tables. Use it in a ``with`` block."""

    def __init__(self, path: PathLike) -> None:
        self.path = path = Path(path)
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty.")
        if not h5py.is_hdf5(path):
            raise InputError(f"{path} is not an HDF5 file. Make a DL1 file with ctapipe-process.")
        try:
            self._file = h5py.File(path, "r", rdcc_nbytes=_CACHE_BYTES, locking="best-effort")
        except OSError as error:
            raise InputError(f"{path} is truncated, damaged or in use ({error}).") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def __contains__(self, path: str) -> bool:
        return path in self._file

    def find(self, path: str) -> Table | None:
        """Return the table at `path`, if there is one."""
        node = self._file.get(path)
        return Table(node) if isinstance(node, h5py.Dataset) else None

    def table(self, path: str) -> Table:
        """Return the table at `path`, and refuse the file if it has none."""
        if (table := self.find(path)) is None:
            raise InputError(f"{self.path} has no table /{path.lstrip('/')}.")
        return table

    def children(self, path: str) -> list[str]:
        """Return the names in the group at `path`; none if it is absent."""
        node = self._file.get(path)
        return list(node) if isinstance(node, h5py.Group) else []


class _Stream(io.FileIO):
    """Keeps a failed write from HDF5, which could then neither close the file nor exit."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def editing(path: Path) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Open a file to change it. A full disk raises `OSError` at the end of the block.

    Also yields a function that raises it at once, for long work to call.
    """
    with _Stream(path, "r+") as stream:
        try:
            with h5py.File(stream, "r+", rdcc_nbytes=_CACHE_BYTES) as file:
                yield file, stream.check
        finally:
            stream.check()


def text_attribute(node: h5py.HLObject, name: str) -> str | None:
    """Return an attribute as text, or None where it is absent or empty."""
    value = node.attrs.get(name)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else None


def set_text_attribute(node: h5py.HLObject, name: str, text: str) -> None:
    """Store text in the form that PyTables reads back as a string."""
    encoded, key = np.array(text.encode(errors="replace")), name.encode()
    kind = h5py.h5t.py_create(h5py.string_dtype("utf-8", encoded.itemsize))
    if h5py.h5a.exists(node.id, key):
        h5py.h5a.delete(node.id, key)
    # A table has some fifty of these, and h5py's `attrs` takes several times as long.
    h5py.h5a.create(node.id, key, kind, h5py.h5s.create(h5py.h5s.SCALAR)).write(encoded, kind)


def create_table(
    group: h5py.Group, name: str, dtype: np.dtype, attributes: Mapping[str, Mapping[str, str]]
) -> h5py.Dataset:
    """Create an empty table that ctapipe can read. `attributes` are given by column."""
    row_type = h5py.h5t.create(h5py.h5t.COMPOUND, dtype.itemsize)
    columns: Mapping[str, tuple] = dtype.fields or {}
    for column, (kind, offset, *_) in columns.items():
        cell = h5py.h5t.STD_B8LE if kind.base.kind == "b" else h5py.h5t.py_create(kind.base)
        cell = h5py.h5t.array_create(cell, kind.shape) if kind.shape else cell
        row_type.insert(column.encode(), offset, cell)
    compression = hdf5plugin.Blosc("lz4", 5)
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_chunk((max(_CHUNK_BYTES // dtype.itemsize, 1),))
    layout.set_filter(compression.filter_id, h5py.h5z.FLAG_OPTIONAL, compression.filter_options)
    layout.set_fletcher32()
    layout.set_obj_track_times(False)
    space = h5py.h5s.create_simple((0,), (h5py.h5s.UNLIMITED,))
    dataset = h5py.Dataset(h5py.h5d.create(group.id, name.encode(), row_type, space, layout))
    set_text_attribute(dataset, "CLASS", "TABLE")
    set_text_attribute(dataset, "VERSION", "2.7")
    for index, column in enumerate(columns):
        set_text_attribute(dataset, f"FIELD_{index}_NAME", column)
        for key, text in attributes.get(column, {}).items():
            set_text_attribute(dataset, f"CTAFIELD_{index}_{key}", text)
    return dataset


def append_rows(dataset: h5py.Dataset, rows: np.ndarray) -> None:
    """Add rows, laid out as the table's own are, to its end."""
    start = dataset.shape[0]
    dataset.id.set_extent((start + len(rows),))
    write_rows(dataset, start, rows)
    dataset.attrs["NROWS"] = np.int64(start + len(rows))


def write_rows(dataset: h5py.Dataset, start: int, rows: np.ndarray) -> None:
    """Replace a table's rows from `start` on."""
    space = dataset.id.get_space()
    space.select_hyperslab((start,), (len(rows),))
    memory = h5py.h5s.create_simple((len(rows),))
    dataset.id.write(memory, space, np.ascontiguousarray(rows), mtype=dataset.id.get_type())
