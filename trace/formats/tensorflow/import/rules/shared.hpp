// What the families of rules share.
#pragma once

#include <reel/differentiation.hpp>

#include "core/apply.hpp"
#include "core/element.hpp"
#include "core/limits.hpp"
#include "core/list.hpp"
#include "ops/all.hpp"
#include "ops/lists.hpp"
#include "ops/named_primitives.hpp"
#include "ops/state.hpp"
#include "trace/formats/tensorflow/import/rule.hpp"

namespace reel::detail {

// TensorFlow's ops often refuse what would broadcast.
inline Tensor shaped_as(const Tensor& x, const Tensor& like, std::string_view what) {
  return with_shape(x, shape_of(like), what);
}

// An input that lists sizes or positions, as an int64 vector.
inline Tensor sizes_at(const Op& op, int i) {
  const Tensor given = op.folded(i);
  require(given, Accepts::integers);
  return cast(given.rank() == 0 ? given(newaxis) : with_rank(given, 1, "a list of sizes"), int64);
}

inline Tensor count_at(const Op& op, int i) { return count_of(assumed(op.folded(i), {})); }

// The gradient at `x`, given that at `function(x)`.
inline Tensor pulled_back(const TensorFunction& function, const Tensor& x, const Tensor& upstream) {
  return vjp(function, x, upstream).second;
}

// The same for a linear function, which needs only the shape of its input.
inline Tensor transposed_map(const TensorFunction& function, const Tensor& sizes,
                             const Tensor& upstream) {
  return pulled_back(function, filled(sizes, 0, upstream.dtype()), upstream);
}

// reel's images have their channels last.
class Layout {
 public:
  explicit Layout(const Op& op)
      : channels_first_(op.text("data_format", "NHWC").starts_with("NC")) {
    if (op.text("data_format", "").ends_with("VECT_C")) {
      fail<Unimplemented>("its channels are packed in vectors");
    }
  }

  Tensor in(const Tensor& x) const { return channels_first_ ? moved_axis(x, 1, -1) : x; }
  Tensor out(const Tensor& x) const { return channels_first_ ? moved_axis(x, -1, 1) : x; }

  // For a list with `each` numbers for each axis.
  Dims in(Dims list, int each = 1) const {
    if (channels_first_ && std::ssize(list) >= 2 * each) {
      std::rotate(list.begin() + each, list.begin() + 2 * each, list.end());
    }
    return list;
  }
  Tensor sizes_in(const Tensor& sizes) const {
    return channels_first_ ? joined({sizes(0), sizes(Slice{2}), sizes(1)}) : sizes;
  }

 private:
  bool channels_first_;
};

// The attributes and the numbers of a StridedSlice whose begin is input `first`.
std::pair<SliceAttributes, Tensor> strided_slice_at(const Op& op, int first);

// `scatter_nd`, but an op may ask that coordinates outside `x` be left out.
Tensor scattered_by(const Op& op, const Tensor& x, const Tensor& indices, const Tensor& updates,
                    Combine combine);

// A reference may hold the result of an earlier update, which a later one has outdated.
inline Tensor current_value(const Op& op, int i) { return apply(read_variable_op, {op.handle(i)}); }

// What an update of input 0 gives: the new value, which can be updated in turn.
inline Value updated(const Op& op, const Tensor& result) {
  Value value = result;
  if (op.value(0).kind == Value::Kind::reference) {
    value.kind = Value::Kind::reference;
    value.variable = op.handle(0);
  }
  return value;
}

}  // namespace reel::detail
