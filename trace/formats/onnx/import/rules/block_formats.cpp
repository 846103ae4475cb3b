// GGUF's blocks of quantized weights, but for those that need large codebooks.
#include <cmath>

#include "trace/formats/onnx/import/rules/quantized.hpp"

namespace reel::detail::onnx {
namespace {

// Reads a field of all blocks at once, as [blocks, numbers]. `at` and `size` count bytes.
class Blocks {
 public:
  explicit Blocks(Tensor bytes) : bytes_(std::move(bytes)) {}

  Tensor bytes(int at, int size) const { return bytes_(Slice{}, Slice{at, at + size}); }
  Tensor signed_bytes(int at, int size) const { return cast(bytes(at, size), int8); }

  // Codes of so many `bits`. In each `run` of bytes, the lowest codes of all come first.
  Tensor codes(int at, int size, int bits, int run) const {
    const Tensor runs = expand_dims(split_axis(bytes(at, size), 1, size / run), 2);
    const Tensor shifts = expand_dims(arange(0, 8, bits, uint8), 1);
    return merge_axes(right_shift(runs, shifts) & ((1 << bits) - 1), 1, 3);
  }

  // So many base-3 digits from each byte, which is a fraction of 256. The highest come first.
  Tensor trits(int at, int size, int count) const {
    const Tensor powers = tensor(std::vector<std::uint8_t>{1, 3, 9, 27, 81})(Slice{0, count});
    const Tensor fractions = expand_dims(bytes(at, size), 1) * expand_dims(powers, 1);
    return merge_axes(right_shift(cast(fractions, int32) * 3, 8), 1, 2);
  }

  Tensor half(int at) const { return floating(at, 2, 5); }
  Tensor single(int at) const { return floating(at, 4, 8); }

 private:
  // No op sees bytes as another type.
  Tensor floating(int at, int size, int exponent_bits) const {
    const Tensor bits =
        sum(left_shift(cast(bytes(at, size), int64), arange(0, 8 * size, 8, int64)), 1, true);
    const int fraction_bits = 8 * size - 1 - exponent_bits;
    const int top = (1 << exponent_bits) - 1;
    std::vector<double> steps(top + 1, INFINITY);
    for (int i = 0; i < top; ++i)
      steps[i] = std::ldexp(1, std::max(i, 1) - top / 2 - fraction_bits);
    const Tensor exponent = right_shift(bits, fraction_bits) & top;
    const Tensor fraction = bits & ((1 << fraction_bits) - 1);
    const Tensor whole = fraction + left_shift(minimum(exponent, 1), fraction_bits);
    const Tensor size_only = where((exponent == top) & (fraction != 0), NAN,
                                   cast(whole, float64) * gather(tensor(steps), exponent));
    return cast(where(right_shift(bits, 8 * size - 1) == 0, size_only, -size_only), float32);
  }

  Tensor bytes_;
};

Tensor less(const Tensor& codes, int zero = 0) { return cast(codes, float32) - zero; }

// `low` has so many `bits`.
Tensor with_high(const Tensor& low, int bits, const Tensor& high) {
  return low | left_shift(high, bits);
}

// Each of the `scales` is for an equal run of `x`, and so is each of the `offsets` that are taken
// off.
Tensor in_runs(const Tensor& x, const Tensor& scales, const Tensor& offsets = {}) {
  const Tensor y = split_axis(x, 1, scales.shape()[1]) * expand_dims(scales, -1);
  return merge_axes(offsets.defined() ? y - expand_dims(offsets, -1) : y, 1, 2);
}

Tensor five_bits(const Blocks& b, int at) {
  return with_high(b.codes(at + 4, 16, 4, 16), 4, b.codes(at, 4, 1, 1));
}

// Q4_K and Q5_K keep 8 scales and 8 offsets of 6 bits in 12 bytes.
Tensor with_six_bit_scales(const Blocks& b, const Tensor& codes) {
  const auto eight = [&](int which) {
    const Tensor first = b.bytes(4 + 4 * which, 4);
    const Tensor low = right_shift(b.bytes(12, 4), 4 * which) & 15;
    return b.half(2 * which) *
           less(concat({first & 63, with_high(low, 4, right_shift(first, 6))}, 1));
  };
  return in_runs(less(codes), eight(0), eight(1));
}

// The uneven levels of the IQ4 formats.
Tensor levels_of(const Tensor& codes) {
  const std::vector<float> levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                  1,    13,   25,  38,  53,  69,  89,  113};
  return gather(tensor(levels), cast(codes, int32));
}

// Twice the values of 4-bit floats, since the formats define their scales as halves.
Tensor doubled_floats(const Tensor& codes) {
  return decoded(file_type(TensorProto::FLOAT4E2M1), codes) * 2;
}

Tensor from_mxfp4(const Blocks& b) {
  std::vector<float> scales(256);
  for (int code = 0; code < 256; ++code) scales[code] = std::ldexp(1.F, code - 128);
  return gather(tensor(scales), cast(b.bytes(0, 1), int32)) * doubled_floats(b.codes(1, 16, 4, 16));
}

// The scales are 8-bit floats with no sign, whose NaN counts as 0.
Tensor from_nvfp4(const Blocks& b) {
  std::vector<float> scales(256);
  for (int code = 0; code < 256; ++code) {
    const int exponent = code / 8 % 16;
    const auto significand = static_cast<float>(code % 8 + (exponent > 0 ? 8 : 0));
    scales[code] = code == 127 ? 0 : std::ldexp(significand, std::max(exponent, 1) - 11);
  }
  return in_runs(doubled_floats(b.codes(4, 32, 4, 8)),
                 gather(tensor(scales), cast(b.bytes(0, 4), int32)));
}

struct Format {
  std::string_view name;
  int elements;
  int bytes;
  Tensor (*decode)(const Blocks&);
};

constexpr Format formats[] = {
    {"gguf:q1_0", 128, 18,
     [](const Blocks& b) { return b.half(0) * less(b.codes(2, 16, 1, 1) * 2, 1); }},
    {"gguf:q2_0", 64, 18,
     [](const Blocks& b) { return b.half(0) * less(b.codes(2, 16, 2, 1), 1); }},
    {"gguf:q4_0", 32, 18,
     [](const Blocks& b) { return b.half(0) * less(b.codes(2, 16, 4, 16), 8); }},
    {"gguf:q4_1", 32, 20,
     [](const Blocks& b) { return b.half(0) * less(b.codes(4, 16, 4, 16)) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](const Blocks& b) { return b.half(0) * less(five_bits(b, 2), 16); }},
    {"gguf:q5_1", 32, 24,
     [](const Blocks& b) { return b.half(0) * less(five_bits(b, 4)) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](const Blocks& b) { return b.half(0) * less(b.signed_bytes(2, 32)); }},
    {"gguf:q8_1", 32, 36, [](const Blocks& b) { return b.half(0) * less(b.signed_bytes(4, 32)); }},
    {"gguf:q2_k", 256, 84,
     [](const Blocks& b) {
       return in_runs(less(b.codes(16, 64, 2, 32)), b.half(80) * less(b.bytes(0, 16) & 15),
                      b.half(82) * less(right_shift(b.bytes(0, 16), 4)));
     }},
    {"gguf:q3_k", 256, 110,
     [](const Blocks& b) {
       const Tensor scales = with_high(b.codes(96, 8, 4, 8), 4, b.codes(104, 4, 2, 4));
       return in_runs(less(with_high(b.codes(32, 64, 2, 32), 2, b.codes(0, 32, 1, 32)), 4),
                      b.half(108) * less(scales, 32));
     }},
    {"gguf:q4_k", 256, 144,
     [](const Blocks& b) { return with_six_bit_scales(b, b.codes(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](const Blocks& b) {
       return with_six_bit_scales(b, with_high(b.codes(48, 128, 4, 32), 4, b.codes(16, 32, 1, 32)));
     }},
    {"gguf:q6_k", 256, 210,
     [](const Blocks& b) {
       return in_runs(less(with_high(b.codes(0, 128, 4, 64), 4, b.codes(128, 64, 2, 32)), 32),
                      b.half(208) * less(b.signed_bytes(192, 16)));
     }},
    {"gguf:q8_k", 256, 292,
     [](const Blocks& b) { return b.single(0) * less(b.signed_bytes(4, 256)); }},
    {"gguf:iq4_nl", 32, 18,
     [](const Blocks& b) { return b.half(0) * levels_of(b.codes(2, 16, 4, 16)); }},
    {"gguf:iq4_xs", 256, 136,
     [](const Blocks& b) {
       const Tensor scales = with_high(b.codes(4, 4, 4, 1), 4, b.codes(2, 2, 2, 1));
       return in_runs(levels_of(b.codes(8, 128, 4, 16)), b.half(0) * less(scales, 32));
     }},
    {"gguf:tq1_0", 256, 54,
     [](const Blocks& b) {
       const Tensor trits = concat({b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)}, 1);
       return b.half(52) * less(trits, 1);
     }},
    {"gguf:tq2_0", 256, 66,
     [](const Blocks& b) { return b.half(64) * less(b.codes(0, 64, 2, 32), 1); }},
    {"gguf:mxfp4", 32, 17, from_mxfp4},
    {"gguf:nvfp4", 64, 36, from_nvfp4},
};

}  // namespace

Values dequantize_packed(const Op& op) {
  const Dims sizes = op.integers("shape");
  const DType dtype = op.type("output_dtype", float32).dtype;
  const auto* format = std::ranges::find(formats, op.text("format"), &Format::name);
  if (format == std::end(formats)) fail<Unimplemented>("its format is {:?}", op.text("format"));
  if (sizes.empty() || std::ranges::min(sizes) < 0 || sizes.back() % format->elements != 0) {
    fail<BadGraph>("its shape cannot be {} in blocks of {}", as_written(Shape(sizes)),
                   format->elements);
  }
  if (op[0].dtype() != uint8 || !is_floating(dtype)) {
    fail<BadGraph>("it cannot make {} of {}", dtype, describe(op[0]));
  }
  const Tensor bytes = with_rank(op[0], 1);
  const Blocks blocks(
      reshape(bytes, joined({divided_extent(bytes, 0, format->bytes), format->bytes})));
  return reshape(cast(format->decode(blocks), dtype), Shape(sizes));
}

}  // namespace reel::detail::onnx
