"""The posterior of a source over the sky and over all patterns, on a grid that refines itself."""

from typing import NamedTuple

import numpy as np

from rayknit.sky.region import cell_side
from rayknit.sky.source_fit import grid
from rayknit.sky.source_fit.patterns import Patterns, blocks

# The whole sky is scanned in cells of 7°. Those that matter are split into 16, down to 0.1°.
ORDERS = (3, 5, 7, 9)
# Spots are widened by this share of a cell's side, so that a narrow peak shows at the centre.
_CELL_BLUR = 0.3
# Cells matter down to this far below the best one, and a share of its height besides.
_DEPTH, _DEPTH_PER_HEIGHT, _MOST_SPLIT = 7.0, 0.35, 2500
_UNRESOLVED = 0.15  # of its pattern's probability: a fine cell with less is not split again


class Cells(NamedTuple):
    """Pairs of a pattern and a NESTED pixel, each quantity ``(n,)``.

    Attributes
    ----------
    log_mass
        Its term of the Bayes factor of its kind, with the priors of the pattern and the place.
    share
        The posterior mean of the source's share of the events.
    seen
        As `Patterns.seen` gives it.
    """

    which: np.ndarray
    orders: np.ndarray
    pixels: np.ndarray
    log_mass: np.ndarray
    share: np.ndarray
    seen: np.ndarray

    def at(self, index: np.ndarray) -> "Cells":
        """Pick some."""
        return Cells(*(values[index] for values in self))

    def peak(self) -> "Cells":
        """Pick the one with the largest term."""
        return self.at(np.array([self.log_mass.argmax()]))

    def log_evidence(self, n_patterns: int) -> np.ndarray:
        """Return the logarithm of the sum of each pattern's terms."""
        top = np.full(n_patterns, -np.inf)
        np.maximum.at(top, self.which, self.log_mass)
        with np.errstate(divide="ignore"):
            return top + np.log(
                np.bincount(self.which, np.exp(self.log_mass - top[self.which]), n_patterns)
            )


def scan(patterns: Patterns, background: np.ndarray) -> Cells:
    """Integrate the likelihood ratio of one more source against a `background`.

    That is the density of all else over the exposure's, at each event. A direction's prior is
    in proportion to the flux that is seen from it.
    """
    n_patterns, n_blocks = len(patterns.patterns), 12 * 4 ** ORDERS[0] // grid.BLOCK
    log_prior = np.log([pattern.prior for pattern in patterns.patterns])
    which, parents = np.divmod(np.arange(n_patterns * n_blocks), n_blocks)
    done = []
    for order in ORDERS:
        pixels = grid.BLOCK * parents[:, None] + np.arange(grid.BLOCK)
        different, where = np.unique(parents, return_inverse=True)
        seen = patterns.seen(which, order, pixels)
        log_ratio, share = grid.evidence(
            patterns.spots,
            1 / background,
            _CELL_BLUR * cell_side(order),
            which,
            where,
            blocks(order - 2, different),
            seen,
            *grid.share_prior(len(background)),
        )
        log_mass = log_ratio + np.log(seen / (12 * 4**order)) + log_prior[which, None]
        columns = np.broadcast_arrays(which[:, None], order, pixels, log_mass, share, seen)
        cells = Cells(*(values.ravel() for values in columns))
        split = _to_split(cells, patterns) if order < ORDERS[-1] else np.zeros(0, int)
        done.append(Cells(*(np.delete(values, split) for values in cells)))
        if not len(split):
            break
        which, parents = cells.which[split], cells.pixels[split]
    return Cells(*map(np.concatenate, zip(*done, strict=True)))


def _to_split(cells: Cells, patterns: Patterns) -> np.ndarray:
    """Return the cells that matter and are too coarse, in their order. Each kind has its own."""
    is_blob, split = patterns.is_blob[cells.which], []
    coarse = cells.orders[0] == ORDERS[0]
    least = -np.inf
    if not coarse:
        least = cells.log_evidence(len(patterns.patterns))[cells.which] + np.log(_UNRESOLVED)
    for kind in is_blob, ~is_blob:
        top = cells.log_mass.max(where=kind, initial=-np.inf)
        floor = top - _DEPTH - _DEPTH_PER_HEIGHT * max(top, 0)
        found = np.flatnonzero(kind & (cells.log_mass > np.maximum(floor, least)))
        split.append(found[np.argsort(-cells.log_mass[found])[:_MOST_SPLIT]])
    return np.sort(np.concatenate(split))
