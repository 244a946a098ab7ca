"""Refuses events on which a model's results would be wrong."""

import logging
import math

import numpy as np

from rayknit.errors import InputError
from rayknit.stereo.events.batch import Events
from rayknit.stereo.events.domain import TrainingRange, distinct_pointings, type_rows
from rayknit.stereo.events.selection import bright_images, good_images
from rayknit.stereo.events.site import Site
from rayknit.stereo.events.subarray import Subarray
from rayknit.stereo.inference import checks, shift
from rayknit.stereo.inference.pixel_checks import pixel_checks

log = logging.getLogger(__name__)

# Of a large batch, about so many events are looked at. They settle every limit.
_SAMPLE_EVENTS = 2500
# After so many images the averages start anew, so that one bad run is not lost among good ones.
_BLOCK_IMAGES = 4000
_MIN_IMAGES = 5
_MOST_WAITING = 100
# A mean must pass its limit and this many standard errors, added in quadrature. Many means are
# tried, and images are not independent. No image counts for more than `_OUTLIER` spreads.
_SIGMAS, _OUTLIER = 6, 4
# The smallest and the largest array that can be in metres.
_EXTENT_M = (5, 5000)
_FIELD_OF_VIEW_DEG = 30


class Guard:
    """Watches the batches of one file.

    Without `trained`, a model's `shift.moments`, the images are only compared with each other.
    With `allow_mismatch` nothing is raised. Messages begin with the file's `name`. Telescopes
    outside the `subarray` are not looked at.

    Attributes
    ----------
    mismatches
        What was found, by its cause.
    moments
        The `shift.moments` of the images that were looked at.
    """

    def __init__(
        self,
        known: TrainingRange,
        trained: np.ndarray | None = None,
        allow_mismatch: bool = False,
        name: str = "",
        subarray: Subarray = Subarray(),  # noqa: B008
    ) -> None:
        self._known, self._trained, self._allow = known, trained, allow_mismatch
        self._prefix, self._subarray = f"{name}: " if name else "", subarray
        self._waiting: list[Events] = []
        self._checked: set[tuple[Site, bool, bytes]] = set()
        self._n_events = 0
        self._sums, self._n_images = np.zeros(()), 0
        self.mismatches: dict[str, str] = {}
        self.moments = np.zeros(())

    def add(self, events: Events, may_wait: bool = False) -> None:
        """Look at a batch, and raise `InputError` once the events so far do not fit the model.

        With `may_wait`, the images of single events are gathered into batches, for speed.
        """
        events = self._subarray.of(events)
        self._known.check_types(events, bright := bright_images(events))
        pointings = distinct_pointings(events.pointing_deg.compress(bright, axis=0))
        conditions = events.site, events.simulated_hadrons, pointings.tobytes()
        if conditions not in self._checked:
            if outside := self._known.mismatch(events, bright):
                self._found("range", outside)
            self._checked.add(conditions)
        if self._known.one_telescope and len(self._subarray.ids_in(events.array)) > 1:
            cause = "The model was trained on a single telescope, and knows no array."
            self._found("array", f"{cause} Choose one with --telescopes.")
        self._waiting.append(events)
        self._n_events += len(events)
        if may_wait and len(self._waiting) < min(self._n_events // 4, _MOST_WAITING):
            return
        events = Events.concatenate(self._waiting) if self._waiting[1:] else events
        self._waiting = []
        extent = np.ptp(events.array.position_m, axis=0).max()
        if len(events.array) > 1 and not _EXTENT_M[0] < extent < _EXTENT_M[1]:
            self._found(
                "extent", f"The telescopes' positions span {extent:.0f} m, as no array does."
            )
        step = math.ceil(len(events) / _SAMPLE_EVENTS) or 1
        offset = np.hypot(events.column("hillas_fov_lon"), events.column("hillas_fov_lat"))
        # A damaged image is left out and counted elsewhere.
        whole = (events.column("hillas_length") > 0) & (offset < _FIELD_OF_VIEW_DEG)
        events = events.select(slice(None, None, step), good_images(events) & whole)
        kinds = type_rows(self._known.types, events.array)
        self.moments = self.moments + shift.moments(events, self._known.types)
        with np.errstate(all="ignore"):
            if self._trained is None:
                found = list(checks.self_consistency(events))
            else:
                found = list(checks.self_consistency(events, self._known.site.altitude_m))
                found += checks.against_training(events, kinds[events.telescope], self._trained)
            self._judge([*found, *pixel_checks(events, self._known)], events, kinds)

    def _judge(self, found: list[checks.Check], events: Events, kinds: np.ndarray) -> None:
        causes, values, limit, spread = map(np.array, zip(*found, strict=True))
        limit, spread, counted = limit[:, None], spread[:, None], ~np.isnan(values)
        reach = limit + _OUTLIER * spread
        values = np.where(counted, values.clip(-reach, reach), 0)
        if self._n_images > _BLOCK_IMAGES:
            self._sums, self._n_images = np.zeros(()), 0
        # The groups are the whole array, each type, and each telescope.
        of_type = np.unique(kinds)[:, None] == kinds
        groups = np.vstack([np.ones(len(kinds), bool), of_type, np.eye(len(kinds), dtype=bool)])
        by_telescope = [np.bincount(events.telescope, v, len(kinds)) for v in (*counted, *values)]
        self._sums = self._sums + np.reshape(by_telescope, (2, len(found), -1)) @ groups.T
        self._n_images += len(events.event)
        count, total = self._sums
        beyond = total / count > np.hypot(limit, _SIGMAS * spread / np.sqrt(count))
        for check, group in np.argwhere(beyond & (count >= _MIN_IMAGES)):
            ids = ", ".join(map(str, events.array.tel_id[groups[group]]))
            where = f"In the images of telescope {ids}," if group else "In these images"
            self._found(causes[check], f"{where} {causes[check]}.")

    def _found(self, cause: str, message: str) -> None:
        if not self._allow:
            advice = " To go on all the same, pass --allow-mismatch (allow_mismatch=True)."
            raise InputError(self._prefix + message + advice * (self._trained is not None))
        if cause not in self.mismatches:
            self.mismatches[cause] = message
            log.warning("%s%s The results may be wrong.", self._prefix, message)
