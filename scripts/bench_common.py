"""What the benchmark scripts share: small networks, the built programs, and Markdown tables."""

import json
import math
import os
import platform
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Floats = NDArray[np.float32]
Record = dict[str, Any]


class BenchError(Exception):
    """A program failed, or gave a wrong result."""


@dataclass(frozen=True)
class Layer:
    operator: str  # Conv, MatMul, Relu, MaxPool (2 x 2) or Flatten
    weights: tuple[int, ...] = ()
    stride: int = 1

    @property
    def pad(self) -> int:
        return self.weights[-1] // 2


@dataclass(frozen=True)
class Network:
    """A chain of layers without biases, whose weights come from a fixed seed."""

    name: str
    sample: tuple[int, ...]  # the input's shape, without the batch axis
    layers: tuple[Layer, ...]

    def weights(self) -> list[Floats]:
        """Those of each Conv and MatMul, scaled so that activations keep their size."""
        generator = np.random.default_rng(0)
        result = []
        for layer in self.layers:
            if shape := layer.weights:
                inputs = math.prod(shape[1:]) if layer.operator == "Conv" else shape[0]
                result.append(generator.normal(0, math.sqrt(2 / inputs), shape).astype(np.float32))
        return result

    def save(self, folder: Path) -> Path:
        nodes, constants, weights = [], [], iter(self.weights())
        for i, layer in enumerate(self.layers):
            inputs = [f"x{i}"]
            attributes: Record = {}
            if layer.weights:
                inputs.append(f"w{i}")
                constants.append(numpy_helper.from_array(next(weights), inputs[-1]))
            if layer.operator == "Conv":
                attributes = {"strides": [layer.stride] * 2, "pads": [layer.pad] * 4}
            elif layer.operator == "MaxPool":
                attributes = {"kernel_shape": [2, 2], "strides": [2, 2]}
            nodes.append(helper.make_node(layer.operator, inputs, [f"x{i + 1}"], **attributes))
        real = onnx.TensorProto.FLOAT
        first = helper.make_tensor_value_info("x0", real, ["batch", *self.sample])
        last = helper.make_tensor_value_info(f"x{len(nodes)}", real, None)
        graph = helper.make_graph(nodes, self.name, [first], [last], constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        path = folder / f"{self.name}.onnx"
        onnx.save(onnx.shape_inference.infer_shapes(model, strict_mode=True), path)
        return path


RELU = Layer("Relu")


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, check=False)
    except OSError as error:
        raise BenchError(f"cannot run {words[0]}: {error.strerror}") from error
    if done.returncode:
        raise BenchError(f"{' '.join(words)} ended with {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def tandem_bench(programs: Path, model: Path, *options: object) -> Record:
    figures: Record = json.loads(
        output_of(programs / "bin" / "tandem", "bench", model, "--json", *options)
    )
    return figures


def safetensors_head(shapes: dict[str, tuple[int, ...]], dtype: str) -> bytes:
    """What goes before the values of these tensors, in their order."""
    header, size = {}, 0
    for name, shape in shapes.items():
        span = [size, size := size + math.prod(shape) * int(dtype[-2:]) // 8]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": span}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text


def key_switch_seconds(printed: str) -> float:
    """From what bench_he prints."""
    if not (found := re.search(r"^key switch +([\d.]+) us$", printed, re.MULTILINE)):
        raise BenchError(f"bench_he printed no key switch time:\n{printed}")
    return float(found[1]) * 1e-6


def cores() -> int:
    return len(os.sched_getaffinity(0))


def processor() -> str:
    found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{found[1] if found else platform.machine()}, {cores()} cores"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    unit, scale = ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    value = seconds * scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
