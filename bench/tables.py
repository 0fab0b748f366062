"""Prints a benchmark's table, and writes it into docs/performance.md when asked."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--write", action="store_true", help="replace the table in docs/performance.md")
    return result


def publish(name: str, caption: str, header: Sequence[str], rows: Sequence[Sequence[object]], write: bool) -> None:
    lines = ["| " + " | ".join(map(str, cells)) + " |" for cells in (header, ["---"] * len(header), *rows)]
    table = "\n".join([caption, "", *lines])
    print(table)
    if write:
        section = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        PAGE.write_text(section.sub(lambda _: table + "\n", PAGE.read_text(), count=1))
