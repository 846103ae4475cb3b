// The GPU's kernels by family, and the parts of them that others build on. All run on the current
// GPU.
#pragma once

#include <span>

#include "core/backend.hpp"
#include "core/element.hpp"
#include "core/op_attributes.hpp"
#include "memory.hpp"

namespace reel::detail::gpu {

std::span<const Kernel> copy_kernels();
std::span<const Kernel> elementwise_kernels();
std::span<const Kernel> fused_kernels();
std::span<const Kernel> reduction_kernels();
std::span<const Kernel> scan_kernels();
std::span<const Kernel> sorting_kernels();
std::span<const Kernel> gathering_kernels();
std::span<const Kernel> softmax_kernels();
std::span<const Kernel> layer_norm_kernels();
std::span<const Kernel> batch_norm_kernels();
std::span<const Kernel> pooling_kernels();
std::span<const Kernel> convolution_kernels();
std::span<const Kernel> matmul_kernels();
std::span<const Kernel> attention_kernels();
std::span<const Kernel> random_kernels();
std::span<const Kernel> optimizer_kernels();

// For `Kernel::host_inputs`.
constexpr std::uint8_t input_bit(int position) { return static_cast<std::uint8_t>(1 << position); }

// Backend::can_fuse.
bool can_chain(std::string_view primitive, std::span<const Array* const> inputs,
               std::span<const Array* const> outputs);

// Between arrays of one shape and any strides, converting the elements.
void copy_within(const Array& from, const Array& to);

// Sets a row-major array to zero.
void clear(const Array& array);

// out += addend, which broadcasts.
void add_to(const Array& out, const Array& addend);

// `array` with its axes in this order.
Array permuted(const Array& array, std::span<const int> order);

// A row-major array seen as [outer, length, inner] around one axis.
struct Around {
  Around(const Shape& shape, int axis);
  Around(std::int64_t before, std::int64_t along, std::int64_t after)
      : outer(before), length(along), inner(after) {}

  std::int64_t outer = 1;
  std::int64_t length;
  std::int64_t inner = 1;
};

// For each row of `x`, the positions of its first elements in sorted order, as many as fit in a row
// of `positions`. Equal elements keep their order.
void rank_rows(const Array& x, bool descending, const Array& positions);

// The running counts of a row-major vector of bools.
void count_along(const Array& flags, const Array& counts);

// The matrices of `a` and `b` broadcast over those of `out`, which is row-major.
void multiply(const Array& a, const Array& b, MatmulAttributes turned, const Array& out);

// In place: the softmax of `scale` times each row, over the columns that it may see.
void weigh_scores(const Array& scores, AttentionAttributes how);
// In place: from the gradient of those weights to that of the scores.
void unweigh_scores(const Array& weights, const Array& gradient, double scale);

}  // namespace reel::detail::gpu
