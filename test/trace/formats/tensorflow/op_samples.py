"""Calls of each op that reel imports, for make_fixtures.py."""

import inspect

import numpy as np
import tensorflow.compat.v1 as tf

R = tf.raw_ops


class Samples:
    """Collects fed inputs, and results under the name of the op that gave them."""

    def __init__(self):
        self.random = np.random.default_rng(5)
        self.feeds = {}
        self.results = {}

    def feed(self, value, dtype=None):
        value = np.asarray(value, dtype)
        name = f"in{len(self.feeds)}"
        self.feeds[name] = value
        return tf.placeholder(value.dtype, [None] * value.ndim, name)

    def real(self, *shape, low=-2.0, high=2.0):
        return self.feed(self.random.uniform(low, high, shape), np.float32)

    def ints(self, values):
        return self.feed(values, np.int32)

    def keep(self, op, *values):
        for value in values:
            name = f"out{len(self.results)}_{op}"
            self.results[name] = tf.identity(value, name)

    def call(self, ops, *inputs, keep=None, **attributes):
        """Calls each of `ops` with positional inputs, and keeps the first outputs, or all."""
        for op in ops.split():
            made = raw(op, *inputs, **attributes)
            self.keep(op, *(made if isinstance(made, (list, tuple)) else [made])[:keep])


def raw(op, *inputs, **attributes):
    function = getattr(R, op)
    names = inspect.signature(function).parameters
    return function(**dict(zip(names, inputs, strict=False)), **attributes)


def arithmetic(s):
    x, y = s.real(2, 3), s.real(3)
    unit, big = s.real(2, 3, low=0.1, high=0.9), s.real(2, 3, low=1.5, high=4)
    i, j, flags = s.ints([7, -7, 6, 0]), s.ints([2, 2, -4, 3]), s.feed([True, False, True])
    zeros = s.feed([0, 1.5, 0], np.float32)
    s.call("Abs Asinh Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv Neg Reciprocal Relu", x)
    s.call("Rint Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Square Tanh LeakyRelu", x)
    s.call("Acos Asin Atanh Tan IsFinite IsInf IsNan", unit)
    s.call("Acosh Digamma Lgamma Log Log1p Rsqrt Sqrt", big)
    s.call("Relu6", big * 2)
    s.call("Add AddV2 Atan2 Div FloorDiv FloorMod Maximum Minimum Mod Mul RealDiv Sub", x, y)
    s.call("SquaredDifference TruncateMod Equal NotEqual Less LessEqual Greater GreaterEqual", x, y)
    s.call("Div FloorDiv FloorMod Mod TruncateDiv BitwiseAnd BitwiseOr BitwiseXor", i, j)
    s.call("LeftShift RightShift", i, tf.abs(j))
    s.call("Invert", i)
    s.call("LogicalNot", flags)
    s.call("LogicalAnd LogicalOr", flags, y > 0)
    s.call("DivNoNan MulNoNan", x, zeros)
    s.call("Xdivy Xlogy Xlog1py Pow", zeros, big)
    s.call("Polygamma", 2.0, big)
    s.call("ApproximateEqual", x, x + unit, tolerance=0.5)
    s.call("ClipByValue", x, -1.0, 0.5)
    s.call("Cast", x, DstT=tf.int32)
    s.call("AddN", [x, unit, big])
    s.call("AccumulateNV2", [x, unit], shape=[2, 3])
    s.call("Select", flags[:2], x, big)
    s.call("SelectV2", flags, x, 1.0)
    s.call("SigmoidGrad SqrtGrad TanhGrad RsqrtGrad InvGrad ReciprocalGrad", unit, x)
    s.call("ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad", big, x)


def reductions(s):
    x, ids, rows = s.real(4, 3), s.ints([0, 0, 2, 2]), s.ints([3, 1, 1, 0])
    s.call("Sum Mean Max Min Prod EuclideanNorm", x, [0], keep_dims=True)
    s.call("All Any", x > 0, s.ints(1))
    s.call("L2Loss", x)
    s.call("ArgMax ArgMin", x, s.ints(0))
    s.call("Cumsum Cumprod", x, 1, exclusive=True, reverse=True)
    s.call("UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin", x, rows - 1, 4)
    s.call("SegmentSum SegmentMean SegmentMax SegmentMin", x, ids)
    for kind in ("Sum", "Mean", "SqrtN"):
        s.call(f"SparseSegment{kind}", x, rows, ids)
        s.call(f"SparseSegment{kind}WithNumSegments", x, rows, ids, 5)
        s.call(f"SparseSegment{kind}Grad", x[:3], rows, ids, 4)
    s.call("Unique UniqueWithCounts", rows)
    s.call("TopKV2", x, s.ints(2))
    s.call("InTopK", x, ids, k=2)
    s.call("InTopKV2", x, ids, 1)
    s.call("LowerBound UpperBound", ids[None], rows[None])
    s.call("Bincount", rows, 3, x[:, 0])
    s.call("Bincount", rows, 5, np.zeros(0, np.int32))
    s.call("HistogramFixedWidth", x, [-1.0, 1.0], 4)
    s.call("ListDiff", rows, ids)
    for kind in ("a-b", "b-a", "union", "intersection"):
        sets = s.ints([[1, 2, 2], [5, 3, 4]]), s.ints([[2, 7], [9, 8]])
        s.call("DenseToDenseSetOperation", *sets, set_operation=kind)


def arrays(s):
    x, v, images = s.real(2, 3), s.real(3), s.real(1, 4, 2, 4)
    s.call("Shape Size Rank ZerosLike OnesLike Snapshot DeepCopy GuaranteeConst StopGradient", x)
    s.call("PreventGradient DebugGradientIdentity", x)
    s.call("ShapeN IdentityN", [x, v])
    s.call("Print", x, [v], first_n=0)
    s.call("CheckNumerics CheckNumericsV2", x, message="")
    s.call("EnsureShape PlaceholderWithDefault", x, shape=[None, 3])
    s.call("Reshape", x, s.ints([3, -1]))
    s.call("ExpandDims", x, -1)
    s.call("Squeeze", images, axis=[0])
    s.call("Transpose ConjugateTranspose", x, [1, 0])
    s.call("InvertPermutation", s.ints([2, 0, 1]))
    s.call("BroadcastTo Tile", x[:1], [2, 3])
    s.call("BroadcastArgs BroadcastGradientArgs", s.ints([2, 1, 3]), s.ints([4, 1]))
    s.call("Fill", s.ints([2, 1]), v[0])
    s.call("Range", s.ints(7), 0, -3)
    s.call("LinSpace", v[0], v[1], 4)
    s.call("OneHot", s.ints([[0, 2], [-1, 1]]), 3, 5.0, -1.0, axis=1)
    s.call("Pack", [v, -v], axis=1)
    s.call("Unpack", x, num=3, axis=1)
    s.call("Concat", 0, [x, v[None]])
    s.call("ConcatV2", [x, x], s.ints(1))
    s.call("ConcatOffset", 1, [s.ints([2, 3]), [2, 4], [2, 1]])
    s.call("Split", 1, x, num_split=3)
    s.call("SplitV", x, [1, -1], 1, num_split=2)
    s.call("Pad", x, s.ints([[1, 0], [0, 2]]))
    s.call("PadV2", x, [[1, 0], [0, 2]], v[0])
    s.call("MirrorPad MirrorPadGrad", s.real(5, 4), [[1, 1], [0, 1]], mode="REFLECT")
    s.call("Reverse", x, [False, True])
    s.call("ReverseV2", x, [0, 1])
    s.call("ReverseSequence", x, s.ints([2, 1, 0]), seq_dim=0, batch_dim=1)
    s.call("Roll", x, [1, -1], [0, 1])
    s.call("SpaceToDepth DepthToSpace", images, block_size=2)
    s.call("SpaceToBatch", images, [[1, 1], [0, 0]], block_size=2)
    s.call("SpaceToBatchND", images, [3], [[1, 1]])
    s.call("BatchToSpace", s.real(4, 2, 1, 1), [[0, 1], [0, 0]], block_size=2)
    s.call("BatchToSpaceND", s.real(4, 2, 3), [2], [[1, 0]])


def indexing(s):
    x, at, pair = s.real(3, 4), s.ints([[2, 1], [0, 3]]), s.real(2)
    s.call("Slice", x, s.ints([1, 0]), [-1, 2])
    where = ([1, 3], [0, 0], [1, -2])
    masks = {"shrink_axis_mask": 1, "end_mask": 2}
    s.call("StridedSlice", x, *where, **masks)
    s.call("StridedSliceGrad", [3, 4], *where, pair, **masks)
    s.call("TensorStridedSliceUpdate", x, *where, pair, **masks)
    s.call("Gather GatherNd", x, at % 3)
    s.call("GatherV2", s.real(2, 3, 4), at, 2, batch_dims=1)
    s.call("ScatterNd", at, pair, [3, 4])
    s.call("ScatterNd", at[:, :1], x[:2], [3, 4])
    for kind in ("Update", "Add", "Sub", "Max", "Min"):
        s.call(f"TensorScatter{kind}", x, at, pair)
    s.call("ScatterNdNonAliasingAdd", x + 0, at, pair)
    s.call("SparseToDense", at, [3, 4], pair, 9.0, validate_indices=False)
    s.call("SparseToDense", s.ints([1, 3]), [5], 1.0, 0.0)
    s.call("SparseTensorDenseMatMul", at, pair, np.array([3, 4]), x, adjoint_a=True)
    s.call("Where", x > 0)
    s.call("DynamicPartition", x, s.ints([1, 0, 1]), num_partitions=2)
    s.call("DynamicStitch ParallelDynamicStitch", [[2, 0], [1]], [x[:2], x[2:]])


def matrices(s):
    a, b, wide = s.real(2, 3, 3), s.real(2, 3, 2), s.real(3, 4)
    positive = tf.matmul(a, a, transpose_b=True) + tf.eye(3)
    s.call("MatMul SparseMatMul", wide, b[0], transpose_a=True)
    s.call("BatchMatMul BatchMatMulV2", a, b, adj_x=True)
    s.call("BatchMatMulV3", a, b[0], Tout=tf.float32)
    s.call("Einsum", [a, b], equation="bij,bjk->ki")
    for old in ("", "Batch"):
        s.call(f"{old}Cholesky {old}MatrixInverse {old}MatrixDeterminant", positive)
        s.call(f"{old}MatrixSolve {old}MatrixTriangularSolve", positive, b, adjoint=True)
        s.call(f"{old}Svd {old}SelfAdjointEigV2", positive, keep=1)
        s.call(f"{old}MatrixBandPart", a, np.int64(1), np.int64(0))
        s.call(f"{old}MatrixDiag {old}MatrixDiagPart", a)
        s.call(f"{old}MatrixSetDiag", a, b[..., 0])
    s.call("LogMatrixDeterminant", a)
    s.keep("Qr", *map(tf.abs, raw("Qr", wide)))
    s.keep("Svd", *map(tf.abs, raw("Svd", wide)))
    s.call("Diag", wide[0])
    s.call("DiagPart", a[0])
    s.call("Cross", a, positive)
    known = tf.ensure_shape(wide, [3, 4])
    for version in ("V2", "V3"):
        s.call(f"MatrixDiagPart{version}", wide, [-1, 2], 9.0)
        s.call(f"MatrixSetDiag{version}", known, tf.transpose(known) + 5, [-1, 2])
        s.call(f"MatrixDiag{version}", known, [-2, 0], -1, -1, 9.0)


def networks(s):
    x, volume, channels = s.real(2, 5, 4, 2), s.real(1, 3, 3, 3, 2), s.real(2, low=0.5)
    flat = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    deep = {"strides": [1, 1, 2, 1, 1], "padding": "VALID"}
    for op, images, kernel, how in (
        ("Conv2D", x, s.real(3, 2, 2, 3), flat),
        ("DepthwiseConv2dNative", x, s.real(3, 2, 2, 3), flat),
        ("Conv3D", volume, s.real(2, 2, 1, 2, 3), deep),
    ):
        y = raw(op, images, kernel, **how)
        s.keep(op, y)
        new = "V2" if op == "Conv3D" else ""
        s.call(f"{op}BackpropInput{new}", tf.shape(images), kernel, y, **how)
        s.call(f"{op}BackpropFilter{new}", images, tf.shape(kernel), y, **how)
    s.call("Conv3DBackpropInput Conv3DBackpropFilter", images, kernel, y, **how)
    for three, images, how in (("", x, flat), ("3D", volume, deep)):
        how = {"ksize": [1, *[2] * (len(how["strides"]) - 2), 1], **how}
        y = raw(f"MaxPool{three}", images, **how)
        s.call(f"MaxPool{three} AvgPool{three}", images, **how)
        s.call(f"MaxPool{three}Grad", images, y, y, **how)
        s.call(f"MaxPool{three}GradGrad", images, y, images * 2, **how)
        s.call(f"AvgPool{three}Grad", tf.shape(images), y, **how)
    window = ([1, 2, 2, 1], [1, 2, 1, 1])
    y = raw("MaxPoolV2", x, *window, padding="VALID")
    s.keep("MaxPoolV2", y)
    s.call("MaxPoolGradV2", x, y, y, *window, padding="VALID")
    s.call("MaxPoolGradGradV2", x, y, x, *window, padding="VALID")
    s.call("ExtractImagePatches", x, ksizes=[1, 2, 2, 1], rates=[1, 2, 1, 1], **flat)
    s.call("BiasAdd BiasAddV1", x, channels)
    s.call("BiasAddGrad", x, data_format="NCHW")
    for version in ("", "V2", "V3"):
        for training in (True, False):
            kept = [] if training else channels
            inputs = (x, channels, -channels, kept, kept)
            made = raw(f"FusedBatchNorm{version}", *inputs, is_training=training)
            s.keep(f"FusedBatchNorm{version}", *made[:3])
            saved = (*(made[3:5] if training else (channels, channels)), *made[5:])
            op = f"FusedBatchNormGrad{version}"
            s.call(op, tf.sin(x), x, channels, *saved, is_training=training, keep=3)
    old = {"variance_epsilon": 1e-3, "scale_after_normalization": True}
    s.call("BatchNormWithGlobalNormalization", x, -channels, channels, channels, channels, **old)
    s.call("BatchNormWithGlobalNormalizationGrad", x, -channels, channels, channels, x, **old)
    s.call("LRN", x, depth_radius=1)
    s.call("LRNGrad", tf.sin(x), x, raw("LRN", x, depth_radius=1), depth_radius=1)
    logits = s.real(2, 3)
    s.call("Softmax LogSoftmax", logits)
    s.call("SoftmaxCrossEntropyWithLogits", logits, tf.nn.softmax(-logits))
    s.call("SparseSoftmaxCrossEntropyWithLogits", logits, s.ints([2, 0]))


def images(s):
    x, larger = s.real(1, 3, 4, 2), s.real(1, 5, 3, 2)
    boxes = s.feed([[0.1, 0.2, 0.8, 0.9], [0.1, 0.25, 0.8, 0.9], [0.6, 0, 1.2, 0.3]], np.float32)
    scores, crops = s.feed([0.5, 0.9, 0.2], np.float32), s.real(3, 2, 2, 2)
    s.call("ResizeBilinear ResizeNearestNeighbor", x, s.ints([5, 3]), align_corners=True)
    s.call("ResizeBilinearGrad", larger, x)
    s.call("ResizeNearestNeighborGrad", larger, [3, 4])
    s.call("CropAndResize", x, boxes, [0, 0, 0], [2, 2])
    s.call("CropAndResizeGradImage", crops, boxes, [0, 0, 0], [1, 3, 4, 2], T=tf.float32)
    s.call("CropAndResizeGradBoxes", crops, x, boxes, [0, 0, 0])
    s.call("NonMaxSuppression", boxes, scores, 3)
    s.call("NonMaxSuppressionV2", boxes, scores, 3, 0.99)
    s.call("NonMaxSuppressionV3", boxes, scores, 3, 0.5, 0.3)
    s.call("NonMaxSuppressionV4", boxes, scores, 3, 0.5, 0.0, pad_to_max_output_size=True)


def draws(s):
    seed = s.ints([3, -4])
    key, counter = raw("StatelessRandomGetKeyCounter", seed)
    algorithm = raw("StatelessRandomGetAlg")
    s.call("StatelessRandomGetKeyCounterAlg", seed)
    for dtype in (tf.float16, tf.float32, tf.float64):
        s.call("RandomUniform RandomStandardNormal TruncatedNormal", [9], dtype=dtype, seed=7)
        for kind in ("RandomUniform", "RandomNormal", "TruncatedNormal"):
            s.call(f"Stateless{kind}", [9], seed, dtype=dtype)
            s.call(f"Stateless{kind}V2", [9], key, counter, algorithm, dtype=dtype)
    s.call("RandomUniformInt", [9], -3, 50, seed=7, seed2=1)
    s.call("StatelessRandomUniformInt", [9], seed, np.int64(-3), np.int64(50))
    s.call("StatelessRandomUniformIntV2", [9], key, counter, algorithm, -3, 50)
    # The numbers of these differ, so only what they must have in common is kept.
    s.keep("RandomShuffle", tf.reduce_sum(raw("RandomShuffle", s.ints([1, 2, 4]))))
    s.call("Multinomial", s.feed([[0, -np.inf], [-np.inf, 0]], np.float32), 3)
    s.keep("RandomGamma", raw("RandomGamma", [2], s.real(3, low=1)) > 0)


def lists(s):
    x, real, none = s.real(3, 2), {"element_dtype": tf.float32}, tf.constant(-1)
    for version in ("", "V2", "V3"):

        def array(op, *inputs, version=version, **attributes):
            return raw(f"TensorArray{op}{version}", *inputs, **attributes)

        def new(version=version):
            made = array("", 3, dtype=tf.float32, clear_after_read=False, version=version)
            return made if version == "V3" else (made, tf.constant(0.0))

        handle, flow = new()
        flow = array("Write", handle, 1, x[0], array("Scatter", handle, [2, 0], x[1:], flow))
        s.keep("TensorArray", array("Size", handle, flow))
        s.keep("TensorArray", array("Read", handle, 2, flow, dtype=tf.float32))
        s.keep("TensorArray", array("Gather", handle, [1, 1, 0], flow, dtype=tf.float32))
        slopes = array("Grad", handle, flow, source="g")
        slopes = slopes[0] if version == "V3" else slopes
        if version:
            both = array("Write", slopes, 0, x[0], flow) + array("Write", slopes, 0, x[1], flow)
            s.keep("TensorArrayGrad", array("Read", slopes, 0, both, dtype=tf.float32))
        handle, flow = new()
        flow = array("Split", handle, x, np.array([1, 0, 2]), flow)
        s.keep("TensorArray", *array("Concat", handle, flow, dtype=tf.float32))
        array("Close", handle)
    handle = raw("TensorArray", 3, dtype=tf.float32)
    s.call("TensorArrayPack", handle, raw("TensorArrayUnpack", handle, x, 0.0), dtype=tf.float32)

    for version in ("", "V2"):
        stack = raw(f"Stack{version}", *([-1] if version else []), elem_type=tf.float32)
        with tf.control_dependencies([raw(f"StackPush{version}", stack, x)]):
            s.call(f"StackPop{version}", stack, elem_type=tf.float32)
        raw(f"StackClose{version}", stack)

    rows = raw("TensorListFromTensor", x, [2])
    pushed = raw("TensorListPushBack", raw("EmptyTensorList", none, -1, **real), x)
    reserved = raw("TensorListSetItem", raw("TensorListReserve", [2], 3, **real), 1, x[0])
    split = raw("TensorListSplit", x, [-1, 2], np.array([2, 1]))
    for made in (
        reserved,
        raw("TensorListResize", rows, 2),
        raw("TensorListSetItem", rows, 0, x[2]),
        raw("TensorListScatter", x, [2, 0, 1], [2]),
        raw("TensorListScatterV2", x, [3, 0, 1], [2], 5),
        raw("TensorListScatterIntoExistingList", reserved, x[:2], [1, 2]),
        raw("TensorListPopBack", rows, [2], **real)[0],
    ):
        s.call("TensorListStack", made, [2], **real)
    s.call("TensorListLength", pushed)
    s.call("TensorListElementShape", rows, shape_type=tf.int32)
    s.call("TensorListGetItem", reserved, 2, none, **real)
    s.call("TensorListGather", rows, [2, 2], none, **real)
    s.call("TensorListConcat", split, **real)
    s.call("TensorListConcatV2", split, [-1, 2], np.zeros(0, np.int64), **real)
    optional = raw("OptionalFromValue", [x])
    s.call("OptionalHasValue", raw("OptionalNone"))
    s.call("OptionalGetValue", optional, output_types=[tf.float32], output_shapes=[None])


def updates(s):
    g, rows, start = s.real(3, 2), s.ints([2, 0]), s.real(3, 2, low=1)

    def update(op, count, *inputs, **attributes):
        is_resource = op.startswith("Resource") or op.endswith("VariableOp")
        make = R.VarHandleOp if is_resource else R.VariableV2
        names = [f"v{len(s.results)}_{k}" for k in range(count)]
        state = [make(shape=[3, 2], dtype=tf.float32, shared_name=n, name=n) for n in names]
        assign = "AssignVariableOp" if is_resource else "Assign"
        scales = (1, 0.1, 1, 0.5)
        with tf.control_dependencies(
            [raw(assign, v, start * k) for v, k in zip(state, scales, strict=False)]
        ):
            done = raw(op, *state, *inputs, **attributes)
        with tf.control_dependencies([done]):
            read = (
                (lambda v: raw("ReadVariableOp", v, dtype=tf.float32))
                if is_resource
                else tf.identity
            )
            s.keep(op, *map(read, state))

    for kind in ("Assign", "AssignAdd", "AssignSub"):
        update(kind, 1, g)
        update(f"{kind}VariableOp", 1, g)
    for resource in ("", "Resource"):
        for kind in ("Update", "Add", "Sub", "Max", "Min"):
            update(f"{resource}Scatter{kind}", 1, rows, g[:2])
        for kind in ("Update", "Add", "Sub"):
            update(f"{resource}ScatterNd{kind}", 1, rows[:, None], g[:2])
        update(f"{resource}StridedSliceAssign", 1, [1], [3], [1], g[:2])
        update(f"{resource}ApplyGradientDescent", 1, 0.1, g)
        for nesterov in (False, True):
            adam = (0.9, 0.99, 0.1, 0.9, 0.99, 1e-3, g)
            update(f"{resource}ApplyAdam", 3, *adam, use_nesterov=nesterov)
        update(f"{resource}ApplyAdaMax", 3, 0.9, 0.1, 0.9, 0.99, 1e-3, g)
        for sparse, slope in (("", (g,)), ("Sparse", (g[:2], rows))):
            op = f"{resource}{sparse}Apply"
            for kind in ("Momentum", "KerasMomentum")[: 2 if resource else 1]:
                update(op + kind, 2, 0.1, *slope, 0.9, use_nesterov=bool(sparse))
            update(op + "Adagrad", 2, 0.1, *slope)
            update(op + "AdagradV2", 2, 0.1, 1e-2, *slope)
            update(op + "Adadelta", 3, 0.1, 0.9, 1e-3, *slope)
            update(op + "RMSProp", 3, 0.1, 0.9, 0.5, 1e-3, *slope)
            update(op + "CenteredRMSProp", 4, 0.1, 0.9, 0.5, 1e-3, *slope)
            update(op + "Ftrl", 3, *slope, 0.1, 0.2, 0.3, -0.5)

    table = R.VarHandleOp(shape=[3, 2], dtype=tf.float32, shared_name="table")
    count = R.VarHandleOp(shape=[], dtype=tf.int32, shared_name="count")
    old_count = R.Variable(shape=[], dtype=tf.int32)
    filled = [raw("AssignVariableOp", table, g), raw("AssignVariableOp", count, 3)]
    with tf.control_dependencies([*filled, raw("Assign", old_count, 3)]):
        raw("DisableCopyOnRead", table)
        s.call("ResourceGather", table, rows, dtype=tf.float32)
        s.call("ResourceGatherNd", table, rows[None], dtype=tf.float32)
        s.call("VariableShape VarIsInitializedOp", table)
        s.call("IsVariableInitialized", old_count)
        s.call("CountUpTo", old_count, limit=5)
        s.call("ResourceCountUpTo", count, limit=5, T=tf.int32)


def flow(s):
    x = s.real(2)

    def function(body):
        return tf.function(body).get_concrete_function(tf.TensorSpec([None]))

    negated, doubled = function(lambda v: -v), function(lambda v: v * 2)
    for made in (negated, doubled):
        made.add_to_graph()
    s.call("PartitionedCall", [x], Tout=[tf.float32], f=negated)
    for index in (0, 7):
        s.call("Case", s.ints(index), [x], Tout=[tf.float32], branches=[negated, doubled])
    with tf.control_dependencies([raw("Assert", x[0] < 9, [x]), raw("PrintV2", "")]):
        s.keep("Assert", x)
    raw("ImageSummary", "image", tf.reshape(x, [1, 1, 2, 1]))
    raw("TensorSummaryV2", "tensor", x, "")

    # A loop that carries a reference, and counts in it.
    count = raw("Assign", R.VariableV2(shape=[], dtype=tf.int32), 0)
    tf.disable_control_flow_v2()
    step = lambda i, v: (i + 1, raw("RefIdentity", raw("AssignAdd", v, i)))  # noqa: E731
    s.keep("RefEnter", tf.while_loop(lambda i, v: i < 4, step, [s.ints(0), count])[1])


FAMILIES = (
    arithmetic,
    reductions,
    arrays,
    indexing,
    matrices,
    networks,
    images,
    draws,
    lists,
    updates,
    flow,
)
