"""Each folder includes only those above it in docs/architecture.md."""

import re

from support import ROOT


def test_folders_include_only_those_above():
    rows = re.findall(r"^\| (`\w+`(?:, `\w+`)?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    level = {folder: number for number, row in enumerate(rows) for folder in re.findall(r"\w+", row)}
    folders = {path.name for path in (ROOT / "src").iterdir()}
    assert folders <= level.keys()
    outside = [path for name in ("cli", "python", "bench", "examples", "libtorch") for path in (ROOT / name).rglob("*")]
    for path in [*(ROOT / "src").glob("*/*"), *outside]:
        if path.suffix in (".h", ".cc"):
            own = None if path in outside else path.parent.name
            for included in (set(re.findall(r'#include ["<](\w+)/', path.read_text())) & folders) - {own}:
                assert own and level[included] < level[own], f"{path} includes {included}"
