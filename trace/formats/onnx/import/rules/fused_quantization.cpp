// What ONNX Runtime's quantizers leave.
#include "trace/formats/onnx/import/rules/quantized.hpp"

namespace reel::detail::onnx {
namespace {

// An attribute that is an extent.
std::int64_t size_named(const Op& op, std::string_view name) {
  const std::int64_t size = op.integer(name);
  if (size < 1 || size > INT32_MAX) fail<BadGraph>("its {} cannot be {}", name, size);
  return size;
}

// Input 0 times the transpose of `weights`, in the type of those.
Tensor times_rows(const Op& op, const Tensor& weights) {
  require(op[0], Accepts::floats);
  return matmul(cast(op[0], weights.dtype()), transpose(weights));
}

Values product_of_few_bits(const Op& op) {
  if (op.flag("weight_prepacked")) fail<Unimplemented>("its weights are packed for a GPU");
  if (op[1].size() == 0) fail<Unimplemented>("its weights are left out");
  const std::int64_t rows = size_named(op, "N");
  const std::int64_t depth = size_named(op, "K");
  const std::int64_t block = size_named(op, "block_size");
  const std::int64_t blocks = (depth + block - 1) / block;
  const std::int64_t bits = op.integer("bits", 4);
  // The input is never rounded further, which serves any accuracy_level.
  Quantized weights{reshape(unpacked_bytes(op[1], bits), {rows, blocks * block}),
                    reshape(op[2], {rows, blocks}),
                    {}};
  if (!op.has(3)) {
    weights.zero = filled({rows, blocks}, 1 << (bits - 1), uint8);
  } else if (op[3].dtype() == uint8) {
    weights.zero = unpacked_bytes(reshape(op[3], {rows, (blocks * bits + 7) / 8}), bits)(
        Slice{}, Slice{0, blocks});
  } else {
    weights.zero = reshape(op[3], {rows, blocks});
  }
  const auto used = [&](const Tensor& x) { return x(ellipsis, Slice{0, depth}); };
  const auto by_group = [&](const Tensor& x) { return gather(x, used(with_rank(op[4], 1)), 1); };
  const Tensor numbers =
      op.has(4)
          ? dequantized({used(weights.values), by_group(weights.scale), by_group(weights.zero)})
          : used(in_blocks(weights, 1, block, dequantized));
  const Tensor y = times_rows(op, numbers);
  return cast(op.has(5) ? y + cast(op[5], y.dtype()) : y, op[0].dtype());
}

// The 4-bit codes of bitsandbytes, the high one of a byte first, in blocks that cross the rows.
Values product_of_levels(const Op& op) {
  if (!op.flag("transB", true)) fail<Unimplemented>("its weights are not transposed");
  const std::int64_t kind = op.integer("quant_type");
  if (kind != 0 && kind != 1) fail<Unimplemented>("its quant_type is {}", kind);
  // Quantiles of the normal distribution, or the values of a 4-bit float.
  const Tensor sizes = tensor(std::vector<float>{0, 0.0625, 8, 12, 4, 6, 2, 3}) / 12;
  const Tensor levels =
      kind == 0 ? concat({sizes, -sizes})
                : tensor(std::vector<float>{-1, -0.6961928F, -0.52507305F, -0.3949175F,
                                            -0.28444138F, -0.18477343F, -0.091050036F, 0,
                                            0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F,
                                            0.44070983F, 0.562617F, 0.72295684F, 1});
  const Shape shape{size_named(op, "N"), size_named(op, "K")};
  const Tensor pairs = flip(unpacked_bytes(expand_dims(with_rank(op[1], 1), 1), 4), 1);
  const Tensor codes = flatten(pairs, 0)(Slice{0, shape[0] * shape[1]});
  const Tensor weights = in_blocks({gather(levels, cast(codes, int32)), op[2], {}}, 0,
                                   size_named(op, "block_size"), dequantized);
  return cast(times_rows(op, reshape(weights, shape)), op[0].dtype());
}

// Only the slices that are gathered are dequantized, unless the blocks cross them.
Values gathered_blocks(const Op& op) {
  const int rank = known_rank(op[0], 1);
  const int axis = checked_axis(op.axis(0, "gather_axis"), rank);
  const int blocked = checked_axis(op.axis(1, "quantize_axis"), rank);
  const bool is_packed = op.value(0).type().code == TensorProto::UINT8;
  const std::int64_t bits = is_packed ? op.integer("bits", 4) : 8;
  if (is_packed && bits != 8 && (axis == rank - 1 || blocked != rank - 1)) {
    fail<Unimplemented>("its codes are packed along another axis than its blocks");
  }
  require(op[1], Accepts::integers);
  const Tensor extent = extent_of(op[0], axis);
  const Tensor given = cast(op[1], int64);
  const Tensor is_inside = (given >= -extent) & (given < extent);
  const Tensor positions = in_range(where(is_inside, given, 0), extent, Negatives::from_the_end);
  const auto part = [&](const Tensor& x) {
    return axis == blocked ? x : gather(x, flatten(expand_dims(positions, 0), 0), axis);
  };

  // Those of floating-point codes may be the same along the other axes.
  const Tensor scale = with_rank(op[2], rank, "the scales");
  const Tensor sizes = joined(
      {extents_of(op[0], 0, blocked), extent_of(scale, blocked), extents_of(op[0], blocked + 1)});
  Quantized x{part(op[0]), part(broadcast_to(scale, sizes)), op.has(3) ? part(op[3]) : Tensor()};
  if (is_packed) {
    x.values = unpacked_bytes(x.values, bits);
    x.zero = op.has(3) ? unpacked_bytes(x.zero, bits)(ellipsis, Slice{0, known_extent(scale, -1)})
                       : filled(shape_of(x.scale), 1 << (bits - 1), uint8);
  }
  const std::int64_t block = op.integer("block_size", 128);
  const Tensor numbers =
      in_blocks(x, blocked, block == 0 ? known_extent(x.values, blocked) : block, dequantized);
  const Tensor y = axis == blocked
                       ? gather(numbers, positions, axis)
                       : reshape(numbers, joined({extents_of(numbers, 0, axis), shape_of(positions),
                                                  extents_of(numbers, axis + 1)}));
  return cast(where(with_trailing_axes(is_inside, rank - axis - 1), y, 0), scale.dtype());
}

Values dynamic_product(const Op& op) {
  const Tensor y = scaled_product(dynamically_quantized(op[0]), quantized_input(op, 1));
  return add_present(y, op.optional(4));
}

Values product_as_floats(const Op& op) {
  const Tensor y = scaled_product({op[0], op[2], op.optional(4)}, {op[1], op[3], op.optional(5)});
  return cast(op.has(6) ? y + cast(op[6], float32) : y, op[2].dtype());
}

// ONNX Runtime rounds the state at each step too, in parts that depend on its threads. Here the
// state keeps its precision.
Values dynamic_lstm(const Op& op) {
  const auto weights = [&](int i, int scale) {
    const auto by_direction = [&](const Tensor& x) {
      return expand_dims(x, known_rank(x, 1) == 1 ? Axes({1, 2}) : Axes(1));
    };
    const Quantized codes{with_rank(op[i], 3), by_direction(op[scale]),
                          by_direction(op[scale + 1])};
    return transpose(dequantized(codes), {0, 2, 1});
  };
  Values inputs{dequantized(dynamically_quantized(op[0])), weights(1, 8), weights(2, 10)};
  for (int i = 3; i < 8; ++i) inputs.emplace_back(op.optional(i));
  return follow_rule("LSTM", op, std::move(inputs));
}

Values quantized_general_product(const Op& op) {
  const auto operand = [&](int i, std::string_view transposes) {
    Quantized x = quantized_input(op, i);
    x.values = with_rank(x.values, 2);
    if (op.flag(transposes)) x.values = transpose(x.values);
    return x;
  };
  const Quantized a = per_tensor(operand(0, "transA"));
  const Quantized b = operand(3, "transB");
  const Tensor sums = add_present(exact_product(a, b), op.optional(6));
  const Tensor unit = op.real("alpha", 1) * a.scale * b.scale;
  return op.has(7) ? requantized(op, 7, sums, unit) : Value(cast(sums, float32) * unit);
}

// The rest of the QLinear family takes and gives codes, and works on what they stand for.

Tensor numbers_at(const Op& op, int i) { return dequantized(per_tensor(quantized_input(op, i))); }

// With the scale of input `i` and the zero after it, in the type of input `like`.
Tensor codes_at(const Op& op, int i, const Tensor& x, int like = 0) {
  const Quantized y = per_tensor({x, op[i], op.optional(i + 1)});
  return codes_of(x / y.scale, y.zero, op.value(like).type());
}

// QLinearX on one input is X, with the same attributes.
Values of_one_input(const Op& op) {
  NodeProto node = op.node();
  node.set_op_type(op.node().op_type().substr(std::string_view("QLinear").size()));
  const int opset = small_integer(op.integer("opset", newest_opset));
  const bool moves = op.flag("channels_last");
  const Tensor x = numbers_at(op, 0);
  const Op plain(op.model(), node, opset, moves ? channels_first(x) : x);
  const Tensor y = known_op("", node.op_type())->rule->translate(plain)[0].tensor;
  return codes_at(op, 3, moves ? channels_last(y) : y);
}

Values of_two_inputs(const Op& op) {
  const Tensor a = numbers_at(op, 0);
  const Tensor b = numbers_at(op, 3);
  return codes_at(op, 6, op.is("QLinearAdd") ? a + b : a * b);
}

Values concatenated(const Op& op) {
  std::vector<Tensor> parts;
  for (int i = 2; i < op.size(); i += 3) parts.push_back(codes_at(op, 0, numbers_at(op, i), i));
  return concat(parts, op.axis());
}

Values chosen(const Op& op) {
  return codes_at(op, 7, where(op[0], numbers_at(op, 1), numbers_at(op, 4)), 1);
}

// The default domain's op, on images whose channels may be last.
Values in_either_layout(const Op& op) {
  const bool is_pooling = op.is("NhwcMaxPool");
  const bool moves = is_pooling || op.flag("channels_last");
  Values inputs = op.values();
  if (moves) inputs.at(0) = channels_first(op[0]);
  const Tensor y = follow_rule(is_pooling ? "MaxPool" : "QLinearConv", op, inputs)[0].tensor;
  return moves ? channels_last(y) : y;
}

constexpr Rule fused_quantization_table[] = {
    {"QuantizeLinear", quantize_linear, "2|uint8~"},
    {"DequantizeLinear", dequantize_linear, "1~"},
    {"MatMulNBits", product_of_few_bits, "0~"},
    {"MatMulBnb4", product_of_levels, "0~"},
    {"GatherBlockQuantized", gathered_blocks, "2"},
    {"DynamicQuantizeMatMul", dynamic_product},
    {"MatMulIntegerToFloat", product_as_floats, "2"},
    {"DynamicQuantizeLSTM", dynamic_lstm, "0:4 0:3"},
    {"QGemm", quantized_general_product, "8|float32:2"},
    {"QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid QLinearSoftmax",
     of_one_input, "0~"},
    {"QLinearAdd QLinearMul", of_two_inputs},
    {"QLinearConcat", concatenated, "2"},
    {"QLinearWhere", chosen, "1"},
    {"NhwcMaxPool QLinearConv", in_either_layout, "7|0~"},
};

}  // namespace

std::span<const Rule> fused_quantization_rules() { return fused_quantization_table; }

}  // namespace reel::detail::onnx
