// Max-pooling with eight channels to a thread, which share the work of finding the windows.
#include "device/windows.hpp"

namespace reel::detail::gpu {
namespace {

constexpr int pooled_channels = 8;

// For each channel, the number of a cell in its window.
struct alignas(pooled_channels) Winners {
  static constexpr int none = 255;

  unsigned char cells[pooled_channels];
};

// The first of a window's largest values, or its first NaN: either that, or where it is.
template <Type type>
struct FindMaxima {
  using Pixel = Pack<type, pooled_channels>;

  REEL_DEVICE void operator()(Whole i) const {
    const Whole window = i / packs;
    const Whole pack = i - window * packs;
    auto largest = lanes_of<pooled_channels>([](int) { return -infinity(); });
    auto cells = lanes_of<pooled_channels>([](int) { return Winners::none; });
    windows.for_each_cell(window, [&](Whole cell, Whole pixel) {
      const auto values = Pixel::at(x, (pixel * packs + pack) * pooled_channels).unpacked();
      REEL_UNROLL
      for (int j = 0; j < pooled_channels; ++j) {
        const bool stays =
            cells[j] != Winners::none && (is_nan(largest[j]) || values[j] <= largest[j]);
        largest[j] = stays ? largest[j] : values[j];
        cells[j] = stays ? cells[j] : static_cast<int>(cell);
      }
    });
    if (winners == nullptr) {
      return Pixel::store(y, i * pooled_channels, largest);
    }
    Winners found;
    REEL_UNROLL
    for (int j = 0; j < pooled_channels; ++j) {
      found.cells[j] = static_cast<unsigned char>(cells[j]);
    }
    winners[i] = found;
  }

  Windows windows;
  Whole packs;  // in a pixel
  const void* x;
  void* y;
  Winners* winners;
};

// Each pixel gathers from the windows that it won, so it needs no atomics.
template <Type type>
struct RewardWinners {
  using Pixel = Pack<type, pooled_channels>;

  REEL_DEVICE void operator()(Whole i) const {
    const Whole pixel = i / packs;
    const Whole pack = i - pixel * packs;
    Lanes<float, pooled_channels> sums{};
    windows.for_each_holder(pixel, [&](Whole cell, Whole window) {
      const Winners won = winners[window * packs + pack];
      const auto given = Pixel::at(dy, (window * packs + pack) * pooled_channels).unpacked();
      sums = lanes_of<pooled_channels>([&](int j) {
        return won.cells[j] == static_cast<int>(cell) ? sums[j] + given[j] : sums[j];
      });
    });
    Pixel::store(dx, i * pooled_channels, sums);
  }

  Windows windows;
  Whole packs;
  const Winners* winners;
  const void* dy;
  void* dx;
};

}  // namespace

bool max_pool_in_packs(const WindowAttributes& attributes, const Array& x, const Array* dy,
                       const Array& out) {
  const Windows windows(attributes, x.shape, attributes.window);
  if (x.dtype == float64 || x.shape[-1] % pooled_channels != 0 || windows.cells >= Winners::none ||
      !is_aligned(x) || !is_aligned(out) || (dy != nullptr && !is_aligned(*dy))) {
    return false;
  }
  const Whole packs = x.shape[-1] / pooled_channels;
  with_float_type(x.dtype, [&]<Type type>() {
    if (dy == nullptr) {
      return launch_items(out.size / pooled_channels,
                          FindMaxima<type>{windows, packs, x.data, out.data, nullptr});
    }
    const Temporary memory = room_for<Winners>(dy->size / pooled_channels);
    auto* winners = typed<Winners>(memory);
    launch_items(dy->size / pooled_channels,
                 FindMaxima<type>{windows, packs, x.data, nullptr, winners});
    launch_items(out.size / pooled_channels,
                 RewardWinners<type>{windows, packs, winners, dy->data, out.data});
  });
  return true;
}

}  // namespace reel::detail::gpu
