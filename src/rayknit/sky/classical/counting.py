"""The compiled loops of the scans.

Each takes skies sorted by z, as ``(n_skies, 3, n_events)``, and returns one row per sky, of
`N_FIELDS` numbers. A "surprise" is minus the natural logarithm of a local p-value.

What depends on the exposure has a first axis with one entry for each threshold, or one for all.
A `table` ``(n_thresholds, n_radii)`` that is not empty gets the surprise at every point.
"""

import math

import numpy as np

from rayknit.core.jit import kernel_with

# The fields of a row. CENTRE and PARTNER index the sorted events, or the given centres.
SURPRISE, OBSERVED, EXPECTED, RADIUS, LEVEL, CENTRE, PARTNER, N_FIELDS = range(8)

NO_TABLE = np.empty((0, 0))
_BINS_PER_CHORD = 4096  # of 0.014°, so that a table gives nearly every ring at once

compiled = kernel_with(fastmath=True)


@compiled
def surprise(observed: float, expected: float, share: float) -> float:
    """Return the surprise of `observed` or more, where each trial succeeds with `share`.

    The count is binomial, or Poisson if `share` is 0. It need not be a whole number.
    """
    if observed <= expected or observed <= 0:
        sigma = math.sqrt(2 * expected * (1 - share))
        return -math.log(0.5 * math.erfc((observed - 0.5 - expected) / sigma))
    log_term = observed * math.log(expected) - math.lgamma(observed + 1)
    if share > 0:
        trials = expected / share
        log_term += math.lgamma(trials + 1) - math.lgamma(trials - observed + 1)
        log_term += (trials - observed) * math.log1p(-share) - observed * math.log(trials)
    else:
        log_term -= expected
    total, term, count = 1.0, 1.0, observed
    while term > 1e-7 * total:
        term *= max(expected - count * share, 0.0) / ((count + 1) * (1 - share))
        total += term
        count += 1
    return -log_term - math.log(total)


@compiled
def _keep(row: np.ndarray, value: float, observed: float, expected: float, *where: int) -> float:
    """Put a point of the scan into `row` if it is the best so far, and return the new bar.

    That is the squared Gaussian score below which an excess cannot surprise more than the best.
    """
    if value > row[SURPRISE]:
        row[SURPRISE], row[OBSERVED], row[EXPECTED] = value, observed, expected
        for index in range(len(where)):
            row[RADIUS + index] = where[index]
    return 2 * row[SURPRISE] - math.log(4 * math.pi * max(row[SURPRISE], 1.0)) - 1


@compiled
def _may_surprise(observed: float, expected: float, share: float, bar: float) -> bool:
    excess = observed - expected
    return bar < 0 or excess * abs(excess) > bar * expected * (1 - share)


@compiled
def levels_of(energy_eev: np.ndarray, thresholds_eev: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how many of its sky's thresholds each event reaches, and how many reach each."""
    levels = np.zeros(energy_eev.shape, np.uint16)
    n_above = np.empty(thresholds_eev.shape, np.int64)
    for index in range(len(energy_eev)):
        energies, reached = energy_eev[index], levels[index]
        for level, threshold in enumerate(thresholds_eev[index]):
            count = np.int32(0)
            for j in range(len(energies)):
                reached[j] += np.uint16(energies[j] >= threshold)
                count = np.int32(count + np.int32(energies[j] >= threshold))
            n_above[index, level] = count
    return levels, n_above


@compiled
def _neighbours(
    sky: np.ndarray,
    first: int,
    centre: np.ndarray,
    limit: np.float32,
    chords2: np.ndarray,
    found: np.ndarray,
) -> np.ndarray:
    """Return the events from `first` on within the squared chord `limit`, and fill in `chords2`."""
    centre_x, centre_y, centre_z = centre[0], centre[1], centre[2]
    # The circle spans these z, unless it holds a pole.
    cos = 1 - limit / 2
    middle, half = centre_z * cos, math.sqrt((centre_x**2 + centre_y**2) * (1 - cos**2)) + 1e-6
    start = first if centre_z < -cos else max(first, np.searchsorted(sky[2], middle - half))
    stop = len(chords2) if centre_z > cos else np.searchsorted(sky[2], middle + half)
    x, y, z, band = sky[0, start:stop], sky[1, start:stop], sky[2, start:stop], chords2[start:stop]
    for j in range(len(band)):
        band[j] = (x[j] - centre_x) ** 2 + (y[j] - centre_y) ** 2 + (z[j] - centre_z) ** 2
    n_found = np.uint64(0)
    for j in range(len(band)):
        found[n_found] = start + j
        n_found += np.uint64(band[j] <= limit)
    return found[:n_found]


@compiled
def _rings(radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared chords of the radii, and the first ring that a chord can be in."""
    chords = 2 * np.sin(radii / 2)
    steps = np.arange(int(chords[-1] * _BINS_PER_CHORD) + 2) / _BINS_PER_CHORD
    first = np.minimum(np.searchsorted(chords, steps), len(radii) - 1)
    return (chords**2).astype(np.float32), first.astype(np.uint32)


@compiled
def _ring(chord2: float, edges: np.ndarray, first: np.ndarray) -> int:
    ring = first[np.uint32(np.sqrt(chord2) * np.float32(_BINS_PER_CHORD))]
    while chord2 > edges[ring]:
        ring += np.uint32(1)
    return ring


@compiled
def _accumulate(counts: np.ndarray) -> None:
    """Turn counts per energy band and ring into counts above a threshold and within a radius.

    The first band lies below every threshold, and the last one is empty.
    """
    for level in range(len(counts) - 2, 0, -1):
        total = 0
        for ring in range(counts.shape[1]):
            total += counts[level, ring]
            counts[level, ring] = total + counts[level + 1, ring]


@compiled
def _shares_at(table: np.ndarray, centre: np.ndarray, shares: np.ndarray) -> None:
    """Interpolate one of `caps.cap_tables` at a unit vector."""
    x, y, z = centre[0], centre[1], centre[2]
    place = (math.asin(min(max(z, -1.0), 1.0)) / math.pi + 0.5) * (len(table) - 1)
    row = min(int(place), len(table) - 2)
    for ring in range(len(shares)):
        low = table[row, 0, ring] + x * table[row, 1, ring] + y * table[row, 2, ring]
        high = table[row + 1, 0, ring] + x * table[row + 1, 1, ring] + y * table[row + 1, 2, ring]
        shares[ring] = max(low + (place - row) * (high - low), 0.01 * table[row, 0, ring])


@compiled
def scan_pairs(
    skies: np.ndarray,
    levels: np.ndarray,
    n_above: np.ndarray,
    radii: np.ndarray,
    moments: np.ndarray,
    table: np.ndarray,
) -> np.ndarray:
    """Count pairs. `levels` tells how many thresholds each event reaches, `n_above` the events."""
    n_skies, _, n_events = skies.shape
    rows = np.full((n_skies, N_FIELDS), -1.0)
    edges, first = _rings(radii)
    chords2, found = np.empty(n_events, np.float32), np.empty(n_events + 1, np.uint32)
    counts = np.empty((n_above.shape[1] + 2, len(radii)), np.int64)
    for index in range(n_skies):
        sky, reached, row, bar = skies[index], levels[index], rows[index], -1.0
        counts[:] = 0
        for i in range(n_events):
            own = reached[i]
            for j in _neighbours(sky, i + 1, sky[:, i], edges[-1], chords2, found):
                counts[min(own, reached[j]), _ring(chords2[j], edges, first)] += 1
        _accumulate(counts)
        for level in range(n_above.shape[1]):
            n = float(n_above[index, level])
            for ring in range(len(radii) if n > 1 else 0):
                share, chain, triangle, among_four = moments[min(level, len(moments) - 1), :, ring]
                expected, triples = n * (n - 1) / 2 * share, n * (n - 1) * (n - 2)
                second = expected * (1 - share) + triples * chain
                third = (1 - 2 * share) * (expected * (1 - share) + 3 * triples * chain)
                third += triples * (triangle + (n - 3) * among_four)
                # Pairs are not independent. Their count is taken as a shifted Poisson count of
                # clumps, with its own first three cumulants.
                clump = max(third / second, 1.0)
                mean = second / clump**2
                observed = float(counts[level + 1, ring])
                clumps = mean + (observed - 0.5 - expected) / clump + 0.5
                if table.size:
                    table[level, ring] = surprise(clumps, mean, 0.0)
                if _may_surprise(clumps, mean, 0.0, bar):
                    bar = _keep(row, surprise(clumps, mean, 0.0), observed, expected, ring, level)
    return rows


@compiled
def scan_circles(
    skies: np.ndarray,
    levels: np.ndarray,
    n_above: np.ndarray,
    radii: np.ndarray,
    share_tables: np.ndarray,
    centres: np.ndarray,
    table: np.ndarray,
    tabulated: int,
) -> np.ndarray:
    """Count events in circles around `centres` ``(3, n)``, or if n is 0 around each event.

    The `table` is that of the centre `tabulated`.
    """
    n_skies, _, n_events = skies.shape
    rows = np.full((n_skies, N_FIELDS), -1.0)
    edges, first = _rings(radii)
    chords2, found = np.empty(n_events, np.float32), np.empty(n_events + 1, np.uint32)
    counts = np.empty((n_above.shape[1] + 2, len(radii)), np.int32)
    shares = np.empty(len(radii))
    on_events = centres.shape[1] == 0
    for index in range(n_skies):
        sky, reached, row, bar = skies[index], levels[index], rows[index], -1.0
        points = sky if on_events else centres
        for i in range(points.shape[1]):
            counts[:] = 0
            for j in _neighbours(sky, 0, points[:, i], edges[-1], chords2, found):
                counts[reached[j], _ring(chords2[j], edges, first)] += 1
            _accumulate(counts)
            for level in range(n_above.shape[1]):
                if level < len(share_tables):
                    _shares_at(share_tables[level], points[:, i], shares)
                # The event that a circle is drawn around is no evidence.
                own = int(on_events and reached[i] > level)
                trials = n_above[index, level] - own
                for ring in range(len(radii) if trials else 0):
                    observed, share = float(counts[level + 1, ring] - own), shares[ring]
                    expected = trials * share
                    if i == tabulated:
                        table[level, ring] = surprise(observed, expected, share)
                    if _may_surprise(observed, expected, share, bar):
                        value = surprise(observed, expected, share)
                        bar = _keep(row, value, observed, expected, ring, level, i)
    return rows


@compiled
def scan_stack(
    skies: np.ndarray,
    levels: np.ndarray,
    n_above: np.ndarray,
    radii: np.ndarray,
    shares: np.ndarray,
    centres: np.ndarray,
    table: np.ndarray,
) -> np.ndarray:
    """Count the events within each radius of the nearest of `centres` ``(3, n)``, in any order."""
    n_skies, _, n_events = skies.shape
    rows = np.full((n_skies, N_FIELDS), -1.0)
    edges, first = _rings(radii)
    counts = np.empty((n_above.shape[1] + 2, len(radii)), np.int32)
    nearest = np.empty(n_events, np.float32)
    for index in range(n_skies):
        sky, reached, row, bar = skies[index], levels[index], rows[index], -1.0
        nearest[:], counts[:] = 5, 0
        x, y, z = sky[0], sky[1], sky[2]
        for i in range(centres.shape[1]):
            centre_x, centre_y, centre_z = centres[0, i], centres[1, i], centres[2, i]
            for j in range(n_events):
                chord2 = (x[j] - centre_x) ** 2 + (y[j] - centre_y) ** 2 + (z[j] - centre_z) ** 2
                nearest[j] = chord2 if chord2 < nearest[j] else nearest[j]
        for j in range(n_events):
            if nearest[j] <= edges[-1]:
                counts[reached[j], _ring(nearest[j], edges, first)] += 1
        _accumulate(counts)
        for level in range(n_above.shape[1]):
            for ring in range(len(radii) if n_above[index, level] else 0):
                share = shares[min(level, len(shares) - 1), ring]
                observed, expected = float(counts[level + 1, ring]), n_above[index, level] * share
                if table.size:
                    table[level, ring] = surprise(observed, expected, share)
                if _may_surprise(observed, expected, share, bar):
                    value = surprise(observed, expected, share)
                    bar = _keep(row, value, observed, expected, ring, level)
    return rows


@compiled
def scan_multiplets(
    skies: np.ndarray,
    softness: np.ndarray,
    seeds: np.ndarray,
    widths: np.ndarray,
    reach: float,
    min_lever: float,
    max_partners: int,
    density_table: np.ndarray,
    sources: np.ndarray,
) -> np.ndarray:
    """Count events near the lines in position against 1/E that a seed and a partner define.

    `softness` is the lowest energy over the event's. An event counts if it lies within
    width × softness of where the line puts an event of its energy. If there are `sources`
    ``(3, n)``, the seeds index those, and stand for events of infinite energy.
    """
    n_skies, _, n_events = skies.shape
    rows = np.full((n_skies, N_FIELDS), -1.0)
    limit = np.float32((2 * math.sin(reach / 2)) ** 2)
    widths2 = (widths**2).astype(np.float32)
    chords2, found = np.empty(n_events, np.float32), np.empty(n_events + 1, np.uint32)
    offsets, misses = np.empty((3, n_events), np.float32), np.empty(n_events, np.float32)
    density, partners = np.empty((n_events, 1)), np.empty(n_events + 1, np.int64)
    on_events = sources.shape[1] == 0
    for index in range(n_skies):
        sky, soft, row, bar = skies[index], softness[index], rows[index], -1.0
        area = math.pi * np.sum(soft**2)
        for j in range(n_events):
            _shares_at(density_table, sky[:, j], density[j])
        for seed in seeds[index]:
            start, own = (sky if on_events else sources)[:, seed], seed if on_events else -1
            near = _neighbours(sky, 0, start, limit, chords2, found)
            hardest = soft[seed] if on_events else np.float32(0)
            u, v, lever = _offsets(sky, soft, start, hardest, near, chords2, offsets)
            n_near, n_partners = len(near), 0
            for j in range(n_near):
                partners[n_partners] = j
                n_partners += lever[j] >= min_lever or near[j] == own
            if n_partners > max_partners:
                order = np.argsort(-lever[partners[:n_partners]])
                partners[:n_partners] = partners[order]
            for j in partners[: min(n_partners, max_partners)]:
                # The seed as its own partner stands for a source that is not deflected.
                partner = np.int64(near[j])
                n_defining = 2 if on_events and partner != own else 1
                scale = np.float32(0 if partner == own else 1 / lever[j])
                slope_u, slope_v = u[j] * scale, v[j] * scale
                for k in range(n_near):
                    misses[k] = (u[k] - slope_u * lever[k]) ** 2 + (v[k] - slope_v * lever[k]) ** 2
                # Most of the area lies at the end of low energies.
                at_start = density[own if on_events else partner, 0]
                crowding = area * (0.25 * at_start + 0.75 * density[partner, 0])
                count = n_near
                for width in range(len(widths) - 1, -1, -1):
                    expected = crowding * widths2[width]
                    if not _may_surprise(float(count - n_defining), expected, 0.0, bar):
                        continue  # the count within a larger width is already too small
                    count = _count_below(misses, n_near, widths2[width])
                    observed = float(count - n_defining)
                    if _may_surprise(observed, expected, 0.0, bar):
                        value = surprise(observed, expected, 0.0)
                        bar = _keep(row, value, observed, expected, width, 0, seed, partner)
    return rows


@compiled
def _count_below(values: np.ndarray, n: np.int64, limit: float) -> np.int64:
    count = np.int32(0)
    for k in range(n):
        count = np.int32(count + np.int32(values[k] <= limit))
    return np.int64(count)


@compiled
def _offsets(
    sky: np.ndarray,
    soft: np.ndarray,
    seed: np.ndarray,
    seed_softness: float,
    near: np.ndarray,
    chords2: np.ndarray,
    out: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each neighbour's offset from the seed (east, north, softness), over its softness.

    The projection keeps distances from the seed, so a great circle through it is a straight line.
    """
    x, y, z = seed[0], seed[1], seed[2]
    cos_dec = math.hypot(x, y)
    cos_ra, sin_ra = (x / cos_dec, y / cos_dec) if cos_dec > 0 else (np.float32(1), np.float32(0))
    for k, j in enumerate(near):
        hardness = 1 / soft[j]
        stretch = (1 + chords2[j] / 6 + chords2[j] ** 2 / 30) * hardness  # angle / sin(angle)
        out[0, k] = stretch * (cos_ra * sky[1, j] - sin_ra * sky[0, j])
        out[1, k] = stretch * (cos_dec * sky[2, j] - z * (cos_ra * sky[0, j] + sin_ra * sky[1, j]))
        out[2, k] = (soft[j] - seed_softness) * hardness
    return out[0, : len(near)], out[1, : len(near)], out[2, : len(near)]
