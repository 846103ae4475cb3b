// The work behind NanCheck, for one run of one op.
#pragma once

#include <span>
#include <string>

#include "core/primitive.hpp"

namespace reel::detail {

class NanWatch {
 public:
  // Looks at the inputs now, since the op may overwrite them. Without a NanCheck it does nothing.
  NanWatch(const Primitive& primitive, std::span<const Array* const> inputs);

  // Throws if `output` holds a NaN.
  void check(const Array& output) const;

 private:
  std::string complaint_;  // empty if there is nothing to check
};

}  // namespace reel::detail
