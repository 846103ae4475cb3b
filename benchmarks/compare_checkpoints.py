#!/usr/bin/env python3
"""compare_checkpoints.py REEL_BENCH FOLDER: saves and restores 1 GiB, in turns with TensorFlow."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import tensorflow.compat.v1 as tf

Costs = dict[str, float]


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_tensorflow(folder: str) -> Costs:
    with tf.Graph().as_default(), tf.Session() as session:
        for i in range(4):
            tf.get_variable(f"w{i}", initializer=tf.fill([8192, 8192], i + 1.0))
        session.run(tf.global_variables_initializer())
        saver, prefix = tf.train.Saver(), f"{folder}/model"
        saver.save(session, f"{folder}/warm-up/model", write_meta_graph=False)
        os.sync()
        shutil.rmtree(f"{folder}/warm-up")
        save = seconds_for(lambda: saver.save(session, prefix, write_meta_graph=False))
        # reel's save ends only when the files are on the disk. TensorFlow's does not wait.
        synced = save + seconds_for(os.sync)
        restore = seconds_for(lambda: saver.restore(session, prefix))
    return {"save": save, "save and sync": synced, "restore": restore}


def time_reel(folder: str) -> Costs:
    return dict(json.loads(subprocess.check_output([sys.argv[1], "--checkpoint", folder])))


def main() -> None:
    rounds: dict[Callable[[str], Costs], list[Costs]] = {time_reel: [], time_tensorflow: []}
    for _ in range(7):
        for measure, results in rounds.items():
            os.sync()
            with tempfile.TemporaryDirectory(dir=sys.argv[2]) as folder:
                results.append(measure(folder))
    for measure, results in rounds.items():
        medians = {key: round(statistics.median(r[key] for r in results), 3) for key in results[0]}
        print(measure.__name__.removeprefix("time_"), medians)


if __name__ == "__main__":
    main()
