#include <algorithm>

#include "cpu/kernels.hpp"
#include "cpu/window_grid.hpp"

namespace reel::detail::host {
namespace {

// Calls `visit(windows, start of their image, start of their results)` for all windows on input 0.
// An image stays on one thread, because its windows may overlap.
template <class Visit>
void for_each_window(const KernelCall& call, const Visit& visit) {
  const Array& x = call.in(0);
  const auto& attributes = call.attributes.as<WindowAttributes>();
  const WindowGrid grid(attributes, x.shape, attributes.window);
  const int64_t channels = x.shape[-1];
  const int64_t tile = ceil_div(4096, grid.cells());
  parallel_for(x.shape[0], grain_for(grid.windows() * grid.cells() * channels),
               [&](int64_t begin, int64_t end) {
                 grid.for_each_tile(0, grid.windows(), tile, channels, channels,
                                    [&](const Windows& windows, int64_t first) {
                                      for (int64_t image = begin; image < end; ++image) {
                                        visit(windows, image * grid.pixels() * channels,
                                              (image * grid.windows() + first) * channels);
                                      }
                                    });
               });
}

template <class T>
void max_pool(const KernelCall& call) {
  const Dense x(call.in(0));
  for_each_window(call, [&](const Windows& windows, int64_t image, int64_t pooled) {
    loops<T>().max_pool(windows, x.as<T>() + image, call.out().as<T>() + pooled);
  });
}

template <class T>
void max_pool_grad(const KernelCall& call) {
  const Array& dx = call.out();
  if (call.in(1).size == 0) return clear(dx);
  const Dense x(call.in(0));
  const Dense dy(call.in(1));
  const int64_t per_image = call.in(1).size / dx.shape[0];
  for_each_window(call, [&](const Windows& windows, int64_t image, int64_t pooled) {
    // Cleared just before its first use, while it can still stay in the cache.
    if (pooled % per_image == 0) std::fill_n(dx.as<T>() + image, dx.size / dx.shape[0], T{0});
    loops<T>().add_at_maxima(windows, x.as<T>() + image, dy.as<T>() + pooled, dx.as<T>() + image);
  });
}

template <class T>
void max_pool_pick(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense source(call.in(1));
  for_each_window(call, [&](const Windows& windows, int64_t image, int64_t pooled) {
    loops<T>().take_at_maxima(windows, x.as<T>() + image, source.as<T>() + image,
                              call.out().as<T>() + pooled);
  });
}

constexpr Kernel pooling_table[] = {
    {"MaxPool", by_float_type<max_pool<float>, max_pool<double>>},
    {"MaxPoolGrad", by_float_type<max_pool_grad<float>, max_pool_grad<double>>},
    {"MaxPoolGradGrad", by_float_type<max_pool_pick<float>, max_pool_pick<double>>},
};

}  // namespace

std::span<const Kernel> pooling_kernels() { return pooling_table; }

}  // namespace reel::detail::host
