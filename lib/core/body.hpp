// What a Tensor handle points to, and the ways to make one.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include <reel/detail/node_ref.hpp>
#include <reel/fmt.hpp>
#include <reel/tensor.hpp>

#include "base/fail.hpp"
#include "core/array.hpp"

namespace reel::detail {

struct Slot;
struct Rows;

// A type and shape, as far as they are known.
struct Spec {
  DType dtype = float32;
  Shape shape;
};

struct Body : Counted, Array {
  Body() = default;
  explicit Body(const Array& layout) : Array(layout) {}

  bool has_value = false;
  bool is_stopped = false;     // it was recorded in a NoGradient
  bool may_resize = false;     // it comes from a size that a Tracer's replay may find changed
  int output = 0;              // which output of `node`
  std::uint64_t id = 0;        // never reused; how tapes and graphs know a tensor
  Buffer buffer;               // empty if the elements are a running plan's
  std::shared_ptr<Slot> slot;  // set on a handle, which stands for state and has no elements
  std::shared_ptr<Rows> rows;  // set on a sparse gradient, which may have no elements of its own
  NodeRef node;

  bool recorded() const { return node.index >= 0; }
};

// The library's way into the private parts of public classes.
struct Access {
  static Body* body(const Tensor& tensor) { return static_cast<Body*>(tensor.body_); }
  static Tensor adopt(Body* body) {
    Tensor tensor;
    tensor.body_ = body;
    return tensor;
  }
  static auto& node(auto& operation) { return operation.node_; }
  static auto& value(auto& holder) { return holder.value_; }
  static auto& tensor(auto& holder) { return holder.tensor_; }
  static auto& owned(auto& operand) { return operand.owned_; }
  static auto& number(auto& operand) { return operand.number_; }
  static auto& handle(auto& variable) { return variable.handle_; }
  static auto& state(auto& object) { return object.state_; }
  template <class T, class... Arguments>
  static T make(Arguments&&... arguments) {
    return T(std::forward<Arguments>(arguments)...);
  }
};

[[noreturn]] void fail_undefined();

// Throws for an undefined tensor. Only a tensor that no user has yet seen may be changed.
inline Body& body(const Tensor& tensor) {
  Body* found = Access::body(tensor);
  if (found == nullptr) [[unlikely]] {
    fail_undefined();
  }
  return *found;
}

// What every replay keeps of a shape that was taken from `source`.
Shape lasting_shape(const Shape& shape, const Tensor& source);
inline Shape lasting_shape(const Tensor& x) { return lasting_shape(body(x).shape, x); }

// A tensor with no value.
Tensor symbol(const Spec& spec);

// The same, with the type and shape of `model`.
Tensor symbol_like(const Array& model);

// A row-major tensor whose elements are yet to be written.
Tensor allocate(const Spec& spec, const Device& device = {});

// The same, like a small, row-major array on the host.
Tensor allocate_like(const Array& model);

// A new tensor for `view`, which lies in the memory of `source`.
Tensor share(const Tensor& source, const Array& view);

// The same elements or state, with a new identity and no node.
Tensor alias(const Tensor& source);

// Whether `tensor` alone holds its buffer and fills it, so that it may be overwritten. If so, all
// that was derived from its elements is dropped. Every write in place must follow this call.
[[gnu::always_inline]] inline bool claim_buffer(const Body& tensor) {
  if (!tensor.unique() || !tensor.buffer || !tensor.buffer->unique() || !tensor.contiguous ||
      tensor.buffer->bytes != tensor.bytes()) {
    return false;
  }
  if (BufferCache* cache = tensor.buffer->cache.load(std::memory_order_relaxed)) [[unlikely]] {
    cache->start_new_version();
  }
  return true;
}

// A new tensor that is laid out like `claimed`, in the buffer that has just been claimed.
Tensor overwriting(const Body& claimed);

// Sizes and axes travel as int64 vectors on the host.
Tensor integers(std::span<const std::int64_t> values);

// "float32[2, 3]", for messages.
std::string describe(DType dtype, const Shape& shape);
std::string describe(const Tensor& tensor);

}  // namespace reel::detail
