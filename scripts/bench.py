#!/usr/bin/env python3
"""Reruns the benchmarks, prints Markdown tables and keeps every figure in one JSON file.

primitives  HE on each back end, silent OT, and one TLS lane
models      whole networks with random weights, on cuda and on cpu
links       ResNet-50 over the shaped links, with fast rounding, and with one party's GPU
batches     ResNet-50 on ten images, and a tiny MLP on 1 and 100 rows
encoders    BERT-base, MiniLM and ViT-B/16 with random weights
decoders    GPT-2, SmolLM2 and Llamas with random weights; the Llamas only with a GPU
auto        auto beside the fixed choices, from a tiny MLP up; scripts/draw_crossover.py plots it
peers       scripts/bench_peers.py

Needs numpy and onnx, and torch and torchvision for any network that is not yet in the cache. If
--models leaves out resnet50, the first one named takes its place. Cases for cuda are skipped where
it does not start. A case that fails does not stop the others, but makes the exit code 1.
"""

import argparse
import json
import math
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from bench_common import (
    RELU,
    BenchError,
    Layer,
    Network,
    Record,
    cores,
    duration,
    output_of,
    processor,
    table,
    tandem_bench,
)
from bench_decoders import GPT2, LLAMA_1B, LLAMA_7B, SMOLLM2
from bench_encoders import Encoder

SCRIPTS = Path(__file__).resolve().parent
MODELS = ("resnet18", "resnet50", "mobilenet_v2", "squeezenet1_1", "densenet121")
MLP = Network("mlp", (4,), (Layer("MatMul", (4, 16)), RELU, Layer("MatMul", (16, 3))))
CONVOLUTIONS = [
    Network(f"conv{width}x{side}", (width, side, side), (Layer("Conv", (width, width, 3, 3)), RELU))
    for width, side in ((4, 8), (16, 14), (32, 28), (64, 56))
]
# --device, and further flags.
CHOICES = {
    "cpu": ("cpu", ""),
    "cuda": ("cuda", "--ot-device cuda"),
    "cuda with CPU OTs": ("cuda", "--ot-device cpu"),
    "auto": ("auto", ""),
}
# Jobs to take a median over, by how long one lasts.
SLOW, MEDIUM, QUICK = 1, 7, 31


def multiplications(path: Path) -> int:
    """Those of the convolutions and matrix products, for one sample."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    shapes = {
        value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in (*graph.value_info, *graph.output)
    } | {constant.name: list(constant.dims) for constant in graph.initializer}
    total = 0
    for node in graph.node:
        if node.op_type in ("Conv", "MatMul", "Gemm"):
            output = shapes[node.output[0]]
            places = output[2:] if node.op_type == "Conv" else output[1:-1]
            total += math.prod(shapes[node.input[1]]) * math.prod(places)
    return total


@dataclass
class Suite:
    options: argparse.Namespace
    scratch: Path
    results: Record = field(default_factory=dict)
    no_gpu: str | None = None  # why cuda does not start
    failed: bool = False

    def start(self) -> None:
        model, programs = MLP.save(self.scratch), self.options.programs
        probe = "--only", "cold", "--repeat", 1, "--device"
        machine = {"processor": processor(), "threads": self.options.threads}
        try:
            figures = tandem_bench(programs, model, *probe, "cuda")
            machine["gpu"] = figures["model_owner"]["device_name"]
        except BenchError as error:
            tandem_bench(programs, model, *probe, "cpu")  # or it is not the GPU that is missing
            self.no_gpu = str(error).splitlines()[-1].strip()
            machine["gpu"] = None
        self.results["machine"] = machine
        gpu = machine["gpu"] or f"cuda is skipped ({self.no_gpu})"
        print(f"{machine['processor']}; threads a party: {machine['threads']}; {gpu}\n", flush=True)

    @property
    def best_device(self) -> str:
        return "cpu" if self.no_gpu else "cuda"

    def network(self, name: str) -> Path:
        path: Path = self.options.cache / f"{name}.onnx"
        if not path.exists():
            print(f"exporting: {name}", file=sys.stderr)
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                script = SCRIPTS / "export_models.py"
                output_of(sys.executable, script, "--random", "--out", folder, name)
                Path(folder, path.name).rename(path)
        return path

    def main_network(self) -> Path:
        names = self.options.models
        return self.network("resnet50" if "resnet50" in names else names[0])

    def record(self, section: str, case: Record, measure: Callable[[], Record]) -> Record:
        """Adds `figures`, `skipped` or `failed` to the case, and saves all results so far."""
        if case.get("device") == "cuda" and self.no_gpu:
            case["skipped"] = self.no_gpu
        else:
            print(f"measuring: {' '.join(map(str, case.values()))}", file=sys.stderr)
            try:
                case["figures"] = measure()
            except BenchError as error:
                print(error, file=sys.stderr)
                case["failed"], self.failed = str(error), True
        self.results.setdefault(section, []).append(case)
        self.options.out.write_text(json.dumps(self.results, indent=1) + "\n")
        return case

    def job(
        self,
        section: str,
        model: Path,
        device: str,
        only: str,
        repeat: int,
        flags: str = "",
        **notes: int,
    ) -> Record:
        case = {"model": model.stem, "device": device, "flags": flags, **notes}
        options = ["--device", device, "--threads", self.options.threads, "--only", only]
        options += ["--repeat", self.options.repeat or repeat, *flags.split()]
        return self.record(
            section, case, lambda: tandem_bench(self.options.programs, model, *options)
        )

    def program(self, device: str, name: str, *arguments: object) -> Record:
        case = {"command": " ".join(map(str, (name, *arguments))), "device": device}
        path = self.options.programs / "tests" / name
        return self.record("primitives", case, lambda: {"printed": output_of(path, *arguments)})


def outcome(case: Record) -> str:
    """Of a case that has no figures."""
    return "skipped" if "skipped" in case else "failed"


def job_table(cases: Sequence[Record]) -> str:
    header = ["model", "device", "jobs", "set-up", "cold", "sustained", "ready"]
    header += ["traffic, MB", "online, MB", "flights", "host, MiB", "GPU, MiB"]
    rows = []
    for case in cases:
        row = [f"{case['model']} {case['flags']}".strip(), case["device"]]
        if figures := case.get("figures"):
            row.append(figures["repeat"])
            row += [
                duration(figures[f"{key}_s"]) for key in ("setup", "cold", "sustained", "ready")
            ]
            row += [f"{figures[key] / 1e6:.1f}" for key in ("bytes", "online_bytes")]
            row.append(figures["rounds"])
            row += [round(figures[f"peak_{key}_bytes"] / 2**20) for key in ("rss", "gpu")]
        else:
            row += [outcome(case)] + ["-"] * (len(header) - 3)
        rows.append(row)
    return table(header, rows)


def auto_cells(cases: dict[str, Record], key: str) -> list[str]:
    """Each choice's time, and how much longer auto takes than the best of the others."""
    times = {name: case.get("figures", {}).get(key) for name, case in cases.items()}
    cells = [duration(times[c]) if "figures" in cases[c] else outcome(cases[c]) for c in CHOICES]
    rivals = [time for name, time in times.items() if time and name != "auto"]
    return [*cells, f"{times['auto'] / min(rivals) - 1:+.0%}" if rivals and times["auto"] else "-"]


def run_primitives(suite: Suite) -> str:
    threads = suite.options.threads
    cases = [
        suite.program("cpu", "bench_he", "cpu", threads),
        suite.program("cuda", "bench_he", "cuda"),
        suite.program("cpu", "bench_ot", "cpu", threads),
        suite.program("cuda", "bench_ot", "cuda"),
        suite.program("cpu", "bench_lane"),
    ]
    printed = (
        f"$ {case['command']}\n"
        + (case["figures"]["printed"] if "figures" in case else f"{outcome(case)}\n")
        for case in cases
    )
    return f"```\n{''.join(printed)}```\n"


def run_models(suite: Suite) -> str:
    cases = []
    for name in suite.options.models:
        model = suite.network(name)
        cases.append(suite.job("models", model, "cuda", "cold,ready,sustained", MEDIUM))
        cases.append(suite.job("models", model, "cpu", "cold,ready", SLOW))
    return job_table(cases)


def run_links(suite: Suite) -> str:
    model, repeat = suite.main_network(), SLOW if suite.no_gpu else MEDIUM
    fitted = suite.options.fitted or model
    plans = (
        (model, "cold", repeat, "--link lan"),
        (fitted, "cold,ready", repeat, "--link lan"),
        (fitted, "cold,sustained", SLOW, "--link wan"),
        (model, "cold,ready", repeat, "--rounding fast"),
        (model, "cold", repeat, "--data-owner-device cpu"),
    )
    device = suite.best_device
    return job_table([suite.job("links", plan[0], device, *plan[1:]) for plan in plans])


def run_batches(suite: Suite) -> str:
    model, mlp = suite.main_network(), MLP.save(suite.scratch)
    cases = [suite.job("batches", model, suite.best_device, "cold", SLOW, "--batch 10")]
    for rows in (1, 100):
        cases.append(suite.job("batches", mlp, "auto", "cold,ready", QUICK, f"--batch {rows}"))
    return job_table(cases)


def run_encoders(suite: Suite) -> str:
    bert, device = Encoder("bert-base").save(suite.scratch), suite.best_device
    minilm = Encoder("minilm-l6", layers=6, width=384).save(suite.scratch)
    plans = (
        (bert, "cold,ready", "--tokens 128"),
        (bert, "cold", "--tokens 128 --link 1000,0.5"),
        (minilm, "cold,ready", "--tokens 32"),
        (Encoder("vit-base", vocabulary=0).save(suite.scratch), "cold,ready", ""),
    )
    repeat = SLOW if suite.no_gpu else 3
    return job_table(
        [suite.job("encoders", model, device, only, repeat, flags) for model, only, flags in plans]
    )


def run_decoders(suite: Suite) -> str:
    usual = "--generate 64"
    plans = {
        GPT2: (usual, f"{usual} --batch 8", f"{usual} --link lan", "--generate 2 --link wan"),
        SMOLLM2: (usual,),
        **({} if suite.no_gpu else {LLAMA_1B: (usual,), LLAMA_7B: (usual,)}),
    }
    header = ["model", "set-up", "first token", "each later one", "its MB", "its flights"]
    header += ["tokens/s", "host, MiB", "GPU, MiB"]
    rows = []
    for decoder, variants in plans.items():
        model = decoder.save(suite.scratch)
        for flags in variants:
            case = suite.job(
                "decoders", model, suite.best_device, "cold", 1, f"--tokens 32 {flags}"
            )
            row: list[object] = [f"{decoder.name} {flags}"]
            if figures := case.get("figures"):
                row += [duration(figures[f"{key}_s"]) for key in ("setup", "first_token", "token")]
                row += [f"{figures['token_bytes'] / 1e6:.1f}", figures["token_rounds"]]
                row.append(f"{figures['tokens_per_s']:.3g}")
                row += [round(figures[f"peak_{key}_bytes"] / 2**20) for key in ("rss", "gpu")]
            rows.append(row + [outcome(case)] * (len(header) - len(row)))
    return table(header, rows)


def run_auto(suite: Suite) -> str:
    ladder = [network.save(suite.scratch) for network in (MLP, *CONVOLUTIONS)]
    ladder += [suite.network(name) for name in suite.options.models if "resnet" in name]
    rows = []
    for model in ladder:
        size = multiplications(model)
        cases = {}
        for name, (device, flags) in CHOICES.items():
            repeat = QUICK if size < 10**8 else SLOW if size > 10**9 and name == "cpu" else MEDIUM
            cases[name] = suite.job(
                "auto", model, device, "cold,ready", repeat, flags, multiplications=size
            )
        placed = cases["auto"].get("figures", {}).get("model_owner")
        layers = f"{placed['gpu_layers']}; {placed['cpu_layers']}" if placed else "-"
        times = *auto_cells(cases, "cold_s"), *auto_cells(cases, "ready_s")
        rows.append([model.stem, f"{size:,}", *times, layers])
    header = [f"{state}, {name}" for state in ("cold", "ready") for name in (*CHOICES, "auto/best")]
    return table(["model", "multiplications", *header, "auto's layers: GPU; CPU"], rows)


def run_peers(suite: Suite) -> str:
    options, file = suite.options, suite.scratch / "peers.json"
    command = [options.peers_python, SCRIPTS / "bench_peers.py", options.programs, "--out", file]
    command += ["--threads", options.threads, *(("--only", options.peer) if options.peer else ())]

    def measure() -> Record:
        printed = output_of(*command)
        return {"printed": printed, **json.loads(file.read_text())}

    case = suite.record("peers", {"peer": options.peer or "spu and seal"}, measure)
    return str(case["figures"]["printed"]) if "figures" in case else "failed\n"


SECTIONS = {
    "primitives": run_primitives,
    "models": run_models,
    "links": run_links,
    "batches": run_batches,
    "encoders": run_encoders,
    "decoders": run_decoders,
    "auto": run_auto,
    "peers": run_peers,
}


def list_of(known: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"no {unknown[0]!r}; choose from {','.join(known)}")
        return list(dict.fromkeys(text.split(",")))

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, build = parser.add_argument, SCRIPTS.parent / "build"
    add("programs", type=Path, help="a build folder or bundle: bin/ and tests/")
    add("--only", type=list_of(list(SECTIONS)), default=list(SECTIONS), metavar="SECTION,...")
    add("--models", type=list_of(MODELS), default=MODELS, help=f"of {','.join(MODELS)}")
    add("--threads", type=int, default=max(1, cores() // 2), help="for each party (half the CPUs)")
    add("--repeat", type=int, help=f"jobs for a median ({SLOW} to {QUICK}, by their length)")
    add("--fitted", type=Path, help="the main network's description with fitted formats, for links")
    add("--cache", type=Path, default=build / "models", help="for networks (build/models)")
    add("--out", type=Path, default=build / "bench.json", help="overwritten (build/bench.json)")
    add("--peer", choices=("spu", "seal"), help="measure one peer")
    add("--peers-python", default=sys.executable, help="a Python that has the peers (this one)")
    options = parser.parse_args()
    if options.threads < 1 or (options.repeat is not None and options.repeat < 1):
        parser.error("--threads and --repeat must be at least 1")
    return options


def main() -> None:
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        suite = Suite(options, Path(scratch))
        try:
            options.out.parent.mkdir(parents=True, exist_ok=True)
            suite.start()
        except (BenchError, OSError) as error:
            sys.exit(str(error))
        for name in options.only:
            try:
                print(f"## {name}\n\n{SECTIONS[name](suite)}", flush=True)
            except BenchError as error:
                print(f"{name}: {error}", file=sys.stderr)
                suite.failed = True
    sys.exit(int(suite.failed))


if __name__ == "__main__":
    main()
