#!/usr/bin/env python3
"""Measures networks under `"protocol": "he"` at a full batch, and checks their results.

Each MODEL is a description that scripts/train_squares.py wrote, with its held-out pictures beside
it. The model owner's evaluation is timed in one process, from requests in memory; then `tandem run`
takes the same batch through two daemons on loopback. Needs numpy, onnx and onnxruntime, and the
programs of `make test-programs` or `make bundle`.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from bench_common import BenchError, Floats, Record, duration, output_of, processor, table


def beside(model: Path, suffix: str) -> Path:
    return model.with_name(f"{model.stem}-{suffix}.npy")


def evaluate(
    args: argparse.Namespace, model: Path, x: Floats, folder: Path
) -> tuple[Record, Floats]:
    x.tofile(folder / "x.bin")
    split = args.split.split("x") if args.split else []
    program = args.build / "tests" / "bench_levelled"
    words = [model, folder / "x.bin", folder / "y.bin", args.device, args.checked, *split]
    figures: Record = json.loads(output_of(program, *words))
    return figures, np.fromfile(folder / "y.bin", np.float32).reshape(figures["slots"], -1)


def end_to_end(args: argparse.Namespace, model: Path, x: Floats, y: Floats, folder: Path) -> Record:
    np.save(folder / "x.npy", np.resize(x, (len(y), *x.shape[1:])))
    options = ["--device", args.device, "--memory-mb", args.memory_mb, "--json"]
    command = [args.build / "bin" / "tandem", "run", model, folder / "x.npy", *options]
    job: Record = json.loads(output_of(*command))
    first = next(iter(job.pop("outputs").values()))
    if not np.array_equal(np.array(first, np.float32).reshape(y.shape), y):
        raise BenchError(f"{model}: the daemons' results differ from those in one process")
    return job


def measure(args: argparse.Namespace, model: Path) -> Record:
    x, classes = np.load(beside(model, "inputs")), np.load(beside(model, "classes"))
    with tempfile.TemporaryDirectory() as folder:
        figures, y = evaluate(args, model, x, Path(folder))
        figures["job"] = end_to_end(args, model, x, y, Path(folder))
    count = min(len(x), len(y))
    session = onnxruntime.InferenceSession(
        model.with_suffix(".onnx"), providers=["CPUExecutionProvider"]
    )
    expected = session.run(None, {session.get_inputs()[0].name: x[:count]})[0]
    return figures | {
        "name": model.stem,
        "held_out": count,
        "accuracy": float((y[:count].argmax(1) == classes[:count]).mean()),
        "float_accuracy": float((expected.argmax(1) == classes[:count]).mean()),
        "error": float(np.abs(y[:count] - expected).max() / np.abs(expected).max()),
    }


def column(r: Record) -> dict[str, str]:
    whole, job, slots = r["whole"], r["job"], r["slots"]
    cells = {
        "samples in a batch (N)": str(slots),
        "limbs of 30 bits": str(r["limbs"]),
        "integer bound": f"{r['bound_bits']} bits",
        "plaintext moduli": f"{r['moduli']} of {r['modulus_bits']} bits",
        "flooding distance": f"2^{r['distance_bits']:.0f}",
        "slots checked, all equal to the reference": str(r["exact"]),
        "held-out accuracy": f"{r['accuracy']:.2%} of {r['held_out']}",
        "the same in floating point": f"{r['float_accuracy']:.2%}",
        "error, of onnxruntime's largest output": f"{r['error']:.2%}",
        "evaluation, a batch": duration(whole["seconds"]),
        "evaluation, an image": duration(whole["seconds"] / slots),
        "device memory for a modulus": f"{whole['held_bytes'] / 1e9:.2f} GB",
        "end to end, a batch": duration(job["seconds"]),
        "end to end, an image": duration(job["seconds"] / slots),
        "bytes, a batch": f"{job['bytes'] / 1e9:.2f} GB",
        "bytes, an image": f"{job['bytes'] / slots / 1e3:.0f} kB",
        "flights": str(job["rounds"]),
    }
    if split := r.get("split"):
        cells["split: evaluation, a batch"] = duration(split["seconds"])
        cells["split: devices for a modulus"] = str(split["devices"])
        cells["split: bytes exchanged"] = f"{split['exchanged_bytes'] / 1e9:.2f} GB"
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--memory-mb", type=int, default=16384, help="each daemon's budget")
    parser.add_argument("--checked", type=int, default=32768, help="slots to compare exactly")
    parser.add_argument("--split", metavar="PARTSxMB", help="also on one card opened several times")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()
    try:
        records = [measure(args, model) for model in args.models]
    except BenchError as error:
        sys.exit(f"bench_levelled: {error}")
    if args.json:
        args.json.write_text(json.dumps(records, indent=1) + "\n")
    columns = [column(record) for record in records]
    print(f"{records[0]['devices']} x {records[0]['device']}; {processor()}\n")
    rows = [[key, *(cells[key] for cells in columns)] for key in columns[0]]
    print(table(["", *(record["name"] for record in records)], rows))


if __name__ == "__main__":
    main()
