"""The workloads in PyTorch. Modes: eager, compile, and on a GPU graphs."""

import ctypes
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import peer
import torch
import torch.nn.functional as F
from peer import Arrays, Function

Tensor: TypeAlias = torch.Tensor


def chain_grad(x: Tensor, a: Tensor, b: Tensor) -> Any:
    y = x
    for _ in range(33):
        y = torch.tanh(y * a) + b
    return torch.autograd.grad((y * a).sum(), (x, a, b))


def gelu_chain(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * (x * x * x))))


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, gain.shape, gain, bias, peer.NORM_EPSILON)


def layer_norm_grad(x: Tensor, gain: Tensor, bias: Tensor, dy: Tensor) -> Any:
    y = layer_norm(x, gain, bias)
    return y.detach(), *torch.autograd.grad(y, (x, gain, bias), dy)


def conv3x3_grad(x: Tensor, w: Tensor, dy: Tensor) -> Any:
    y = F.conv2d(x, w, padding=1)
    return y.detach(), *torch.autograd.grad(y, (x, w), dy)


KERNELS: dict[str, Function] = {
    "add_tiny": torch.add,
    "chain_grad": chain_grad,
    "add_broadcast": torch.add,
    "gelu_chain": gelu_chain,
    "sum_rows": lambda x: x.sum(1),
    "sum_columns": lambda x: x.sum(0),
    "softmax": lambda x: x.softmax(1),
    "layer_norm_grad": layer_norm_grad,
    "transpose": lambda x: x.t().contiguous(),
    "matmul_64": torch.mm,
    "matmul_1024": torch.mm,
    "conv3x3_grad": conv3x3_grad,
}
DIFFERENTIATED_INPUTS = {"chain_grad": 3, "layer_norm_grad": 3, "conv3x3_grad": 2}


# A model takes an iterator over its parameters, in the order of workloads.md, and returns logits.


def dense(p: Iterator[Tensor], x: Tensor) -> Tensor:
    w, bias = next(p), next(p)
    return torch.addmm(bias, x, w)


def conv_norm(p: Iterator[Tensor], x: Tensor, stride: int = 1) -> Tensor:
    w, gain, bias = next(p), next(p), next(p)
    y = F.conv2d(x, w, stride=stride, padding=w.shape[-1] // 2)
    return F.batch_norm(y, None, None, gain, bias, training=True, eps=peer.NORM_EPSILON)


def mlp_small(p: Iterator[Tensor], x: Tensor) -> Tensor:
    return dense(p, dense(p, dense(p, x).tanh_()).tanh_())


def mlp(p: Iterator[Tensor], x: Tensor) -> Tensor:
    return dense(p, dense(p, dense(p, x).relu_()).relu_())


def cnn(p: Iterator[Tensor], x: Tensor) -> Tensor:
    for _ in range(2):
        x = F.max_pool2d(conv_norm(p, x).relu_(), 2)
    return dense(p, x.permute(0, 2, 3, 1).flatten(1))


def resnet(p: Iterator[Tensor], x: Tensor) -> Tensor:
    x = conv_norm(p, x).relu_()
    for stride in peer.RESNET_STRIDES:
        y = conv_norm(p, conv_norm(p, x, stride).relu_())
        x = y.add_(x if stride == 1 else conv_norm(p, x, stride)).relu_()
    return dense(p, x.mean((2, 3)))


def lstm(p: Iterator[Tensor], x: Tensor) -> Tensor:
    w, bias, u = next(p), next(p), next(p)
    h = c = x.new_zeros(x.shape[1], u.shape[1])
    if not torch.compiler.is_compiling():  # nn.LSTM's fused kernel, its second bias held at zero
        weights = [w, u, bias, torch.zeros_like(bias)]
        y, _, _ = torch.lstm(x, (h[None], c[None]), weights, True, 1, 0.0, True, False, False)
        return dense(p, y.flatten(0, 1))
    outputs = []  # torch.compile does not take that kernel
    for z in F.linear(x, w, bias).unbind():
        i, f, g, o = torch.addmm(z, h, u.t()).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        outputs.append(h)
    return dense(p, torch.cat(outputs))


def transformer(p: Iterator[Tensor], tokens: Tensor) -> Tensor:
    batch, length = tokens.shape
    x = (F.embedding(tokens, next(p)) + next(p)).flatten(0, 1)
    for _ in range(2):
        qkv = dense(p, layer_norm(x, next(p), next(p))).view(batch, length, 3, peer.HEADS, -1)
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + dense(p, y.transpose(1, 2).reshape(x.shape))
        y = dense(p, layer_norm(x, next(p), next(p)))
        x = x + dense(p, F.gelu(y, approximate="tanh"))
    return dense(p, layer_norm(x, next(p), next(p)))


MODELS: dict[str, Function] = {
    model.__name__: model for model in (mlp_small, mlp, cnn, resnet, lstm, transformer)
}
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


def compiled(function: Function, mode: str) -> Function:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if device() == "cpu" and not pick_vec_isa():
        raise RuntimeError("Inductor cannot build vector code here, so it would be an unfair peer")
    torch._dynamo.config.trace_autograd_ops = True
    # Every training workload compiles the same function again, in each mode.
    torch._dynamo.config.recompile_limit = 2 * len(peer.WORKLOADS)
    options = {"size_asserts": False, "alignment_asserts": False}
    options["triton.cudagraphs"] = mode == "graphs"
    result: Function = torch.compile(function, fullgraph=True, dynamic=False, options=options)
    return result


class Kernel:
    def __init__(self, name: str, mode: str, parameters: Arrays) -> None:
        self.name = name
        if name == "mlp_infer":  # stored as nn.Linear stores them, which is faster for one row
            weights = [transposed(array).t() for array in parameters]
            function: Function = lambda x: mlp(iter(weights), x)  # noqa: E731
        else:
            function = KERNELS[name]
        self.function = function if mode == "eager" else compiled(function, mode)

    def bind(self, inputs: Arrays) -> peer.Step:
        tensors = [load(array) for array in inputs]
        if self.name == "conv3x3_grad":
            tensors[1] = load(inputs[1], FILTER_AXES)
        for tensor in tensors[: DIFFERENTIATED_INPUTS.get(self.name, 0)]:
            tensor.requires_grad_()
        return partial(self.function, *tensors)

    def read(self, result: Any) -> Arrays:
        outputs = list(result) if isinstance(result, tuple) else [result]
        if self.name == "conv3x3_grad":
            y, dx, dw = outputs
            outputs = [y.permute(0, 2, 3, 1), dx.permute(0, 2, 3, 1), dw.permute(2, 3, 1, 0)]
        else:
            assert all(output.is_contiguous() for output in outputs)
        return [output.cpu().numpy() for output in outputs]


class Training:
    def __init__(self, name: str, mode: str, parameters: Arrays) -> None:
        self.model = MODELS[name]
        self.parameters = [load(array, FILTER_AXES) for array in parameters]
        if name == "lstm":
            for i in (0, 2):
                self.parameters[i] = transposed(parameters[i])
        for parameter in self.parameters:
            parameter.requires_grad_()
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.variances = [torch.zeros_like(p) for p in self.parameters]
        self.count = torch.zeros((), device=device())
        if mode == "graphs":  # a captured graph may change only what stays at its address
            for state in (*self.parameters, *self.means, *self.variances, self.count):
                torch._dynamo.mark_static_address(state)
        self.step = self.eager_step if mode == "eager" else compiled(self.traced_step, mode)

    def gradients(self, x: Tensor, labels: Tensor) -> tuple[Tensor, Any]:
        loss = F.cross_entropy(self.model(iter(self.parameters), x), labels)
        return loss.detach(), torch.autograd.grad(loss, self.parameters)

    def eager_step(self, x: Tensor, labels: Tensor) -> Tensor:
        """Calls the kernel behind optim.Adam(fused=True), without that class's bookkeeping."""
        loss, gradients = self.gradients(x, labels)
        with torch.no_grad():
            self.count += 1
            torch._fused_adam_(
                self.parameters,
                gradients,
                self.means,
                self.variances,
                [],
                [self.count] * len(gradients),
                lr=peer.LEARNING_RATE,
                beta1=peer.BETA1,
                beta2=peer.BETA2,
                weight_decay=0.0,
                eps=peer.ADAM_EPSILON,
                amsgrad=False,
                maximize=False,
            )
        return loss

    def traced_step(self, x: Tensor, labels: Tensor) -> Tensor:
        """Spells Adam out, so that forward, backward and update compile to one graph."""
        loss, gradients = self.gradients(x, labels)
        with torch.no_grad():
            self.count += 1
            rate = peer.LEARNING_RATE / (1 - peer.BETA1**self.count)
            unbias = torch.rsqrt(1 - peer.BETA2**self.count)
            for p, g, m, v in zip(
                self.parameters, gradients, self.means, self.variances, strict=True
            ):
                m.copy_(peer.BETA1 * m + (1 - peer.BETA1) * g)
                v.copy_(peer.BETA2 * v + (1 - peer.BETA2) * g * g)
                p.sub_(rate * m / (v.sqrt() * unbias + peer.ADAM_EPSILON))
        return loss

    def bind(self, inputs: Arrays) -> peer.Step:
        x, labels = inputs
        return partial(self.step, load(x), load(labels).flatten())

    def read(self, result: Any) -> Arrays:
        return [result.cpu().numpy()]


def prepare(name: str, mode: str, parameters: Arrays) -> peer.Program:
    return (Training if name in MODELS else Kernel)(name, mode, parameters)


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # before the worker threads start, so that they inherit it
    torch.set_num_threads(peer.parse_options())
    expose_sleef()
    modes = ["eager", "compile"]
    if peer.Gpu.number is not None:
        torch.cuda.set_device(peer.Gpu.number)
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        peer.Gpu.wait = torch.cuda.synchronize
        modes.append("graphs")
    peer.serve(prepare, modes, torch.__version__)
