// Convolution and its gradients: by cuDNN, or else by plain sums.
#include "device/windows.hpp"
#include "dnn.hpp"

namespace reel::detail::gpu {
namespace {

// A thread for each element of the result. The filter is [cells, channels, groups * outputs].
template <class C>
struct PlainConvolution {
  REEL_DEVICE void operator()(Whole i) const {
    out.set(i, static_cast<C>(direction == Direction::forward          ? forward(i)
                              : direction == Direction::input_gradient ? to_input(i)
                                                                       : to_filter(i)));
  }

  REEL_DEVICE double forward(Whole i) const {
    const Whole output = i % (groups * outputs);
    double sum = 0;
    windows.for_each_cell(i / (groups * outputs), [&](Whole cell, Whole pixel) {
      for (Whole k = 0; k < channels; ++k) {
        sum += a[(pixel * groups + output / outputs) * channels + k] *
               b[(cell * channels + k) * groups * outputs + output];
      }
    });
    return sum;
  }

  REEL_DEVICE double to_input(Whole i) const {
    const Whole group = i / channels % groups;
    double sum = 0;
    windows.for_each_holder(i / (groups * channels), [&](Whole cell, Whole window) {
      for (Whole k = 0; k < outputs; ++k) {
        sum += a[(window * groups + group) * outputs + k] *
               b[((cell * channels + i % channels) * groups + group) * outputs + k];
      }
    });
    return sum;
  }

  REEL_DEVICE double to_filter(Whole i) const {
    const Whole output = i % (groups * outputs);
    const Whole row = i / (groups * outputs);
    double sum = 0;
    for (Whole window = 0; window < all_windows; ++window) {
      const Whole pixel = windows.pixel_at(window, row / channels);
      if (pixel < 0) {
        continue;
      }
      sum += a[(pixel * groups + output / outputs) * channels + row % channels] *
             b[window * groups * outputs + output];
    }
    return sum;
  }

  Direction direction;
  Windows windows;
  Whole all_windows;
  Whole groups;
  Whole channels;  // of a group, as are the outputs
  Whole outputs;
  Reals<C> a;
  Reals<C> b;
  Reals<C> out;
};

template <class C>
void convolve(const KernelCall& call, Direction direction, const WindowAttributes& attributes,
              const Finish& finish) {
  const Array& out = call.out();
  if (call.in(0).size == 0 || call.in(1).size == 0) {
    return clear(out);
  }
  const Dense a(call.in(0));
  const Dense b(call.in(1));
  const Array& x = direction == Direction::input_gradient ? out : a;
  const Array& filter = direction == Direction::filter_gradient ? out : b;
  const Array& y = direction == Direction::forward          ? out
                   : direction == Direction::input_gradient ? a
                                                            : b;
  if (!finish.is_empty() && convolve_quickly(direction, attributes, x, filter, y, finish)) {
    return;
  }
  if (!convolve_quickly(direction, attributes, x, filter, y)) {
    const Whole groups = x.shape[-1] / filter.shape[-2];
    launch_items(out.size, PlainConvolution<C>{direction,
                                               {attributes, x.shape, filter.shape},
                                               y.size / y.shape[-1],
                                               groups,
                                               filter.shape[-2],
                                               filter.shape[-1] / groups,
                                               reals_in<C>(a),
                                               reals_in<C>(b),
                                               reals_in<C>(out)});
  }
  finish.apply_to(out);
}

template <Direction direction>
void plain_convolution(const KernelCall& call) {
  (call.out().dtype == float64
       ? convolve<double>
       : convolve<float>)(call, direction, call.attributes.as<WindowAttributes>(), {});
}

// A plan makes none in float64.
void fused_convolution(const KernelCall& call) {
  const auto& fused = call.attributes.as<WithEpilogue<WindowAttributes>>();
  with_finish(call, [&](const Finish& finish) {
    convolve<float>(call, Direction::forward, fused.plain, finish);
  });
}

template <Direction direction>
constexpr Kernel convolution_kernel(Opcode opcode) {
  return {.opcode = opcode, .run = plain_convolution<direction>, .host_inputs = input_bit(2)};
}

constexpr Kernel convolution_table[] = {
    convolution_kernel<Direction::forward>(Opcode::conv),
    convolution_kernel<Direction::input_gradient>(Opcode::conv_input_grad),
    convolution_kernel<Direction::filter_gradient>(Opcode::conv_filter_grad),
    {.opcode = Opcode::fused_conv,
     .run = fused_convolution,
     .prepare = prepare_epilogue<WindowAttributes>},
};

}  // namespace

std::span<const Kernel> convolution_kernels() { return convolution_table; }

}  // namespace reel::detail::gpu
