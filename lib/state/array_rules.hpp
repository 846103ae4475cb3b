// What is known of a tensor array that passes through a branch or a loop.
#pragma once

#include <reel/tensor_array.hpp>

namespace reel::detail {

struct ArrayRules {
  // What holds for both. Throws if their types differ.
  static TensorArray either(TensorArray a, const TensorArray& b);
  // Throws unless all that is known of `initial` may hold for `next`.
  static void require_kept(const TensorArray& initial, const TensorArray& next);
};

}  // namespace reel::detail
