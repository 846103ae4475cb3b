"""The workloads in JAX. Modes: jit, and eager for the kernels."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import peer
from jax import lax
from peer import Arrays, Function

Tensor: TypeAlias = jax.Array


def chain(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    for _ in range(33):
        x = jnp.tanh(x * a) + b
    return (x * a).sum()


def gelu_chain(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + jnp.tanh(0.7978845608 * (x + 0.044715 * (x * x * x))))


def normalise(x: Tensor, gain: Tensor, bias: Tensor, axes: int | tuple[int, ...] = -1) -> Tensor:
    return jax.nn.standardize(x, axes, epsilon=peer.NORM_EPSILON) * gain + bias


def conv(x: Tensor, w: Tensor, stride: int = 1) -> Tensor:
    padding = [(w.shape[0] // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, w, (stride, stride), padding, dimension_numbers=layout)


def with_gradients(function: Function) -> Function:
    def run(*inputs: Tensor) -> Any:
        y, pull_back = jax.vjp(function, *inputs[:-1])
        return y, *pull_back(inputs[-1])

    return run


KERNELS: dict[str, Function] = {
    "add_tiny": jnp.add,
    "chain_grad": jax.grad(chain, (0, 1, 2)),
    "add_broadcast": jnp.add,
    "gelu_chain": gelu_chain,
    "sum_rows": lambda x: x.sum(1),
    "sum_columns": lambda x: x.sum(0),
    "softmax": jax.nn.softmax,
    "layer_norm_grad": with_gradients(normalise),
    "transpose": jnp.transpose,
    "matmul_64": jnp.matmul,
    "matmul_1024": jnp.matmul,
    "conv3x3_grad": with_gradients(conv),
}


# A model takes an iterator over its parameters, in the order of workloads.md, and returns logits.


def dense(p: Iterator[Tensor], x: Tensor) -> Tensor:
    return x @ next(p) + next(p)


def conv_norm(p: Iterator[Tensor], x: Tensor, stride: int = 1) -> Tensor:
    return normalise(conv(x, next(p), stride), next(p), next(p), (0, 1, 2))


def mlp_small(p: Iterator[Tensor], x: Tensor) -> Tensor:
    return dense(p, jnp.tanh(dense(p, jnp.tanh(dense(p, x)))))


def mlp(p: Iterator[Tensor], x: Tensor) -> Tensor:
    return dense(p, jax.nn.relu(dense(p, jax.nn.relu(dense(p, x)))))


def max_pool(x: Tensor) -> Tensor:
    n, h, w, c = x.shape
    return x.reshape(n, h // 2, 2, w // 2, 2, c).max((2, 4))


def cnn(p: Iterator[Tensor], x: Tensor) -> Tensor:
    for _ in range(2):
        x = max_pool(jax.nn.relu(conv_norm(p, x)))
    return dense(p, x.reshape(len(x), -1))


def resnet(p: Iterator[Tensor], x: Tensor) -> Tensor:
    x = jax.nn.relu(conv_norm(p, x))
    for stride in peer.RESNET_STRIDES:
        y = conv_norm(p, jax.nn.relu(conv_norm(p, x, stride)))
        x = jax.nn.relu(y + (x if stride == 1 else conv_norm(p, x, stride)))
    return dense(p, x.mean((1, 2)))


def lstm(p: Iterator[Tensor], x: Tensor) -> Tensor:
    length, batch, _ = x.shape
    projected = dense(p, x.reshape(length * batch, -1)).reshape(length, batch, -1)
    u = next(p)

    def cell(state: Any, z: Tensor) -> tuple[Any, Tensor]:
        h, c = state
        i, f, g, o = jnp.split(z + h @ u, 4, axis=1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((batch, len(u)))
    _, y = lax.scan(cell, (zeros, zeros), projected)
    return dense(p, y.reshape(length * batch, -1))


def transformer(p: Iterator[Tensor], tokens: Tensor) -> Tensor:
    batch, length = tokens.shape
    x = (next(p)[tokens] + next(p)).reshape(batch * length, -1)
    for _ in range(2):
        qkv = dense(p, normalise(x, next(p), next(p))).reshape(batch, length, 3, peer.HEADS, -1)
        y = jax.nn.dot_product_attention(*jnp.unstack(qkv, axis=2), is_causal=True)
        x = x + dense(p, y.reshape(x.shape))
        y = dense(p, normalise(x, next(p), next(p)))
        x = x + dense(p, jax.nn.gelu(y, approximate=True))
    return dense(p, normalise(x, next(p), next(p)))


MODELS: dict[str, Function] = {
    model.__name__: model for model in (mlp_small, mlp, cnn, resnet, lstm, transformer)
}


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    chosen = jax.nn.one_hot(labels.ravel(), logits.shape[1])
    return -(jax.nn.log_softmax(logits) * chosen).sum() / len(logits)


def train(model: Function, state: Any, x: Tensor, labels: Tensor) -> tuple[Any, Tensor]:
    count, parameters, means, variances = state
    objective = jax.value_and_grad(lambda p: cross_entropy(model(iter(p), x), labels))
    loss, gradients = objective(parameters)
    count += 1
    rate = peer.LEARNING_RATE / (1 - peer.BETA1**count)
    unbias = lax.rsqrt(1 - peer.BETA2**count)
    means = [peer.BETA1 * m + (1 - peer.BETA1) * g for m, g in zip(means, gradients, strict=True)]
    variances = [
        peer.BETA2 * v + (1 - peer.BETA2) * g * g for v, g in zip(variances, gradients, strict=True)
    ]
    parameters = [
        p - rate * m / (jnp.sqrt(v) * unbias + peer.ADAM_EPSILON)
        for p, m, v in zip(parameters, means, variances, strict=True)
    ]
    return (count, parameters, means, variances), loss


def load(arrays: Arrays) -> list[Tensor]:
    return [jnp.array(array) for array in arrays]


class Kernel:
    def __init__(self, name: str, mode: str, parameters: Arrays) -> None:
        weights = load(parameters)
        function = (lambda x: mlp(iter(weights), x)) if name == "mlp_infer" else KERNELS[name]
        self.function = jax.jit(function) if mode == "jit" else function

    def bind(self, inputs: Arrays) -> peer.Step:
        run = partial(self.function, *load(inputs))

        def step() -> Any:
            result = run()
            outputs = result if isinstance(result, tuple) else (result,)
            for output in outputs:
                output.block_until_ready()
            return outputs

        return step

    def read(self, result: Any) -> Arrays:
        return [np.asarray(output) for output in result]


class Training:
    def __init__(self, name: str, mode: str, parameters: Arrays) -> None:
        if mode == "eager":
            raise peer.Skip("JAX is not used for training without jit")
        zeros = [np.zeros_like(p) for p in parameters]
        self.state = (jnp.zeros(()), load(parameters), load(zeros), load(zeros))
        self.train = jax.jit(partial(train, MODELS[name]), donate_argnums=0)

    def bind(self, inputs: Arrays) -> peer.Step:
        x, labels = load(inputs)

        def step() -> Any:
            self.state, loss = self.train(self.state, x, labels)
            return loss.block_until_ready()  # one executable's outputs become ready together

        return step

    def read(self, result: Any) -> Arrays:
        return [np.asarray(result)]


def prepare(name: str, mode: str, parameters: Arrays) -> peer.Program:
    return (Training if name in MODELS else Kernel)(name, mode, parameters)


if __name__ == "__main__":
    os.environ["PJRT_NPROC"] = str(peer.parse_options())
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # saves a thread hand-off per call
    peer.serve(prepare, ("eager", "jit"), jax.__version__)
