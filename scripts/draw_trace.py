#!/usr/bin/env python3
"""Draws the timeline that `tandem bench --trace` wrote: a row a thread, coloured by kind of work.

Needs matplotlib, which `make test` installs into build/venv.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch

# Drawn in this order, so that a wait or a product shows inside the step that contains it.
# The colours are Okabe and Ito's, which stay apart for colour-blind readers.
KINDS = {
    "evaluate": ("evaluation", "#009e73"),
    "ot": ("oblivious transfer", "#0072b2"),
    "he": ("homomorphic encryption", "#e69f00"),
    "product": ("plain product", "#cc79a7"),
    "gpu": ("GPU", "#d55e00"),
    "wait": ("waiting", "#dddddd"),
}

Spans = dict[str, list[tuple[float, float]]]


@dataclass
class Row:
    process: str
    thread: str
    spans: Spans  # (start, length) in milliseconds, by kind


def read_rows(path: Path) -> list[Row]:
    """The threads that did any work, by process and then in the order of their ids."""
    processes: dict[int, str] = {}
    threads: dict[tuple[int, int], str] = {}
    spans: dict[tuple[int, int], Spans] = defaultdict(lambda: defaultdict(list))
    for event in json.loads(path.read_text())["traceEvents"]:
        if event["ph"] == "X":
            if event["cat"] not in KINDS:
                raise ValueError(f"unknown category {event['cat']!r}")
            span = (event["ts"] / 1000, event["dur"] / 1000)
            spans[event["pid"], event["tid"]][event["cat"]].append(span)
        elif event["name"] == "process_name":
            processes[event["pid"]] = event["args"]["name"]
        elif event["name"] == "thread_name":
            threads[event["pid"], event["tid"]] = event["args"]["name"]
    if not spans:
        raise ValueError("it holds no events")
    return [
        Row(processes.get(pid, str(pid)), threads.get((pid, tid), str(tid)), spans[pid, tid])
        for pid, tid in sorted(spans)
    ]


def draw(rows: list[Row]) -> Figure:
    processes = list(dict.fromkeys(row.process for row in rows))
    groups = [[row for row in rows if row.process == process] for process in processes]
    figure = Figure(figsize=(12, 1.6 + 0.2 * len(rows)), layout="constrained")
    panels = figure.subplots(
        len(groups), squeeze=False, sharex=True, height_ratios=[len(group) for group in groups]
    )[:, 0]
    for panel, process, group in zip(panels, processes, groups, strict=True):
        for y, row in enumerate(group):
            for kind, (_, colour) in KINDS.items():
                panel.broken_barh(row.spans.get(kind, []), (y - 0.4, 0.8), facecolors=colour)
        panel.set_yticks(range(len(group)), [row.thread for row in group], fontsize=8)
        panel.set_ylim(len(group) - 0.5, -0.5)
        panel.set_title(process, loc="left", fontsize=10)
        panel.margins(x=0)
    panels[-1].set_xlabel("milliseconds")
    legend = [
        Patch(color=colour, label=label)
        for kind, (label, colour) in KINDS.items()
        if any(kind in row.spans for row in rows)
    ]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("picture", type=Path, help="a .png or .svg to write")
    arguments = parser.parse_args()
    try:
        rows = read_rows(arguments.trace)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.exit(1, f"{arguments.trace} is no trace from `tandem bench`: {error}\n")
    draw(rows).savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
