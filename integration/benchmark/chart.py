"""Draws the README's table of shares as docs/performance.svg. Run it after you change that table."""

from __future__ import annotations

from html import escape
from itertools import dropwhile, takewhile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TABLE_HEAD = "| share of plain nvcc's time |"
COLOURS = ("#76b900", "#8d99a6", "#c3cad1")
WIDTH = 860
BARS_START = 360
PLAIN_NVCC_WIDTH = 300


def read_table() -> list[list[str]]:
    """Returns the cells of each row, the head first."""
    lines = (ROOT / "README.md").read_text().splitlines()
    rest = dropwhile(lambda line: not line.startswith(TABLE_HEAD), lines)
    head, _rule, *rows = takewhile(bool, rest)
    return [[cell.strip(" *") for cell in row.strip("|").split("|")] for row in (head, *rows)]


def draw(table: list[list[str]]) -> str:
    (_, *tools), *rows = table
    y = 40
    parts = []
    for scenario, *shares in rows:
        parts.append(f'<text x="{BARS_START - 8}" y="{y + 10}" text-anchor="end">{escape(scenario)}</text>')
        for tool, share, colour in zip(tools, shares, COLOURS):
            width = round(float(share) * PLAIN_NVCC_WIDTH)
            parts.append(f'<rect x="{BARS_START}" y="{y}" width="{width}" height="12" fill="{colour}"/>')
            parts.append(f'<text x="{BARS_START + width + 4}" y="{y + 10}">{escape(tool)} {share}</text>')
            y += 14
        y += 12
    plain_nvcc = BARS_START + PLAIN_NVCC_WIDTH
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" style="font: 11px sans-serif">',
        f'<rect width="{WIDTH}" height="{y}" fill="white"/>',
        f'<path d="M{plain_nvcc} 30V{y - 8}" stroke="#bbb" stroke-dasharray="3"/>',
        f'<text x="{plain_nvcc}" y="22" text-anchor="middle">plain nvcc</text>',
    ]
    return "\n".join([*head, *parts, "</svg>", ""])


if __name__ == "__main__":
    (ROOT / "docs/performance.svg").write_text(draw(read_table()))
