"""Long lists on the page of a search."""

from rayknit.report.page import Page

_MAX_LISTED = 100


def add_list(page: Page, formats: dict[str, str], rows: list, file: str, caption: str) -> None:
    """Add the first rows of a list that `file` has whole. `formats` is by the columns' headings."""
    if len(rows) > _MAX_LISTED:
        caption = f"These are the first {_MAX_LISTED}; {file} has all. {caption}"
    if rows:
        cells = (list(map(format, row, formats.values())) for row in rows[:_MAX_LISTED])
        page.table(list(formats), cells, caption)
