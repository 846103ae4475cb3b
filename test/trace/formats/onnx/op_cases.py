"""Small models of each op of the default domain, in old and new opsets."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

rng = np.random.default_rng(0)


def x(*shape, low=-2.0, high=2.0):
    return rng.uniform(low, high, shape).astype(np.float32)


def whole(*shape, low=-9, high=9, dtype=np.int64):
    return rng.integers(low, high, shape).astype(dtype)


def texts(*values):
    return np.array(values, dtype=object)


class Fixed:
    """An input that the file holds."""

    def __init__(self, value, dtype=None):
        self.value = np.asarray(value, dtype)


def ints(*values):
    return Fixed(values, np.int64)


def reals(*values):
    return Fixed(values, np.float32)


def real(value):
    return Fixed(value, np.float32)


def node(op, *inputs, opset=21, outputs=1, **attributes):
    """A model of one node. None stands for an input that is left out."""
    names = ["" if value is None else f"in{i}" for i, value in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    feeds = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
    held = [numpy_helper.from_array(v.value, n) for n, v in given.items() if isinstance(v, Fixed)]
    results = [f"out{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for n, v in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        held,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return op, model, feeds


def program(name, text, opset=21, **feeds):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
    return name, parser.parse_model(header + text), feeds


def elementwise():
    for op in "Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor Neg Round Sign Sin Sinh Tanh".split():
        yield node(op, x(2, 3))
    for op in "Acos Asin Atanh Log Reciprocal Sqrt Tan".split():
        yield node(op, x(2, 3, low=0.1, high=0.9))
    for op in "Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Sigmoid".split():
        yield node(op, x(2, 3))
    for op in "Identity Shrink Softplus Softsign ThresholdedRelu".split():
        yield node(op, x(2, 3))
    for op in "Add Sub Mul Max Min Sum Mean PRelu Less LessOrEqual Greater GreaterOrEqual".split():
        yield node(op, x(2, 3), x(3))
    for op in "Equal BitwiseAnd BitwiseOr BitwiseXor".split():
        yield node(op, whole(2, 3), whole(3))
    for op in "And Or Xor".split():
        yield node(op, x(2, 3) > 0, x(3) > 0)
    for op in "Div", "Mod":
        yield node(op, whole(2, 3), ints(2, -4, 3))
    special = np.array([np.inf, -np.inf, np.nan, 1], np.float32)
    yield node("Acosh", x(3, low=1.5, high=3))
    yield node("Expm1", x(3), opset=29)
    yield node("Log1p", x(3, low=0), opset=29)
    yield node("Swish", x(3), alpha=2.0, opset=24)
    yield node("SwiGLU", x(3), x(3), opset=28)
    yield node("GeGLU", x(3), x(3), approximate="tanh", opset=29)
    yield node("Not", x(3) > 0)
    yield node("BitwiseNot", whole(3))
    yield node("BitShift", whole(3, low=0, dtype=np.uint8), Fixed(2, np.uint8), direction="LEFT")
    yield node("Mod", x(4), reals(0.7), fmod=1)
    yield node("Pow", x(3), real(2))
    yield node("Pow", x(3), ints(3))
    yield node("Pow", x(3, low=0.5), x(3))
    yield node("IsInf", special, detect_negative=0)
    yield node("IsNaN", special)
    yield node("Clip", x(6).round() + np.float32(0.25), min=-1.0, max=0.5, opset=7)
    yield node("Clip", x(6).round() + np.float32(0.25), None, real(0.5))
    yield node("Where", x(2, 1) > 0, x(3), x(2, 3))
    yield node("Cast", x(4) * 3, to=onnx.TensorProto.INT32)
    yield node("CastLike", whole(4), x(1))
    yield node("BitCast", whole(4, dtype=np.int32), to=onnx.TensorProto.UINT32, opset=26)
    yield node("Dropout", x(3), real(0.5), Fixed(False), outputs=2)
    for code in (17, 18, 19, 20):
        yield program(
            "float8",
            f"g (float[8] x) => (y) {{ n = Cast<to={code}>(x) y = Cast<to=1>(n) }}",
            x=np.array([0, 1e-3, 0.3, -1.7, 19, 230, 1e6, -1e6], np.float32),
        )


def arrays():
    yield node("Constant", value_ints=[1, 2])
    yield node("Constant", value=helper.make_tensor("", 10, [2], [1.5, -2]))
    yield node(
        "ConstantOfShape", whole(2, low=1, high=3), value=helper.make_tensor("", 6, [1], [7])
    )
    yield node("EyeLike", x(2, 4), k=1)
    yield node("Range", np.array(7), Fixed(-2), Fixed(-4))
    yield node("Range", np.array(7), Fixed(2), Fixed(4))
    yield node("Shape", x(2, 3, 4), start=-2)
    yield node("Size", x(2, 3))
    yield node("Reshape", x(2, 3, 4), ints(0, -1, 2))
    yield node("Reshape", x(2, 3, 4), np.array([4, 0, -1]))
    yield node("Flatten", x(2, 3, 4), axis=-1)
    yield node("Squeeze", x(1, 3, 1))
    yield node("Squeeze", x(1, 3, 1), axes=[-1], opset=11)
    yield node("Unsqueeze", x(3), ints(-1, 0))
    yield node("Transpose", x(2, 3, 4), perm=[1, 2, 0])
    yield node("Expand", x(3, 1), np.array([2, 1, 4]))
    yield node("Tile", x(2, 3), ints(2, 1))
    yield node("Concat", x(2, 3), x(2, 1), axis=-1)
    yield node("Split", x(7, 2), num_outputs=3, outputs=3)
    yield node("Split", x(2, 5), split=[1, 4], axis=1, outputs=2, opset=9)
    yield node("Slice", x(4, 5), starts=[1, -3], ends=[99, -1], opset=9)
    yield node("Slice", x(4, 5), np.array([-1]), np.array([-(2**63)]), ints(1), ints(-2))
    yield node("Slice", x(3), ints(-9), ints(-9), ints(0), ints(-1))
    yield node("Pad", x(2, 3), pads=[0, 1, 1, -1], value=2.0, opset=9)
    for mode in "constant", "reflect", "edge", "wrap":
        yield node("Pad", x(2, 4), ints(2, 3), None, ints(-1), mode=mode)
    yield node("CenterCropPad", x(5, 2), ints(2, 5))
    yield node("Trilu", x(2, 3, 4), np.array(-1), upper=0)
    yield node("DepthToSpace", x(1, 8, 2, 3), blocksize=2, mode="CRD")
    yield node("SpaceToDepth", x(1, 2, 4, 2), blocksize=2)
    yield node("ReverseSequence", x(4, 2, 2), np.array([3, 1]))

    places = np.array([[2, -1], [0, 2]])
    yield node("Gather", x(2, 3), places, axis=1)
    yield node("Gather", x(2, 3), Fixed(-1))
    yield node("GatherElements", x(3, 4), places, axis=0)
    yield node("GatherND", x(2, 3, 2), np.array([[[2]], [[-2]]]), batch_dims=1)
    yield node("Scatter", x(3, 4), places[:1], x(1, 2), axis=1, opset=9)
    for how in "add", "mul", "max", "min":
        yield node("ScatterElements", x(3, 4), places * 0, x(2, 2), reduction=how)
    yield node("ScatterND", x(3, 3, 2), places, x(2, 2))
    yield node("TensorScatter", x(2, 4, 2), x(2, 2, 2), np.array([0, 2]), opset=24)
    yield node("Compress", x(3, 2), np.array([False, True]), axis=0)
    yield node("NonZero", x(3, 4) > 0)
    yield node("OneHot", places, Fixed(3), reals(-1, 2), axis=1)
    yield node("TopK", x(5, 2), np.array([2]), axis=0, largest=0, outputs=2)
    yield node("TopK", x(2, 5), k=3, outputs=2, opset=9)
    yield node("Unique", whole(9, low=0, high=4), sorted=0, outputs=4)
    yield node("Unique", whole(6, 2, low=0, high=2), axis=0, outputs=4)

    for op in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split():
        yield node("Reduce" + op, x(2, 3, 2, low=0.1), ints(-1, 0), keepdims=0)
    yield node("ReduceMean", x(2, 3), axes=[1], opset=11)
    yield node("ReduceSum", x(2, 3), noop_with_empty_axes=1)
    yield node("ArgMax", whole(2, 6, low=0, high=2, dtype=np.int32), axis=1, select_last_index=1)
    yield node("ArgMin", x(3, 2), keepdims=0)
    yield node("CumSum", x(2, 3), np.array(1), exclusive=1, reverse=1)
    yield node("CumProd", x(2, 3), Fixed(0), opset=26)
    yield node("LogCumSumExp", x(2, 4), axis=1, opset=29)


def networks():
    image, labels = x(2, 4, 5, 6), np.array([[0, 3], [2, 1]])
    gains = [Fixed(x(4, low=0.5)) for _ in range(4)]
    yield node("MatMul", x(2, 1, 3, 4), x(4))
    yield node("Gemm", x(3, 2), x(4, 3), x(4), transA=1, transB=1, alpha=0.5, beta=2.0)
    yield node("Einsum", x(2, 3), x(2, 3, 4), equation="...i, ...ij -> ...j")
    yield node("Det", x(2, 3, 3))
    for op in "Softmax", "LogSoftmax", "Hardmax":
        yield node(op, x(2, 3, 2), axis=1, opset=11)
        yield node(op, x(2, 3, 2), axis=1)
    yield node("BatchNormalization", image, *gains, opset=9)
    yield node("BatchNormalization", image, *gains, training_mode=1, outputs=3)
    yield node("LayerNormalization", x(2, 3, 4), x(3, 4), axis=1, outputs=3)
    yield node("LayerNormalization", x(2, 3, 4), x(3, 1), x(4), axis=1)
    yield node("RMSNormalization", x(2, 4), gains[0], opset=23)
    yield node("SimplifiedLayerNormalization", x(2, 4), gains[0], epsilon=0.1)
    yield node("InstanceNormalization", image, *gains[:2])
    yield node("GroupNormalization", image, *gains[:2], num_groups=2)
    yield node("MeanVarianceNormalization", image)
    yield node("LpNormalization", x(2, 3), p=1, axis=0)
    yield node("LRN", image, size=3, alpha=0.5)
    yield node("NegativeLogLikelihoodLoss", x(2, 4, 2), labels, gains[0], ignore_index=3)
    yield node("SoftmaxCrossEntropyLoss", x(2, 4, 2), labels, reduction="none", outputs=2)

    yield node(
        "Conv", image, Fixed(x(6, 2, 3, 2)), x(6), group=2, pads=[1, 0, 2, 1], strides=[2, 1]
    )
    yield node("Conv", x(1, 2, 8), x(3, 2, 3), auto_pad="SAME_LOWER", strides=[2])
    yield node("ConvTranspose", image, x(4, 3, 2, 3), x(6), group=2, strides=[2, 1])
    yield node(
        "ConvTranspose", x(1, 2, 4), x(2, 3, 3), strides=[3], pads=[1, 1], output_padding=[2]
    )
    yield node("ConvTranspose", x(1, 2, 4), x(2, 3, 3), strides=[2], auto_pad="SAME_UPPER")
    window = {"kernel_shape": [3, 2], "strides": [3, 2], "pads": [1, 1, 0, 1], "ceil_mode": 1}
    yield node("MaxPool", image, **window, outputs=2)
    yield node("MaxPool", image, kernel_shape=[2, 2], dilations=[2, 1], storage_order=1, outputs=2)
    yield node("AveragePool", image, **window)
    yield node(
        "AveragePool", image, kernel_shape=[2, 4], strides=[2, 3], count_include_pad=1, ceil_mode=1
    )
    yield node("LpPool", image, kernel_shape=[2, 2], p=3, auto_pad="SAME_UPPER")
    for op in "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool":
        yield node(op, image)
    yield node("MaxUnpool", x(1, 2, 2), np.array([[[1, 2], [4, 7]]]), kernel_shape=[2], strides=[2])
    yield node("Col2Im", x(1, 8, 6), ints(3, 4), ints(2, 2))

    for op, gates, outputs in ("RNN", 1, 2), ("GRU", 3, 2), ("LSTM", 4, 3):
        weights = [
            Fixed(x(2, *shape) / 2) for shape in [(gates * 3, 2), (gates * 3, 3), (gates * 6,)]
        ]
        rest = [np.array([4, 2], np.int32), x(2, 2, 3)] + (op == "LSTM") * [x(2, 2, 3), x(2, 9)]
        both = {"hidden_size": 3, "direction": "bidirectional", "outputs": outputs}
        yield node(op, x(4, 2, 2), *weights, *rest, **both)
    weights = [x(1, 9, 2), x(1, 9, 3), x(1, 18)]
    yield node("GRU", x(4, 2, 2), *weights, hidden_size=3, linear_before_reset=1, clip=1.5)
    shaped = {"activations": ["HardSigmoid", "Softsign", "Relu"], "input_forget": 1}
    yield node("LSTM", x(4, 2, 2), x(1, 12, 2), x(1, 12, 3), hidden_size=3, **shaped)


def images():
    image = x(2, 2, 5, 6)
    yield node("Upsample", image, scales=[1.0, 1.0, 2.0, 1.5], opset=7)
    yield node("Resize", image, reals(1, 1, 0.6, 1.5), mode="linear", opset=10)
    yield node("Resize", image, reals(1, 1, 0.6, 0.5), opset=10)
    yield node("Resize", image, None, reals(1, 1, 1.1, 1.1), mode="linear")
    for mode in "nearest", "linear", "cubic":
        for grid in "half_pixel", "align_corners", "asymmetric":
            how = {"mode": mode, "coordinate_transformation_mode": grid}
            yield node("Resize", image, None, None, np.array([2, 2, 8, 4]), **how)
    yield node("Resize", image, None, reals(1, 1, 0.4, 0.5), mode="cubic", antialias=1)
    crop = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
    yield node(
        "Resize", image, reals(0, 0, 0.2, 0.4, 1, 1, 1.3, 0.9), None, ints(2, 2, 3, 3), **crop
    )
    for mode in "nearest", "linear", "cubic":
        for border in "zeros", "border", "reflection":
            how = {"mode": mode, "padding_mode": border, "align_corners": int(mode == "linear")}
            yield node("GridSample", image, x(2, 2, 3, 2), **how)
    yield node("AffineGrid", x(2, 2, 3), ints(2, 1, 3, 4))
    offsets, mask = x(2, 16, 4, 5) / 2, x(2, 8, 4, 5)
    yield node("DeformConv", image, x(4, 1, 2, 2), offsets, x(4), mask, group=2, offset_group=2)

    boxes = np.concatenate([x(2, 7, 2, low=0), x(2, 7, 2, low=2, high=4)], -1)
    yield node("NonMaxSuppression", boxes, x(2, 3, 7), ints(3), reals(0.4), reals(-1))
    regions = reals([0.3, 1.1, 9.4, 8.2], [2.2, 0.4, 3.1, 3.3], [-3.3, 5.2, 4.7, 12.1])
    for mode, ratio in ("avg", 0), ("avg", 2), ("max", 0):
        bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
        yield node(
            "RoiAlign", image, regions, ints(1, 0, 1), mode=mode, sampling_ratio=ratio, **bins
        )
    yield node("MaxRoiPool", image, reals([1, 0, 1, 4, 4], [0, 2, 2, 9, 3]), pooled_shape=[2, 3])


def signals_and_texts():
    for op in "BlackmanWindow", "HammingWindow", "HannWindow":
        yield node(op, np.array(6), periodic=0)
    yield node("MelWeightMatrix", np.array(4), Fixed(32), Fixed(8000), real(100), real(3500))
    yield node("DFT", x(2, 6, 1), None, Fixed(1), onesided=1)
    yield node("DFT", x(2, 5, 2), axis=1, inverse=1, opset=17)
    yield node("STFT", x(1, 12, 1), Fixed(2), x(4))
    yield node("StringConcat", texts("a", "b"), texts("cd"))
    yield node("StringSplit", texts(" a  b c", ""), maxsplit=1, outputs=2)
    yield node("StringSplit", texts("a,,b", "c"), delimiter=",", outputs=2)
    yield node("Equal", texts("a", "b"), texts("b"))
    yield node("Cast", texts("1.5", "-INF", "3e2"), to=onnx.TensorProto.FLOAT)
    yield node("Cast", whole(3), to=onnx.TensorProto.STRING)
    pool = {
        "pool_int64s": [1, 2, 1, 2, 0, 1],
        "ngram_counts": [0, 2],
        "ngram_indexes": [3, 2, 1, 0],
    }
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1}
    yield node("TfIdfVectorizer", whole(2, 9, low=0, high=3), mode="TF", **pool, **lengths)


def programs():
    for flag in True, False:
        yield program(
            "If",
            """g (bool c, float[3] x) => (y) <float[3] w = {1, 2, 3}> {
              y = If(c) <then_branch = t () => (float[?] a) { a = Mul(x, w) },
                         else_branch = e () => (float[?] b) <float[2] v = {4, 5}> {
                           b = Concat<axis=0>(x, v) }> }""",
            c=np.array(flag),
            x=x(3),
        )
    yield program(
        "Loop",
        """g (int64 n, float[2] x) => (last, all) <bool go = {1}, float[2] w = {1.5, -0.5}> {
          last, all = Loop(n, go, x) <body = b (int64 i, bool c, float[?] s)
                                               => (bool more, float[?] t, float u) {
            most = Constant<value_int=2>()
            more = Less(i, most)
            part = Mul(x, w)
            t = Concat<axis=0>(s, part)
            u = ReduceSumSquare<keepdims=0>(t) }> }""",
        n=np.array(9),
        x=x(2),
    )
    body = "b (float[2] s, float[2] r) => (float[2] t, float[2] u) { t = Mul(s, r) u = Sin(t) }"
    yield program(
        "Scan",
        f"""g (float[2] first, float[2,3] x) => (last, all) {{
          last, all = Scan(first, x) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[-1],
                                      scan_input_directions=[1], body = {body}> }}""",
        first=x(2),
        x=x(2, 3),
    )
    yield program(
        "Scan",
        f"""g (int64[2] n, float[2,2] first, float[2,3,2] x) => (last, all) {{
          last, all = Scan(n, first, x) <num_scan_inputs=1, body = {body}> }}""",
        opset=8,
        n=np.array([3, 2]),
        first=x(2, 2),
        x=x(2, 3, 2),
    )
    yield program(
        "sequences",
        """g (float[5,2] x, int64 at) => (n, item, joined, mapped) <int64 two = {2}> {
          parts = SplitToSequence(x, two)
          more = SequenceInsert(parts, x, at)
          fewer = SequenceErase(more)
          n = SequenceLength(fewer)
          item = SequenceAt(parts, at)
          joined = ConcatFromSequence<axis=0>(fewer)
          pair = SequenceConstruct(x, x)
          sines = SequenceMap(pair, x) <body = b (float[?,?] a, float[?,?] b) => (float[?,?] c) {
            c = Mul(a, b) }>
          mapped = ConcatFromSequence<axis=1, new_axis=1>(sines) }""",
        x=x(5, 2),
        at=np.array(-2),
    )
    yield program(
        "unbind",
        """g (float[3,2] x) => (y) <int64 one = {1}> {
          rows = SplitToSequence<keepdims=0>(x, one)
          y = SequenceAt(rows, one) }""",
        x=x(3, 2),
    )
    for count, name in (0, "n"), (9, '""'):
        yield program(
            "Loop",
            f"""g (int64 n, float[2] x) => (all) {{
              all = Loop({name}, "") <body = b (int64 i, bool c) => (bool more, float[2] u) {{
                most = Constant<value_int=2>()
                more = Less(i, most)
                u = Sin(x) }}> }}""",
            n=np.array(count),
            x=x(2),
        )
    yield program(
        "appending",
        """g (int64 n, float[2] x) => (y) <bool go = {1}> {
          none = SequenceEmpty()
          all = Loop(n, go, none) <body = b (int64 i, bool c, seq(float[?]) s)
                                            => (bool d, seq(float[?]) t) {
            d = Identity(c)
            factor = Cast<to=1>(i)
            item = Mul(x, factor)
            t = SequenceInsert(s, item) }>
          y = ConcatFromSequence<axis=0>(all) }""",
        n=np.array(3),
        x=x(2),
    )
    yield program(
        "optionals",
        """g (float[2] x) => (has, lacks, y) {
          some = Optional(x)
          none = Optional<type=float[2]>()
          has = OptionalHasElement(some)
          lacks = OptionalHasElement(none)
          y = OptionalGetElement(some) }""",
        x=x(2),
    )
    yield program(
        "functions",
        """g (float[4] x) => (y, z) { y = own.Twice<slope=0.5>(x) z = own.Twice(x) }
        <domain: "own", opset_import: ["": 21, "own": 1]>
        Twice <slope: float = 3.0> (a) => (c) { b = own.Once<k=@slope>(a) c = own.Once(b) }
        <domain: "own", opset_import: ["": 21]>
        Once <k> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }""",
        x=x(4),
    )


def cases():
    for family in elementwise, arrays, networks, images, signals_and_texts, programs:
        yield from family()
