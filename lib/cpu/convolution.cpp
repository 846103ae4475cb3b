// Convolution and its gradients, each by the method that suits its sizes.
#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "cpu/direct_convolution.hpp"
#include "cpu/kernels.hpp"
#include "cpu/onednn.hpp"
#include "cpu/winograd.hpp"

namespace reel::detail::host {
namespace {

// A call of one of the primitives, with its method.
struct PreparedConvolution {
  PreparedConvolution(const KernelCall& site, Direction direction, const WindowAttributes& windows)
      : PreparedConvolution(
            direction, windows, site.out().dtype,
            direction == Direction::input_gradient ? site.out().shape : site.in(0).shape,
            direction == Direction::filter_gradient ? site.out().shape : site.in(1).shape) {}

  PreparedConvolution(Direction direction, const WindowAttributes& windows, DType dtype,
                      const Shape& x, const Shape& filter)
      : sizes{WindowGrid(windows, x, filter), x[0], x[-1] / filter[-2], filter[-2],
              filter[-1] / (x[-1] / filter[-2])},
        method(method_for(direction, sizes, computed_as(dtype))) {}

  Convolution sizes;
  ConvolutionMethod method;
};

// Here and below, the direct method takes over where another gives up.
template <class T>
void forward(const Convolution& c, ConvolutionMethod method, const T* x, const Filter<T>& filter,
             T* y, const Epilogue::Call* epilogue) {
  if constexpr (std::is_same_v<T, float>) {
    if (method == ConvolutionMethod::winograd && winograd::convolve(c, x, filter, y, epilogue)) {
      return;
    }
    if (method == ConvolutionMethod::onednn &&
        onednn::convolve(Direction::forward, c, x, filter, y)) {
      return epilogue != nullptr ? epilogue->run_on_all() : void();
    }
  }
  direct::convolve(c, x, filter, y, epilogue);
}

template <class T>
void filter_gradient(const Convolution& c, ConvolutionMethod method, const T* x, const T* dy,
                     T* d_filter) {
  if constexpr (std::is_same_v<T, float>) {
    if (method == ConvolutionMethod::winograd && winograd::filter_gradient(c, x, dy, d_filter)) {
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
  const Scratch<T> transposed(back.grid.cells() * cell_size);
  parallel_for(back.grid.cells(), grain_for(cell_size), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t line = i / wide.axis.window;
      const int64_t cell = (deep.cell(line / high.axis.window) * c.grid.axes[1].window +
                            high.cell(line % high.axis.window)) *
                               c.grid.axes[2].window +
                           wide.cell(i % wide.axis.window);
      for (int64_t group = 0; group < c.groups; ++group) {
        loops<T>().transpose(filter + cell * cell_size + group * c.outputs, c.groups * c.outputs,
                             transposed.data() + i * cell_size + group * c.channels, all_channels,
                             c.outputs, c.channels);
      }
    }
  });
  forward(back, own_method_for(back, dtype_of<T>), dy, Filter<T>(transposed.data()), dx, nullptr);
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
  // An eager call chooses afresh, which costs less than finding the choice would.
  std::optional<PreparedConvolution> fresh;
  const auto& [c, method] =
      call.prepared != nullptr
          ? *static_cast<const PreparedConvolution*>(call.prepared)
          : fresh.emplace(call, direction, call.attributes.as<WindowAttributes>());
  const Dense a(call.in(0));
  const Filter<T> b({call.weights, &call.in(1)});
  if (direction == Direction::forward) {
    return forward(c, method, a.as<T>(), b, out.as<T>(), nullptr);
  }
  if constexpr (std::is_same_v<T, float>) {
    if (method == ConvolutionMethod::onednn &&
        onednn::convolve(direction, c, a.as<T>(), b, out.as<T>())) {
      return;
    }
  }
  direction == Direction::input_gradient
      ? input_gradient(c, a.as<T>(), b.dense(), out.as<T>())
      : filter_gradient(c, method, a.as<T>(), b.dense(), out.as<T>());
}

template <Direction direction>
constexpr Kernel convolution_kernel(Opcode opcode) {
  return {.opcode = opcode,
          .run = by_float_type<convolve<float, direction>, convolve<double, direction>>,
          .prepare = [](const KernelCall& site) -> std::shared_ptr<const void> {
            return site.in(0).size == 0 || site.in(1).size == 0
                       ? nullptr
                       : std::make_shared<const PreparedConvolution>(
                             site, direction, site.attributes.as<WindowAttributes>());
          },
          .packed_input = direction == Direction::filter_gradient ? -1 : 1};
}

// In float32 only.
struct FusedConvolution {
  using Given = WithEpilogue<WindowAttributes>;

  explicit FusedConvolution(const KernelCall& site)
      : plain(site, Direction::forward, site.attributes.as<Given>().plain),
        epilogue(site, site.attributes.as<Given>().epilogue, false) {}

  static void run(const KernelCall& call) {
    const auto& own = *static_cast<const FusedConvolution*>(call.prepared);
    const Epilogue::Call bound(own.epilogue, call);
    forward(own.plain.sizes, own.plain.method, Dense(call.in(0)).as<float>(),
            Filter<float>({call.weights, &call.in(1)}), bound.result().as<float>(), &bound);
  }

  PreparedConvolution plain;
  Epilogue epilogue;
};

constexpr Kernel convolution_table[] = {
    convolution_kernel<Direction::forward>(Opcode::conv),
    convolution_kernel<Direction::input_gradient>(Opcode::conv_input_grad),
    convolution_kernel<Direction::filter_gradient>(Opcode::conv_filter_grad),
    {.opcode = Opcode::fused_conv,
     .run = FusedConvolution::run,
     .prepare = prepare_as<FusedConvolution>,
     .packed_input = 1},
};

}  // namespace

std::span<const Kernel> convolution_kernels() { return convolution_table; }

}  // namespace reel::detail::host
