#include <algorithm>

#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

// `step` is 2 for pairs that lie side by side, and then `gap` is 1.
template <int step, class T>
void turn_pairs(const T* x, const T* cosines, const T* sines, int64_t pairs, int64_t gap, T* y) {
#pragma omp simd
  for (int64_t i = 0; i < pairs; ++i) {
    const T a = x[i * step];
    const T b = x[i * step + gap];
    y[i * step] = a * cosines[i] - b * sines[i];
    y[i * step + gap] = b * cosines[i] + a * sines[i];
  }
}

// Queries and keys are views of a projection, so their rows are read where they lie.
template <class T>
void rotary(const KernelCall& call) {
  const auto with_dense_rows = [](const Array& given, std::optional<Temporary>& copy) {
    return given.strides.back() == 1 ? given : Array(copy.emplace(given.dtype, given));
  };
  std::array<std::optional<Temporary>, 3> copies;
  std::array<Array, 3> in;
  const Shape& shape = call.out().shape;
  for (std::size_t i = 0; i < in.size(); ++i) {
    in[i] = with_dense_rows(call.in(i), copies[i]);
    in[i].strides = broadcast_strides(in[i], shape);
  }
  const int64_t depth = shape[-1];
  const int64_t pairs = call.in(1).shape[-1];
  const bool interleaved = call.attributes.as<RotaryAttributes>().interleaved;
  parallel_for(call.out().size / depth, grain_for(2 * depth), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      std::array<const T*, 3> at{in[0].as<T>(), in[1].as<T>(), in[2].as<T>()};
      int64_t rest = row;
      for (int axis = shape.rank() - 2; axis >= 0; rest /= shape[axis--]) {
        for (std::size_t i = 0; i < in.size(); ++i) {
          at[i] += rest % shape[axis] * in[i].strides[axis];
        }
      }
      T* y = call.out().as<T>() + row * depth;
      interleaved ? turn_pairs<2>(at[0], at[1], at[2], pairs, 1, y)
                  : turn_pairs<1>(at[0], at[1], at[2], pairs, pairs, y);
      std::copy(at[0] + 2 * pairs, at[0] + depth, y + 2 * pairs);
    }
  });
}

constexpr Kernel rotary_table[] = {{Opcode::rotary, by_float_type<rotary<float>, rotary<double>>}};

}  // namespace

std::span<const Kernel> rotary_kernels() { return rotary_table; }

}  // namespace reel::detail::host
