"""The workloads in TensorFlow. Modes: session, inline, xla, and eager for the kernels.

The graph modes run through a Session callable, which costs less per call than tf.function.
`session` hands independent ops to a thread pool; `inline` issues them from the calling thread.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import peer
import tensorflow as tf
from peer import Arrays, Function
from tensorflow.core.protobuf.config_pb2 import CallableOptions

Tensor: TypeAlias = tf.Tensor

v1 = tf.compat.v1


def chain_grad(*inputs: Tensor) -> Any:
    y, a, b = inputs
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        for _ in range(33):
            y = tf.tanh(y * a) + b
        total = tf.reduce_sum(y * a)
    return tape.gradient(total, inputs)


def gelu_chain(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + tf.tanh(0.7978845608 * (x + 0.044715 * (x * x * x))))


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + peer.NORM_EPSILON) * gain + bias


def conv(x: Tensor, w: Tensor, stride: int = 1) -> Tensor:
    pad = [w.shape[0] // 2] * 2
    return tf.nn.conv2d(x, w, stride, "SAME" if stride == 1 else [[0, 0], pad, pad, [0, 0]])


def with_gradients(function: Function) -> Function:
    def run(*inputs: Tensor) -> Any:
        *arguments, dy = inputs
        with tf.GradientTape() as tape:
            tape.watch(arguments)
            y = function(*arguments)
        return y, *tape.gradient(y, arguments, dy)

    return run


KERNELS: dict[str, Function] = {
    "add_tiny": tf.add,
    "chain_grad": chain_grad,
    "add_broadcast": tf.nn.bias_add,
    "gelu_chain": gelu_chain,
    "sum_rows": lambda x: tf.reduce_sum(x, 1),
    "sum_columns": lambda x: tf.reduce_sum(x, 0),
    "softmax": tf.nn.softmax,
    "layer_norm_grad": with_gradients(layer_norm),
    "transpose": lambda x: tf.transpose(x, (1, 0)),
    "matmul_64": tf.matmul,
    "matmul_1024": tf.matmul,
    "conv3x3_grad": with_gradients(conv),
}


# A model takes an iterator over its parameters, in the order of workloads.md, and returns logits.


def dense(p: Iterator[Tensor], x: Tensor) -> Tensor:
    return tf.nn.bias_add(x @ next(p), next(p))


def conv_norm(p: Iterator[Tensor], x: Tensor, stride: int = 1) -> Tensor:
    y = conv(x, next(p), stride)
    return v1.nn.fused_batch_norm(y, next(p), next(p), epsilon=peer.NORM_EPSILON)[0]


def mlp_small(p: Iterator[Tensor], x: Tensor) -> Tensor:
    return dense(p, tf.tanh(dense(p, tf.tanh(dense(p, x)))))


def mlp(p: Iterator[Tensor], x: Tensor) -> Tensor:
    return dense(p, tf.nn.relu(dense(p, tf.nn.relu(dense(p, x)))))


def cnn(p: Iterator[Tensor], x: Tensor) -> Tensor:
    for _ in range(2):
        x = tf.nn.max_pool2d(tf.nn.relu(conv_norm(p, x)), 2, 2, "VALID")
    return dense(p, tf.reshape(x, (x.shape[0], -1)))


def resnet(p: Iterator[Tensor], x: Tensor) -> Tensor:
    x = tf.nn.relu(conv_norm(p, x))
    for stride in peer.RESNET_STRIDES:
        y = conv_norm(p, tf.nn.relu(conv_norm(p, x, stride)))
        x = tf.nn.relu(y + (x if stride == 1 else conv_norm(p, x, stride)))
    return dense(p, tf.reduce_mean(x, (1, 2)))


def lstm(p: Iterator[Tensor], x: Tensor) -> Tensor:
    length, batch, _ = x.shape
    projected = tf.split(dense(p, tf.reshape(x, (length * batch, -1))), length)
    u = next(p)
    h = c = tf.zeros((batch, u.shape[0]))
    outputs = []
    for z in projected:
        i, f, g, o = tf.split(z + h @ u, 4, axis=1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        h = tf.sigmoid(o) * tf.tanh(c)
        outputs.append(h)
    return dense(p, tf.concat(outputs, 0))


def transformer(p: Iterator[Tensor], tokens: Tensor) -> Tensor:
    batch, length = tokens.shape
    x = tf.reshape(tf.gather(next(p), tokens) + next(p), (batch * length, -1))
    mask = np.triu(np.full((length, length), -1e30, np.float32), 1)
    for _ in range(2):
        qkv = dense(p, layer_norm(x, next(p), next(p)))
        qkv = tf.reshape(qkv, (batch, length, 3, peer.HEADS, -1))
        q, k, v = tf.unstack(tf.transpose(qkv, (2, 0, 3, 1, 4)))
        y = tf.nn.softmax(tf.matmul(q * q.shape[-1] ** -0.5, k, transpose_b=True) + mask) @ v
        x = x + dense(p, tf.reshape(tf.transpose(y, (0, 2, 1, 3)), x.shape))
        y = dense(p, layer_norm(x, next(p), next(p)))
        x = x + dense(p, gelu_chain(y))
    return dense(p, layer_norm(x, next(p), next(p)))


MODELS: dict[str, Function] = {
    model.__name__: model for model in (mlp_small, mlp, cnn, resnet, lstm, transformer)
}


def training_step(model: Function, arrays: Arrays) -> Function:
    parameters = [tf.Variable(array) for array in arrays]
    means = [tf.Variable(np.zeros_like(array)) for array in arrays]
    variances = [tf.Variable(np.zeros_like(array)) for array in arrays]
    count = tf.Variable(0.0)

    def step(x: Tensor, labels: Tensor) -> Tensor:
        values = [p.read_value() for p in parameters]
        with tf.GradientTape() as tape:
            tape.watch(values)
            logits = model(iter(values), x)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
                tf.reshape(labels, [-1]), logits
            )
            loss = tf.reduce_mean(losses)
        gradients = [tf.convert_to_tensor(g) for g in tape.gradient(loss, values)]
        t = count.assign_add(1.0)
        power1, power2 = peer.BETA1**t, peer.BETA2**t
        epsilon = peer.ADAM_EPSILON * tf.sqrt(1 - power2)  # this op adds it before unbiasing
        # Updating a variable that is still being read would copy it, so wait for every gradient.
        with tf.control_dependencies([tf.group(gradients)]):
            updates = [
                tf.raw_ops.ResourceApplyAdam(
                    var=p.handle,
                    m=m.handle,
                    v=v.handle,
                    beta1_power=power1,
                    beta2_power=power2,
                    lr=peer.LEARNING_RATE,
                    beta1=peer.BETA1,
                    beta2=peer.BETA2,
                    epsilon=epsilon,
                    grad=g,
                )
                for p, m, v, g in zip(parameters, means, variances, gradients, strict=True)
            ]
        with tf.control_dependencies(updates):
            return tf.identity(loss)

    return step


def step_function(name: str, parameters: Arrays) -> Function:
    if name in MODELS:
        return training_step(MODELS[name], parameters)
    if name == "mlp_infer":
        weights = [tf.constant(p) for p in parameters]
        return lambda x: mlp(iter(weights), x)
    return KERNELS[name]


def aligned(array: np.ndarray) -> np.ndarray:
    """TensorFlow copies a fed array unless it starts on a 64-byte boundary."""
    raw = np.empty(array.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    result = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


class Eager:
    def __init__(self, name: str, parameters: Arrays) -> None:
        if name in MODELS:
            raise peer.Skip("TensorFlow is not used for training without a graph")
        self.function = step_function(name, parameters)

    def bind(self, inputs: Arrays) -> peer.Step:
        return partial(self.function, *map(tf.constant, inputs))

    def read(self, result: Any) -> Arrays:
        return [output.numpy() for output in tf.nest.flatten(result)]


class Graph:
    def __init__(self, name: str, mode: str, parameters: Arrays) -> None:
        threads = tf.config.threading.get_intra_op_parallelism_threads()
        config = v1.ConfigProto(
            intra_op_parallelism_threads=threads,
            inter_op_parallelism_threads=threads if mode == "session" else -1,
            use_per_session_threads=mode == "session",
        )
        with tf.Graph().as_default():
            function = step_function(name, parameters)
            if mode == "xla":
                function = tf.function(function, jit_compile=True, autograph=False)
            examples = peer.make(peer.WORKLOADS[name].inputs, peer.INPUTS)
            feeds = [v1.placeholder(array.dtype, array.shape) for array in examples]
            outputs = tf.nest.flatten(function(*feeds))
            self.session = v1.Session(config=config)
            self.session.run(v1.global_variables_initializer())
        # Session.make_callable falls back to the slow Session.run as soon as anything is fed.
        options = CallableOptions(feed=[t.name for t in feeds], fetch=[t.name for t in outputs])
        self.run = self.session._make_callable_from_options(options)

    def bind(self, inputs: Arrays) -> peer.Step:
        return partial(self.run, *map(aligned, inputs))

    def read(self, result: Any) -> Arrays:
        return list(result)


def prepare(name: str, mode: str, parameters: Arrays) -> peer.Program:
    return Eager(name, parameters) if mode == "eager" else Graph(name, mode, parameters)


if __name__ == "__main__":
    threads = peer.parse_options()
    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    peer.serve(prepare, ("eager", "session", "inline", "xla"), tf.__version__)
