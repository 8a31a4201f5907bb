#!/usr/bin/env python3
"""Measures tree ensembles between two daemons, on float32 features and with nothing prepared.

The ensembles are random and written as XGBoost files; trained ones of the same sizes cost the same.

rows      One row through `tandem bench`: alone (cold), and with three callers (sustained). Many
          rows through `tandem run`, whose results are checked against a plain walk of the trees.
sweep     Cold jobs of several sizes and batches, to show where a GPU wins.
concrete  The first ensemble's size beside Concrete ML on the CPU, with --concrete naming a Python
          that has scripts/requirements/concrete.txt. Its time is that of encrypting, evaluating and
          decrypting a row at 6 bits a feature. Neither side counts compiling or keys.
"""

import argparse
import importlib
import json
import resource
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench_common import (
    BenchError,
    Floats,
    Record,
    duration,
    output_of,
    processor,
    table,
    tandem_bench,
)


@dataclass(frozen=True)
class Ensemble:
    """Node i of a tree has the children 2i + 1 and 2i + 2."""

    trees: int
    leaves: int
    features: int

    def __str__(self) -> str:
        return f"{self.trees:,} trees of {self.leaves} leaves, {self.features} features"

    def nodes(self) -> tuple[NDArray[np.int64], Floats]:
        """Each node's feature, and its threshold or leaf value."""
        rng, shape = np.random.default_rng(0), (self.trees, 2 * self.leaves - 1)
        values = rng.integers(1024, size=shape) / 1024
        return rng.integers(self.features, size=shape), values.astype(np.float32)

    def predict(self, x: Floats) -> NDArray[np.float64]:
        total, rows = np.zeros(len(x)), np.arange(len(x))
        for features, values in zip(*self.nodes(), strict=True):
            at = np.zeros(len(x), np.int64)
            while (inner := at < self.leaves - 1).any():
                at = np.where(inner, 2 * at + 1 + (x[rows, features[at]] >= values[at]), at)
            total += values[at]
        return total

    def save(self, folder: Path) -> Path:
        path = folder / f"trees-{self.trees}-{self.leaves}-{self.features}.json"
        if path.exists():
            return path
        count, ends = 2 * self.leaves - 1, [-1] * self.leaves
        shape = {
            "left_children": [*range(1, count, 2), *ends],
            "right_children": [*range(2, count, 2), *ends],
            "default_left": [0] * count,
            "tree_param": {"num_nodes": str(count)},
        }
        trees = [
            shape | {"split_indices": features.tolist(), "split_conditions": values.tolist()}
            for features, values in zip(*self.nodes(), strict=True)
        ]
        model = {"trees": trees, "tree_info": [0] * self.trees}
        learner = {
            "gradient_booster": {"name": "gbtree", "model": model},
            "learner_model_param": {"base_score": "0", "num_feature": str(self.features)},
            "objective": {"name": "reg:squarederror"},
        }
        path.write_text(json.dumps({"learner": learner}))
        return path


SMALL, MEDIUM, LARGE = Ensemble(50, 8, 30), Ensemble(100, 31, 100), Ensemble(1000, 255, 100)
SWEEP = [(Ensemble(1, 8, 10), 1), (Ensemble(1, 8, 10), 1000), (SMALL, 100), (MEDIUM, 30)]


@dataclass
class Suite:
    options: argparse.Namespace
    folder: Path

    def bench(self, ensemble: Ensemble, device: str, *options: object) -> Record:
        model = ensemble.save(self.folder)
        return tandem_bench(self.options.programs, model, "--device", device, *options)

    def one_row(self, ensemble: Ensemble, device: str) -> str:
        figures = self.bench(ensemble, device, "--only", "cold,sustained", "--repeat", 9)
        return f"{duration(figures['sustained_s'])} ({duration(figures['cold_s'])} alone)"

    def many_rows(self, ensemble: Ensemble, device: str) -> str:
        x = np.random.default_rng(1).random((self.options.rows, ensemble.features), np.float32)
        np.save(rows := self.folder / "rows.npy", x)
        command = [self.options.programs / "bin" / "tandem", "run", ensemble.save(self.folder)]
        result = json.loads(output_of(*command, rows, "--device", device, "--json"))
        if not np.array_equal(result["outputs"]["predictions"], ensemble.predict(x)):
            raise BenchError(f"{ensemble} gave wrong results on {device}")
        return f"{len(x) / result['seconds']:,.0f} rows a second"

    def far_row(self, ensemble: Ensemble, device: str) -> str:
        figures = self.bench(ensemble, device, "--only", "cold", "--repeat", 1, "--link", "wan")
        return f"{duration(figures['cold_s'])} alone, {figures['bytes'] / 1e6:.0f} MB"

    def rows(self) -> str:
        cases = [
            (SMALL, "one row", self.one_row),
            (MEDIUM, "one row", self.one_row),
            (MEDIUM, f"{self.options.rows:,} rows", self.many_rows),
            (LARGE, "one row over `wan`", self.far_row),
        ]
        lines = []
        for number in self.options.cases:
            ensemble, what, measure = cases[number - 1]
            lines.append([ensemble, what, *(measure(ensemble, d) for d in self.options.devices)])
            print(*lines[-1], sep=" | ", file=sys.stderr)
        return table(["ensemble", "job", *self.options.devices], lines)

    def sweep(self) -> str:
        lines = []
        for ensemble, batch in SWEEP:
            options = ("--only", "cold", "--repeat", 5, "--batch", batch)
            times = [self.bench(ensemble, d, *options)["cold_s"] for d in self.options.devices]
            lines.append([ensemble, batch, *map(duration, times)])
        return table(["ensemble", "rows", *self.options.devices], lines)

    def concrete(self) -> str:
        """Tandem's CPU time is both parties', from the difference that more jobs make."""
        spent = []
        for repeat in (1, 41):
            before = children_cpu_seconds()
            figures = self.bench(SMALL, "cpu", "--only", "cold", "--repeat", repeat)
            spent.append(children_cpu_seconds() - before)
        theirs = json.loads(output_of(self.options.concrete, __file__, "--worker").splitlines()[-1])
        lines = [
            ["Tandem, `cpu`", duration(figures["cold_s"]), duration((spent[1] - spent[0]) / 40)],
            [f"Concrete ML {theirs['version']}", duration(theirs["s"]), duration(theirs["cpu_s"])],
        ]
        return table([f"{SMALL}, one row", "time", "CPU time"], lines)


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_concrete() -> Record:
    """Trains on noise, so that every tree grows to its full depth."""
    rng = np.random.default_rng(0)
    x, y = rng.random((2000, SMALL.features), np.float32), rng.integers(2, size=2000)
    kind = importlib.import_module("concrete.ml.sklearn").XGBClassifier
    model = kind(n_estimators=SMALL.trees, max_depth=SMALL.leaves.bit_length() - 1, n_bits=6)
    model.fit(x, y).compile(x[:200]).keygen()
    times, cpu_times = [], []
    for row in x[:3, None]:
        start, cpu_start = time.perf_counter(), time.process_time()
        result = model.predict_proba(row, fhe="execute")
        times.append(time.perf_counter() - start)
        cpu_times.append(time.process_time() - cpu_start)
        if not np.allclose(result, model.predict_proba(row), atol=0.05):
            raise BenchError("Concrete ML's result differs from its plain one")
    version = importlib.import_module("concrete.ml").__version__
    return {
        "version": version,
        "s": statistics.median(times),
        "cpu_s": statistics.median(cpu_times),
    }


def main() -> None:
    if sys.argv[1:] == ["--worker"]:
        print(json.dumps(measure_concrete()))
        return
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sections, devices = ["rows", "sweep", "concrete"], ["cpu", "cuda", "auto"]
    parser.add_argument("programs", type=Path, help="the folder that holds bin/tandem")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections[:2])
    parser.add_argument("--devices", nargs="+", choices=devices, default=devices)
    parser.add_argument("--cases", nargs="+", type=int, choices=range(1, 5), default=range(1, 5))
    parser.add_argument("--rows", type=int, default=10_000, help="in the third case of `rows`")
    parser.add_argument("--concrete", metavar="PYTHON", default=sys.executable)
    options = parser.parse_args()
    print(processor())
    with tempfile.TemporaryDirectory() as scratch:
        suite = Suite(options, Path(scratch))
        try:
            for name in options.only:
                print(f"\n## {name}\n\n{getattr(suite, name)()}", end="", flush=True)
        except BenchError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
