#pragma once

#include <reel/dtype.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// Mixed precision for this thread's ops, while it lives. Products, convolutions and attention take
/// and give bfloat16, and sum in float32. Variables, the statistics of norms, reductions and losses
/// stay float32, and the two types may meet in one op. Gradients follow the ops that were run,
/// whether or not the scope is still open.
class [[nodiscard]] PrecisionScope {
 public:
  /// `operands` is bfloat16, or float32 to step out of an enclosing scope.
  explicit PrecisionScope(DType operands);
  PrecisionScope(const PrecisionScope&) = delete;
  PrecisionScope& operator=(const PrecisionScope&) = delete;
  ~PrecisionScope();

 private:
  DType before_;
};

}  // namespace reel
#pragma GCC visibility pop
