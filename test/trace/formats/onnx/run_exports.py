#!/usr/bin/env python3
"""run_exports.py FOLDER: checks the models that reel's tests exported there, and runs them."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def compare(got, wanted, tolerance, name):
    assert got.dtype == wanted.dtype, f"{name} is {got.dtype}, not {wanted.dtype}"
    assert got.shape == wanted.shape, f"{name} has shape {got.shape}, not {wanted.shape}"
    if np.isinf(tolerance):
        return
    if got.dtype.kind != "f":
        np.testing.assert_array_equal(got, wanted, name)
        return
    tolerance = max(tolerance, 2e-3 if got.dtype == np.float16 else 0)
    np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=name)


def check(path):
    onnx.checker.check_model(path, full_check=True)
    arrays = np.load(path.with_suffix(".npz"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.set_seed(1)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feeds = {each.name: arrays["feed " + each.name] for each in session.get_inputs()}
    names = [key.removeprefix("result ") for key in arrays if key.startswith("result ")]
    assert names, "there are no results to compare"
    for name, got in zip(names, session.run(names, feeds)):
        compare(got, arrays["result " + name], float(arrays["tolerance"]), name)


def main():
    onnxruntime.set_default_logger_severity(4)
    paths = sorted(Path(sys.argv[1]).glob("*.onnx"), key=lambda path: int(path.stem))
    failed = 0
    for path in paths:
        row, inputs = path.with_suffix(".txt").read_text().split("\n")
        try:
            check(path)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            failed += 1
            print(f"{path.name}, {row}, {inputs}: {' '.join(str(error).split())[:600]}")
    print(f"ONNX Runtime ran {len(paths) - failed} of {len(paths)} exported models as reel does")
    return bool(failed or not paths)


if __name__ == "__main__":
    sys.exit(main())
