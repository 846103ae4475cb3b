// Pooling and patches.
#include <algorithm>

#include "cpu/kernels.hpp"
#include "cpu/window_grid.hpp"

namespace reel::detail::host {
namespace {

// With fewer images than this, threads share each one.
constexpr int64_t few_images = 16;

// The windows of a call on images of one shape, for results with as many channels.
class WindowWalk {
 public:
  WindowWalk(const KernelCall& call, const Shape& images)
      : grid_(call.attributes.as<WindowAttributes>(), images,
              call.attributes.as<WindowAttributes>().window),
        batch_(images[0]),
        channels_(images[-1]) {}

  bool holds_each_pixel_once() const {
    return std::ranges::all_of(grid_.axes, [](const WindowAxis& axis) {
      return axis.stride == axis.window && axis.dilation == 1 &&
             axis.output * axis.stride - axis.pad_before >= axis.input;
    });
  }

  // Calls `visit(windows, start of their image, start of their results)` for all windows.
  template <class Visit>
  void in_any_order(const Visit& visit) const {
    if (batch_ >= std::min(few_images, grid_.windows())) {
      return by_images(visit);
    }
    parallel_for(grid_.windows(), grain_for(batch_ * work()),
                 [&](int64_t begin, int64_t end) { part(0, batch_, begin, end, visit); });
  }

  // The same, with each image's windows in order on one thread.
  template <class Visit>
  void by_images(const Visit& visit) const {
    parallel_for(batch_, grain_for(grid_.windows() * work()),
                 [&](int64_t begin, int64_t end) { part(begin, end, 0, grid_.windows(), visit); });
  }

  // The same, never visiting two windows at once that share a cell. Bands of windows are so tall
  // that only neighbours overlap, and the even ones go first, on any number of threads.
  template <class Visit>
  void in_bands(const Visit& visit) const {
    const WindowAxis& outer = grid_.axes[3 - grid_.rank];
    const int64_t per_row = grid_.windows() / outer.output;
    const int64_t band = per_row * std::max(ceil_div(outer.window * outer.dilation, outer.stride),
                                            grain_for(batch_ * per_row * work()));
    const int64_t bands = ceil_div(grid_.windows(), band);
    for (const int64_t parity : {0, 1}) {
      parallel_for((bands + 1 - parity) / 2, 1, [&](int64_t begin, int64_t end) {
        for (int64_t i = 2 * begin + parity; i < 2 * end + parity; i += 2) {
          part(0, batch_, i * band, std::min((i + 1) * band, grid_.windows()), visit);
        }
      });
    }
  }

 private:
  int64_t work() const { return grid_.cells() * channels_; }

  template <class Visit>
  void part(int64_t first_image, int64_t last_image, int64_t begin, int64_t end,
            const Visit& visit) const {
    grid_.for_each_tile(begin, end, ceil_div(4096, grid_.cells()), channels_,
                        [&](const Windows& windows, int64_t first) {
                          for (int64_t image = first_image; image < last_image; ++image) {
                            visit(windows, image * grid_.pixels() * channels_,
                                  (image * grid_.windows() + first) * channels_);
                          }
                        });
  }

  WindowGrid grid_;
  int64_t batch_;
  int64_t channels_;
};

// Visits the windows on the images of output 0, which start as zeros. `dy` has `spread` results for
// each window and channel.
template <class T, class Visit>
void add_over_windows(const KernelCall& call, const Array& dy, int64_t spread, const Visit& visit) {
  const Array& dx = call.out();
  if (dy.size == 0) {
    return clear(dx);
  }
  const Dense dense(dy);
  const WindowWalk walk(call, dx.shape);
  const auto add = [&](const Windows& windows, int64_t image, int64_t result) {
    visit(windows, image, dense.as<T>() + result * spread);
  };
  if (dx.shape[0] < few_images) {
    clear(dx);
    return walk.in_bands(add);
  }
  const int64_t per_image = dy.size / spread / dx.shape[0];
  walk.by_images([&](const Windows& windows, int64_t image, int64_t result) {
    // Cleared just before its first use, while it can still stay in the cache.
    if (result % per_image == 0) {
      std::fill_n(dx.as<T>() + image, dx.size / dx.shape[0], T{0});
    }
    add(windows, image, result);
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
  WindowWalk(call, call.in(0).shape)
      .in_any_order([&](const Windows& windows, int64_t image, int64_t result) {
        (loops<T>().*loop)(windows, x.as<T>() + image, call.out().as<T>() + result * spread);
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
  if (const WindowWalk walk(call, call.in(0).shape); walk.holds_each_pixel_once()) {
    const Dense dy(call.in(1));
    return walk.in_any_order([&](const Windows& windows, int64_t image, int64_t pooled) {
      loops<T>().put_at_maxima(windows, x.as<T>() + image, dy.as<T>() + pooled,
                               call.out().as<T>() + image);
    });
  }
  add_over_windows<T>(call, call.in(1), 1, [&](const Windows& windows, int64_t image, const T* dy) {
    loops<T>().add_at_maxima(windows, x.as<T>() + image, dy, call.out().as<T>() + image);
  });
}

template <class T>
void max_pool_pick(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense source(call.in(1));
  WindowWalk(call, call.in(0).shape)
      .in_any_order([&](const Windows& windows, int64_t image, int64_t pooled) {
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
    {Opcode::max_pool, by_float_type<max_pool<float>, max_pool<double>>},
    {Opcode::max_pool_grad, by_float_type<max_pool_grad<float>, max_pool_grad<double>>},
    {Opcode::max_pool_pick, by_float_type<max_pool_pick<float>, max_pool_pick<double>>},
    {Opcode::avg_pool, by_float_type<avg_pool<float>, avg_pool<double>>},
    {Opcode::avg_pool_grad, by_float_type<avg_pool_grad<float>, avg_pool_grad<double>>},
    {Opcode::patches, by_float_type<extract_patches<float>, extract_patches<double>>},
    {Opcode::patches_grad, by_float_type<patches_grad<float>, patches_grad<double>>},
};

}  // namespace

std::span<const Kernel> pooling_kernels() { return pooling_table; }

}  // namespace reel::detail::host
