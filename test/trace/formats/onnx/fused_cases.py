"""Small models of one node, for the attention, quantization and com.microsoft ops."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array: TypeAlias = NDArray[Any]
Case: TypeAlias = tuple[str, onnx.ModelProto, dict[str, Array]]
RUNTIME = "com.microsoft."


@dataclass
class Fed:
    """An input of the model. Its axes that are `free` have symbolic sizes."""

    value: Array
    free: tuple[int, ...] = ()


class Draws:
    """Seeded tensors."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def __call__(self, *shape: int, dtype: Any = np.float32) -> Array:
        return np.asarray(self.rng.normal(size=shape) / 2, dtype)

    def codes(self, *shape: int, dtype: Any = np.uint8) -> Array:
        limits = np.iinfo(dtype)
        return np.asarray(self.rng.integers(limits.min, limits.max + 1, shape), dtype)

    def scales(self, *shape: int, near: float = 0.01) -> Array:
        return np.asarray(self.rng.uniform(near / 2, near * 2, shape), np.float32)

    def quantized(self, *shape: int, dtype: Any = np.uint8) -> list[Fed | Array]:
        """Codes with a free batch size, their scale, and a zero near their middle."""
        zero = np.asarray(np.iinfo(dtype).min + self.rng.integers(110, 146), dtype)
        return [Fed(self.codes(*shape, dtype=dtype), (0,)), self.scales(), zero]


def as_type(code: int, values: Any) -> Array:
    return np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(code))


def i32(values: Any) -> Array:
    return np.asarray(values, np.int32)


def case(
    name: str,
    op: str,
    inputs: list[Any],
    outputs: str = "y",
    version: int = 21,
    then: str | None = None,
    **attributes: Any,
) -> Case:
    """An input is a `Fed`, an array that is stored, or None. An output of "-" is left out.

    `then` is an op that takes the first output and the node's later inputs, which makes floats of
    the types that NumPy lacks.
    """
    names = ["" if given is None else f"x{i}" for i, given in enumerate(inputs)]
    feeds, declared, stored = {}, [], []
    for own, given in zip(names, inputs, strict=True):
        if isinstance(given, Fed):
            feeds[own] = given.value
            sizes = [
                f"{own}_{i}" if i in given.free else n for i, n in enumerate(given.value.shape)
            ]
            code = helper.np_dtype_to_tensor_dtype(given.value.dtype)
            declared.append(helper.make_tensor_value_info(own, code, sizes))
        elif given is not None:
            stored.append(numpy_helper.from_array(np.asarray(given), own))
    results = [word.strip("-") for word in outputs.split()]
    domain, _, kind = op.rpartition(".")
    own_results = ["codes"] if then else results
    nodes = [helper.make_node(kind, names, own_results, domain=domain, **attributes)]
    if then:
        spread = {key: attributes[key] for key in ("axis", "block_size") if key in attributes}
        nodes.append(helper.make_node(then, ["codes", *names[1:]], results, **spread))
    wanted = [helper.make_empty_tensor_value_info(result) for result in results if result]
    opsets = [helper.make_opsetid("", version)] + [helper.make_opsetid(domain, 1)] * bool(domain)
    graph = helper.make_graph(nodes, "case", declared, wanted, stored)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return f"{'ort_' * bool(domain)}{kind}_{name}", model, feeds


def attention_cases() -> Iterator[Case]:
    r = Draws(1)
    free = (0, 2)
    qkv = [Fed(r(2, 4, 3, 4), free), Fed(r(2, 2, 3, 4), free), Fed(r(2, 2, 3, 2), free)]
    past = [Fed(r(2, 2, 2, 4), free), Fed(r(2, 2, 2, 2), free)]
    merged = [Fed(r(2, 3, n), (0, 1)) for n in (16, 8, 8)]
    op = "Attention"
    yield case("causal", op, qkv, version=23, is_causal=1, scale=0.7)
    yield case("free_heads", op, [Fed(x.value, (0, 1, 2, 3)) for x in qkv], version=23)
    yield case("merged", op, merged, version=23, q_num_heads=4, kv_num_heads=2, softcap=0.5)
    yield case("past", op, [*qkv, Fed(r(3, 5), (0, 1)), *past], "y k v", 23, is_causal=1)
    yield case("mask", op, [*qkv, Fed(r(2, 1, 3, 3) > 0, (0, 2, 3))], version=24)
    lengths = Fed(np.array([3, 2]), (0,))
    yield case("lengths", op, [*qkv, None, None, None, lengths], version=24, is_causal=1)
    yield case("window", op, qkv, version=25, left_window_size=1, right_window_size=0)
    halves = [Fed(x.value.astype(np.float16), free) for x in qkv]
    yield case("half", op, [*halves, r(3, 3, dtype=np.float16)], version=23)
    for mode in range(4):
        inputs = [*qkv, r(3, 5), *past]
        how = {"qk_matmul_output_mode": mode, "softcap": 0.5 * (mode > 0)}
        yield case(f"scores_{mode}", op, inputs, "y k v scores", 23, None, **how)

    op = "RotaryEmbedding"
    ids = Fed(np.array([[0, 1, 2], [4, 2, 5]]), (0, 1))
    yield case("halves", op, [qkv[0], r(6, 2), r(6, 2), ids], version=23)
    angles = [Fed(r(2, 3, 2), (0, 1)) for _ in range(2)]
    how = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": 1}
    yield case("part", op, [merged[0], *angles], "y", 23, None, **how)


def recurrent_cases() -> Iterator[Case]:
    r = Draws(2)

    def steps(width: int) -> Fed:
        return Fed(r(2, 3, width), (0, 1))

    op = "LinearAttention"
    for rule, decay, beta in [
        ("linear", None, None),
        ("gated", steps(6), None),
        ("delta", None, steps(1)),
        ("gated_delta", steps(2), steps(2)),
    ]:
        inputs = [steps(12), steps(6), steps(4), Fed(r(2, 2, 3, 2), (0,)), decay, beta]
        yield case(rule, op, inputs, "y s", 27, q_num_heads=4, kv_num_heads=2, update_rule=rule)
    inputs = [steps(3), steps(3), steps(4), None, steps(2), steps(2)]
    heads = {"q_num_heads": 1, "kv_num_heads": 1, "v_num_heads": 2}
    yield case("value_heads", op, inputs, "y s all", 29, None, scale=0.3, **heads)

    op = "CausalConvWithState"
    x = Fed(r(2, 3, 4), (0, 2))
    yield case("plain", op, [x, r(3, 1, 3)], "y s", 27)
    inputs = [x, r(3, 1, 3), r(3), Fed(r(2, 3, 4), (0,))]
    yield case("past", op, inputs, "y s", 29, dilation=2, activation="silu")

    rows = Fed(r(3, 4), (0,))
    groups = Fed(np.array([[0, 3], [3, 3], [1, 0]]), (0, 1))
    yield case("plain", "GroupedMatMul", [rows, r(4, 4, 2), groups], version=29)
    yield case("bias", "GroupedMatMul", [rows, r(4, 2, 4), groups, r(4, 2)], version=29, transB=1)


def linear_cases() -> Iterator[Case]:
    r = Draws(3)
    x = Fed(r(2, 6, 3) * 4, (0,))
    op, back = "QuantizeLinear", "DequantizeLinear"
    yield case("plain", op, [x, r.scales()])
    yield case("ties", op, [Fed(np.arange(-6, 6, dtype=np.float32)), np.float32(2), np.int8(3)])
    yield case("named_type", op, [x, r.scales(near=1e-4)], output_dtype=TensorProto.INT16)
    for dtype in (np.uint8, np.int8, np.uint16):
        name, zeros = dtype.__name__, r.codes(3, dtype=dtype)
        codes = Fed(r.codes(2, 6, 3, dtype=dtype), (0,))
        for domain in ("", RUNTIME):
            yield case(name, domain + op, [x, r.scales(3), zeros], axis=2)
            yield case(name, domain + back, [codes, r.scales(3), zeros], axis=2)
    yield case("int32", back, [Fed(r.codes(4, dtype=np.int32)), r.scales(4)], axis=0)
    yield case("half", back, [Fed(r.codes(4)), np.float16(0.02), r.codes()])
    for block in (3, 4):
        inputs = [Fed(x.value), r.scales(2, 2, 3), r.codes(2, 2, 3)]
        yield case(f"blocks_of_{block}", op, inputs, then=back, block_size=block)
    for name, version in [
        *itertools.product(["INT4", "UINT4", "FLOAT8E4M3FN", "FLOAT8E5M2FNUZ"], [21]),
        *itertools.product(["INT2", "UINT2", "FLOAT4E2M1"], [25]),
        ("FLOAT6E3M2", 28),
    ]:
        zero = as_type(TensorProto.DataType.Value(name), [int("INT" in name)] * 6)
        yield case(name.lower(), op, [x, r.scales(6, near=0.3), zero], "y", version, back)
    for name, value in [("mixed", r(3, 5)), ("positive", r.scales(4)), ("zeros", r(3) * 0)]:
        yield case(name, "DynamicQuantizeLinear", [Fed(value, (0,))], "y scale zero")


def integer_product_cases() -> Iterator[Case]:
    r = Draws(4)
    op = "MatMulInteger"
    a = Fed(r.codes(2, 3, 5), (0, 1))
    yield case("plain", op, [a, r.codes(5, 4)])
    yield case("columns", op, [a, r.codes(5, 4), Fed(r.codes()), r.codes(4)])
    # These sums are past the integers of float32.
    deep = [Fed(r.codes(1, 700) | 240), Fed(r.codes(700, 2) | 240)]
    yield case("deep", op, deep)
    yield case("free_depth", op, [Fed(x.value, (0, 1)) for x in deep])
    result = [r.scales(near=0.03), np.uint8(120)]
    weights = [r.codes(5, 4), r.scales(4), r.codes(4) // 8 + 112]
    yield case("columns", "QLinearMatMul", [*r.quantized(2, 3, 5), *weights, *result])

    op = "ConvInteger"
    yield case("deep", op, [Fed(r.codes(1, 48, 3, 3) | 240), r.codes(1, 48, 3, 3) | 240])
    image = r.quantized(2, 4, 5, 4)
    windows: list[tuple[str, int, dict[str, Any]]] = [
        ("padded", 4, {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}),
        ("same", 4, {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        ("grouped", 2, {"group": 2}),
        ("depthwise", 1, {"group": 4, "pads": [1, 1, 1, 1]}),
    ]
    for name, channels, how in windows:
        w = r.codes(4, channels, 3, 2)
        yield case(name, op, [image[0], w, image[2], r.codes()], **how)
        bias = i32(r(4) * 9000)
        inputs = [*image, w, r.scales(4), np.full(4, 128, np.uint8), *result, bias]
        yield case(name, "QLinearConv", inputs, **how)
    inputs = [*image, r.codes(2, 4, 2, 2), r.scales(), np.uint8(128), *result]
    yield case("channels_last", RUNTIME + "QLinearConv", inputs, channels_last=1)
    yield case("plain", RUNTIME + "NhwcMaxPool", image[:1], kernel_shape=[2, 2])


def packing_cases() -> Iterator[Case]:
    r = Draws(5)
    spellings: list[tuple[str, int, Any, int, dict[str, Any]]] = [
        ("3_bits", 8, np.uint8, 5, {"bits": 3}),
        ("words", 32, np.uint32, 2, {"bits": 5}),
        ("groups", 4, np.uint8, 3, {"radix": 4, "group_size": 3}),
    ]
    for name, radix, dtype, words, how in spellings:
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        codes = Fed(r.codes(11, 2) % radix, (0, 1))
        yield case(name, "Pack", [codes], version=29, axis=0, output_type=code, **how)
        packed = Fed(r.codes(2, words, dtype=dtype), (0,))
        yield case(name, "Unpack", [packed, np.int64(11)], version=29, **how)
    yield case("ternary", "Pack", [Fed(r.codes(7) % 3)], version=29, radix=3, group_size=5)

    # The elements and bytes of a block, and where the high bytes of its floats are.
    formats = {
        "q1_0": (128, 18, [1]),
        "q2_0": (64, 18, [1]),
        "q4_0": (32, 18, [1]),
        "q4_1": (32, 20, [1, 3]),
        "q5_0": (32, 22, [1]),
        "q5_1": (32, 24, [1, 3]),
        "q8_0": (32, 34, [1]),
        "q8_1": (32, 36, [1]),
        "q2_k": (256, 84, [81, 83]),
        "q3_k": (256, 110, [109]),
        "q4_k": (256, 144, [1, 3]),
        "q5_k": (256, 176, [1, 3]),
        "q6_k": (256, 210, [209]),
        "q8_k": (256, 292, [3]),
        "iq4_nl": (32, 18, [1]),
        "iq4_xs": (256, 136, [1]),
        "tq1_0": (256, 54, [53]),
        "tq2_0": (256, 66, [65]),
        "mxfp4": (32, 17, []),
        "nvfp4": (64, 36, []),
    }
    for name, (elements, size, high_bytes) in formats.items():
        blocks = r.codes(1 if elements == 256 else 2, size)
        blocks[:, high_bytes] = blocks[:, high_bytes] & 0x83 | 0x38
        how = {"format": f"gguf:{name}", "shape": [len(blocks), elements]}
        yield case(name, "DequantizePacked", [Fed(blocks.ravel(), (0,))], version=29, **how)


def fused_cases() -> Iterator[Case]:
    r = Draws(6)
    x = Fed(r(2, 3, 4) * 3, (0, 1))
    yield case("plain", RUNTIME + "Gelu", [x])
    yield case("plain", RUNTIME + "FastGelu", [x])
    yield case("bias", RUNTIME + "FastGelu", [x, r(4)])
    yield case("plain", RUNTIME + "BiasGelu", [x, r(4)])
    yield case("plain", RUNTIME + "QuickGelu", [x])
    yield case("silu", RUNTIME + "QuickGelu", [x], alpha=1.0)

    op = RUNTIME + "FusedMatMul"
    yield case("scaled", op, [x, r(5, 4)], alpha=0.5, transB=1)
    yield case("vector", op, [x, r(4)], transB=1)
    yield case("batch", op, [x, r(5, 3, 4)], transBatchA=1, transBatchB=1, transB=1)
    yield case("plain", RUNTIME + "TransposeMatMul", [x, r(3, 2)], transA=1)
    image = Fed(r(2, 2, 4, 3), (0, 2, 3))
    activations: dict[str, list[float]] = {
        "Relu": [],
        "Tanh": [],
        "Sigmoid": [],
        "LeakyRelu": [0.3],
        "HardSigmoid": [0.9, 0.4],
    }
    for name, numbers in (activations | {"Clip": [-0.2, 0.4]}).items():
        how: dict[str, Any] = {"activation_params": numbers} if numbers else {}
        inputs = [image, r(2, 2, 3, 3), r(2), Fed(r(2, 2, 4, 3), (0,)) if numbers else None]
        yield case(name, RUNTIME + "FusedConv", inputs, activation=name, pads=[1] * 4, **how)
    for name, numbers in (activations | {"Elu": [0.5], "Softsign": []}).items():
        how = dict(zip(["activation_alpha", "activation_beta"], numbers, strict=False))
        inputs = [Fed(r(3, 4), (0,)), r(2, 4), r(2)]
        yield case(name, RUNTIME + "FusedGemm", inputs, activation=name, transB=1, alpha=2.0, **how)

    skip = Fed(r(2, 3, 4), (0, 1))
    op = RUNTIME + "SkipLayerNormalization"
    yield case("plain", op, [x, r(3, 4), r(4)])
    yield case("sum", op, [x, skip, r(4), r(4), r(4)], "y - - sum", epsilon=0.1)
    yield case("statistics", op, [x, skip, r(4), r(4)], "y mean inverse")
    op = RUNTIME + "SkipSimplifiedLayerNormalization"
    yield case("plain", op, [x, skip, r(4)])
    yield case("sum", op, [x, skip, r(4), r(4)], "y - - sum", epsilon=0.1)

    words, kinds, mask, places = (
        Fed(i32(ids), (0, 1))
        for ids in ([[1, 5, 2], [0, 4, 4]], [[0, 0, 1]] * 2, [[1, 1, 1], [1, 1, 0]], [[3, 0, 1]])
    )
    op = RUNTIME + "EmbedLayerNormalization"
    yield case("plain", op, [words, None, r(6, 4), r(5, 4), None, r(4), r(4)], "y lengths")
    inputs = [words, kinds, r(6, 4), r(5, 4), r(2, 4), r(4), r(4), mask, places]
    yield case("all", op, inputs, "y lengths sum", epsilon=0.01)
    tables = [r.codes(6, 4), r.codes(5, 4), r.codes(2, 4), r.codes(4), r.codes(4)]
    inputs = [words, kinds, *tables, mask, *r.scales(5), *r.codes(5)]
    yield case("all", RUNTIME + "QEmbedLayerNormalization", inputs, "y lengths")


def fused_attention_cases() -> Iterator[Case]:
    r = Draws(7)

    def rows(width: int, count: int = 3) -> Fed:
        return Fed(r(2, count, width), (0, 1))

    masks = {
        "ends": i32([3, 2]),
        "keys": i32([[1, 0, 1], [0, 1, 1]]),
        "pairs": i32(r(2, 3, 3) > 0) | i32(np.eye(3)),
    }
    op = RUNTIME + "Attention"
    layer = [rows(4), r(4, 12), r(12)]
    for name, mask in (masks | {"starts": i32([3, 2, 1, 0])}).items():
        yield case(name, op, [*layer, Fed(mask, (0,))], num_heads=2)
    yield case("soft_mask", op, [*layer, masks["keys"]], num_heads=2, mask_filter_value=-1.0)
    inputs = [rows(4), r(4, 14), r(14), None, None, r(1, 2, 3, 3)]
    yield case("widths", op, inputs, num_heads=2, qkv_hidden_sizes=[4, 4, 6], scale=0.9)
    past = Fed(r(2, 2, 2, 2, 2), (1, 3))
    longer = Fed(i32([[1] * 5, [0] + [1] * 4]), (0, 1))
    yield case("past", op, [*layer, longer, past], "y present", num_heads=2, unidirectional=1)

    op = RUNTIME + "QAttention"
    x, scale, zero = r.quantized(2, 3, 4)
    inputs = [x, r.codes(4, 12), r(12), scale, r.scales(12), masks["ends"], zero, r.codes(12)]
    yield case("columns", op, inputs, num_heads=2)
    inputs = [x, r.codes(4, 12), r(12), scale, r.scales(), None, zero, np.uint8(128), past]
    yield case("past", op, inputs, "y present", num_heads=2, unidirectional=1)

    op = RUNTIME + "MultiHeadAttention"
    qkv = [rows(4), rows(4), rows(4)]
    for name, mask in masks.items():
        yield case(name, op, [*qkv, None, Fed(mask, (0,))], num_heads=2)
    inputs = [rows(4), rows(4, 2), rows(6, 2), r(14), None, r(2, 1, 3, 2)]
    yield case("cross", op, inputs, num_heads=2, scale=0.9)
    cache = [Fed(r(2, 2, 2, 2), (0, 2)) for _ in range(2)]
    yield case("cached", op, [rows(4), *cache, np.concatenate([r(4), 0 * r(8)])], num_heads=2)
    inputs = [*qkv, r(12), longer, None, *cache]
    yield case("past", op, inputs, "y k v", num_heads=2, unidirectional=1)
    scores = case("scores", op, [*qkv, None, longer, r(1, 1, 3, 5), *cache], "y k v s", num_heads=2)
    # ONNX Runtime does not work this type out.
    scores[1].graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    yield scores

    op = RUNTIME + "RotaryEmbedding"
    ids = Fed(np.array([[0, 1, 2], [4, 2, 5]]), (0, 1))
    yield case("merged", op, [rows(8), ids, r(6, 2), r(6, 2)])
    inputs = [Fed(r(2, 2, 3, 4), (0, 2)), Fed(np.array([2])), r(6, 2), r(6, 2)]
    yield case("offset", op, inputs, interleaved=1)
    yield case("part", op, [rows(12), ids, r(6, 2), r(6, 2)], num_heads=2, rotary_embedding_dim=4)


def group_query_cases() -> Iterator[Case]:
    r = Draws(8)

    def step(
        name: str,
        count: int,
        lengths: list[int],
        past: int,
        more: dict[int, Any] | None = None,
        **how: Any,
    ) -> Case:
        batch = len(lengths)
        inputs: dict[int, Any] = {
            i: Fed(r(batch, count, width), (0, 1)) for i, width in enumerate([32, 16, 16])
        }
        inputs |= {i: Fed(r(batch, 1, past, 16), (0, 2)) for i in (3, 4) if past}
        inputs |= {5: Fed(i32(lengths) - 1, (0,)), 6: Fed(i32(max(lengths)))} | (more or {})
        listed = [inputs.get(i) for i in range(max(inputs) + 1)]
        op = RUNTIME + "GroupQueryAttention"
        return case(name, op, listed, "y k v", num_heads=2, kv_num_heads=1, **how)

    angles = {7: r(5, 8), 8: r(5, 8)}
    yield step("prompt", 3, [3], 0, angles, do_rotary=1)
    yield step("ragged", 1, [3, 2], 2, angles, do_rotary=1, rotary_interleaved=1)
    yield step("chunk", 2, [4], 2, local_window_size=2, scale=0.5)
    yield step("packed", 2, [2], 0, {0: Fed(r(1, 2, 64), (0, 1)), 1: None, 2: None}, softcap=0.3)
    yield step("positions", 1, [3], 2, angles | {9: Fed(np.array([[4]]))}, do_rotary=1)
    yield step("bias", 2, [3], 1, {10: Fed(r(1, 2, 2, 3), (2, 3))})
    yield step("sinks", 2, [2], 0, {11: r(2)})
    yield step("smooth", 2, [2], 0, smooth_softmax=1)
    yield step("both_ways", 2, [2], 0, causal=0)
    yield step("roomy_cache", 1, [2], 3)
    yield step("empty_cache", 2, [2], 0, {i: Fed(r(1, 1, 0, 16), (0, 2)) for i in (3, 4)})
    yield step("padded_prompt", 3, [3, 2], 0, angles, do_rotary=1)
    yield step("prompt_positions", 2, [2], 0, angles | {9: Fed(np.array([[1, 4]]))}, do_rotary=1)
    yield step("counted_chunks", 2, [3, 2], 3, {16: Fed(i32([2, 2]), (0,))})


def few_bit_cases() -> Iterator[Case]:
    r = Draws(9)
    op = RUNTIME + "MatMulNBits"
    x = Fed(r(2, 2, 40), (0, 1))
    sizes: dict[str, Any] = {"K": 40, "N": 3, "block_size": 16}
    for bits in (2, 4, 8):
        inputs = [x, r.codes(3, 3, 2 * bits), r.scales(3, 3)]
        yield case(f"{bits}_bits", op, inputs, bits=bits, **sizes)
        zeros = r.codes(3, (3 * bits + 7) // 8)
        yield case(f"{bits}_bit_zeros", op, [*inputs, zeros, None, r(3)], bits=bits, **sizes)
    inputs = [x, r.codes(3, 3, 8), r.scales(3, 3)]
    yield case("float_zeros", op, [*inputs, r(3, 3) + 8], **sizes)
    sizes["K"] = 32
    inputs = [Fed(r(2, 32), (0,)), r.codes(3, 2, 8), r.scales(3, 2), None]
    yield case("groups", op, [*inputs, i32(np.arange(32) % 2)], **sizes)
    sizes["K"] = 40
    for kind in (0, 1):
        inputs = [x, r.codes(60), r.scales(8, near=1)]
        yield case(f"kind_{kind}", RUNTIME + "MatMulBnb4", inputs, quant_type=kind, **sizes)

    op = RUNTIME + "GatherBlockQuantized"
    ids = Fed(np.array([[2, 0], [-1, 2]]), (0, 1))
    for bits in (4, 8):
        inputs = [r.codes(3, 6 * bits), ids, r.scales(3, 3)]
        yield case(f"{bits}_bits", op, inputs, bits=bits, block_size=16)
        zeros = r.codes(3, (3 * bits + 7) // 8)
        yield case(f"{bits}_bit_zeros", op, [*inputs, zeros], bits=bits, block_size=16)
    table = as_type(TensorProto.INT4, r.codes(3, 20, dtype=np.int8) >> 4)
    zeros = as_type(TensorProto.INT4, r.codes(3, 2, dtype=np.int8) >> 4)
    inputs = [table, Fed(np.array([1, 7])), r.scales(3, 2), zeros]
    yield case("outside", op, inputs, block_size=16)
    yield case("across", op, [table, ids, r.scales(3, 2)], block_size=16, gather_axis=1)


def fused_quantization_cases() -> Iterator[Case]:
    r = Draws(10)
    x = Fed(r(2, 3, 5), (0, 1))
    a, a_scale, a_zero = r.quantized(3, 5)
    b, b_scales, b_zeros = r.codes(5, 4), r.scales(4), r.codes(4) // 8 + 112
    op = RUNTIME + "DynamicQuantizeMatMul"
    yield case("plain", op, [x, b, r.scales()])
    yield case("columns", op, [x, b, b_scales, b_zeros, r(4)])
    op = RUNTIME + "MatMulIntegerToFloat"
    yield case("plain", op, [a, b, a_scale, r.scales()])
    yield case("columns", op, [a, b, a_scale, b_scales, a_zero, b_zeros, r(4)])
    result = [np.float32(0.017), np.uint8(120)]
    op = RUNTIME + "QGemm"
    inputs = [a, a_scale, a_zero, b.T, b_scales, b_zeros, i32(r(4) * 9000)]
    yield case("floats", op, inputs, transB=1, alpha=0.5)
    yield case("codes", op, [*r.quantized(5, 3), b, b_scales, b_zeros, None, *result], transA=1)

    # The state's weights are small, since ONNX Runtime rounds the state and reel does not.
    for name, ways, shape in [("forward", 1, (1,)), ("bidirectional", 2, (2, 8))]:
        zeros = np.full(shape, 128, np.uint8)
        inputs = [x, r.codes(ways, 5, 8), r.codes(ways, 2, 8), r(ways, 16), *[None] * 4]
        inputs += [r.scales(*shape), zeros, r.scales(*shape, near=1e-5), zeros]
        op = RUNTIME + "DynamicQuantizeLSTM"
        yield case(name, op, inputs, "y h c", hidden_size=2, direction=name)

    op = RUNTIME + "QLinear"
    for dtype in (np.uint8, np.int8):
        name = dtype.__name__
        first, second = r.quantized(2, 3, 4, dtype=dtype), r.quantized(1, 3, 4, dtype=dtype)
        result = [np.float32(0.011), dtype(100)]
        yield case(name, op + "Add", [*first, *second, *result])
        yield case(name, op + "Mul", [*first, *second, *result])
        yield case(name, op + "Concat", [*result, *first, *second], axis=0)
        yield case(name, op + "Where", [Fed(r(3, 4) > 0), *first, *second, *result])
        yield case(name, op + "Sigmoid", [*first, *result])
        yield case(name, op + "LeakyRelu", [*first, *result], alpha=0.3)
    image = r.quantized(2, 3, 4, 3)
    for version in (11, 13):
        inputs = [*image, np.float32(1 / 256), np.uint8(0)]
        yield case(f"of_{version}", op + "Softmax", inputs, axis=2, opset=version)
    inputs = [*image, np.float32(0.0071), np.uint8(120)]
    for last in (0, 1):
        yield case(f"layout_{last}", op + "GlobalAveragePool", inputs, channels_last=last)
        how: dict[str, Any] = {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1], "strides": [2, 1]}
        how |= {"channels_last": last, "count_include_pad": last}
        yield case(f"layout_{last}", op + "AveragePool", inputs, **how)


def cases() -> Iterator[Case]:
    """The name, the model and the feeds of each case."""
    yield from attention_cases()
    yield from recurrent_cases()
    yield from linear_cases()
    yield from integer_product_cases()
    yield from packing_cases()
    yield from fused_cases()
    yield from fused_attention_cases()
    yield from group_query_cases()
    yield from few_bit_cases()
    yield from fused_quantization_cases()
