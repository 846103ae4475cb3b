// Pooling and patches. A gradient gathers from the windows that hold a pixel, so it needs no
// atomics.
#include "device/windows.hpp"

namespace reel::detail::gpu {
namespace {

enum class Pooling : std::uint8_t { max, max_grad, at_max, mean, mean_grad, patches, patches_grad };

template <class C, Pooling pooling>
struct OverWindows {
  REEL_DEVICE void operator()(Whole i) const { out.set(i, result(i / channels, i % channels)); }

  // `place` is a window, a pixel for a gradient, or a cell of a window for patches.
  REEL_DEVICE C result(Whole place, Whole channel) const {
    const auto at = [&](Reals<C> array, Whole row) { return array[row * channels + channel]; };
    if constexpr (pooling == Pooling::max || pooling == Pooling::at_max) {
      const Whole pixel = first_largest(place, channel);
      return pixel >= 0 ? at(last, pixel) : pooling == Pooling::max ? -INFINITY : 0;
    } else if constexpr (pooling == Pooling::patches) {
      const Whole pixel = windows.pixel_at(place / windows.cells, place % windows.cells);
      return pixel >= 0 ? at(first, pixel) : 0;
    } else if constexpr (pooling == Pooling::mean) {
      double sum = 0;  // a window may be a whole image
      windows.for_each_cell(place, [&](Whole, Whole pixel) { sum += at(first, pixel); });
      return static_cast<C>(sum) / cells_inside(place);
    } else {
      C sum = 0;
      windows.for_each_holder(place, [&](Whole cell, Whole window) {
        if (pooling == Pooling::patches_grad) {
          sum += at(first, window * windows.cells + cell);
        }
        if (pooling == Pooling::mean_grad) {
          sum += at(first, window) / cells_inside(window);
        }
        if (pooling == Pooling::max_grad && first_largest(window, channel) == place) {
          sum += at(last, window);
        }
      });
      return sum;
    }
  }

  // Or the first NaN; -1 if the window is all padding.
  REEL_DEVICE Whole first_largest(Whole window, Whole channel) const {
    Whole found = -1;
    C largest = 0;
    windows.for_each_cell(window, [&](Whole, Whole pixel) {
      const C value = first[pixel * channels + channel];
      if (found >= 0 && (is_nan(largest) || value <= largest)) {
        return;
      }
      found = pixel;
      largest = value;
    });
    return found;
  }

  REEL_DEVICE C cells_inside(Whole window) const {
    Whole product = 1;
    for (int k = 2; k >= 0; window /= windows.axes[k--].output) {
      const WindowAxis& axis = windows.axes[k];
      Whole count = 0;
      for (Whole cell = 0; cell < axis.window; ++cell) {
        count += Windows::across<true>(axis, window % axis.output, cell) >= 0 ? 1 : 0;
      }
      product *= count;
    }
    return static_cast<C>(product);
  }

  Windows windows;
  Whole channels;
  Reals<C> first;
  Reals<C> last;  // input 1 where that holds elements, or else input 0 again
  Reals<C> out;
};

template <class C, Pooling pooling>
void over_windows(const KernelCall& call) {
  const Dense first(call.in(0));
  const Dense last(pooling == Pooling::max_grad || pooling == Pooling::at_max ? call.in(1) : first);
  const Shape& images = pooling == Pooling::mean_grad || pooling == Pooling::patches_grad
                            ? call.out().shape
                            : first.shape;
  const auto& attributes = call.attributes.as<WindowAttributes>();
  if ((pooling == Pooling::max || pooling == Pooling::max_grad) &&
      max_pool_in_packs(attributes, first, pooling == Pooling::max ? nullptr : &last, call.out())) {
    return;
  }
  launch_items(call.out().size, OverWindows<C, pooling>{{attributes, images, attributes.window},
                                                        images[-1],
                                                        reals_in<C>(first),
                                                        reals_in<C>(last),
                                                        reals_in<C>(call.out())});
}

template <Pooling pooling>
constexpr Kernel pooling_kernel(Opcode opcode, std::uint8_t host_inputs = 0) {
  return {.opcode = opcode,
          .run = by_real_type<over_windows<float, pooling>, over_windows<double, pooling>>,
          .host_inputs = host_inputs};
}

constexpr Kernel pooling_table[] = {
    pooling_kernel<Pooling::max>(Opcode::max_pool),
    pooling_kernel<Pooling::max_grad>(Opcode::max_pool_grad),
    pooling_kernel<Pooling::at_max>(Opcode::max_pool_pick),
    pooling_kernel<Pooling::mean>(Opcode::avg_pool),
    pooling_kernel<Pooling::mean_grad>(Opcode::avg_pool_grad, input_bit(1)),
    pooling_kernel<Pooling::patches>(Opcode::patches),
    pooling_kernel<Pooling::patches_grad>(Opcode::patches_grad, input_bit(1)),
};

}  // namespace

std::span<const Kernel> pooling_kernels() { return pooling_table; }

}  // namespace reel::detail::gpu
