// The GPU's kernels by family, and the parts of them that others build on. All run on the current
// GPU.
#pragma once

#include <span>

#include "base/function_ref.hpp"
#include "core/backend.hpp"
#include "core/element.hpp"
#include "core/op_attributes.hpp"
#include "device/sizes.hpp"
#include "epilogue.hpp"
#include "memory.hpp"

namespace reel::detail::gpu {

std::span<const Kernel> copy_kernels();
std::span<const Kernel> elementwise_kernels();
std::span<const Kernel> fused_kernels();
std::span<const Kernel> reduction_kernels();
std::span<const Kernel> scan_kernels();
std::span<const Kernel> sorting_kernels();
std::span<const Kernel> solver_kernels();
std::span<const Kernel> factorization_kernels();
std::span<const Kernel> gamma_kernels();
std::span<const Kernel> box_kernels();
std::span<const Kernel> gathering_kernels();
std::span<const Kernel> softmax_kernels();
std::span<const Kernel> cross_entropy_kernels();
std::span<const Kernel> layer_norm_kernels();
std::span<const Kernel> batch_norm_kernels();
std::span<const Kernel> pooling_kernels();
std::span<const Kernel> convolution_kernels();
std::span<const Kernel> matmul_kernels();
std::span<const Kernel> attention_kernels();
std::span<const Kernel> random_kernels();
std::span<const Kernel> optimizer_kernels();

constexpr long long ceil_div(long long a, long long b) { return (a + b - 1) / b; }

// Whether it starts where a pack may. NVIDIA's libraries ask for the same.
inline bool is_aligned(const Array& array) {
  return reinterpret_cast<std::uintptr_t>(array.data) % widest_load == 0;
}

// For `Kernel::host_inputs`.
constexpr std::uint8_t input_bit(int position) { return static_cast<std::uint8_t>(1 << position); }

// Adds up the parts of float32 `partials`, which are [sums, parts, columns].
void finish_sums(const Array& partials, std::span<const Array* const> sums);

// Max-pooling, and its gradient if `dy` is given, with vector loads. False, with nothing done, for
// layouts that do not allow those.
bool max_pool_in_packs(const WindowAttributes& attributes, const Array& x, const Array* dy,
                       const Array& out);

// Between arrays of one shape and any strides, converting the elements.
void copy_within(const Array& from, const Array& to);

// A launch carries this many bytes from the host in less time than a copy takes.
inline constexpr std::size_t most_carried = 128;
void carry_bytes(const char* from, char* to, std::size_t bytes);

// Sets a row-major array to zero.
void clear(const Array& array);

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
void multiply(const Array& a, const Array& b, MatmulAttributes transposed, const Array& out,
              const Finish& finish = {});

// The same for floats, but a zero of `a` leaves its term out even against a NaN or an infinity.
void multiply_no_nan(const Array& a, const Array& b, MatmulAttributes transposed, const Array& out);

// The same for one row times one matrix, with vector loads. False, with nothing done, for other
// products and for layouts that do not allow those.
bool multiply_row(const Array& row, const Array& matrix, const Array& out, const Finish& finish);

// The same in float32, with at most four axes, sizes within 32 bits, and no activation. Both
// factors have all the axes of `out`.
void multiply_small(const Array& a, const Array& b, const Array& out, const Finish& finish,
                    bool in_large_tiles);

// The same for any type and layout, and slowly. If it `mends`, it works out only the elements
// that are not finite, without the terms in which `a` is zero.
void multiply_plainly(const Array& a, const Array& b, const Array& out, bool mends = false);

// Calls `run` with the epilogue of a call, whose last inputs are its terms.
void with_finish(const KernelCall& call, FunctionRef<void(const Finish&)> run);

}  // namespace reel::detail::gpu
