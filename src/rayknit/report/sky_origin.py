"""The files that tell where events came from."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from rayknit.output import PathLike, write_json
from rayknit.report.map_settings import Maps
from rayknit.report.page import Page
from rayknit.report.sky_map import PATTERN_COLOUR, SkyMap
from rayknit.report.sky_view import View
from rayknit.sky.origins.event import CONFIDENCE, Origin
from rayknit.sky.origins.listing import Origins
from rayknit.sky.skies import vectors_at

FORMAT_VERSION = 1
FILES = (
    *("result.json", "origins.ecsv", "objects.ecsv", "skymap.png", "report.html"),
    *("row_*.png", "row_*.fits.gz"),
)
_MOST_LISTED, _MOST_NAMED = 15, 5
_PER_DEG2 = np.radians(1) ** 2


def write_origins(
    result: Origins, directory: PathLike, maps: Maps | None = None, n_details: int = 10
) -> None:
    """Write the tables and the report, and a map for each of the `n_details` highest energies."""
    directory, maps = Path(directory), maps or Maps()
    result.table.write(directory / "origins.ecsv")
    if result.catalogue is not None:
        result.objects.write(directory / "objects.ecsv")
    overall = [dict(row) for row in result.table[result.table["field"] == "all"]]
    events = [{key: row[key] for key in row if not key.startswith("tracked")} for row in overall]
    content = {"format_version": FORMAT_VERSION, "n_events": len(result), "events": events}
    content |= {"notes": result.notes, "provenance": result.provenance}
    write_json(directory / "result.json", content)

    fields = ", ".join(result[0].tracked)
    page = Page(result.summary()[0], f"Led back through {fields}")
    page.text(" ".join(result.notes))
    page.text(
        "Regions hold the turbulent field and the errors of energy, charge and direction. "
        + (
            "Under all fields they are widened, since the real field is none of the models."
            if len(result[0].tracked) > 1
            else "They are right only if this one field model is."
        )
    )
    highest = sorted(result, key=lambda event: -event.particle.energy_eev)[:n_details]
    if len(result) > 1:
        caption = "Each event's arrival direction, joined to its most probable origin."
        page.figure(_overview(result, highest, maps), caption, directory / "skymap.png")
        page.text(f"origins.ecsv has every event. The {len(highest)} of highest energy follow.")
    for event in highest:
        name = "skymap" if len(result) == 1 else f"row_{event.row}"
        _add_event(page, result, event, maps, directory / f"{name}.png")
        event.region.write(directory / f"row_{event.row}.fits.gz", {"ROW": event.row})
    page.provenance(result.provenance)
    page.write(directory / "report.html")


def _overview(result: Origins, highest: list[Origin], maps: Maps) -> Figure:
    rows = result.table[result.table["field"] == "all"]
    origins = vectors_at(rows["ra_deg"], rows["dec_deg"])
    chart = SkyMap(View.chosen(maps, np.empty((0, 3)), np.empty(0)))
    chart.landmarks()
    steps = np.linspace(0, 1, 20)[:, None]
    arcs = [
        np.vstack([event.particle.direction * (1 - steps) + origin * steps, np.full(3, np.nan)])
        for event, origin in zip(result, origins, strict=True)
    ]
    width = min(0.8, 10 / len(result) ** 0.5)
    chart.line(np.vstack(arcs), color="#8a919c", lw=width, zorder=0.5, label="from the arrival")
    chart.events(origins, np.asarray(rows["energy_eev"]))
    if highest:
        places = np.array([event.region.direction for event in highest])
        chart.objects([f"row {event.row}" for event in highest], places)
    return chart.finish()


def _add_event(page: Page, result: Origins, event: Origin, maps: Maps, path: Path) -> None:
    title, lines = event.summary()
    if len(result) > 1:
        page.heading(f"Row {event.row}: {event.particle.energy_eev:.4g} EeV")
    page.facts(lines)
    objects = result.objects[result.objects["row"] == event.row]
    whole = np.vstack([event.particle.direction, *event.region.outlines(CONFIDENCE)])
    chart = SkyMap(View.chosen(maps, whole, np.ones(len(whole))), title=title)
    chart.shade(
        lambda directions: _PER_DEG2 * event.region.density(directions),
        "Probability per deg²",
        cmap="Blues",
        vmin=0,
    )
    chart.landmarks()
    chart.region(event.region.credible_level)
    for colour, (field, direction) in zip(
        colormaps["tab10"](range(1, 10)), event.tracked.items(), strict=False
    ):
        chart.line(direction[None], marker="o", ms=5, mec="white", ls="", c=colour, label=field)
    chart.line(event.particle.direction[None], marker="X", ls="", c=PATTERN_COLOUR, label="arrival")
    if len(named := objects[:_MOST_NAMED]):
        chart.objects(list(named["name"]), vectors_at(named["ra_deg"], named["dec_deg"]))
    caption = (
        "Dots: the origin in each regular field, at the measured energy and the median charge."
    )
    page.figure(chart.finish(), caption, path)
    page.table(
        ["Field", "RA (°)", "Dec (°)", "l (°)", "b (°)", "68% (deg²)", "95% (deg²)"],
        (
            [row["field"], *(f"{row[f'{name}_deg']:.1f}" for name in ("ra", "dec", "l", "b"))]
            + [f"{row[f'area_{level}_deg2']:,.0f}" for level in (68, 95)]
            for row in result.table[result.table["row"] == event.row]
        ),
        "The most probable origin, and the areas of the regions.",
    )
    if len(objects):
        page.table(
            ["Object", "RA (°)", "Dec (°)", "Within the region of", "Probability"],
            (
                [name, f"{ra:.2f}", f"{dec:.2f}", f"{level:.0%}", f"{100 * probability:.2g}%"]
                for _, name, ra, dec, _, level, probability in objects[:_MOST_LISTED]
            ),
            "The likeliest objects in the 95% region and within the distance, at even odds that "
            "the catalogue holds the source. objects.ecsv has up to 100.",
        )
    elif result.catalogue is not None:
        page.text("No object of the catalogue lies in the 95% region and within the distance.")
