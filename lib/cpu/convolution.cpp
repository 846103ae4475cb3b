// Convolution and its gradients, each by the method that suits its sizes.
#include <algorithm>
#include <array>
#include <numeric>

#include "cpu/direct_convolution.hpp"
#include "cpu/kernels.hpp"
#include "cpu/onednn.hpp"
#include "cpu/winograd.hpp"

namespace reel::detail::host {
namespace {

using onednn::Direction;

Convolution convolution_of(const KernelCall& call, const Shape& x, const Shape& filter) {
  const int64_t groups = x[-1] / filter[-2];
  return {WindowGrid(call.attributes.as<WindowAttributes>(), x, filter), x[0], groups, filter[-2],
          filter[-1] / groups};
}

template <class T>
void forward(const Convolution& c, const T* x, const T* filter, T* y) {
  if constexpr (std::is_same_v<T, float>) {
    if (winograd::convolve(c, x, filter, y)) {
      return;
    }
  }
  direct::convolve(c, x, filter, y);
}

template <class T>
void filter_gradient(const Convolution& c, const T* x, const T* dy, T* d_filter) {
  if constexpr (std::is_same_v<T, float>) {
    if (winograd::filter_gradient(c, x, dy, d_filter)) {
      return;
    }
  }
  direct::filter_gradient(c, x, dy, d_filter);
}

// On one axis, the inputs at `start`, `start` + stride, ... all meet the same cells of the filter.
// So their gradient is a convolution of the results' with stride 1, over those cells backwards.
struct Phase {
  Phase(const WindowAxis& forth, int64_t start) {
    const int64_t common = std::gcd(forth.stride, forth.dilation);
    const auto distance = [&](int64_t cell) {
      return start + forth.pad_before - cell * forth.dilation;
    };
    cell_step = forth.stride / common;
    last_cell = forth.window - 1;
    while (last_cell >= 0 && distance(last_cell) % forth.stride != 0) {
      --last_cell;
    }
    axis = {.input = forth.output,
            .output = ceil_div(forth.input - start, forth.stride),
            .window = last_cell < 0 ? 0 : last_cell / cell_step + 1,
            .dilation = forth.dilation / common,
            .pad_before = -distance(last_cell) / forth.stride};
  }

  int64_t cell(int64_t i) const { return last_cell - i * cell_step; }

  WindowAxis axis;
  int64_t last_cell;
  int64_t cell_step;
};

// Writes the gradient of the inputs of one phase on each axis, without gaps.
template <class T>
void gradient_of_phases(const Convolution& c, const std::array<Phase, 3>& phases, const T* dy,
                        const T* filter, T* dx) {
  const auto& [deep, high, wide] = phases;
  Convolution back{c.grid, c.batch, c.groups, c.outputs, c.channels};
  back.grid.axes = {deep.axis, high.axis, wide.axis};
  const int64_t all_channels = c.groups * c.channels;
  const int64_t cell_size = all_channels * c.outputs;
  if (back.grid.cells() == 0) {
    std::fill_n(dx, c.batch * back.grid.windows() * all_channels, T{0});
    return;
  }
  const Scratch<T> turned(back.grid.cells() * cell_size);
  parallel_for(back.grid.cells(), grain_for(cell_size), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t line = i / wide.axis.window;
      const int64_t cell = (deep.cell(line / high.axis.window) * c.grid.axes[1].window +
                            high.cell(line % high.axis.window)) *
                               c.grid.axes[2].window +
                           wide.cell(i % wide.axis.window);
      for (int64_t group = 0; group < c.groups; ++group) {
        loops<T>().transpose(filter + cell * cell_size + group * c.outputs, c.groups * c.outputs,
                             turned.data() + i * cell_size + group * c.channels, all_channels,
                             c.outputs, c.channels);
      }
    }
  });
  forward(back, dy, turned.data(), dx);
}

template <class T>
void input_gradient(const Convolution& c, const T* dy, const T* filter, T* dx) {
  const auto& [deep, high, wide] = c.grid.axes;
  const int64_t channels = c.groups * c.channels;
  const int64_t line = wide.input * channels;
  const int64_t layer = high.input * line;
  const bool strided = std::max({deep.stride, high.stride, wide.stride}) > 1;
  for (int64_t z = 0; z < std::min(deep.stride, deep.input); ++z) {
    for (int64_t y = 0; y < std::min(high.stride, high.input); ++y) {
      for (int64_t x = 0; x < std::min(wide.stride, wide.input); ++x) {
        const std::array phases{Phase(deep, z), Phase(high, y), Phase(wide, x)};
        if (!strided) {
          return gradient_of_phases(c, phases, dy, filter, dx);
        }
        const Temporary dense(dtype_of<T>,
                              Shape{c.batch, phases[0].axis.output, phases[1].axis.output,
                                    phases[2].axis.output, channels});
        gradient_of_phases(c, phases, dy, filter, dense.as<T>());
        Array spread = static_cast<const Array&>(dense);
        spread.data = dx + z * layer + y * line + x * channels;
        spread.set_strides({deep.input * layer, deep.stride * layer, high.stride * line,
                            wide.stride * channels, 1});
        copy(dense, spread);
      }
    }
  }
}

template <class T, Direction direction>
void convolve(const KernelCall& call) {
  const Array& out = call.out();
  if (call.in(0).size == 0 || call.in(1).size == 0) {
    return clear(out);
  }
  const Convolution c =
      convolution_of(call, direction == Direction::input_gradient ? out.shape : call.in(0).shape,
                     direction == Direction::filter_gradient ? out.shape : call.in(1).shape);
  const Dense a(call.in(0));
  const Dense b(call.in(1));
  if constexpr (std::is_same_v<T, float>) {
    if (onednn::convolve(direction, c, a.as<T>(), b.as<T>(), out.as<T>(), call.prepared)) {
      return;
    }
  }
  constexpr std::array by_direction = {forward<T>, input_gradient<T>, filter_gradient<T>};
  by_direction[static_cast<std::size_t>(direction)](c, a.as<T>(), b.as<T>(), out.as<T>());
}

template <Direction direction>
constexpr auto convolution_kernel =
    by_float_type<convolve<float, direction>, convolve<double, direction>>;

constexpr Kernel convolution_table[] = {
    {"Conv", convolution_kernel<Direction::forward>},
    {"ConvBackpropInput", convolution_kernel<Direction::input_gradient>},
    {"ConvBackpropFilter", convolution_kernel<Direction::filter_gradient>},
};

}  // namespace

std::span<const Kernel> convolution_kernels() { return convolution_table; }

}  // namespace reel::detail::host
