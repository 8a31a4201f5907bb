"""Times a model owner with and without a worker: `make bench-cluster`.

Each rank has one thread. In whole jobs each also has a network namespace, the data owner's work on
the same cores counts, and every result must equal the reference."""

import argparse
import json
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from numpy.testing import assert_array_equal

from inference import FASHION, infer, random_pictures, reference
from launches import MPIRUN, ON_LOOPBACK, Launch, Network
from programs import ZOO, Pair, run_program

MNIST = ZOO / "mnist-squares.json"
# The model, the batch, and how many jobs the median is taken of.
JOBS = {"he": (MNIST, 8, 2), "cheetah": (FASHION, 64, 15)}


def time_evaluation(build, folder):
    """The model owner alone, from requests in memory. Two that have nothing to do with each other
    show what the second core is worth."""
    random_pictures(8).tofile(x := folder / "x.bin")
    cores = [["taskset", "-c", core] for core in sorted(os.sched_getaffinity(0))[:2]]
    program = build / "tests" / "bench_levelled"
    alone = [[*core, program, MNIST, x, folder / f"y{core[-1]}.bin", "cpu", 8] for core in cores]
    worker = [*cores[1], build / "bin" / "tandem-worker"]

    def seconds(command):
        return json.loads(run_program(*command).stdout)["whole"]["seconds"]

    one = seconds(alone[0])
    two = seconds([*MPIRUN, *ON_LOOPBACK, "-n", 1, *alone[0], ":", "-n", 1, *worker])
    with ThreadPoolExecutor() as pool:
        apart = statistics.mean(pool.map(seconds, alone))
    print(
        f"Evaluation: {one:.1f} s on one rank, {two:.1f} s on two, {one / two:.2f} times as fast."
    )
    print(f"Two separate ones: {apart:.1f} s, or {2 * one / apart:.2f} times the work a second.")


def start(build, running, model, workers, megabits):
    folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
    network = running.enter_context(Network(folder, 1 + workers))
    if workers and megabits:
        network.slow_down(1, megabits)
    pair = Pair(build, folder, model, memory_mb=4096)
    Launch(pair, *[["--threads", 1]] * workers, network=network)
    pair.data_owner.configure(threads=2)
    return running.enter_context(pair)


def time_jobs(build, protocol, megabits):
    """The two launches take turns, since a machine's speed drifts."""
    model, batch, runs = JOBS[protocol]
    x = random_pictures(batch)
    expected = reference(build, model, x)
    with ExitStack() as running:
        pairs = [start(build, running, model, workers, megabits) for workers in (0, 1)]
        seconds = [[], []]
        for run in range(runs):
            for workers in (run % 2, 1 - run % 2):
                began = time.monotonic()
                reply = infer(pairs[workers], model.stem, x)
                seconds[workers].append(time.monotonic() - began)
                assert_array_equal(reply.rows, expected)
        worker = pairs[1].model_owner.ranks()[1]
    one, two = map(statistics.median, seconds)
    exchanged_mb = (worker["sent_bytes"] + worker["received_bytes"]) / runs / 1e6
    cells = [protocol, f"{megabits} Mbit/s" if megabits else "unlimited", f"{one:.2f} s"]
    cells += [f"{two:.2f} s", f"{exchanged_mb:.0f}", f"{reply.cost['bytes'] / 1e6:.0f}"]
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda name: Path(name).resolve(), default="build")
    parser.add_argument("--only", choices=["evaluation", *JOBS])
    parser.add_argument("--megabits", type=int, nargs="*", default=[0, 100])
    args = parser.parse_args()
    if args.only in (None, "evaluation"):
        with tempfile.TemporaryDirectory() as folder:
            time_evaluation(args.build, Path(folder))
    print("| job | link | one rank | two | MB with the worker | MB with the data owner |")
    print("|---" * 6 + "|", flush=True)
    for protocol in JOBS:
        for megabits in args.megabits if args.only in (None, protocol) else []:
            time_jobs(args.build, protocol, megabits)


if __name__ == "__main__":
    main()
