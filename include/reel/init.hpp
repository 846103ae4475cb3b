#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// Makes a variable's initial value. Any function of the shape and type will do.
using Initializer = std::function<Tensor(const Shape&, DType)>;

/// Ready-made initializers, with TensorFlow's formulas. The fans of a [window..., in, out] shape
/// are `in` and `out`, each times the window's area.
namespace init {

/// All zeros.
Initializer zeros();
/// All ones.
Initializer ones();
/// All `value`.
Initializer constant(Scalar value);
/// These values, in row-major order; there must be one for each element.
Initializer constant(const Tensor& values);
/// Uniform over [low, high).
Initializer uniform(double low = 0, double high = 1);
/// Normal.
Initializer normal(double mean = 0, double stddev = 1);
/// Normal, cut off at two deviations and not rescaled.
Initializer truncated_normal(double mean = 0, double stddev = 1);

/// Which count `variance_scaling` divides by.
enum class Fan : std::uint8_t { in, out, average };

/// The distribution of `variance_scaling`. A truncated one is rescaled to keep the variance.
enum class Spread : std::uint8_t { truncated_normal, normal, uniform };

/// Options of `variance_scaling`.
struct VarianceScalingOptions {
  double scale = 1;                          ///< The variance times the fan.
  Fan fan = Fan::in;                         ///< Which fan.
  Spread spread = Spread::truncated_normal;  ///< Which distribution.
};

/// Random values with mean 0 and variance scale / fan.
Initializer variance_scaling(const VarianceScalingOptions& options = {});
/// Uniform with variance 2 / (fan in + fan out): the default for floating-point variables.
Initializer glorot_uniform();
/// Truncated normal with variance 2 / (fan in + fan out).
Initializer glorot_normal();
/// Uniform with variance 2 / fan in.
Initializer he_uniform();
/// Truncated normal with variance 2 / fan in.
Initializer he_normal();

/// A matrix with orthonormal columns, or rows if it is wide, times `gain`. All axes but the last
/// count as its rows.
Initializer orthogonal(double gain = 1);

/// `initializer` with a private generator, so that it gives every variable the same values.
Initializer seeded(Initializer initializer, std::uint64_t seed);

}  // namespace init

}  // namespace reel
#pragma GCC visibility pop
