"""Long lists take quicker paths, which must give what the plain ones give."""

import numpy as np
import pytest

from rayknit import InputError, sky
from rayknit.sky.inputs.tables import delimited
from rayknit.sky.inputs.tables.table import read_table

ROWS = [f"{n}|{n * 7.3 % 360:.2f}|{n % 80 - 40.5}|{40 + n / 8}" for n in range(30)]


@pytest.mark.parametrize("delimiter", [",", "\t", ";", "   "])
@pytest.mark.parametrize(
    "late_line",
    [
        None,
        "",
        "# a remark",
        "id|ra|dec|energy",
        "7.5|1|2|50",
        "7|1||50",
        "7|1|−2|n/a",
        "7|1|2|50|",
    ],
)
def test_rows_below_the_top_are_read_alike(tmp_path, monkeypatch, delimiter, late_line):
    lines = ["# A title", "id|ra|dec|energy", "-|deg|deg|EeV", *ROWS]
    if late_line is not None:
        lines.insert(25, late_line)
    path = tmp_path / "list.txt"
    path.write_text("\n".join(lines).replace("|", delimiter) + "\n\n", encoding="utf-8")

    def content():
        try:
            source = read_table(path)
        except InputError as error:
            return str(error)
        columns = [(c.name, c.dtype, c.unit, c.tolist()) for c in source.table.itercols()]
        return columns, source.lines.tolist(), source.table.meta

    whole, sizes, read_lines = content(), [], delimited._read_lines
    monkeypatch.setattr(delimited, "_TOP_LINES", 10)
    monkeypatch.setattr(
        delimited, "_read_lines", lambda text, *rest: sizes.append(text) or read_lines(text, *rest)
    )
    assert content() == whole
    assert len(sizes) == 1 or late_line is not None


@pytest.mark.parametrize("dtype", ["f4", ">f4", "f2"])
def test_single_precision_keeps_the_decimals_that_were_typed(dtype):
    random = np.random.default_rng(0)
    values = [*random.lognormal(0, 2, 3000), *random.uniform(-360, 360, 3000).round(2), 0, 100]
    values = np.array(values + [4e19, 3.21e19] * (dtype != "f2"), dtype)
    found = read_table({"x": values, "y": values}).numbers("x")
    assert (found.astype(dtype) == values).all()
    assert np.mean(found == values.astype(str).astype(float)) > 0.995
    assert found[-2:].tolist() == ([0, 100] if dtype == "f2" else [4e19, 3.21e19])


def test_a_long_rounded_list_passes_unless_rows_are_repeated():
    random = np.random.default_rng(0)
    table = {"ra": random.uniform(0, 360, 40_000).round(1)}
    table["dec"] = np.degrees(np.arcsin(random.uniform(-1, 1, 40_000))).round(1)
    table["energy"] = (8 / random.random(40_000) ** 0.4).round(2)
    assert len(sky.Dataset.read(table, "uniform", 8)) == 40_000
    with pytest.raises(InputError, match="listed twice"):
        sky.Dataset.read({k: np.append(v, v[:40]) for k, v in table.items()}, "uniform", 8)
