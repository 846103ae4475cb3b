#include "trace/formats/value.hpp"

#include "ops/all.hpp"
#include "ops/state.hpp"

namespace reel::detail {

Tensor tensor_in(const Value& value) {
  return value.tensor.defined() ? value.tensor : apply(read_variable_op, {value.variable});
}

Tensor assumed(const Tensor& x, const Shape& shape) {
  require_shape(x, shape, "the input");
  const Shape both = merged(x.shape(), shape);
  return both == x.shape() ? x : feedable(x, both);
}

}  // namespace reel::detail
