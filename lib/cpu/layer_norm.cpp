// Layer norm, and RMS norm, which is the same without the mean and the offset.
#include <algorithm>

#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

template <class T, bool is_centred>
LayerRows<T> layer_rows(const KernelCall& call, const Dense& x, const Dense& scale, int64_t begin,
                        int64_t end) {
  const int64_t columns = call.in(0).shape[-1];
  return {x.as<T>() + begin * columns,
          scale.as<T>(),
          end - begin,
          columns,
          static_cast<T>(call.attributes.as<NormAttributes>().epsilon),
          is_centred};
}

template <class T, bool is_centred>
void layer_norm(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense scale(call.in(1));
  const int64_t columns = call.in(0).shape[-1];
  T zero = -0.0;  // adding it keeps the sign of a zero
  const Dense offset(
      is_centred ? call.in(2)
                 : view_of({.data = &zero, .dtype = dtype_of<T>, .device{}, .shape{}, .strides{}},
                           {columns}, {{0}}));
  parallel_for(call.out().size / columns, grain_for(3 * columns), [&](int64_t begin, int64_t end) {
    loops<T>().layer_norm(layer_rows<T, is_centred>(call, x, scale, begin, end), offset.as<T>(),
                          call.out().as<T>() + begin * columns);
  });
}

// The parameters' gradients are summed over blocks of rows, so they are accurate and the same for
// any number of threads.
template <class T, bool is_centred>
void layer_norm_grad(const KernelCall& call) {
  constexpr int64_t block = 64;
  const Dense x(call.in(0));
  const Dense dy(call.in(1));
  const Dense scale(call.in(2));
  const int64_t columns = call.in(0).shape[-1];
  const int64_t rows = call.in(0).size / columns;
  const int64_t blocks = ceil_div(rows, block);
  const Scratch<T> d_scale(blocks * columns);
  const Scratch<T> d_offset(blocks * columns);
  parallel_for(blocks, grain_for(6 * block * columns), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t start = i * block * columns;
      std::fill_n(&d_scale[i * columns], columns, T{0});
      std::fill_n(&d_offset[i * columns], columns, T{0});
      loops<T>().layer_norm_grad(
          layer_rows<T, is_centred>(call, x, scale, i * block, std::min((i + 1) * block, rows)),
          dy.as<T>() + start, call.out().as<T>() + start, &d_scale[i * columns],
          &d_offset[i * columns]);
    }
  });
  sum_rows(dtype_of<T>, d_scale.data(), blocks, columns, call.out(1).data);
  if (is_centred) sum_rows(dtype_of<T>, d_offset.data(), blocks, columns, call.out(2).data);
}

constexpr Kernel layer_norm_table[] = {
    {Opcode::layer_norm, by_float_type<layer_norm<float, true>, layer_norm<double, true>>},
    {Opcode::layer_norm_grad,
     by_float_type<layer_norm_grad<float, true>, layer_norm_grad<double, true>>},
    {Opcode::rms_norm, by_float_type<layer_norm<float, false>, layer_norm<double, false>>},
    {Opcode::rms_norm_grad,
     by_float_type<layer_norm_grad<float, false>, layer_norm_grad<double, false>>},
};

}  // namespace

std::span<const Kernel> layer_norm_kernels() { return layer_norm_table; }

}  // namespace reel::detail::host
