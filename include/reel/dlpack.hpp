// Opt-in: passes tensors between reel and any library that speaks DLPack.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <reel/borrow.hpp>
#include <reel/error.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {

inline DLDataType dlpack_type(DType dtype) {
  constexpr int bool_code = 6;  // kDLBool, which DLPack 0.6 lacks
  int code = is_unsigned(dtype) ? kDLUInt : kDLInt;
  if (is_floating(dtype)) code = dtype == bfloat16 ? kDLBfloat : kDLFloat;
  if (dtype == boolean) code = bool_code;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * item_size(dtype)), 1};
}

}  // namespace detail

/// `x` in row-major order for another library, which calls its deleter when it is done. That
/// library may write to it, and no tensor or variable changes. So the elements are copied, unless
/// `x` is their only owner, as a result that is a temporary or is moved in.
///
/// On a GPU, `stream` is the `cudaStream_t` on which that library will use it; by default, CUDA's
/// legacy stream. That stream waits until `x` is computed, and reel reuses the memory only after
/// the work that it was given before the deleter was called. So it must exist until then.
inline DLManagedTensor* to_dlpack(Tensor x, void* stream = nullptr) {
  struct Exported {
    std::vector<std::int64_t> shape;
    detail::Lent lent;
    DLManagedTensor managed{};
  };
  const Device device = x.device();
  const DType dtype = x.dtype();
  std::vector<std::int64_t> shape(x.shape().begin(), x.shape().end());
  auto* held = new Exported{std::move(shape), detail::lend(std::move(x), stream)};
  held->managed = {{const_cast<void*>(held->lent.elements.data),
                    {device == cpu() ? kDLCPU : kDLCUDA, device.index},
                    static_cast<int>(held->shape.size()),
                    detail::dlpack_type(dtype),
                    held->shape.data(),
                    held->lent.elements.strides.data(),
                    0},
                   held,
                   [](DLManagedTensor* self) { delete static_cast<Exported*>(self->manager_ctx); }};
  return &held->managed;
}

/// Another library's tensor, on the host or a GPU, borrowed as by `borrow`. reel calls its deleter
/// when no tensor needs it any more, or if it is refused.
///
/// On a GPU, `stream` is the `cudaStream_t` on which that library makes and reuses the memory; by
/// default, CUDA's legacy stream. reel's work waits for what that stream has been given, and before
/// the deleter is called, that stream is made to wait for reel's work. So it must exist until then.
inline Tensor from_dlpack(DLManagedTensor* managed, void* stream = nullptr) {
  if (managed == nullptr) throw InvalidArgument("from_dlpack: the tensor is null");
  const std::shared_ptr<DLManagedTensor> owner(managed, [](DLManagedTensor* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  const DLTensor& given = managed->dl_tensor;
  const bool on_gpu = given.device.device_type == kDLCUDA;
  if (!on_gpu && given.device.device_type != kDLCPU) {
    throw InvalidArgument("from_dlpack: the tensor is not in host memory, nor in a CUDA GPU's");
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
    const Shape shape(std::span(given.shape, given.ndim));
    return on_gpu ? detail::borrow_on_gpu(elements, dtype, shape, cuda(given.device.device_id),
                                          stream, owner)
                  : detail::borrow_strided(elements, dtype, shape, owner);
  }
  throw InvalidArgument("from_dlpack: there is no type for code " +
                        std::to_string(given.dtype.code) + " with " +
                        std::to_string(given.dtype.lanes) + " lanes of " +
                        std::to_string(given.dtype.bits) + " bits");
}

}  // namespace reel
#pragma GCC visibility pop
