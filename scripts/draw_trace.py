#!/usr/bin/env python3
"""Draws the timeline that `tandem bench --trace` wrote: a row a thread, grouped by kind of work.
If a GPU took part, also prints how much of its time went to copies that no kernel hid.

Needs matplotlib, which `make test` installs into build/venv.
"""

import argparse
import io
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

# Drawn in this order, so that a wait or a product shows inside the step that contains it.
# The colours are Okabe and Ito's, which stay apart for colour-blind readers.
KINDS = {
    "evaluate": ("evaluation", "#009e73"),
    "ot": ("oblivious transfer", "#0072b2"),
    "he": ("homomorphic encryption", "#e69f00"),
    "product": ("plain product", "#cc79a7"),
    "copy": ("GPU copy", "#56b4e9"),
    "gpu": ("GPU kernel", "#d55e00"),
    "wait": ("waiting", "#dddddd"),
}
BAND = "#f4f4f4"
COPIES = ("upload", "download")
GPU_GROUPS = ("gpu stream", "gpu plain")
GROUPS = (*GPU_GROUPS, "he", "ot", "evaluate")
GPU_ROW_HEIGHT, GROUP_GAP = 1.5, 1.5  # in rows

Span = tuple[float, float]  # start and end in milliseconds


@dataclass
class Row:
    party: str
    group: str  # the thread's name without its number
    number: int
    spans: dict[str, list[Span]]  # by kind


def read_rows(path: Path) -> list[Row]:
    """The threads that did any work, by party, group and number."""
    parties: dict[int, str] = {}
    threads: dict[tuple[int, int], str] = {}
    spans: dict[tuple[int, int], dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
    for event in json.loads(path.read_text())["traceEvents"]:
        if event["ph"] == "X":
            kind = "copy" if event["cat"] == "gpu" and event["name"] in COPIES else event["cat"]
            if kind not in KINDS:
                raise ValueError(f"unknown category {kind!r}")
            span = (event["ts"] / 1000, (event["ts"] + event["dur"]) / 1000)
            spans[event["pid"], event["tid"]][kind].append(span)
        elif event["name"] == "process_name":
            parties[event["pid"]] = event["args"]["name"]
        elif event["name"] == "thread_name":
            threads[event["pid"], event["tid"]] = event["args"]["name"]
    if not spans:
        raise ValueError("it holds no events")

    rows = []
    for (pid, tid), work in spans.items():
        name = threads.get((pid, tid), "thread")
        group = name.rstrip("0123456789")
        row = Row(parties.get(pid, str(pid)), group.strip(), int(name[len(group) :] or tid), work)
        rank = GROUPS.index(row.group) if row.group in GROUPS else len(GROUPS)
        rows.append(((pid, rank, row.group, row.number), row))
    return [row for _, row in sorted(rows, key=lambda pair: pair[0])]


def covered(spans: Iterable[Span]) -> float:
    """The length of the union."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def gpu_times(rows: list[Row]) -> tuple[float, float]:
    """How long any of these rows kept the GPU busy, and how long with copies alone."""
    kernels = [span for row in rows for span in row.spans.get("gpu", [])]
    copies = [span for row in rows for span in row.spans.get("copy", [])]
    busy = covered(kernels + copies)
    return busy, max(0.0, busy - covered(kernels))


def gpu_report(rows: list[Row]) -> str:
    """A copy counts as hidden only by a kernel of the same line's party and rows."""
    parties = list(dict.fromkeys(row.party for row in rows))
    lines = []
    for name, groups in (*((group, (group,)) for group in GPU_GROUPS), ("all", GPU_GROUPS)):
        for party in (*parties, "both"):
            chosen = [row for row in rows if row.group in groups and party in (row.party, "both")]
            busy, alone = gpu_times(chosen)
            if busy:
                lines.append(
                    f"| {name} | {party} | {busy:.1f} | {alone:.1f} | {alone / busy:.1%} |"
                )
    header = ["| rows | party | busy, ms | copies alone, ms | share |", "| --- " * 5 + "|"]
    return "\n".join([*header, *lines, ""]) if lines else ""


def draw_party(panel: Axes, rows: list[Row]) -> None:
    y, middles, labels = 0.0, [], []
    for group in dict.fromkeys(row.group for row in rows):
        members = [row for row in rows if row.group == group]
        top, height = y, GPU_ROW_HEIGHT if group in GPU_GROUPS else 1.0
        for row in members:
            for kind, (_, colour) in KINDS.items():
                bars = [(start, end - start) for start, end in row.spans.get(kind, [])]
                panel.broken_barh(bars, (y, 0.85 * height), facecolors=colour, snap=False)
            y += height
        panel.axhspan(top, y, color=BAND, linewidth=0, zorder=0)
        middles.append((top + y) / 2)
        labels.append(f"{group} ({len(members)})")
        y += GROUP_GAP
    panel.set_yticks(middles, labels, fontsize=9)
    panel.tick_params(axis="y", length=0)
    panel.set_ylim(y - GROUP_GAP / 2, -GROUP_GAP / 2)
    panel.set_title(rows[0].party, loc="left", fontsize=10)
    panel.margins(x=0)
    for side in ("left", "right", "top"):
        panel.spines[side].set_visible(False)


def draw(rows: list[Row]) -> Figure:
    parties = list(dict.fromkeys(row.party for row in rows))
    figure = Figure(figsize=(10, 6), dpi=100, layout="constrained")
    panels = figure.subplots(len(parties), squeeze=False, sharex=True)[:, 0]
    for panel, party in zip(panels, parties, strict=True):
        draw_party(panel, [row for row in rows if row.party == party])
    panels[-1].set_xlabel("milliseconds")
    legend = [
        Patch(color=colour, label=label)
        for kind, (label, colour) in KINDS.items()
        if any(kind in row.spans for row in rows)
    ]
    figure.legend(
        handles=legend, loc="outside lower center", ncols=len(legend), frameon=False, fontsize=9
    )
    return figure


def save_small_png(figure: Figure, path: Path) -> None:
    """With a palette of each colour's blends with white."""
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png")
    inks = [to_rgb(colour) for _, colour in KINDS.values()] + [to_rgb("black")]
    shades = [1 - (1 - v) * step / 5 for ink in inks for step in range(6) for v in ink]
    palette = Image.new("P", (1, 1))
    palette.putpalette([round(255 * v) for v in (*shades, *to_rgb(BAND))])
    picture = Image.open(drawn).convert("RGB").quantize(palette=palette, dither=Image.Dither.NONE)
    picture.save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("picture", type=Path, help="a .png or .svg to write")
    arguments = parser.parse_args()
    try:
        rows = read_rows(arguments.trace)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.exit(1, f"{arguments.trace} is no trace from `tandem bench`: {error}\n")
    if arguments.picture.suffix == ".png":
        save_small_png(draw(rows), arguments.picture)
    else:
        draw(rows).savefig(arguments.picture)
    print(gpu_report(rows), end="")


if __name__ == "__main__":
    main()
