// Quantization, and the products of its codes.
#include "trace/formats/onnx/import/rules/quantized.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail::onnx {
namespace {

// Applies `function` to the inputs, with their scales as the attributes spread them.
Tensor with_granularity(const Op& op, const std::function<Tensor(const Quantized&)>& function) {
  const Quantized x = quantized_input(op, 0);
  const int axis = op.axis(1);
  const std::int64_t block = op.integer("block_size", 0);
  return block == 0 || x.scale.size() == 1 ? function(per_axis(x, axis))
                                           : in_blocks(x, axis, block, function);
}

Values quantize_dynamically(const Op& op) {
  const Quantized x = dynamically_quantized(op[0]);
  return {x.values, x.scale, x.zero};
}

Values quantized_product(const Op& op) {
  const Quantized a = per_row(quantized_input(op, 0));
  const Quantized b = quantized_input(op, 3);
  return requantized(op, 6, exact_product(a, b), a.scale * b.scale);
}

// Conv as a product of patches. A convolution's kernel may use Winograd's method, which rounds.
Tensor convolved_by_patches(const Op& op, const Tensor& image, const Tensor& weights) {
  Dims window;
  for (int axis = 2; axis < weights.rank(); ++axis) window.push_back(known_extent(weights, axis));
  const Tensor x = channels_last(image);
  const Tensor patches = apply(patches_op, {x}, windows_of(op, x, window));
  return channels_first(matmul(patches, transpose(flatten(channels_last(weights)))));
}

Tensor exact_convolution(const Op& op, const Quantized& x, const Quantized& filter) {
  for (const std::string_view name : words_of("auto_pad dilations kernel_shape pads strides")) {
    op.find(name);
  }
  const int rank = known_rank(filter.values, 3);
  const std::int64_t channels = known_extent(filter.values, 1);
  for (int axis = 2; axis < rank; ++axis) known_extent(filter.values, axis);
  const std::int64_t cells = Shape(std::span(filter.values.shape()).subspan(2)).size();
  const bool is_grouped = op.integer("group", 1) != 1;
  const auto part = [&](const Tensor& image, const Tensor& weights, std::optional<Slice> range) {
    if (is_grouped) return follow_rule("Conv", op, {image, weights})[0].tensor;
    const auto cut = [&](const Tensor& whole) { return range ? whole(Slice{}, *range) : whole; };
    return convolved_by_patches(op, cut(image), cut(weights));
  };
  // Groups of several channels are not cut, and take float64. Those of one are summed directly.
  return exact_sums(per_tensor(x), per_axis(filter, 0),
                    is_grouped && channels > 1 ? unknown : channels, cells, part);
}

Values quantized_convolution(const Op& op) {
  const Quantized x = per_tensor(quantized_input(op, 0));
  const Quantized filter = quantized_input(op, 3);
  // With the channels last, the vectors broadcast.
  Tensor sums = channels_last(exact_convolution(op, x, filter));
  if (op.has(8)) sums = sums + with_rank(op[8], 1, "the bias");
  Value y = requantized(op, 6, sums, x.scale * filter.scale);
  y.tensor = channels_first(y.tensor);
  return y;
}

constexpr Rule quantization_table[] = {
    {"QuantizeLinear", quantize_linear, "2|@output_dtype|uint8~"},
    {"DequantizeLinear", dequantize_linear, "@output_dtype|1~"},
    {"DynamicQuantizeLinear", quantize_dynamically, "uint8~ float32:0 uint8:0"},
    {"MatMulInteger",
     [](const Op& op) {
       return exact_product(per_row({op[0], {}, op.optional(2)}), {op[1], {}, op.optional(3)});
     },
     "int32"},
    {"QLinearMatMul", quantized_product, "7"},
    {"ConvInteger",
     [](const Op& op) {
       return exact_convolution(op, {op[0], {}, op.optional(2)}, {op[1], {}, op.optional(3)});
     },
     "int32~"},
    {"QLinearConv", quantized_convolution, "7~"},
    {"Pack", packed, "@output_type|uint8~"},
    {"Unpack", unpacked, "uint8~"},
    {"DequantizePacked", dequantize_packed, "@output_dtype|float32"},
};

}  // namespace

Values quantize_linear(const Op& op) {
  const FileType& named = op.type("output_dtype", uint8);
  const FileType& type = op.has(2) ? op.value(2).type() : named;
  if (op.integer("output_dtype", 0) != 0 && named.code != type.code) {
    fail<BadGraph>("its output_dtype is {}, but its zero is {}", named.name, type.name);
  }
  const DType precision =
      op.type("precision", is_floating(op[1].dtype()) ? op[1].dtype() : float64).dtype;
  if (!is_floating(precision)) fail<BadGraph>("its precision cannot be {}", precision);
  const bool saturates = op.flag("saturate", true);
  const auto codes = [&](const Quantized& x) {
    return codes_of(cast(x.values, precision) / cast(x.scale, precision), x.zero, type, saturates);
  };
  return Value(stop_gradient(with_granularity(op, codes)), type);
}

Values dequantize_linear(const Op& op) {
  const DType dtype = op.type("output_dtype", op[1].dtype()).dtype;
  if (!is_floating(dtype)) fail<BadGraph>("it cannot give {}", dtype);
  return with_granularity(op, [&](const Quantized& x) { return cast(dequantized(x), dtype); });
}

std::span<const Rule> quantization_rules() { return quantization_table; }

}  // namespace reel::detail::onnx
