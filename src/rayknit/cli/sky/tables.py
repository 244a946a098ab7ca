"""`rayknit sky tables`."""

from pathlib import Path

from rayknit.cli import options


def tables(
    *,
    out: options.OutDirectory,
    propagation: Path | None = None,
    paths: bool = True,
    overwrite: options.Overwrite = False,
) -> None:
    """Derive the tables that rayknit ships: JF12's map, the paths, and the arrival spectra.

    Parameters
    ----------
    propagation
        The full propagation table of astrotools, as an npz file of counts. Without it the
        arrival spectra are left out.
    paths
        Track the paths through the nine fields, which takes about 80 core-seconds.
    """
    from rayknit.output import new_directory, provenance, write_json
    from rayknit.sky.physics import propagation as spectra
    from rayknit.sky.physics.galaxy import maps
    from rayknit.sky.physics.galaxy import paths as tracked

    inputs = [propagation] if propagation else []
    writes = [maps.TABLE.name, "provenance.json", *[spectra.TABLE.name] * len(inputs)]
    writes += [tracked.TABLE.name] * paths
    with new_directory(out, overwrite=overwrite, inputs=inputs, writes=writes) as directory:
        if propagation:
            spectra.write_table(spectra.reduce_counts(propagation), directory / spectra.TABLE.name)
        if paths:
            tracked.write_table(directory / tracked.TABLE.name)
        maps.compute_straight_line_map().write(directory / maps.TABLE.name)
        settings = {"nside": maps.NSIDE, "step_kpc": maps.STEP_KPC}
        write_json(directory / "provenance.json", provenance(settings=settings, inputs=inputs))
    print(f"Tables: {out}")
