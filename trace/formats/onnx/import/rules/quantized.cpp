#include "trace/formats/onnx/import/rules/quantized.hpp"

namespace reel::detail::onnx {
namespace {

template <class Function>
Quantized with_parameters(const Quantized& x, const Function& change) {
  const auto changed = [&](const Tensor& given) { return given.defined() ? change(given) : given; };
  return {x.values, changed(x.scale), changed(x.zero)};
}

Tensor centered(const Quantized& x, DType dtype) {
  const Tensor values = cast(x.values, dtype);
  return x.zero.defined() ? values - cast(x.zero, dtype) : values;
}

// How far a code can be from its zero. Weights mostly have one in the middle, which halves that.
std::int64_t reach_of(const Quantized& x) {
  const DType dtype = x.values.dtype();
  if (dtype != int8 && dtype != uint8) fail("codes cannot be {}", describe(x.values));
  const std::int64_t lowest = dtype == int8 ? -128 : 0;
  if (!x.zero.defined()) return dtype == int8 ? 128 : 255;
  require_same_type(x.values, x.zero);
  if (!x.zero.has_value() || x.zero.size() < 1 || x.zero.size() > most_constant_elements)
    return 255;
  const auto [least, most] = std::ranges::minmax(folded_input(x.zero).to_vector<std::int64_t>());
  return std::max(most - lowest, lowest + 255 - least);
}

}  // namespace

Quantized quantized_input(const Op& op, int i) { return {op[i], op[i + 1], op.optional(i + 2)}; }

Quantized per_tensor(const Quantized& x) { return with_parameters(x, as_scalar); }

Quantized per_row(const Quantized& x) {
  return with_parameters(x, [&](const Tensor& given) {
    if (known_rank(given) != 1) return given;
    return given.size() == 1 ? as_scalar(given) : expand_dims(given, 1);
  });
}

Quantized per_axis(const Quantized& x, int axis) {
  return with_parameters(x, [&](const Tensor& given) {
    if (known_rank(given) == 0 || given.size() == 1) return as_scalar(given);
    known_extent(given, 0);
    const int rank = known_rank(x.values);
    const int at = checked_axis(axis, rank);
    return with_trailing_axes(
        with_shape(given, extents_of(x.values, at, at + 1), "a scale or zero"), rank - at - 1);
  });
}

Tensor in_blocks(const Quantized& x, int axis, std::int64_t block,
                 const std::function<Tensor(const Quantized&)>& function) {
  if (block < 1 || block > INT32_MAX) fail<BadGraph>("its block_size cannot be {}", block);
  const int at = checked_axis(axis, known_rank(x.values));
  const Tensor extent = extent_of(x.values, at);
  const Tensor sizes = joined(
      {extents_of(x.values, 0, at), -floor_divide(-extent, block), extents_of(x.values, at + 1)});
  // Whole blocks need no copy of their scales.
  const std::int64_t known = lasting_shape(x.values)[at];
  const bool are_whole = known > 0 && known % block == 0;
  Quantized spread = with_parameters(x, [&](const Tensor& given) {
    const Tensor each = with_shape(given, sizes, "a scale or zero");
    return are_whole ? expand_dims(each, at + 1)
                     : gather(each, floor_divide(arange(extent), block), at);
  });
  if (!are_whole) return function(spread);
  spread.values = split_axis(x.values, at, known / block);
  return merge_axes(function(spread), at, 2);
}

Tensor dequantized(const Quantized& x) {
  require(x.scale, Accepts::floats);
  return centered(x, computed_as(x.scale.dtype())) * as_computed(x.scale);
}

Tensor codes_of(const Tensor& steps, const Tensor& zero, const FileType& type, bool saturates) {
  const bool are_integers = is_integer(type.dtype);
  if (!are_integers && !type.is_narrow()) fail<BadGraph>("codes cannot be {}", type.name);
  Tensor codes = are_integers ? round(as_computed(steps)) : as_computed(steps);
  if (zero.defined()) codes = codes + cast(zero, codes.dtype());
  if (!are_integers) return narrowed(type, codes, saturates);
  // A cast saturates, but at the ends of the type that holds the codes.
  if (!type.is_narrow()) return cast(codes, type.dtype);
  const int lowest = type.dtype == int8 ? -(1 << (type.bits - 1)) : 0;
  return cast(clip(codes, lowest, lowest + (1 << type.bits) - 1), type.dtype);
}

Quantized dynamically_quantized(const Tensor& x) {
  require(x, Accepts::floats);
  const Tensor values = stop_gradient(cast(x, float32));
  const Tensor least = minimum(min(values), 0);
  const Tensor range = maximum(max(values), 0) - least;
  const Tensor scale = where(range == 0, 1, range / 255);
  const Tensor zero = codes_of(-least / scale, {}, file_type(uint8));
  return {codes_of(values / scale, zero, file_type(uint8)), scale, zero};
}

Tensor exact_sums(const Quantized& a, const Quantized& b, std::int64_t depth, std::int64_t terms,
                  const PartialSums& part) {
  constexpr std::int64_t most_parts = 64;
  const FullPrecision exact;
  // float32 has all the integers up to 2 ^ 24.
  const std::int64_t step =
      (1 << 24) / (reach_of(a) * reach_of(b)) / std::max<std::int64_t>(terms, 1);
  if (depth == unknown || step == 0 || depth / step >= most_parts) {
    // Through int64, a sum that is too large wraps as it does in the parts.
    return cast(cast(part(centered(a, float64), centered(b, float64), {}), int64), int32);
  }
  const Tensor left = centered(a, float32);
  const Tensor right = centered(b, float32);
  if (depth <= step) return cast(part(left, right, {}), int32);
  const std::int64_t parts = (depth + step - 1) / step;
  Tensor sums;
  for (std::int64_t i = 0; i < parts; ++i) {
    // The last is open, so that a longer operand is still refused.
    Slice range{depth * i / parts, {}};
    if (i + 1 < parts) range.stop = depth * (i + 1) / parts;
    sums = add_present(std::move(sums), cast(part(left, right, range), int32));
  }
  return sums;
}

Tensor exact_product(const Quantized& a, const Quantized& b) {
  known_rank(a.values, 1);
  const bool is_vector = known_rank(b.values, 1) == 1;
  if (is_floating(a.values.dtype()) || is_floating(b.values.dtype())) {
    return matmul(centered(a, float32), centered(b, float32));
  }
  const auto part = [&](const Tensor& left, const Tensor& right, std::optional<Slice> range) {
    if (!range) return matmul(left, right);
    return matmul(left(ellipsis, *range),
                  is_vector ? right(*range) : right(ellipsis, *range, Slice{}));
  };
  return exact_sums(a, b, lasting_shape(b.values)[is_vector ? 0 : -2], 1, part);
}

Tensor scaled_product(const Quantized& a, const Quantized& b) {
  return cast(exact_product(a, b), float32) * (cast(a.scale, float32) * cast(b.scale, float32));
}

Value requantized(const Op& op, int i, const Tensor& sums, const Tensor& unit) {
  const FileType& type = op.value(i + 1).type();
  require(unit, Accepts::floats);
  const Tensor steps = cast(sums, float32) * cast(unit / op[i], float32);
  return {codes_of(steps, op[i + 1], type), type};
}

}  // namespace reel::detail::onnx
