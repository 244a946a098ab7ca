"""Reads the pixels of a ctapipe file's images."""

import numpy as np

from rayknit.errors import InputError
from rayknit.stereo.events.batch import Array, EventIndex, Events, describe_ids
from rayknit.stereo.events.domain import Cleaning
from rayknit.stereo.events.pixels import Pixels
from rayknit.stereo.events.selection import bright_images
from rayknit.stereo.io.instrument import read_cameras
from rayknit.stereo.io.matching import Cursor
from rayknit.stereo.io.tables import TableFile

PIXELS = "dl1/event/telescope/images"
_COLUMNS = "image", "peak_time"
# So many whole images stay in the processor's cache.
_AT_ONCE = 120


class PixelReader:
    """Gives batches of events their pixels. They must come in the trigger table's order."""

    def __init__(self, file: TableFile, array: Array, cleaning: Cleaning) -> None:
        if not file.children(PIXELS):
            raise InputError(
                f"{file.path} has no pixels (/{PIXELS}), which this model reads. Make them with "
                "ctapipe-process --write-images, or use a model of image parameters."
            )
        self._path, self._cameras = file.path, read_cameras(file)
        self._threshold_pe = cleaning.thresholds_of(array)
        tables = [file.find(f"{PIXELS}/tel_{tel_id:03d}") for tel_id in array.tel_id]
        self._cursors = [Cursor(table.require(*_COLUMNS)) if table else None for table in tables]

    def read(self, events: Events) -> Pixels:
        """Return the pixels of the bright images of known telescope types."""
        index, parts = EventIndex(events.obs_id, events.event_id), []
        bright = bright_images(events)
        for telescope in np.flatnonzero(np.isfinite(self._threshold_pe)):
            cursor, camera = self._cursors[telescope], self._cameras[telescope]
            images = np.flatnonzero(bright & (events.telescope == telescope))
            wanted = np.full(len(events), -1)
            wanted[events.event[images]] = images
            for rows, event in cursor.blocks(index, _AT_ONCE) if cursor else ():
                if cursor and (kept := np.flatnonzero(wanted[event] >= 0)).size:
                    charge, time = (cursor.table.decoded(rows, name, kept) for name in _COLUMNS)
                    chosen = camera.choose(charge, time, self._threshold_pe[telescope])
                    parts.append((wanted[event[kept]], chosen))
                wanted[event] = -1
            if (absent := wanted >= 0).any():
                raise InputError(
                    f"{self._path} has image parameters of telescope "
                    f"{events.array.tel_id[telescope]} and not their pixels, or not in the same "
                    f"order: {describe_ids(events.obs_id[absent], events.event_id[absent])}."
                )
        return Pixels.gather(len(events.event), parts)
