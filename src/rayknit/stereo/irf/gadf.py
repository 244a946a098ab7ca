"""The response of one event type at one pointing, as a GADF file and back."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import QTable
from pyirf import io

from rayknit.output import plain
from rayknit.stereo.irf.binning import MIGRATION, RADII, Binning
from rayknit.stereo.irf.response import MeasuredResponse, Response

_AREA, _DISPERSION = "EFFECTIVE AREA", "ENERGY DISPERSION"


def response_hdus(
    response: Response, binning: Binning, point_like: bool, **header: Any
) -> dict[str, fits.BinTableHDU]:
    """Return the response functions by GADF's ``HDU_TYPE``, each with the cards of `header`."""
    energy, (low, high) = binning.true_energy, response.safe_energy.to_value(u.TeV)
    safe = {"LO_THRES": (low, "[TeV]"), "HI_THRES": (high, "[TeV]")}
    offset, ring = _two_or_more(binning.gamma_offset)
    area = response.effective_area[:, ring], energy, offset, _AREA
    dispersion = response.energy_dispersion[..., ring], energy, MIGRATION, offset
    hdus = {
        "aeff": io.create_aeff2d_hdu(*area, point_like, **safe | header),
        "edisp": io.create_energy_dispersion_hdu(*dispersion, point_like, _DISPERSION, **header),
    }
    if point_like:
        radii = np.repeat(response.cuts["theta_cut"][:, None], len(ring), axis=1)
        hdus["rad_max"] = io.create_rad_max_hdu(radii, binning.reco_energy, offset, **header)
    else:
        psf = u.Quantity(response.psf)[:, ring]
        hdus["psf"] = io.create_psf_table_hdu(psf, energy, RADII, offset, **header)
    if response.background is not None:
        offset, ring = _two_or_more(binning.background_offset)
        rate = response.background[:, ring], binning.background_energy, offset
        hdus["bkg"] = io.create_background_2d_hdu(*rate, **header)
    return hdus


def _two_or_more(offset: u.Quantity) -> tuple[u.Quantity, np.ndarray]:
    """Return edges and each bin's old index. gammapy makes no map from one bin, so it is halved."""
    if len(offset) > 2:
        return offset, np.arange(len(offset) - 1)
    return np.linspace(offset[0], offset[1], 3), np.zeros(2, int)


def write_gadf(
    path: Path,
    functions: Mapping[str, fits.BinTableHDU],
    response: MeasuredResponse,
    binning: Binning,
    record: Mapping[str, Any],
) -> None:
    """Write a file that gammapy loads. Further tables hold the cuts and the shower counts."""
    axes = binning.background_energy, binning.background_offset
    tables = {
        "CUTS": response.cuts,
        "SENSITIVITY": response.sensitivity[response.sensitivity["is_reported"]],
        "GAMMA SHOWERS": _counts(response.gamma_showers, binning.true_energy, binning.gamma_offset),
        "BACKGROUND SHOWERS": _counts(response.background_showers, *axes),
        "PROVENANCE": QTable({"JSON": [json.dumps(plain(record))]}),
    }
    hdus = [fits.BinTableHDU(table, name=name) for name, table in tables.items() if len(table)]
    fits.HDUList([fits.PrimaryHDU(), *functions.values(), *hdus]).writeto(path)


def read_gadf(path: Path) -> tuple[Response, Binning, dict[str, Any]]:
    """Return what `write_gadf` wrote: the response, its bins and the provenance."""
    with fits.open(path, memmap=False) as hdus:
        cuts = QTable.read(hdus["CUTS"], mask_invalid=False)
        cuts.convert_bytestring_to_unicode()
        reco = np.append(cuts["reco_energy_low"], cuts["reco_energy_high"][-1])
        area, header = hdus[_AREA], hdus[_AREA].header
        true, offset = _edges(area, "ENERG"), _edges(area, "THETA")
        psf = rate = None
        fine, wide = reco, offset
        if "PSF" in hdus:
            psf = _column(hdus["PSF"], "RPSF")
        if "BACKGROUND" in hdus:
            rate = _column(hdus["BACKGROUND"], "BKG").to("1 / (TeV s sr)")
            fine, wide = _edges(hdus["BACKGROUND"], "ENERG"), _edges(hdus["BACKGROUND"], "THETA")
        # Version 0.1.0 wrote no safe range.
        safe = [header.get("LO_THRES", np.nan), header.get("HI_THRES", np.nan)] * u.TeV
        dispersion = _column(hdus[_DISPERSION], "MATRIX").value
        response = Response(_column(area, "EFFAREA"), dispersion, psf, rate, safe, cuts)
        record = json.loads(hdus["PROVENANCE"].data["JSON"][0])
    return response, Binning(true, reco, fine, offset, wide), record


def _column(hdu: fits.BinTableHDU, name: str) -> u.Quantity:
    return u.Quantity(hdu.data[name][0].T, hdu.columns[name].unit, float)


def _edges(hdu: fits.BinTableHDU, axis: str) -> u.Quantity:
    return np.append(_column(hdu, f"{axis}_LO"), _column(hdu, f"{axis}_HI").ravel()[-1])


def _counts(showers: np.ndarray, energy: u.Quantity, offset: u.Quantity) -> QTable:
    row, column = np.indices(showers.shape).reshape(2, -1)
    return QTable(
        [energy[row], energy[row + 1], offset[column], offset[column + 1], showers.ravel()],
        names=["energy_low", "energy_high", "offset_low", "offset_high", "showers"],
    )
