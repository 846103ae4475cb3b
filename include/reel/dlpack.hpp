// Opt-in: passes tensors between reel and any library that speaks DLPack, without a copy.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>
#include <string>
#include <vector>

#include <reel/borrow.hpp>
#include <reel/error.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {

inline DLDataType dlpack_type(DType dtype) {
  constexpr int bool_code = 6;  // kDLBool, which DLPack 0.6 lacks
  int code = dtype < uint8 ? kDLInt : kDLUInt;
  if (is_floating(dtype)) code = dtype == bfloat16 ? kDLBfloat : kDLFloat;
  if (dtype == boolean) code = bool_code;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * item_size(dtype)), 1};
}

}  // namespace detail

/// `x` for another library, which must not write to it, and calls its deleter when it is done.
inline DLManagedTensor* to_dlpack(const Tensor& x) {
  struct Exported {
    Tensor source;
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> strides;
    DLManagedTensor managed{};
  };
  const detail::Elements elements = detail::elements_of(x);
  auto* held = new Exported{
      x, {x.shape().begin(), x.shape().end()}, {elements.strides.begin(), elements.strides.end()}};
  held->managed = {{const_cast<void*>(elements.data),
                    {kDLCPU, 0},
                    x.rank(),
                    detail::dlpack_type(x.dtype()),
                    held->shape.data(),
                    held->strides.data(),
                    0},
                   held,
                   [](DLManagedTensor* self) { delete static_cast<Exported*>(self->manager_ctx); }};
  return &held->managed;
}

/// Another library's tensor in host memory, borrowed as by `borrow`. reel calls its deleter when no
/// tensor needs it any more, or if it is refused.
inline Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) throw InvalidArgument("from_dlpack: the tensor is null");
  const std::shared_ptr<DLManagedTensor> owner(managed, [](DLManagedTensor* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  const DLTensor& given = managed->dl_tensor;
  if (given.device.device_type != kDLCPU) {
    throw InvalidArgument("from_dlpack: the tensor is not in host memory");
  }
  if (given.ndim < 0) throw InvalidArgument("from_dlpack: the rank is negative");
  const detail::Elements elements{static_cast<const char*>(given.data) + given.byte_offset,
                                  given.strides == nullptr
                                      ? detail::Dims()
                                      : detail::Dims(given.strides, given.strides + given.ndim)};
  for (const DType dtype : {boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
                            float16, bfloat16, float32, float64}) {
    const DLDataType known = detail::dlpack_type(dtype);
    if (known.code != given.dtype.code || known.bits != given.dtype.bits ||
        given.dtype.lanes != 1) {
      continue;
    }
    return detail::borrow_strided(elements, dtype, Shape(std::span(given.shape, given.ndim)),
                                  owner);
  }
  throw InvalidArgument("from_dlpack: there is no type for code " +
                        std::to_string(given.dtype.code) + " with " +
                        std::to_string(given.dtype.lanes) + " lanes of " +
                        std::to_string(given.dtype.bits) + " bits");
}

}  // namespace reel
#pragma GCC visibility pop
