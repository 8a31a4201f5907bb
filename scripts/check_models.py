#!/usr/bin/env python3
"""Compares Tandem's results with onnxruntime's, and prints a table of error and cost.

It takes each NAME.onnx of a folder that has a NAME.input.npy beside it, as export_models.py
--random writes them. Each model runs in the formats that a daemon chooses from its weights, and in
those that `tandem check` fits to the inputs; the cost is what that predicts for one sample. It
fails if a fitted error is above 1% of the largest output.
"""

import argparse
import importlib
import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from bench_common import BenchError, Floats, duration, output_of, table

ROOT = Path(__file__).resolve().parent.parent
MAX_ERROR = 0.01
HEADER = ["model", "formats", "error", "bytes", "online", "flights", "memory"]


def float_result(model: Path, samples: Floats) -> Floats:
    """One sample at a time, since the file may fix its batch."""
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
    port = session.get_inputs()[0]
    samples = samples.astype(np.float16 if port.type == "tensor(float16)" else np.float32)
    return np.array([session.run(None, {port.name: x[None]})[0] for x in samples], np.float32)


def megabytes(count: int) -> str:
    return f"{count / 1e6:,.{0 if count >= 1e7 else 1}f} MB"


def check(
    model: Path, options: argparse.Namespace, folder: Path, fitted: bool
) -> tuple[float, list[object]]:
    tandem, source, result = options.build / "bin" / "tandem", folder / "x.npy", folder / "y.npy"
    samples = np.load(model.with_suffix(".input.npy"))[: options.samples].astype(np.float32)
    np.save(source, samples)
    report = json.loads(output_of(tandem, "check", model, *[source] * fitted, "--json"))
    description = folder / "model.json"
    description.write_text(json.dumps({"file": str(model.resolve()), "format": report["format"]}))
    timing = []
    if options.secure:
        flags = ("--device", options.device, "--output", result, "--json")
        seconds = json.loads(output_of(tandem, "run", description, source, *flags))["seconds"]
        found, timing = np.load(result), [duration(seconds / len(samples))]
    else:
        samples.tofile(folder / "x.bin")
        output_of(options.build / "tests" / "reference", description, folder / "x.bin", result)
        found = np.fromfile(result, np.float32)
    expected = float_result(model, samples).ravel()
    error = float(np.abs(found.ravel() - expected).max() / np.abs(expected).max())
    sent, online, held = (
        megabytes(report[key]) for key in ("bytes", "online_bytes", "memory_bytes")
    )
    return error, [f"{error:.2%}", sent, online, report["rounds"], held, *timing]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--secure", action="store_true", help="use `tandem run`, not the reference")
    parser.add_argument("--device", default="auto", choices=("auto", "cpu", "cuda"))
    parser.add_argument("--samples", type=int, default=2, help="at most; default: 2")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="or a bundle")
    options = parser.parse_args()
    found = [path.name.removesuffix(".input.npy") for path in options.folder.glob("*.input.npy")]
    if not (names := options.names or sorted(found)):
        parser.error(f"{options.folder} has no NAME.input.npy")

    rows, failed = [], False
    for name, fitted in itertools.product(names, (False, True)):
        print(f"checking: {name}", file=sys.stderr)
        try:
            with tempfile.TemporaryDirectory() as folder:
                error, row = check(options.folder / f"{name}.onnx", options, Path(folder), fitted)
        except BenchError as problem:
            print(problem, file=sys.stderr)
            error, row = np.inf, ["failed"]
        failed |= fitted and not error <= MAX_ERROR
        rows.append([name, "fitted" if fitted else "from weights", *row])
    print(table(HEADER + ["a sample"] * options.secure, rows), end="")
    sys.exit(failed)


if __name__ == "__main__":
    main()
