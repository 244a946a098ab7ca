"""`rayknit sky correlate`."""

from pathlib import Path
from typing import Literal

from rayknit.cli import options


def correlate(
    events: options.EventLists,
    /,
    *,
    sites: options.Sites,
    catalogue: Path,
    out: options.OutDirectory,
    field: options.Several[str] = ("all",),
    min_energy: options.Threshold = None,
    scan_energy: options.ScanEnergy = None,
    energy_step: options.EnergyStep = None,
    weights: Literal["flux", "equal", "candle"] = "flux",
    attenuation: str = "auger",
    min_distance: float = 1.0,
    max_distance: float | None = None,
    composition: str = "heavy",
    smearing: float = 0.0,
    seed: options.Seed = 0,
    null: options.NullKind = None,
    dipole: options.GivenDipole = None,
    precision: float = 0.25,
    smallest_p: float = 1e-9,
    null_skies: int = 2000,
    stored_null: Path | None = None,
    catalogue_columns: options.CatalogueFileColumns = None,
    columns: options.ListColumns = None,
    maps: options.MapOptions = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Test whether a share of the events comes from the objects of a catalogue.

    Parameters
    ----------
    catalogue
        A table with positions, fluxes or magnitudes and, if known, distances or redshifts.
    field
        all (by default) for the nine Galactic fields and no coherent deflection; none for Auger's
        likelihood; or names such as jf12 and uf23-base. Choose it before you look at the result.
    weights
        By the catalogue's fluxes or magnitudes, equal, or as standard candles: 1 / distance².
    attenuation
        auger for the energy losses of the nuclei in Auger's combined fit, a length L in Mpc for
        exp(-d / L), or none.
    min_distance
        Leave out objects that are nearer, in Mpc.
    max_distance
        Leave out objects that are farther, in Mpc.
    composition
        What goes through the fields: heavy for nitrogen and silicon, an element, or shares as in
        N:0.7,Si:0.3.
    smearing
        A blur by extragalactic fields, in degrees per axis at 10 EV.
    precision
        Stop when the p-value's error is this share of it.
    smallest_p
        Follow its tail about this far; beyond it the p-value is an upper bound at 95%.
    null_skies
        Score at least this many independent null skies.
    stored_null
        The null.safetensors of a run with the same catalogue, settings, exposure and energies.
    """
    from rayknit import sky
    from rayknit.output import new_directory
    from rayknit.report.sky_correlation import FILES, write_correlation

    inputs = *events, *sites.observatory, catalogue, stored_null
    with new_directory(out, overwrite=overwrite, inputs=inputs, writes=FILES) as directory:
        tables, observatories, own_columns = sites.lists(events, columns)
        result = sky.correlate(
            tables,
            observatories,
            catalogue,
            list(field),
            min_energy,
            seed,
            scan_energy=options.scan_of(scan_energy, energy_step),
            null=options.null_of(null, dipole),
            precision=sky.Precision(precision, smallest_p, null_skies),
            columns=own_columns,
            catalogue_columns=catalogue_columns,
            stored_null=stored_null,
            scheduler=scheduler,
            weights=weights,
            attenuation=attenuation,
            min_distance_mpc=min_distance,
            max_distance_mpc=max_distance,
            composition=composition,
            smearing_deg=smearing,
        )
        write_correlation(result, directory, maps)
    print(result)
    print(f"Report: {out / 'report.html'}")
