#!/usr/bin/env python3
"""Makes the files in fixtures/ with TensorFlow 2.19, whose answers the tests compare with."""

import os
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from op_samples import FAMILIES, Samples


def save_case(name, feeds, expected):
    np.savez_compressed(f"{name}.feeds.npz", **feeds)
    np.savez_compressed(f"{name}.expected.npz", **expected)


def by_tensor(feeds):
    return {name + ":0": value for name, value in feeds.items()}


def plain_session():
    config = tf.ConfigProto(device_count={"CPU": 2})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return tf.Session(config=config)


def make_ops():
    for family in FAMILIES:
        with tf.Graph().as_default() as graph:
            # A graph of the first version may still hold the ops that were retired later.
            first = tf.GraphDef()
            first.versions.producer = 1
            tf.import_graph_def(first)
            samples = Samples()
            family(samples)
            with plain_session() as session:
                expected = session.run(samples.results, by_tensor(samples.feeds))
        tf.io.write_graph(graph, "ops", f"{family.__name__}.pb", as_text=False)
        save_case(f"ops/{family.__name__}", samples.feeds, expected)


def recurrent_model(resource):
    """A recurrent network with a branch in its loop, a moving mean and a partitioned variable."""
    x = tf.placeholder(tf.float32, [None, None, 2], "x")
    training = tf.placeholder_with_default(False, [], "training")
    with tf.variable_scope("net", use_resource=resource):
        w = tf.get_variable("w", [2, 2], initializer=tf.glorot_uniform_initializer(seed=1))
        parts = tf.fixed_size_partitioner(2)
        bias = tf.get_variable("bias", [2], initializer=tf.ones_initializer(), partitioner=parts)
        mean = tf.get_variable("mean", [2], initializer=tf.zeros_initializer(), trainable=False)

    def step(state, row):
        mixed = tf.matmul(state + row, w)
        return tf.cond(tf.reduce_sum(row) > 0, lambda: tf.tanh(mixed), lambda: mixed * state + 0.5)

    def centre_and_update(h):
        batch = tf.reduce_mean(h, [0, 1])
        with tf.control_dependencies([tf.assign_sub(mean, (mean - batch) * 0.5)]):
            return h - batch

    h = tf.scan(step, x, tf.zeros_like(x[0]))
    y = tf.identity(tf.cond(training, lambda: centre_and_update(h), lambda: h - mean) + bias, "y")
    loss = tf.reduce_sum(tf.square(y - x), name="loss")
    tf.identity(tf.gradients(loss, x)[0], "slope")
    tf.summary.scalar("cost", loss)
    tf.identity(tf.summary.merge([tf.summary.histogram("spread", x)]), "summary")
    tf.train.AdamOptimizer(0.1).minimize(loss, tf.train.get_or_create_global_step(), name="train")
    for item in (1, 2):
        tf.add_to_collection("numbers", item)
    tf.add_to_collection("notes", "plain")


def make_training(name, resource):
    (tf.enable_control_flow_v2 if resource else tf.disable_control_flow_v2)()
    feeds = {"x": np.random.default_rng(1).uniform(-1, 1, (4, 3, 2)).astype(np.float32)}
    with tf.Graph().as_default(), plain_session() as session:
        recurrent_model(resource)
        saver = tf.train.Saver(save_relative_paths=True)
        session.run(tf.global_variables_initializer())
        saver.save(session, f"{name}/model", write_meta_graph=False)
        saver.export_meta_graph(f"{name}/model.meta", strip_default_attrs=True)
        fetches = {key: key + ":0" for key in ("y", "slope", "summary")}
        expected = session.run(fetches, by_tensor(feeds))
        Path(f"{name}/summary").write_bytes(expected.pop("summary"))
        save_case(f"{name}/before", feeds, expected)
        for _ in range(3):
            session.run("train", by_tensor(feeds | {"training": True}))
        saver.save(session, f"{name}/trained", write_meta_graph=False, write_state=False)


class Module(tf2.Module):
    def __init__(self):
        self.scale = tf2.Variable([2.0, 3.0])
        self.calls = tf2.Variable(0)

    @tf2.function(
        input_signature=[tf2.TensorSpec([2], name="x"), tf2.TensorSpec([], tf.int32, "n")]
    )
    def __call__(self, x, n):
        self.calls.assign_add(1)
        for _ in tf2.range(n):
            x = x * self.scale
        branches = [lambda: x, lambda: -x, lambda: x + 1]
        return {"y": tf2.switch_case(n, branches), "calls": self.calls.read_value()}


def make_saved_model():
    tf.enable_control_flow_v2()
    module = Module()
    tf2.saved_model.save(module, "saved_model", signatures=module.__call__)
    Path("saved_model/fingerprint.pb").unlink()


class WithRules(tf2.Module):
    """Gradient rules use a result, a variable and a loop's value. It has an asset and prints."""

    def __init__(self, words):
        super().__init__()
        self.w = tf2.Variable(1.5, name="w")
        self.frozen = tf2.Variable(0.1, name="frozen", trainable=False)
        self.words = tf2.saved_model.Asset(words)

    @tf2.function(input_signature=[tf2.TensorSpec([None], tf.float32)])
    def __call__(self, x):
        @tf2.custom_gradient
        def grown(a, unused):
            power = tf.exp(a)

            def rule(dy, variables):
                return (dy * power * self.w * 3, None), [tf.reduce_sum(dy * a)]

            return power * self.w, rule

        @tf2.custom_gradient
        def product(a, b):
            return a * b, lambda dy: (None, dy * a * 5)

        y = grown(x * 0.5, tf.constant(1)) + product(x, x + 1)
        for _ in tf.range(2):
            y = product(x, tf.nn.silu(y * self.frozen))
        return {"y": y, "words": self.words.asset_path}

    @tf2.function(input_signature=[tf2.TensorSpec([None, None], tf.int32)])
    def show(self, x):
        text = tf.strings.format("x is {}", x, summarize=1)
        tf.print(text, end="!\n")
        return {"text": text}


def make_rules():
    tf.enable_control_flow_v2()
    Path("words.txt").write_text("ant\nbee\n")
    module = WithRules("words.txt")
    tf2.saved_model.save(module, "rules", {"serving_default": module.__call__, "show": module.show})
    Path("words.txt").unlink()
    Path("rules/fingerprint.pb").unlink()
    x = tf.constant([0.5, -1.25])
    with tf2.GradientTape() as tape:
        tape.watch(x)
        y = module(x)["y"]
    by_x, by_w = tape.gradient(y, [x, module.w])
    save_case("rules", {"x": x}, {"y": y, "by_x": by_x, "by_w": by_w})


def make_checkpoints():
    values = {
        "table": np.arange(600, dtype=np.float32).reshape(200, 3),
        "step": np.int64(7),
        "half": np.array([1.5, -2], np.float16),
        "wave": np.array([1 + 2j], np.complex64),
    }
    np.savez_compressed("tensors.npz", **values)

    def rows_of_table(shape, dtype, partition_info):
        first = partition_info.var_offset[0]
        return tf.constant(values["table"][first : first + shape[0]], dtype)

    for version in (1, 2):
        with tf.Graph().as_default(), plain_session() as session:
            parts = tf.fixed_size_partitioner(3)
            tf.get_variable("table", [200, 3], initializer=rows_of_table, partitioner=parts)
            with tf.device("/cpu:1"):
                for name in ("step", "half", "wave"):
                    tf.Variable(values[name], name=name)
                tf.Variable(["a", "", "é\0z"], name="words")
            session.run(tf.global_variables_initializer())
            saver = tf.train.Saver(sharded=True, write_version=version, save_relative_paths=True)
            Path(f"v{version}").mkdir()
            saver.save(session, f"v{version}/model", write_meta_graph=False)


def make_objects():
    model = tf2.Module()
    model.w = tf2.Variable(1.0, name="any")
    model.list = [tf2.Variable([5.0])]
    adam = tf.train.AdamOptimizer(0.1)
    adam.minimize(lambda: tf2.square(model.w), var_list=[model.w])
    tf2.train.Checkpoint(model=model, opt=adam).save("objects/c")


def make_arrays_and_records():
    columns = np.asfortranarray(np.arange(6).reshape(2, 3).astype(">i2"))
    np.savez("layouts.npz", columns=columns, names=np.array(["a", "é"]), raw=np.array([b"xy", b""]))
    for name, options in (("plain.tfrecord", ""), ("zipped.tfrecord", "GZIP")):
        with tf2.io.TFRecordWriter(name, options) as writer:
            for record in (b"one", b"", b"\0" * 300):
                writer.write(record)


def main():
    folder = Path(__file__).with_name("fixtures")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.chdir(folder)
    make_ops()
    make_training("ref", resource=False)
    make_training("resource", resource=True)
    make_saved_model()
    make_rules()
    make_checkpoints()
    make_objects()
    make_arrays_and_records()


if __name__ == "__main__":
    main()
