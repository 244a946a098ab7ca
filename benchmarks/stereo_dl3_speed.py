"""The speed from a DL2 file to a DL3 file, beside ctapipe's loader and astropy's transform.

    python benchmarks/stereo_dl3_speed.py [--events 1000000]

The shipped runs' events are drawn again, with new times, into one run of 150 s. Both sides
read it, interpolate the responses with pyirf, cut, transform the events that pass, and write a
FITS file. rayknit also finds gaps and dead time, and hashes the file, which is padded to the size
that its image parameters would give it. Times are CPU times on one thread, start-up excluded.
"""

import argparse
import logging
import shutil
import tempfile
import time
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import astropy.units as u
import numpy as np
import tables
import torch
from astropy.coordinates import AltAz, SkyCoord
from astropy.coordinates.erfa_astrom import ErfaAstromInterpolator, erfa_astrom
from astropy.io import fits
from astropy.table import QTable
from astropy.utils import iers
from ctapipe.io import TableLoader
from timing import seconds

from rayknit import stereo
from rayknit.stereo.io.reader import DL2, IMAGES, TRIGGER

PARAMETER_BYTES = 520  # for each event, as the simulator writes them


def enlarge(source: Path, target: Path, n_events: int) -> None:
    generator, as_ctapipe = np.random.default_rng(1), tables.Filters(5, "blosc:zstd")
    with tables.open_file(shutil.copyfile(source, target), "r+") as file:
        trigger = file.get_node(f"/{TRIGGER}")
        first = np.flatnonzero(trigger.col("obs_id") == trigger[0]["obs_id"])
        start, stop = trigger.col("time")[first[[0, -1]], 0]
        times = np.sort(generator.uniform(start + 1, stop, n_events))
        picks = generator.choice(first, n_events)
        for table in [trigger, *file.walk_nodes(f"/{DL2}", "Table")]:
            rows = table.read()[picks]
            rows["event_id"] = np.arange(n_events)
            if table is trigger:
                rows["time"] = np.c_[times // 1, times % 1 * 4e9]
            filters = as_ctapipe if table is trigger else table.filters
            new = file.create_table(table._v_parent, "new", rows, filters=filters)
            table.attrs._f_copy(new)
            new.move(newname=table.name, overwrite=True)
        file.remove_node(f"/{IMAGES}", recursive=True)
        file.create_array("/", "padding", np.ones(n_events * PARAMETER_BYTES, np.uint8))


def peer(path: Path, grid: "stereo.ResponseGrid", out: Path, interpolated: bool) -> SkyCoord:
    with TableLoader(path) as loader:
        table = QTable(loader.read_subarray_events(dl2=True, simulated=False), copy=False)
        site, (ra, dec) = loader.subarray.reference_location, (38.44, 48.7)
    clock = table["time"][0] + np.linspace(0, 1, 120) * (table["time"][-1] - table["time"][0])
    track = SkyCoord(ra, dec, unit="deg").transform_to(AltAz(obstime=clock, location=site))
    here = grid.at(track.alt.deg, track.az.deg)
    energy, gammaness = table["RayknitEnergy_energy"], table["RayknitClassifier_prediction"]
    kept = here.event_types({"reco_energy": energy, "gh_score": gammaness}) > 0
    frame = AltAz(obstime=table["time"][kept], location=site)
    seen = SkyCoord(*(table[f"RayknitDirection_{x}"][kept] for x in ("az", "alt")), frame=frame)
    with erfa_astrom.set(ErfaAstromInterpolator(300 * u.s)) if interpolated else nullcontext():
        sky = seen.icrs
    columns = table["event_id"][kept], frame.obstime.unix_tai, sky.ra, sky.dec, energy[kept]
    events = fits.BinTableHDU(QTable(columns, names=["EVENT_ID", "TIME", "RA", "DEC", "ENERGY"]))
    fits.HDUList([fits.PrimaryHDU(), events, *here.hdus().values()]).writeto(out, overwrite=True)
    return sky


def measure(run: Path, grid: "stereo.ResponseGrid", work: Path, repeats: int) -> None:
    """Print the times for a reconstructed file of one run."""
    ours = seconds(lambda: stereo.write_dl3([run], grid, work / "dl3", overwrite=True), repeats)
    events = QTable.read(next((work / "dl3").glob("obs_*.fits")), "EVENTS")
    print(f"rayknit: {ours:.3g} s, and {len(events):,} events pass the cuts")
    theirs = seconds(lambda: peer(run, grid, work / "peer.fits", interpolated=True), repeats)
    print(f"astropy with ErfaAstromInterpolator: {theirs:.3g} s; {theirs / ours:.1f}x")
    start = time.process_time()
    exact = peer(run, grid, work / "peer.fits", interpolated=False)
    theirs = time.process_time() - start
    apart = exact.separation(SkyCoord(events["RA"], events["DEC"])).arcsec.max()
    print(f"astropy, a time for each event: {theirs:.3g} s; {theirs / ours:.1f}x")
    print(f"The largest difference is {apart:.3f} arcseconds.")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args(arguments)
    iers.conf.auto_download = False
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        run, gammas = (r.out for r in stereo.apply_many(stereo.demo_night(), "geant4-north", work))
        enlarge(run, work / "large.h5", given.events)
        measure(work / "large.h5", stereo.compute_irfs([gammas]).grid, work, given.repeats)


if __name__ == "__main__":
    main()
