"""The workloads in PyTorch. Modes: eager, compile, and on a GPU graphs."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import models
import peer
import torch
import torch.nn.functional as F
from peer import Arrays, Function
from torch_model_steps import Model
from torch_runtime import (
    FILTER_AXES,
    Tensor,
    binder,
    compiled,
    device,
    expose_sleef,
    load,
    transposed,
    use_gpu,
)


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


class Kernel:
    def __init__(self, name: str, mode: str, parameters: Arrays) -> None:
        self.name = name
        if name == "mlp_infer":  # stored as nn.Linear stores them, which is faster for one row
            weights = [transposed(array).t() for array in parameters]
            function: Function = lambda x: mlp(iter(weights), x)  # noqa: E731
        else:
            function = KERNELS[name]
        self.binder = binder(function if mode == "eager" else compiled(function), mode)

    def bind(self, inputs: Arrays) -> peer.Step:
        tensors = [load(array) for array in inputs]
        if self.name == "conv3x3_grad":
            tensors[1] = load(inputs[1], FILTER_AXES)
        for tensor in tensors[: DIFFERENTIATED_INPUTS.get(self.name, 0)]:
            tensor.requires_grad_()
        return self.binder(tensors)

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
        step = self.eager_step if mode == "eager" else compiled(self.traced_step)
        self.binder = binder(step, mode)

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
        return self.binder([load(x), load(labels).flatten()])

    def read(self, result: Any) -> Arrays:
        return [result.cpu().numpy()]


def dimensions() -> models.Dimensions:
    return models.SHRUNKEN if peer.options().shrink else models.Dimensions()


def program(name: str, mode: str, parameters: Arrays) -> peer.Program:
    if peer.WORKLOADS[name].is_real_model:
        return Model(dimensions(), name, mode, parameters)
    return (Training if name in MODELS else Kernel)(name, mode, parameters)


@cache
def tune_convolutions(name: str) -> None:
    """cuDNN times its algorithms in a shape's first step, so that step needs the GPU to itself."""
    workload = peer.WORKLOADS[name]
    eager = program(name, "eager", workload.initial_values)
    step = eager.bind(peer.make(workload.inputs, peer.INPUTS))
    # Each thread keeps its own choices, and a small workload compiles to a step on this one.
    with peer.turn(), torch.autograd.set_multithreading_enabled(workload.is_real_model):
        step()


def prepare(name: str, mode: str, parameters: Arrays) -> peer.Program:
    takes_images = len(peer.WORKLOADS[name].inputs[0].shape) == 4
    if mode == "compile" and takes_images and peer.options().lock:
        tune_convolutions(name)
    return program(name, mode, parameters)


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # before the worker threads start, so that they inherit it
    torch.set_num_threads(peer.parse_options())
    peer.WORKLOADS |= models.workloads(dimensions())
    expose_sleef()
    modes = ["eager", "compile"]
    if peer.Gpu.number is not None:
        use_gpu(peer.Gpu.number)
        modes.append("graphs")
    peer.serve(prepare, modes, torch.__version__)
