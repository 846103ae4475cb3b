#include <reel/tensor_array.hpp>

#include <reel/control_flow.hpp>

#include "ops/all.hpp"
#include "ops/lists.hpp"
#include "ops/precision.hpp"
#include "state/array_rules.hpp"

namespace reel {

using namespace detail;

namespace {

// What `take` gives from `list` when it expects `shape`, or as much of that as a replay keeps.
Tensor taken_from(const Tensor& list, const Shape& shape, FunctionRef<Tensor(const Shape&)> take) {
  Tensor taken = take(lasting_shape(shape, list));
  // A layer in a loop body needs the recorded extents.
  if (body(list).may_resize && !taken.has_value()) body(taken).lay_out(shape);
  return taken;
}

}  // namespace

const Tensor& detail::list_of(const TensorArray& array) { return Access::tensor(array); }

TensorArray detail::with_list(TensorArray like, const Tensor& list) {
  Access::tensor(like) = list;
  return like;
}

TensorArray ArrayRules::either(TensorArray a, const TensorArray& b) {
  if (a.dtype_ != b.dtype_) {
    fail("cond: an array holds {} in one branch and {} in the other", a.dtype_, b.dtype_);
  }
  if (a.known_size_ != b.known_size_) a.known_size_ = unknown;
  a.options_ = {common_shape(a.options_.item_shape, b.options_.item_shape),
                a.options_.grows || b.options_.grows, a.options_.ragged || b.options_.ragged};
  if (a.options_.grows) a.known_size_ = unknown;
  return a;
}

void ArrayRules::require_kept(const TensorArray& initial, const TensorArray& next) {
  const auto whole = [](const TensorArray& array) {
    return with_first(array.known_size_, array.options_.item_shape);
  };
  if (initial.dtype_ == next.dtype_ && initial.known_size_ == next.known_size_ &&
      whole(initial).compatible_with(whole(next))) {
    return;
  }
  fail(
      "a loop's array must keep its type, size and item shape, but {} became {}; write to it, or "
      "start with one that grows",
      describe(initial.dtype_, whole(initial)), describe(next.dtype_, whole(next)));
}

TensorArray::TensorArray(DType dtype, Operand size, const TensorArrayOptions& options)
    : TensorArray(reserve_list(count_of(size)), dtype, unknown, options) {
  if (Access::number(size) && !options.grows) known_size_ = count_of(size).item<std::int64_t>();
}

TensorArray TensorArray::unstack(const Tensor& x) {
  const Tensor list = list_of_rows(x);
  return {list, x.dtype(), x.shape()[0], {without_first(x.shape())}};
}

Tensor TensorArray::size() const { return list_length(tensor_); }

Tensor TensorArray::read(Operand index) const {
  return taken_from(tensor_, options_.item_shape, [&](const Shape& shape) {
    return list_item(tensor_, count_of(index), {dtype_, shape});
  });
}

TensorArray TensorArray::write(Operand index, const Tensor& item) const {
  return composed("TensorArray::write", [&] {
    const Tensor stored = conformed(item, dtype_);
    if (stored.dtype() != dtype_ || !item.shape().compatible_with(options_.item_shape)) {
      fail("the array holds {}, not {}", describe(dtype_, options_.item_shape), describe(item));
    }
    TensorArray longer =
        with_list(*this, list_with(tensor_, count_of(index), stored,
                                   {options_.grows ? Growth::grows : Growth::fixed}));
    if (!options_.ragged) longer.options_.item_shape = merged(options_.item_shape, item.shape());
    return longer;
  });
}

Tensor TensorArray::stack() const {
  return taken_from(tensor_, with_first(known_size_, options_.item_shape),
                    [&](const Shape& shape) { return stack_list(tensor_, {dtype_, shape}); });
}

Tensor TensorArray::concat() const {
  return concat_items(tensor_, {dtype_, lasting_shape(options_.item_shape, tensor_)}).first;
}

Tensor TensorArray::gather(const Tensor& indices) const {
  return map_fn([&](const Tensor& index) { return read(index); }, indices);
}

TensorArray TensorArray::scatter(const Tensor& indices, const Tensor& x) const {
  return foldl(
      [](const TensorArray& array, const std::pair<Tensor, Tensor>& next) {
        return array.write(next.first, next.second);
      },
      std::pair(indices, x), *this);
}

}  // namespace reel
