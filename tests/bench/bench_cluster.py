"""Times jobs on a model owner with and without workers: `make bench-cluster`.

Each rank has a network namespace and one thread. The data owner runs on the same cores, and its
work counts. Every result must equal the reference."""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from numpy.testing import assert_array_equal

from inference import FASHION, infer, random_pictures, reference
from launches import MPIRUN, ON_LOOPBACK, Launch, Network
from programs import ZOO, Pair, run_program

MNIST = ZOO / "mnist-squares.json"
# The model, the batch, and how many jobs the median is taken of.
JOBS = {"he": (MNIST, 8, 1), "cheetah": (FASHION, 64, 15)}


def exchanged_bytes(launch):
    return sum(rank["sent_bytes"] + rank["received_bytes"] for rank in launch.ranks())


def measure(build, model, x, megabits, runs):
    """`megabits` has each worker's link, None for one that is not slowed down."""
    expected = reference(build, model, x)
    with tempfile.TemporaryDirectory() as name, Network(Path(name), 1 + len(megabits)) as network:
        for index, rate in enumerate(megabits, 1):
            if rate:
                network.slow_down(index, rate)
        pair = Pair(build, Path(name), model, memory_mb=4096)
        launch = Launch(pair, *[["--threads", 1]] * len(megabits), network=network)
        pair.data_owner.configure(threads=2)
        with pair:
            seconds, before = [], exchanged_bytes(launch)
            for _ in range(runs):
                start = time.monotonic()
                reply = infer(pair, model.stem, x)
                seconds.append(time.monotonic() - start)
                assert_array_equal(reply.rows, expected)
            return (
                statistics.median(seconds),
                (exchanged_bytes(launch) - before) / runs,
                reply.cost["bytes"],
            )


def time_evaluation(build):
    """The model owner alone, from requests in memory, with each rank on a core of its own."""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    with tempfile.TemporaryDirectory() as name:
        x, y = Path(name, "x.bin"), Path(name, "y.bin")
        random_pictures(8).tofile(x)
        own = ["taskset", "-c", first, build / "tests" / "bench_levelled", MNIST, x, y, "cpu", 8]
        worker = ["taskset", "-c", second, build / "bin" / "tandem-worker"]
        one, two = (
            json.loads(run_program(*command).stdout)["whole"]["seconds"]
            for command in (own, [*MPIRUN, *ON_LOOPBACK, "-n", 1, *own, ":", "-n", 1, *worker])
        )
    print(f"Evaluation: {one:.1f} s on one rank, {two:.1f} s on two: {one / two:.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--only", choices=JOBS)
    parser.add_argument("--megabits", type=int, nargs="*", default=[0, 1000, 200, 10])
    args = parser.parse_args()
    for _ in range(0 if args.only else 3):
        time_evaluation(args.build.resolve())
    print("| job | ranks | seconds | speed | MB with the worker | MB with the data owner |")
    print("|---" * 6 + "|")
    for protocol in [args.only] if args.only else JOBS:
        model, batch, runs = JOBS[protocol]
        alone = None
        for links in [[], *([rate] for rate in args.megabits)]:
            x = random_pictures(batch)
            seconds, inner, outer = measure(args.build.resolve(), model, x, links, runs)
            alone = alone or seconds
            ranks = "one" if not links else f"two, at {links[0]} Mbit/s" if links[0] else "two"
            cells = f"{seconds:.2f} | {alone / seconds:.2f} | {inner / 1e6:.0f} | {outer / 1e6:.0f}"
            print(f"| {model.stem}, {protocol} | {ranks} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
