#!/usr/bin/env python3
"""run_exports.py FOLDER: checks the models that reel's tests exported there, and runs them."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

# Rows whose results may differ from reel's if an input is not all finite. Each must still do so.
DIFFER_WHEN_NOT_FINITE = {
    "max_pool": "MaxPool may overlook a NaN, and gives the lowest float for a window of -inf",
}


class KnownDifference(Exception):
    pass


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


def check(path, row):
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
        try:
            compare(got, arrays["result " + name], float(arrays["tolerance"]), name)
        except AssertionError as error:
            finite = (np.isfinite(x).all() for x in feeds.values())
            if row in DIFFER_WHEN_NOT_FINITE and not all(finite):
                raise KnownDifference from error
            raise


def main():
    onnxruntime.set_default_logger_severity(4)
    paths = sorted(Path(sys.argv[1]).glob("*.onnx"), key=lambda path: int(path.stem))
    failed = 0
    differing = []
    for path in paths:
        row, inputs = path.with_suffix(".txt").read_text().split("\n")
        try:
            check(path, row)
        except KnownDifference:
            differing.append(row)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            failed += 1
            print(f"{path.name}, {row}, {inputs}: {' '.join(str(error).split())[:600]}")
    stale = DIFFER_WHEN_NOT_FINITE.keys() - differing
    for row in sorted(stale):
        print(f"{row} is listed as different, and is not")
    print(
        f"ONNX Runtime ran {len(paths) - failed - len(differing)} of {len(paths)} exported models"
        f" as reel does, and {len(differing)} differ in known ways"
    )
    return bool(failed or stale or not paths)


if __name__ == "__main__":
    sys.exit(main())
