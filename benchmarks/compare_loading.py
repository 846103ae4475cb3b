#!/usr/bin/env python3
"""Times an ONNX model from its file to its first result, in `reel run` and in ONNX Runtime, in
turns and each in a fresh process, with their peak memory. Needs onnxruntime."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

# It prints its own time, so that starting Python and importing do not count.
PEER = """
import sys, time, numpy, onnxruntime
feeds = dict(numpy.load(sys.argv[2]))
start = time.perf_counter()
onnxruntime.InferenceSession(sys.argv[1]).run(None, feeds)
print(time.perf_counter() - start)
"""


def measured(*command: str) -> tuple[float, float]:
    """The seconds that it prints or else takes, and its peak memory in MiB."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        printed = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return float(printed or time.perf_counter() - start), usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "reel", "model", "feeds":
        parser.add_argument(name)
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    own, peer = [], []
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--feeds", options.feeds, "--out", f"{folder}/out.npz"]
        for _ in range(options.rounds):
            own.append(measured(options.reel, "run", options.model, *flags))
            peer.append(measured(sys.executable, "-c", PEER, options.model, options.feeds))
    for name, runs in ("reel", own), ("ONNX Runtime", peer):
        seconds, memory = map(statistics.median, zip(*runs, strict=True))
        print(f"{name}: {seconds:.3f} s, {memory:.0f} MiB")
    idle = measured(sys.executable, "-c", "import numpy, onnxruntime")[1]
    print(f"Python and the imports alone: {idle:.0f} MiB")
    ratio = statistics.median(a[0] / b[0] for a, b in zip(own, peer, strict=True))
    print(f"reel takes {ratio:.2f} of ONNX Runtime's time")


if __name__ == "__main__":
    main()
