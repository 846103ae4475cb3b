#!/usr/bin/env python3
"""run_exports.py FOLDER: runs the graphs that reel's tests exported there in TensorFlow."""

import sys
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf


def check(path):
    feeds, expected = (np.load(path.with_suffix(f".{part}.npz")) for part in ("feeds", "expected"))
    with tf.Graph().as_default(), tf.Session() as session:
        tf.train.import_meta_graph(str(path))
        if "slope_of_loss" in expected:  # which the file leaves to TensorFlow's own gradients
            loss, x = map(session.graph.get_tensor_by_name, ("loss:0", "x:0"))
            tf.identity(tf.gradients(loss, x)[0], "slope_of_loss")
        feeds = {name + ":0": value for name, value in feeds.items()}
        session.run(tf.global_variables_initializer(), feeds)
        for name, got in session.run({name: name + ":0" for name in expected}, feeds).items():
            tolerance = (
                2e-3 if got.dtype == np.float16 else np.load(path.with_suffix(".tolerance.npy"))
            )
            np.testing.assert_allclose(got, expected[name], tolerance, tolerance, err_msg=name)


def main():
    tf.logging.set_verbosity(tf.logging.ERROR)
    paths = sorted(Path(sys.argv[1]).glob("*.meta"))
    failed = 0
    for path in paths:
        try:
            check(path)
        except (AssertionError, ValueError, tf.errors.OpError) as error:
            failed += 1
            print(f"{path.name}: {' '.join(str(error).split())[:600]}")
    print(f"TensorFlow ran {len(paths) - failed} of {len(paths)} exported graphs as reel does")
    return failed > 0 or not paths


if __name__ == "__main__":
    sys.exit(main())
