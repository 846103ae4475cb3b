#include "core/body.hpp"

#include <algorithm>
#include <atomic>

#include "core/allocator.hpp"
#include "core/backend.hpp"
#include "core/rows.hpp"
#include "core/slot.hpp"

namespace reel::detail {
namespace {

// Threads take identities in batches, so that making a tensor touches no shared memory.
std::uint64_t new_id() {
  constexpr std::uint64_t batch = 1 << 16;
  static constinit std::atomic<std::uint64_t> next_batch = batch;
  [[gnu::tls_model("initial-exec")]] static constinit thread_local std::uint64_t next = 0;
  if (next % batch == 0) [[unlikely]] {
    next = next_batch.fetch_add(batch);
  }
  return next++;
}

Tensor blank() {
  auto* made = new (allocate_block(sizeof(Body))) Body;
  made->id = new_id();
  return Access::adopt(made);
}

Tensor with_layout(const Array& layout) {
  void* block = allocate_block(sizeof(Body));
  try {
    auto* made = new (block) Body(layout);
    made->id = new_id();
    return Access::adopt(made);
  } catch (...) {
    free_block(block, sizeof(Body));
    throw;
  }
}

}  // namespace

void destroy_tensor(Counted* counted) noexcept {
  auto* dying = static_cast<Body*>(counted);
  dying->~Body();
  free_block(dying, sizeof(Body));
}

void fail_undefined() {
  fail(
      "the tensor is undefined: it is default-constructed, moved from, or the gradient for a "
      "source that the target does not depend on, or that the tape did not watch");
}

Shape lasting_shape(const Shape& shape, const Tensor& source) {
  return body(source).may_resize && shape.has_rank() ? Shape(Dims(shape.rank(), unknown)) : shape;
}

Tensor symbol(const Spec& spec) {
  Tensor tensor = blank();
  Body& made = *Access::body(tensor);
  made.dtype = spec.dtype;
  made.lay_out(spec.shape);
  return tensor;
}

[[gnu::flatten]] Tensor symbol_like(const Array& model) {
  if (!model.contiguous) return symbol({model.dtype, model.shape});
  Tensor tensor = with_layout(model);
  Access::body(tensor)->data = nullptr;
  Access::body(tensor)->device = {};
  return tensor;
}

[[gnu::flatten]] Tensor allocate(const Spec& spec, const Device& device) {
  Tensor tensor = symbol(spec);
  Body& made = *Access::body(tensor);
  const std::size_t bytes = checked_bytes(made);
  try {
    made.buffer =
        device == cpu() ? host_buffer(bytes) : backend_for(device).allocate(bytes, device);
  } catch (Error& error) {
    error.surround("", fmt::format(" (for {})", describe(tensor)));
    throw;
  }
  made.data = made.buffer->data;
  made.device = device;
  made.has_value = true;
  return tensor;
}

[[gnu::flatten]] Tensor allocate_like(const Array& model) {
  Buffer buffer = host_buffer(model.bytes());
  Tensor tensor = with_layout(model);
  Body& made = *Access::body(tensor);
  made.data = buffer->data;
  made.buffer = std::move(buffer);
  made.has_value = true;
  return tensor;
}

[[gnu::flatten]] Tensor overwriting(const Body& claimed) {
  Tensor tensor = with_layout(claimed);
  Body& made = *Access::body(tensor);
  made.buffer = claimed.buffer.second_owner();
  made.has_value = true;
  return tensor;
}

Tensor share(const Tensor& source, const Array& view) {
  Tensor tensor = with_layout(view);
  Body& made = *Access::body(tensor);
  made.buffer = body(source).buffer;
  made.has_value = body(source).has_value;
  return tensor;
}

Tensor alias(const Tensor& source) {
  const Tensor& elements = in_memory(source);
  Tensor tensor = share(elements, body(elements));
  body(tensor).slot = body(source).slot;
  return tensor;
}

const Tensor& dense_form(Rows& rows) {
  const auto lock = rows.mutex.lock_caches(rows.dense);
  if (!rows.dense.defined()) {
    rows.dense = rows.make_dense();
  }
  return rows.dense;
}

Tensor handle_for(std::shared_ptr<Slot> slot, bool has_value) {
  Tensor handle = symbol(slot->spec);
  body(handle).slot = std::move(slot);
  body(handle).has_value = has_value;
  return handle;
}

Tensor integers(std::span<const std::int64_t> values) {
  Tensor tensor = allocate({int64, {std::ssize(values)}});
  std::ranges::copy(values, body(tensor).as<std::int64_t>());
  return tensor;
}

std::string describe(DType dtype, const Shape& shape) { return fmt::format("{}{}", dtype, shape); }

std::string describe(const Tensor& tensor) { return describe(tensor.dtype(), tensor.shape()); }

}  // namespace reel::detail
