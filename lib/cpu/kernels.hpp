// What the CPU's kernels share, and their lists by family.
#pragma once

#include <span>

#include "core/allocator.hpp"
#include "core/backend.hpp"
#include "core/element.hpp"
#include "core/op_attributes.hpp"
#include "cpu/loops.hpp"
#include "cpu/parallel.hpp"

namespace reel::detail::host {

std::span<const Kernel> elementwise_kernels();
std::span<const Kernel> chain_kernels();
std::span<const Kernel> copy_kernels();
std::span<const Kernel> reduction_kernels();
std::span<const Kernel> scan_kernels();
std::span<const Kernel> gathering_kernels();
std::span<const Kernel> sorting_kernels();
std::span<const Kernel> matmul_kernels();
std::span<const Kernel> factorization_kernels();
std::span<const Kernel> softmax_kernels();
std::span<const Kernel> normalization_kernels();
std::span<const Kernel> layer_norm_kernels();
std::span<const Kernel> group_norm_kernels();
std::span<const Kernel> attention_kernels();
std::span<const Kernel> rotary_kernels();
std::span<const Kernel> convolution_kernels();
std::span<const Kernel> pooling_kernels();
std::span<const Kernel> box_kernels();
std::span<const Kernel> random_kernels();
std::span<const Kernel> optimizer_kernels();

// Backend::can_fuse.
bool can_chain(Opcode opcode, std::span<const DType> inputs, DType output);

// Copies between arrays of one shape and any strides, converting the elements.
void copy(const Array& from, const Array& to);

// Sets a row-major array to zero.
void clear(const Array& array);

// Adds up the rows of a row-major matrix, accurately and alike on any number of threads.
void sum_rows(DType dtype, const void* matrix, int64_t rows, int64_t columns, void* sums);

// A row-major array that lives for part of a kernel.
class Temporary : public Array {
 public:
  Temporary(DType element_type, const Shape& extents);
  // A copy of `source` as `element_type`.
  Temporary(DType element_type, const Array& source);

  const Buffer& buffer() const { return buffer_; }

 private:
  Buffer buffer_;
};

// The elements of an input in row-major order: its own if they are, else a copy.
class Dense {
 public:
  explicit Dense(const Array& array) : data_(array.data) {
    if (!array.contiguous) {
      copy_from(array);
    }
  }

  template <class T>
  const T* as() const {
    return static_cast<const T*>(data_);
  }

 private:
  void copy_from(const Array& array);

  const void* data_;
  Buffer copy_;
};

// Runs `kernel` on float32 copies of the 16-bit floats, and rounds its results once.
void run_widened(const KernelCall& call, void (*kernel)(const KernelCall&));

// A kernel for all floating-point types, by that of output 0, from one for float and double.
template <void (*for_float32)(const KernelCall&), void (*for_float64)(const KernelCall&)>
void by_float_type(const KernelCall& call) {
  switch (call.out().dtype) {
    case float32: return for_float32(call);
    case float64: return for_float64(call);
    default: return run_widened(call, for_float32);
  }
}

}  // namespace reel::detail::host
