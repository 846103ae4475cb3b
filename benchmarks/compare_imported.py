#!/usr/bin/env python3
"""compare_imported.py REEL: times TensorFlow 1 training graphs in its Session and in `reel run`.

It needs TensorFlow. The layers are written out in its ops, as research code of that time has them.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tensorflow.compat.v1 as tf

Tensor: TypeAlias = tf.Tensor
ROUNDS, STEPS = 5, 12
RANDOM = np.random.default_rng(1)


def weight(*shape: int) -> Tensor:
    spread = 1 / np.sqrt(np.prod(shape[:-1]))
    return tf.Variable(RANDOM.uniform(-spread, spread, shape).astype(np.float32))


def dense(x: Tensor, units: int) -> Tensor:
    return tf.nn.bias_add(tf.matmul(x, weight(x.shape[-1], units)), tf.Variable(tf.zeros(units)))


def batch_norm(x: Tensor) -> Tensor:
    ones, zeros = tf.ones(x.shape[-1]), tf.zeros(x.shape[-1])
    y, *statistics = tf.nn.fused_batch_norm(x, tf.Variable(ones), tf.Variable(zeros))
    for batch in statistics:
        average = tf.Variable(zeros, trainable=False)
        tf.add_to_collection("update_ops", tf.assign_sub(average, (average - batch) * 0.01))
    return y


def layer_norm(x: Tensor) -> Tensor:
    mean, variance = tf.nn.moments(x, [-1], keep_dims=True)
    gain, bias = tf.Variable(tf.ones(x.shape[-1])), tf.Variable(tf.zeros(x.shape[-1]))
    return tf.nn.batch_normalization(x, mean, variance, bias, gain, 1e-5)


def batch_norm_cnn() -> tuple[Tensor, Any, int]:
    x = tf.placeholder(tf.float32, [None, 32, 32, 3], "x")
    for width in (32, 64, 128):
        for _ in range(2):
            x = tf.nn.conv2d(x, weight(3, 3, x.shape[-1], width), 1, "SAME")
            x = tf.nn.relu(batch_norm(x))
        x = tf.nn.max_pool(x, 2, 2, "VALID")
    return dense(tf.reshape(x, [-1, 2048]), 10), RANDOM.random((32, 32, 32, 3), np.float32), 32


def dynamic_lstm() -> tuple[Tensor, Any, int]:
    x = tf.placeholder(tf.float32, [None, None, 64], "x")
    kernel, bias = weight(64 + 128, 512), tf.Variable(tf.zeros(512))

    def cell(state: tuple[Tensor, Tensor], row: Tensor) -> tuple[Tensor, Tensor]:
        c, h = state
        i, j, f, o = tf.split(tf.nn.bias_add(tf.concat([row, h], 1) @ kernel, bias), 4, 1)
        c = c * tf.sigmoid(f + 1) + tf.sigmoid(i) * tf.tanh(j)
        return c, tf.tanh(c) * tf.sigmoid(o)

    zeros = tf.zeros([tf.shape(x)[1], 128])
    _, outputs = tf.scan(cell, x, (zeros, zeros), parallel_iterations=32)
    logits = dense(tf.reshape(outputs, [-1, 128]), 10)
    return logits, RANDOM.random((50, 32, 64), np.float32), 50 * 32


def transformer() -> tuple[Tensor, Any, int]:
    tokens = tf.placeholder(tf.int32, [None, 64], "x")
    x = tf.reshape(tf.gather(weight(256, 128), tokens) + weight(64, 128), [-1, 128])
    mask = np.triu(np.full((64, 64), -1e9, np.float32), 1)
    for _ in range(2):
        normed = layer_norm(x)
        q, k, v = (
            tf.transpose(tf.reshape(dense(normed, 128), [-1, 64, 4, 32]), [0, 2, 1, 3])
            for _ in range(3)
        )
        y = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) * 32**-0.5 + mask) @ v
        x += dense(tf.reshape(tf.transpose(y, [0, 2, 1, 3]), [-1, 128]), 128)
        y = dense(layer_norm(x), 512)
        x += dense(y * 0.5 * (1 + tf.tanh(0.7978845608 * (y + 0.044715 * tf.pow(y, 3)))), 128)
    return dense(layer_norm(x), 256), RANDOM.integers(0, 256, (16, 64), np.int32), 16 * 64


def compare(model: Any, reel: str, folder: Path) -> str:
    logits, x, count = model()
    labels = tf.placeholder(tf.int32, [None], "labels")
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    loss = tf.reduce_mean(losses, name="loss")
    tf.group(tf.train.AdamOptimizer().minimize(loss), tf.get_collection("update_ops"), name="train")
    feeds = {"x": x, "labels": RANDOM.integers(0, 10, count, np.int32)}
    np.savez(folder / "feeds.npz", **feeds)
    session, saver = tf.Session(), tf.train.Saver()
    session.run(tf.global_variables_initializer())
    prefix = saver.save(session, str(folder / "model"))
    command = [reel, "run", prefix + ".meta", "--checkpoint", prefix, "--feeds", "feeds.npz"]
    command += ["--fetch", "loss", "--target", "train", "--steps", str(STEPS)]
    command += ["--out", "out.npz", "--time"]

    theirs, ours = [], []
    for _ in range(ROUNDS):
        saver.restore(session, prefix)
        times = []
        for _ in range(STEPS):
            start = time.perf_counter()
            expected = session.run([loss, "train"], {f"{k}:0": v for k, v in feeds.items()})[0]
            times.append(time.perf_counter() - start)
        theirs.append(statistics.median(times[1:]))
        time.sleep(0.2)  # for TensorFlow's threads to stop spinning
        ours.append(float(subprocess.check_output(command, cwd=folder).split()[-1]))
        (got,) = np.load(folder / "out.npz").values()
        np.testing.assert_allclose(got, expected, rtol=0.02, atol=0.002)
    ratio = statistics.median(a / b for a, b in zip(theirs, ours, strict=True))
    cells = " | ".join(f"{statistics.median(times) * 1e3:.1f} ms" for times in (theirs, ours))
    return f"| {model.__name__} | {cells} | {ratio:.2f}x |"


def main() -> None:
    tf.logging.set_verbosity(tf.logging.ERROR)
    tf.disable_v2_behavior()
    tf.enable_v2_tensorshape()
    print("| graph | TensorFlow | reel | speed-up |\n| --- | ---: | ---: | ---: |")
    for model in (batch_norm_cnn, dynamic_lstm, transformer):
        with tf.Graph().as_default(), tempfile.TemporaryDirectory() as folder:
            print(compare(model, os.path.abspath(sys.argv[1]), Path(folder)), flush=True)


if __name__ == "__main__":
    main()
