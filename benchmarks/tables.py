"""Prints Markdown tables, and copies them into the manual."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
# A third-level heading, the text below it, and the first table in that section.
_SECTION = re.compile(r"^### (?P<title>.+)\n(?:(?![#|]).*\n)*(?P<table>(?:\|.*\n)+)", re.MULTILINE)
_MACHINE = re.compile(r"^(?P<kind>Processor|Server): .*", re.MULTILINE)


def format_milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def print_header(title: str, *column_names: str) -> None:
    print(f"\n### {title}\n")
    print_row(*column_names)
    print("|---" + "|--:" * (len(column_names) - 1) + "|")


def print_row(*cells: Any) -> None:
    print("| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells) + " |", flush=True)


def find_tables(text: str) -> dict[str, str]:
    """Return the source of each section's table, by the section's title."""
    return {match["title"]: match["table"] for match in _SECTION.finditer(text)}


def parse_table(table: str) -> list[dict[str, str]]:
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def update_page(suite_output: str) -> None:
    """Replace each table and machine description of the manual's page that `suite_output` has too."""
    tables = find_tables(suite_output)

    def replace_table(section: re.Match[str]) -> str:
        return section[0].removesuffix(section["table"]) + tables.get(section["title"], section["table"])

    page = _SECTION.sub(replace_table, PAGE.read_text("utf-8"))
    machines = {line["kind"]: line[0] for line in _MACHINE.finditer(suite_output)}
    PAGE.write_text(_MACHINE.sub(lambda line: machines.get(line["kind"], line[0]), page), "utf-8")
