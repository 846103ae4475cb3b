#!/usr/bin/env python3
"""Makes the files in fixtures/: small models, their feeds, and ONNX Runtime's answers, or the
reference evaluator's where that cannot run a model."""

import importlib
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator


def answers(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    except Exception as error:
        print(f"{model.graph.node[0].op_type}: by the evaluator, since {str(error)[:150]}")
        return ReferenceEvaluator(model).run(None, feeds)


def as_bytes(data):
    return np.frombuffer(data, np.uint8)


def main():
    onnxruntime.set_default_logger_severity(4)
    for family in sys.argv[1:] or ["op", "fused"]:
        arrays = {}
        for number, (name, model, feeds) in enumerate(
            importlib.import_module(f"{family}_cases").cases()
        ):
            results = zip(model.graph.output, answers(model, feeds), strict=True)
            key = f"{number:03} {name}"
            arrays[f"{key}|model|"] = as_bytes(model.SerializeToString())
            for role, values in (
                ("feed", feeds.items()),
                ("want", [(o.name, v) for o, v in results]),
            ):
                for port, value in values:
                    value = np.asarray(value)
                    # reel reads no strings from an .npz, so each becomes a row of bytes.
                    if value.dtype.kind in "OU":
                        arrays[f"{key}|{role} text|{port}"] = value.astype("S9")[..., None].view(
                            "u1"
                        )
                    else:
                        arrays[f"{key}|{role}|{port}"] = value
        np.savez_compressed(Path(__file__).parent / "fixtures" / f"{family}.npz", **arrays)


if __name__ == "__main__":
    main()
