"""The tables of a data store, in version 0.3 of the gamma-ray astronomy data formats."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from rayknit import __version__
from rayknit.output import plain
from rayknit.stereo.dl3 import celestial
from rayknit.stereo.dl3.runs import Run
from rayknit.stereo.io.tables import SECONDS_A_DAY, UNIX_EPOCH_MJD

HDU_INDEX, OBS_INDEX = "hdu-index.fits.gz", "obs-index.fits.gz"
_FORMAT = {
    "HDUCLASS": "GADF",
    "HDUDOC": "https://github.com/open-gamma-ray-astro/gamma-astro-data-formats",
    "HDUVERS": "0.3",
}
_CLOCK = {"MJDREFI": 51544, "MJDREFF": 0.0, "TIMEUNIT": "s", "TIMESYS": "TAI", "TIMEREF": "LOCAL"}
_REFERENCE_S = (51544 - UNIX_EPOCH_MJD) * SECONDS_A_DAY
_PLACE = "GEOLAT", "GEOLON", "ALTITUDE"
_UNITS = {
    **dict.fromkeys(["TIME", "START", "STOP", "TSTART", "TSTOP", "ONTIME", "LIVETIME"], "s"),
    **dict.fromkeys(["RA", "DEC", "ALT", "AZ", "DIR_ERR"], "deg"),
    **dict.fromkeys(["RA_PNT", "DEC_PNT", "ALT_PNT", "AZ_PNT", "ZEN_PNT"], "deg"),
    **dict.fromkeys(["ENERGY", "SAFE_ENERGY_LO", "SAFE_ENERGY_HI"], "TeV"),
}


def run_header(run: Run, observatory: str, instrument: str) -> dict[str, Any]:
    """Return the keywords that describe a run. The observation index has them as columns."""
    start, stop = run.good.min(), run.good.max()
    track = run.good_track
    _, alt, az, *_ = track[:, np.abs(track[0] - (start + stop) / 2).argmin()]
    (date, time), (end_date, end_time) = (str(celestial.utc(t)).split("T") for t in (start, stop))
    return {
        "RUN_ID": run.obs_id,
        "OBS_MODE": "POINTING",
        "RA_PNT": run.target[0],
        "DEC_PNT": run.target[1],
        "ALT_PNT": alt,
        "AZ_PNT": az,
        "ZEN_PNT": 90 - alt,
        "TSTART": start - _REFERENCE_S,
        "TSTOP": stop - _REFERENCE_S,
        "ONTIME": run.on_time_s,
        "LIVETIME": run.on_time_s * (1 - run.dead_share),
        "DEADC": 1 - run.dead_share,
        "DATE-OBS": date,
        "TIME-OBS": time,
        "DATE-END": end_date,
        "TIME-END": end_time,
        "N_TELS": len(run.telescopes),
        "TELLIST": ",".join(map(str, run.telescopes)),
        "TELESCOP": _ascii(observatory),
        "INSTRUME": _ascii(instrument),
        "ORIGIN": _ascii(run.producer),
        **dict(zip(_PLACE, run.place, strict=True)),
    }


def observation_file(
    run: Run,
    header: Mapping[str, Any],
    events: Mapping[str, np.ndarray],
    responses: Mapping[str, fits.BinTableHDU],
    record: Mapping[str, Any],
) -> tuple[bytes, list[tuple[str, str, str]]]:
    """Return an observation's file, and the type, the class and the name of its indexed HDUs.

    The ``TIME`` of `events` is in seconds of TAI since 1970.
    """
    common = {**_FORMAT, **_CLOCK, **{key: header[key] for key in ("OBS_ID", *_PLACE)}}
    frame = {"EQUINOX": 2000.0, "RADECSYS": "ICRS", "RADESYS": "ICRS"}
    whole = {**common, **header, **frame, "TELAPSE": header["TSTOP"] - header["TSTART"]}
    events = {**events, "TIME": events["TIME"] - _REFERENCE_S}
    start, stop = run.good.T - _REFERENCE_S
    seconds, *angles = run.good_track
    track = dict(zip(("ALT_PNT", "AZ_PNT", "RA_PNT", "DEC_PNT"), angles, strict=True))
    indexed = {
        "events": _table("EVENTS", events, whole | {"HDUCLAS1": "EVENTS"}),
        "gti": _table("GTI", {"START": start, "STOP": stop}, common | {"HDUCLAS1": "GTI"}),
        **responses,
    }
    for hdu in responses.values():
        hdu.header.update(
            _FORMAT, **{key: header[key] for key in ("OBS_ID", "TELESCOP", "INSTRUME")}
        )
    others = (
        _table("POINTING", {"TIME": seconds - _REFERENCE_S, **track}, common | frame),
        _table("PROVENANCE", {"JSON": [json.dumps(plain(record))]}, {}),
    )
    fits.HDUList([fits.PrimaryHDU(), *indexed.values(), *others]).writeto(stream := io.BytesIO())
    return stream.getvalue(), [
        (kind, hdu.header.get("HDUCLAS4", kind).lower(), hdu.name) for kind, hdu in indexed.items()
    ]


def write_indices(
    directory: Path,
    observations: Sequence[Mapping[str, Any]],
    hdus: Iterable[tuple[int, str, str, str, str]],
) -> None:
    """Write both index files. An HDU is its observation, type, class, name and file name."""
    names = "OBS_ID", "HDU_TYPE", "HDU_CLASS", "HDU_NAME", "FILE_NAME"
    columns: dict[str, Any] = dict(zip(names, zip(*hdus, strict=True), strict=True))
    columns["FILE_DIR"] = ["."] * len(columns["OBS_ID"])
    header: dict[str, Any] = _FORMAT | {"HDUCLAS1": "INDEX", "HDUCLAS2": "HDU"}
    _table("HDU_INDEX", columns, header).writeto(directory / HDU_INDEX)
    first = observations[0]
    columns = {key: [row[key] for row in observations] for key in first if key not in _PLACE}
    header = {**header, "HDUCLAS2": "OBS", **_CLOCK, **{key: first[key] for key in _PLACE}}
    _table("OBS_INDEX", columns, header).writeto(directory / OBS_INDEX)


def _table(name: str, columns: Mapping[str, Any], header: Mapping[str, Any]) -> fits.BinTableHDU:
    arrays = [np.asarray(values) for values in columns.values()]
    arrays = [array.astype("S") if array.dtype.kind == "U" else array for array in arrays]
    # In the byte order of FITS, the rows are written as they are.
    dtype = [(key, a.dtype.newbyteorder(">")) for key, a in zip(columns, arrays, strict=True)]
    hdu = fits.BinTableHDU(np.rec.fromarrays(arrays, dtype).view(fits.FITS_rec), name=name)
    for column in hdu.columns:
        if column.name in _UNITS:
            column.unit = _UNITS[column.name]
    hdu.header.update(header, CREATOR=f"rayknit {__version__}")
    return hdu


def _ascii(text: str) -> str:
    """Return text as a FITS header can hold it."""
    return "".join(letter if " " <= letter <= "~" else "?" for letter in text) or "unknown"
