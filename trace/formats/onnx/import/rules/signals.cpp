// Windows, mel filters and Fourier transforms. A complex number is a pair on the last axis.
#include <cmath>
#include <numbers>

#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {
namespace {

constexpr double turn = 2 * std::numbers::pi;

Values window(const Op& op) {
  const Tensor size = cast(as_scalar(op[0]), int64);
  const Tensor angles = cast(arange(size), float64) * turn /
                        cast(size - (op.flag("periodic", true) ? 0 : 1), float64);
  const bool is_early = op.opset() < 29;
  const Tensor weights = op.is("HannWindow") ? 0.5 - 0.5 * cos(angles)
                         : op.is("BlackmanWindow")
                             ? 0.42 - 0.5 * cos(angles) + 0.08 * cos(2 * angles)
                             : op.real("alpha", is_early ? 25. / 46 : 0.54) -
                                   op.real("beta", is_early ? 21. / 46 : 0.46) * cos(angles);
  return cast(weights, op.type("output_datatype", float32).dtype);
}

Values mel_filters(const Op& op) {
  const auto number = [&](int i) { return cast(as_scalar(op[i]), float64); };
  const Tensor low = log1p(number(3) / 700);
  const Tensor step = (log1p(number(4) / 700) - low) / (number(0) + 2);
  const Tensor hertz = 700 * expm1(cast(arange(cast(number(0), int64) + 2), float64) * step + low);
  const Tensor edges = floor((number(1) + 1) * hertz / number(2));
  const Tensor bins =
      expand_dims(cast(arange(floor_divide(cast(number(1), int64), 2) + 1), float64), 1);
  const Tensor left = edges(Slice{0, -2});
  const Tensor peak = edges(Slice{1, -1});
  const Tensor right = edges(Slice{2});
  const Tensor slopes =
      where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak));
  return cast(where(bins == peak, 1, maximum(slopes, 0)),
              op.type("output_datatype", float32).dtype);
}

struct Transform {
  std::int64_t length;
  bool inverse;
  bool one_sided;
};

// Along the axis before the pairs, as a product with the transform's matrix.
Tensor transformed(const Tensor& signal, const Transform& how) {
  constexpr std::int64_t longest = 4096;
  if (how.length < 1) fail("the length cannot be {}", how.length);
  if (how.length > longest) fail<Unimplemented>("it transforms more than {} points", longest);
  const std::int64_t half = how.length / 2 + 1;
  const bool gives_real = how.inverse && how.one_sided;
  const std::int64_t used = std::min(known_extent(signal, -2), gives_real ? half : how.length);
  const Tensor inputs = expand_dims(arange(used), 1);
  const Tensor outputs = arange(how.one_sided && !how.inverse ? half : how.length);
  const auto length = static_cast<double>(how.length);
  const Tensor angles =
      cast(mod(inputs * outputs, how.length), float64) * ((how.inverse ? turn : -turn) / length);
  // The half that is left out mirrors the other.
  const Tensor copies =
      where((inputs > 0) & (2 * inputs < how.length) & gives_real, 2, tensor(1, float64));
  const Tensor scale = how.inverse ? copies / length : copies;
  const Tensor x = cast(signal(ellipsis, Slice{0, used}, Slice{}), float64);
  const auto times = [&](int part, const Tensor& wave) {
    return matmul(x(ellipsis, part), wave * scale);
  };
  Tensor real = times(0, cos(angles));
  Tensor imaginary = times(0, sin(angles));
  if (known_extent(signal, -1) == 2) {
    real = real - times(1, sin(angles));
    imaginary = imaginary + times(1, cos(angles));
  }
  return cast(gives_real ? expand_dims(real, -1) : stack({real, imaginary}, -1), signal.dtype());
}

Values fourier(const Op& op) {
  const int axis = op.opset() < 20 ? op.axis(1)
                   : op.has(2)     ? small_integer(op.constant(2).item<std::int64_t>())
                                   : -2;
  const Tensor x = moved_axis(op[0], axis, -2);
  Transform how{known_extent(x, -2), op.flag("inverse"), op.flag("onesided")};
  if (how.inverse && how.one_sided) how.length = 2 * (how.length - 1);
  if (op.has(1)) how.length = op.constant(1).item<std::int64_t>();
  return moved_axis(transformed(x, how), -2, axis);
}

Values short_time_fourier(const Op& op) {
  const Tensor x = op[0].rank() == 2 ? expand_dims(op[0], -1) : with_rank(op[0], 3);
  const std::int64_t length = op.has(3)   ? op.constant(3).item<std::int64_t>()
                              : op.has(2) ? known_extent(op[2], 0)
                                          : known_extent(x, 1);
  const Tensor flat = patches(x, length, {.strides = op.constant(1).item<std::int64_t>()});
  const Tensor frames = split_axis(flat, 2, length);
  return transformed(op.has(2) ? frames * expand_dims(op[2], 1) : frames,
                     {length, false, op.flag("onesided", true)});
}

constexpr Rule signal_table[] = {
    {"BlackmanWindow HammingWindow HannWindow", window, "@output_datatype|float32"},
    {"MelWeightMatrix", mel_filters, "@output_datatype|float32"},
    {"DFT", fourier, "0~"},
    {"STFT", short_time_fourier},
};

}  // namespace

std::span<const Rule> signal_rules() { return signal_table; }

}  // namespace reel::detail::onnx
