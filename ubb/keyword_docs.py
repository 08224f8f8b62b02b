"""Generates the tables of docs/keywords.md. Run `python -m ubb.keyword_docs docs/keywords.md`."""

import sys
from pathlib import Path

from ubb.keywords import SECTIONS
from ubb.schema import KeywordRole, Section

MARKER = "<!-- The rest is generated from ubb/keywords.py: python -m ubb.keyword_docs docs/keywords.md -->"


def refreshed(page: str) -> str:
    introduction = page.partition(MARKER)[0]
    return "\n\n".join([introduction + MARKER, *map(_section, SECTIONS.values())]) + "\n"


def _section(section: Section) -> str:
    parts = [f"## `*{section.name}`", section.meaning]
    rows = [
        f"| `{keyword.name}`{' +' * (keyword.role is KeywordRole.EXTENSION)} | {keyword.type.describe()} "
        f"| {f'`{keyword.default}`' if keyword.default else ''} | {keyword.meaning} |"
        for keyword in section.keywords.values()
        if keyword.role is not KeywordRole.INERT
    ]
    if rows:
        parts.append(
            "\n".join(["| Keyword | Value | Default | What it does here |", "|---|---|---|---|", *rows])
        )
    inert: dict[str, list[str]] = {}
    for keyword in section.keywords.values():
        if keyword.role is KeywordRole.INERT:
            inert.setdefault(keyword.type.describe(), []).append(f"`{keyword.name}`")
    if inert:
        rows = [f"| {', '.join(names)} | {value} |" for value, names in inert.items()]
        parts.append("\n".join(["| Accepted, with no effect | Value |", "|---|---|", *rows]))
    return "\n\n".join(parts)


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.write_text(refreshed(target.read_text(encoding="utf-8")), encoding="utf-8")
