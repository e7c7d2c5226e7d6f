"""Markdown tables of scores and timings."""

from tabulate import tabulate


def format_markdown_table(
    rows: dict[str, dict[str, float]], corner: str = "model", decimals: int = 3
) -> str:
    """Format `rows[row_name][column_name]` under the header `corner`. Names are escaped."""
    names = list(dict.fromkeys(name for values in rows.values() for name in values))
    cells = [
        [_escape(row), *(f"{values[n]:.{decimals}f}" if n in values else "-" for n in names)]
        for row, values in rows.items()
    ]
    return tabulate(cells, [*map(_escape, [corner, *names])], "github", disable_numparse=True)


def _escape(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|").replace("<", "&lt;")
