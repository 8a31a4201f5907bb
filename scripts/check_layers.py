#!/usr/bin/env python3
"""Fails if an include points up the layers of docs/architecture.md, or a folder has grown large."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

# From the top. A folder may include itself and those after it.
LAYERS = ["client", "daemon", "engine", "gpu", "mpc", "he", "models", "net", "proto", "base"]
# What a folder must do without, though it lies below: the starts of includes.
SHUNNED = {
    **dict.fromkeys(["engine", "gpu", "mpc", "he", "models"], ("uv.h", "net/")),
    "base": ("uv.h",),
}
# A unit is a header with its source files.
MOST_UNITS = 24


def problems(root: Path) -> Iterator[str]:
    units: set[Path] = set()
    for depth, layer in enumerate(LAYERS):
        forbidden = (
            *(f"{above}/" for above in ["tests", *LAYERS[:depth]]),
            *SHUNNED.get(layer, ()),
        )
        for path in sorted((root / layer).rglob("*")):
            if path.suffix not in (".c", ".h", ".cu", ".cuh"):
                continue
            name = path.relative_to(root)
            units.add(name.with_name(name.name.split(".")[0]))
            for included in re.findall(r'^#include ["<](.*)[">]', path.read_text(), re.M):
                if included.startswith(forbidden):
                    yield f"{name} must not include {included}"
    for folder, count in Counter(unit.parent for unit in units).items():
        if count > MOST_UNITS:
            yield f"{folder} has {count} units; split it, since {MOST_UNITS} is the most"


if __name__ == "__main__":
    found = list(problems(Path(sys.argv[1] if sys.argv[1:] else ".")))
    sys.exit("\n".join(found) or None)
