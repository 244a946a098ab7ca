"""A simulated sky as an event list."""

from dataclasses import replace

import numpy as np
import torch
from astropy.table import Table

from rayknit.core import sphere
from rayknit.core.parallel import piece_generator
from rayknit.output import provenance
from rayknit.sky.simulate.null import Scenario
from rayknit.sky.simulate.tracked import TrackedSources
from rayknit.sky.skies import coordinates_deg


def event_table(scenario: Scenario, seed: int = 0) -> Table:
    """Simulate one sky, as a table that `search` reads. The truth is in `member` and `meta`."""
    generator = piece_generator(seed)
    record = provenance(settings=scenario, seed=seed)
    if isinstance(scenario, TrackedSources):
        scenario = replace(scenario, field=scenario.fields[seed % len(scenario.fields)])
    skies = scenario.draw(1, generator)
    sky = skies[0]
    ra, dec = (angle.rad2deg().numpy() for angle in sphere.lon_lat(sky.directions.double()))
    columns = [ra.round(5), dec.round(5), sky.energy_eev.double().numpy().round(4)]
    table = Table(columns, names=["ra", "dec", "energy"], units=["deg", "deg", "EeV"])
    for name, column in ("charge", sky.charge), ("member", sky.member):
        if column is not None:
            table[name] = column.numpy()
    table.meta.update(record)
    if isinstance(scenario, TrackedSources) and sky.source is not None:
        counts = scenario.counts
        numbers = np.repeat([*range(1, len(counts) + 1), 0], [*counts, len(table) - sum(counts)])
        table["source_number"] = numbers
        places = coordinates_deg(sky.source.view(-1, 3).numpy())[:2].T.round(4).tolist()
        table.meta["field"] = scenario.field
        table.meta["sources"] = [
            {"ra_deg": ra, "dec_deg": dec, "n_events": count}
            for (ra, dec), count in zip(places, counts, strict=True)
        ]
    if sky.source is not None and sky.deflection is not None:
        source_ra, source_dec = (float(angle.rad2deg()) for angle in sphere.lon_lat(sky.source))
        strength = float(sky.deflection.norm())
        table.meta["source"] = {"ra_deg": source_ra, "dec_deg": source_dec, "D_rad_EV": strength}
    return table[torch.randperm(skies.n_events, generator=generator).numpy()]
