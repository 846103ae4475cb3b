"""What the Python peers share: each workload's data, the check number and the line protocol.

../workloads.md is the definition; this file follows it.
"""

import argparse
import fcntl
import gc
import json
import math
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise, repeat
from typing import Any, Protocol

import numpy as np

INPUTS, FIRST_STEP_INPUTS, PARAMETERS, CHECK_WEIGHTS = 1, 51, 101, 1001  # first tensor numbers
LEARNING_RATE, BETA1, BETA2, ADAM_EPSILON = 1e-3, 0.9, 0.999, 1e-8
NORM_EPSILON = 1e-5
HEADS = 4
RESNET_STRIDES = (1, 1, 1, 2, 1, 1, 2, 1, 1)
SHORTEST_SAMPLE = 1e-3  # seconds
CHUNK = 2**17  # elements that are hashed together, so that all passes stay in the cache

Shape = tuple[int, ...]
Step = Callable[[], Any]
Function = Callable[..., Any]
Arrays = list[np.ndarray]


def hashed(tensor: int, shape: Shape, dtype: type, from_hashes: Function) -> np.ndarray:
    elements = np.empty(math.prod(shape), dtype)
    for start in range(0, elements.size, CHUNK):
        h = np.arange(start, min(start + CHUNK, elements.size), dtype=np.uint32)
        h += np.uint32(tensor * 0x9E3779B9 % 2**32)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            h ^= h >> shift
            h *= np.uint32(factor)
        elements[start : start + CHUNK] = from_hashes(h ^ h >> 16)
    return elements.reshape(shape)


@dataclass
class Values:
    shape: Shape
    scale: float = 1.0
    offset: float = 0.0

    def make(self, tensor: int) -> np.ndarray:
        return hashed(
            tensor,
            self.shape,
            np.float32,
            lambda h: self.offset + self.scale * ((h >> 8) * 2.0**-23 - 1),
        )


@dataclass
class Labels:
    shape: Shape
    classes: int
    lowest: int = 0

    def make(self, tensor: int) -> np.ndarray:
        return hashed(tensor, self.shape, np.int64, lambda h: self.lowest + h % self.classes)


def weight(*shape: int) -> Values:
    return Values(shape, 1 / math.sqrt(math.prod(shape[:-1])))


def dense(*widths: int) -> list[Values]:
    return [p for m, n in pairwise(widths) for p in (weight(m, n), Values((n,), 0.1))]


def norm(width: int) -> list[Values]:
    return [Values((width,), 0.1, 1), Values((width,), 0.1)]


def conv_norm(size: int, before: int, after: int) -> list[Values]:
    return [weight(size, size, before, after), *norm(after)]


def resnet_parameters() -> list[Values]:
    parameters, width = conv_norm(3, 3, 16), 16
    for stride in RESNET_STRIDES:
        before, width = width, width * stride
        parameters += conv_norm(3, before, width) + conv_norm(3, width, width)
        if stride == 2:
            parameters += conv_norm(1, before, width)
    return parameters + dense(64, 10)


def transformer_parameters() -> list[Values]:
    layer = norm(128) + dense(128, 384) + dense(128, 128) + norm(128) + dense(128, 512, 128)
    return [Values((256, 128)), Values((64, 128)), *layer, *layer, *norm(128), *dense(128, 256)]


@dataclass
class Workload:
    inputs: Sequence[Values | Labels]
    parameters: Sequence[Values] = field(default_factory=list)
    is_real_model: bool = False
    infers: bool = False  # though its last input is of integers

    @property
    def trains(self) -> bool:
        return isinstance(self.inputs[-1], Labels) and not self.infers

    @cached_property
    def initial_values(self) -> Arrays:
        return make(self.parameters, PARAMETERS)


SQUARE = Values((1024, 1024))
IMAGES = Values((16, 32, 32, 64))
WORKLOADS = {
    "add_tiny": Workload([Values((8,)), Values((8,))]),
    "chain_grad": Workload([Values((16,)), Values((16,), 0.05, 1), Values((16,), 0.01)]),
    "add_broadcast": Workload([SQUARE, Values((1024,))]),
    "gelu_chain": Workload([Values((2**20,), 3)]),
    "sum_rows": Workload([SQUARE]),
    "sum_columns": Workload([SQUARE]),
    "softmax": Workload([Values((1024, 1024), 4)]),
    "layer_norm_grad": Workload([SQUARE, *norm(1024), SQUARE]),
    "transpose": Workload([SQUARE]),
    "matmul_64": Workload([Values((64, 64)), Values((64, 64))]),
    "matmul_1024": Workload([SQUARE, SQUARE]),
    "conv3x3_grad": Workload([IMAGES, Values((3, 3, 64, 64), 0.25), IMAGES]),
    "mlp_small": Workload([Values((32, 16)), Labels((32,), 4)], dense(16, 64, 64, 4)),
    "mlp": Workload([Values((128, 784)), Labels((128,), 10)], dense(784, 256, 128, 10)),
    "cnn": Workload(
        [Values((64, 28, 28, 1)), Labels((64,), 10)],
        conv_norm(3, 1, 32) + conv_norm(3, 32, 64) + dense(3136, 10),
    ),
    "resnet": Workload([Values((32, 32, 32, 3)), Labels((32,), 10)], resnet_parameters()),
    "lstm": Workload(
        [Values((30, 32, 64)), Labels((30, 32), 10)],
        [*dense(64, 512), weight(128, 512), *dense(128, 10)],
    ),
    "transformer": Workload(
        [Labels((16, 64), 256), Labels((16, 64), 256)], transformer_parameters()
    ),
    "mlp_infer": Workload([Values((1, 784))], dense(784, 256, 128, 10)),
}


class Skip(Exception):
    """This peer does not offer the workload in this mode."""


class Program(Protocol):
    """One workload in one mode of one library."""

    def bind(self, inputs: list[np.ndarray]) -> Step:
        """Returns a function that runs one whole step on these inputs."""

    def read(self, result: Any) -> list[np.ndarray]:
        """Returns a step's outputs in the layout of workloads.md."""


Prepare = Callable[[str, str, list[np.ndarray]], Program]  # workload, mode, parameters


def make(tensors: Sequence[Values | Labels], first: int) -> list[np.ndarray]:
    with ThreadPoolExecutor() as threads:
        return list(threads.map(lambda i: tensors[i].make(first + i), range(len(tensors))))


def weighted_sum(outputs: list[np.ndarray]) -> float:
    return sum(
        float(np.sum(output.astype(np.float64) * Values(output.shape).make(number)))
        for number, output in enumerate(outputs, CHECK_WEIGHTS)
    )


class Gpu:
    """The number of the GPU in use, if any, and the peer's ways to wait for it and to free it."""

    number: int | None = None
    is_held = False  # by a turn of this process
    wait: Callable[[], None] = lambda: None
    release: Callable[[], None] = lambda: None


@contextmanager
def turn() -> Iterator[None]:
    """Keeps the GPU from the processes that warm up beside this one."""
    if Gpu.is_held or not options().lock:
        yield
        return
    with open(options().lock) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        Gpu.is_held = True
        try:
            yield
            Gpu.wait()
        finally:
            Gpu.is_held = False


def sample(step: Step, count: int) -> float:
    start = time.perf_counter()
    for _ in repeat(None, count):
        step()
    Gpu.wait()
    return time.perf_counter() - start


class Benchmark:
    def __init__(self, prepare: Prepare, name: str, mode: str) -> None:
        workload = WORKLOADS[name]
        parameters = workload.initial_values
        first_inputs = make(workload.inputs, FIRST_STEP_INPUTS)
        start = time.perf_counter()
        program = prepare(name, mode, parameters)
        program.bind(first_inputs)()
        Gpu.wait()
        self.first_call = time.perf_counter() - start
        self.step = program.bind(make(workload.inputs, INPUTS))
        self.note = getattr(program, "note", None)
        with turn():
            sample(self.step, 3 if workload.is_real_model else 1)
            outputs = program.read(self.step())
        self.check = float(outputs[0]) if workload.trains else weighted_sum(outputs)
        self.count = 5 if workload.is_real_model else 1

    def measure(self, seconds: float) -> dict[str, Any]:
        deadline = time.perf_counter() + seconds
        samples: list[float] = []
        while not samples or time.perf_counter() < deadline:
            elapsed = sample(self.step, self.count)
            if elapsed < SHORTEST_SAMPLE:
                self.count *= 2
            else:
                samples.append(elapsed / self.count)
        median = statistics.median(samples)
        return {
            "seconds": median,
            "check": self.check,
            "first_call": self.first_call,
            "note": self.note,
        }


def scale_batches(scale: float) -> None:
    for name, workload in WORKLOADS.items():
        axis = 1 if name == "lstm" else 0
        for tensor in workload.inputs if workload.trains else ():
            batch = max(1, math.floor(tensor.shape[axis] * scale + 0.5))
            tensor.shape = (*tensor.shape[:axis], batch, *tensor.shape[axis + 1 :])


@cache
def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--serve", action="store_true", required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--batch-scale", type=float, default=1)
    parser.add_argument("--shrink", action="store_true")
    parser.add_argument("--gpu", type=int)
    parser.add_argument("--lock", help="the file by which processes take turns")
    return parser.parse_args()


def parse_options() -> int:
    """Applies the batch scale, and returns the number of threads."""
    Gpu.number = options().gpu
    scale_batches(options().batch_scale)
    return int(options().threads)


def serve(prepare: Prepare, modes: Sequence[str], version: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints must not reach the driver
    benchmarks: dict[tuple[str, str], Benchmark] = {}
    for line in sys.stdin:
        reply: dict[str, Any] = {"version": version}
        try:
            name, mode, seconds = line.split()
            if seconds == "alone":
                benchmarks = {key: run for key, run in benchmarks.items() if key == (name, mode)}
                gc.collect()
                Gpu.release()
                seconds = "0"
            if name not in WORKLOADS or mode not in modes:
                raise Skip("unknown workload or mode")
            if (name, mode) not in benchmarks:
                benchmarks[name, mode] = Benchmark(prepare, name, mode)
            with turn():
                reply |= benchmarks[name, mode].measure(float(seconds))
        except Skip as reason:
            reply["skip"] = str(reason)
        except Exception as error:
            traceback.print_exc()
            reply["error"] = repr(error)[:300]
        print(json.dumps(reply), file=replies, flush=True)
