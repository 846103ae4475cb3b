// Pooling and patches.
#include <algorithm>

#include "cpu/kernels.hpp"
#include "cpu/window_grid.hpp"

namespace reel::detail::host {
namespace {

// Whether a kernel writes to its windows' results, or adds to their cells, where they may overlap.
enum class Writes : bool { results, cells };

// Calls `visit(windows, start of their image, start of their results)` for all windows on images
// of shape `images`, for results with as many channels.
template <class Visit>
void for_each_window(const KernelCall& call, const Shape& images, Writes writes,
                     const Visit& visit) {
  const auto& attributes = call.attributes.as<WindowAttributes>();
  const WindowGrid grid(attributes, images, attributes.window);
  const int64_t batch = images[0];
  const int64_t channels = images[-1];
  const int64_t tile = ceil_div(4096, grid.cells());
  const auto visit_part = [&](int64_t first_image, int64_t last_image, int64_t begin, int64_t end) {
    grid.for_each_tile(begin, end, tile, channels, channels,
                       [&](const Windows& windows, int64_t first) {
                         for (int64_t image = first_image; image < last_image; ++image) {
                           visit(windows, image * grid.pixels() * channels,
                                 (image * grid.windows() + first) * channels);
                         }
                       });
  };
  constexpr int64_t few_images = 16;
  if (writes == Writes::results && batch < std::min(few_images, grid.windows())) {
    parallel_for(grid.windows(), grain_for(batch * grid.cells() * channels),
                 [&](int64_t begin, int64_t end) { visit_part(0, batch, begin, end); });
  } else {
    parallel_for(batch, grain_for(grid.windows() * grid.cells() * channels),
                 [&](int64_t begin, int64_t end) { visit_part(begin, end, 0, grid.windows()); });
  }
}

// The same over the images of output 0, which start as zeros. `dy` has `spread` results for each
// window and channel.
template <class T, class Visit>
void add_over_windows(const KernelCall& call, const Array& dy, int64_t spread, const Visit& visit) {
  const Array& dx = call.out();
  if (dy.size == 0) return clear(dx);
  const Dense dense(dy);
  const int64_t per_image = dy.size / spread / dx.shape[0];
  for_each_window(call, dx.shape, Writes::cells,
                  [&](const Windows& windows, int64_t image, int64_t result) {
                    // Cleared just before its first use, while it can still stay in the cache.
                    if (result % per_image == 0) {
                      std::fill_n(dx.as<T>() + image, dx.size / dx.shape[0], T{0});
                    }
                    visit(windows, image, dense.as<T>() + result * spread);
                  });
}

template <class T>
using WindowLoop = void (*TypedLoops<T>::*)(const Windows&, const T* from, T* to);

// Patches have a result for each cell, and pooling has one.
int64_t results_per_window(const KernelCall& call, bool per_cell) {
  return per_cell ? call.attributes.as<WindowAttributes>().window.size() : 1;
}

template <class T, WindowLoop<T> loop, bool per_cell = false>
void from_windows(const KernelCall& call) {
  const Dense x(call.in(0));
  const int64_t spread = results_per_window(call, per_cell);
  for_each_window(call, call.in(0).shape, Writes::results,
                  [&](const Windows& windows, int64_t image, int64_t result) {
                    (loops<T>().*loop)(windows, x.as<T>() + image,
                                       call.out().as<T>() + result * spread);
                  });
}

template <class T, WindowLoop<T> loop, bool per_cell = false>
void onto_windows(const KernelCall& call) {
  add_over_windows<T>(call, call.in(0), results_per_window(call, per_cell),
                      [&](const Windows& windows, int64_t image, const T* dy) {
                        (loops<T>().*loop)(windows, dy, call.out().as<T>() + image);
                      });
}

template <class T>
void max_pool_grad(const KernelCall& call) {
  const Dense x(call.in(0));
  add_over_windows<T>(call, call.in(1), 1, [&](const Windows& windows, int64_t image, const T* dy) {
    loops<T>().add_at_maxima(windows, x.as<T>() + image, dy, call.out().as<T>() + image);
  });
}

template <class T>
void max_pool_pick(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense source(call.in(1));
  for_each_window(call, call.in(0).shape, Writes::results,
                  [&](const Windows& windows, int64_t image, int64_t pooled) {
                    loops<T>().take_at_maxima(windows, x.as<T>() + image, source.as<T>() + image,
                                              call.out().as<T>() + pooled);
                  });
}

template <class T>
constexpr auto max_pool = from_windows<T, &TypedLoops<T>::max_pool>;
template <class T>
constexpr auto avg_pool = from_windows<T, &TypedLoops<T>::avg_pool>;
template <class T>
constexpr auto avg_pool_grad = onto_windows<T, &TypedLoops<T>::spread_means>;
template <class T>
constexpr auto extract_patches = from_windows<T, &TypedLoops<T>::gather_patches, true>;
template <class T>
constexpr auto patches_grad = onto_windows<T, &TypedLoops<T>::add_patches, true>;

constexpr Kernel pooling_table[] = {
    {"MaxPool", by_float_type<max_pool<float>, max_pool<double>>},
    {"MaxPoolGrad", by_float_type<max_pool_grad<float>, max_pool_grad<double>>},
    {"MaxPoolGradGrad", by_float_type<max_pool_pick<float>, max_pool_pick<double>>},
    {"AvgPool", by_float_type<avg_pool<float>, avg_pool<double>>},
    {"AvgPoolGrad", by_float_type<avg_pool_grad<float>, avg_pool_grad<double>>},
    {"ExtractImagePatches", by_float_type<extract_patches<float>, extract_patches<double>>},
    {"ExtractImagePatchesGrad", by_float_type<patches_grad<float>, patches_grad<double>>},
};

}  // namespace

std::span<const Kernel> pooling_kernels() { return pooling_table; }

}  // namespace reel::detail::host
