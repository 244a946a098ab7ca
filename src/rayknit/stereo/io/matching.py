"""Matches a file's tables to its trigger table by id, and refuses those that do not follow it."""

from collections.abc import Iterator

import numpy as np

from rayknit.errors import InputError
from rayknit.stereo.events.batch import EventIndex, describe_ids
from rayknit.stereo.io.tables import Table

KEYS = ("obs_id", "event_id")
# A run of missing images that is less likely than this is no accident.
_CHANCE = 1e-9


def ids_of(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``obs_id`` and ``event_id`` of a table's rows."""
    return rows["obs_id"].astype(np.int64), rows["event_id"].astype(np.int64)


def masks_of(trigger: np.ndarray) -> np.ndarray:
    """Return which telescopes triggered, (n_events, n_telescopes)."""
    return trigger["tels_with_trigger"].reshape(len(trigger), -1) != 0


class Cursor:
    """Walks through a table whose rows follow the trigger table's order, with gaps."""

    def __init__(self, table: Table) -> None:
        self.table = table.require(*KEYS)
        self._position = 0

    def take(self, index: EventIndex, expected: int, last: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the next rows that belong to the events of `index`, and each one's event."""
        size = expected + 1
        while True:
            rows = self.table.read(self._position, self._position + size)
            event = index.rows(*ids_of(rows))
            if len(rows) < size or (event < 0).any():
                break
            size *= 2
        return self._leading(rows, event, last)

    def blocks(self, index: EventIndex, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield what `take` returns, about `size` rows at a time."""
        while True:
            # Reading in step with the file's compressed chunks unpacks each of them once.
            stop = self.table.chunk_end(self._position + size)
            rows = self.table.read(self._position, stop)
            yield self._leading(rows, index.rows(*ids_of(rows)), last=False)
            if self._position < stop:
                return

    def _leading(
        self, rows: np.ndarray, event: np.ndarray, last: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        n_rows = int(np.argmax(np.append(event, -1) < 0))
        steps = np.diff(event[:n_rows])
        if (steps == 0).any():
            self._refuse("lists events more than once", rows[1:n_rows][steps == 0])
        if (steps < 0).any():
            self._refuse("is not in the trigger table's order", rows[1:n_rows][steps < 0])
        if last and n_rows < len(rows):
            fault = "has a row that is repeated, out of order, or not in the trigger table"
            self._refuse(fault, rows[n_rows : n_rows + 1])
        self._position += n_rows
        return rows[:n_rows], event[:n_rows]

    def _refuse(self, fault: str, rows: np.ndarray) -> None:
        raise InputError(f"{self.table.label} {fault}: {describe_ids(*ids_of(rows))}.")


def check_distinct(trigger: Table) -> None:
    """Refuse repeated ids. Only runs whose ids do not ascend are ever held in memory."""
    highest: dict[int, int] = {}
    unordered = set()
    for rows in trigger.blocks():
        order = np.argsort(rows["obs_id"], kind="stable")
        runs, starts = np.unique(rows["obs_id"][order], return_index=True)
        for run, ids in zip(runs, np.split(rows["event_id"][order], starts[1:]), strict=True):
            if (ids[1:] <= ids[:-1]).any() or (run in highest and ids[0] <= highest[run]):
                unordered.add(run)
            highest[run] = ids[-1]
    if unordered:
        keys = [ids_of(rows[np.isin(rows["obs_id"], list(unordered))]) for rows in trigger.blocks()]
        distinct, counts = np.unique(np.concatenate(keys, axis=1), axis=1, return_counts=True)
        if (counts > 1).any():
            repeated = describe_ids(*distinct[:, counts > 1])
            raise InputError(f"{trigger.label} lists events more than once: {repeated}.")


def check_whole(trigger: Table, images: dict[int, Table]) -> None:
    """Refuse a telescope's table that lacks a stretch of the events in which it triggered.

    Scattered gaps pass: faint images may have been filtered out, and some productions flag a
    trigger too many. The longest gap must be one that the others explain.
    """
    n_triggers = sum(masks_of(rows).sum(0) for rows in trigger.blocks())
    for telescope, table in images.items():
        if len(table) >= n_triggers[telescope]:  # type: ignore[index]
            continue
        listed = np.hstack([ids_of(r[masks_of(r)[:, telescope]]) for r in trigger.blocks()])
        present = EventIndex(*np.hstack([ids_of(r) for r in table.require(*KEYS).blocks()]))
        edges = np.r_[-1, np.flatnonzero(present.rows(*listed) >= 0), listed.shape[1]]
        gaps = np.diff(edges) - 1
        longest = gaps.argmax()
        # One gap may be an accident anywhere but at the end, where a killed writer leaves it.
        others = gaps.sum() - gaps[longest] + (longest < len(gaps) - 1)
        if (others / (others + len(gaps))) ** gaps[longest] * len(gaps) < _CHANCE:
            raise InputError(
                f"{table.label} is cut short: it lacks {gaps[longest]} images in a row that the "
                f"trigger table lists, from {describe_ids(*listed[:, [edges[longest] + 1]])}. "
                "Write the file again, or remove the whole table to do without this telescope."
            )
