"""How PyTorch runs any workload: where its data goes, how it is compiled, and CUDA graphs."""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import peer
import torch
from peer import Function

Tensor: TypeAlias = torch.Tensor
Binder: TypeAlias = Callable[[Sequence[Tensor]], peer.Step]

IMAGE_AXES, FILTER_AXES = (0, 3, 1, 2), (3, 2, 0, 1)


def device() -> str:
    return "cpu" if peer.Gpu.number is None else f"cuda:{peer.Gpu.number}"


def load(array: np.ndarray, axes: int | tuple[int, ...] = IMAGE_AXES) -> Tensor:
    """Images and filters take PyTorch's axis order and are stored channels-last."""
    tensor = torch.tensor(array, device=device())
    if tensor.ndim == 4:
        return tensor.permute(axes).clone(memory_format=torch.channels_last)
    return tensor


def transposed(array: np.ndarray) -> Tensor:
    return torch.tensor(array.T, device=device()).contiguous()


def expose_sleef() -> None:
    """conda-forge's build keeps SLEEF where compiled kernels do not find it.

    Inductor's test of vector instructions then fails, and it silently emits scalar code.
    """
    sleef = Path(sys.prefix, "lib", "libsleef.so")
    if sleef.exists():
        ctypes.CDLL(str(sleef), ctypes.RTLD_GLOBAL)
        os.environ["LD_PRELOAD"] = f"{sleef} {os.environ.get('LD_PRELOAD', '')}"  # for that test


def compiled(function: Function, tune_harder: bool = False) -> Function:
    """Dynamo keeps its results with a function's code, so the second mode compiles nothing."""
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if device() == "cpu" and not pick_vec_isa():
        raise RuntimeError("Inductor cannot build vector code here, so it would be an unfair peer")
    torch._dynamo.config.trace_autograd_ops = True
    # Every small training workload compiles the same function again.
    torch._dynamo.config.recompile_limit = len(peer.WORKLOADS)
    options = {"size_asserts": False, "alignment_asserts": False}
    if tune_harder:
        options["coordinate_descent_tuning"] = True
    result: Function = torch.compile(function, fullgraph=True, dynamic=False, options=options)
    return result


class Captured:
    """A whole step as one CUDA graph, which reads its inputs where the first step had them."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.graph = torch.cuda.CUDAGraph()
        self.inputs: Sequence[Tensor] = ()
        self.outputs: Any = None

    def bind(self, inputs: Sequence[Tensor]) -> peer.Step:
        if self.outputs is None:
            self.inputs = inputs
            return self.run_and_capture
        with torch.no_grad():
            for kept, given in zip(self.inputs, inputs, strict=True):
                kept.copy_(given)
        return self.replay

    def run_and_capture(self) -> Any:
        """The run makes all lazy state. A capture computes nothing, so this is one step."""
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            result = self.function(*self.inputs)
        with torch.cuda.graph(self.graph, stream=stream):
            self.outputs = self.function(*self.inputs)
        return result

    def replay(self) -> Any:
        self.graph.replay()
        return self.outputs


def binder(function: Function, mode: str) -> Binder:
    """The result takes a step's inputs, and gives the step."""
    if mode == "graphs":
        return Captured(function).bind
    return lambda inputs: partial(function, *inputs)


def release_memory() -> None:
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def use_gpu(number: int) -> None:
    from torch._inductor.runtime.benchmarking import benchmarker

    torch.cuda.set_device(number)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    peer.Gpu.wait = torch.cuda.synchronize
    peer.Gpu.release = release_memory
    # Every timing by which Inductor chooses goes through this method.
    benchmarker.benchmark_gpu = peer.turn()(benchmarker.benchmark_gpu)
