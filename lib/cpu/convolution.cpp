// Convolution. oneDNN takes what it is good at; the rest becomes matrix products on tiles of
// patches small enough to stay in the cache.
#include <reel/runtime.hpp>

#include <algorithm>
#include <array>

#include "cpu/kernels.hpp"
#include "cpu/onednn.hpp"
#include "cpu/window_grid.hpp"

namespace reel::detail::host {
namespace {

using onednn::Direction;

Convolution convolution_of(const KernelCall& call, const Shape& x, const Shape& filter) {
  const int64_t groups = x[-1] / filter[-2];
  return {WindowGrid(call.attributes.as<WindowAttributes>(), x, filter), x[0], groups, filter[-2],
          filter[-1] / groups};
}

// Some windows of one image, for one group of channels.
template <class T>
struct Tile {
  const Windows& windows;
  int64_t x_start;  // of the image's first pixel
  int64_t y_start;  // of the first window's results
  int64_t filter_start;
  T* patches;  // working memory: a row per window
  T* workspace;
};

template <class T>
class Tiling {
 public:
  explicit Tiling(const Convolution& c)
      : depth(c.grid.cells() * c.channels), all_outputs(c.groups * c.outputs), c_(c) {}

  // Multiply-adds per window, in simple elementwise operations.
  int64_t work_per_window() const { return ceil_div(depth * all_outputs, 8); }

  // Visits the windows [begin, end) of the whole batch, numbered image by image.
  template <class Visit>
  void for_each(int64_t begin, int64_t end, const Visit& visit) const {
    const int64_t per_image = c_.grid.windows();
    while (begin < end) {
      const int64_t first = begin % per_image;
      const int64_t images = first == 0 ? std::max<int64_t>((end - begin) / per_image, 1) : 1;
      const int64_t count = std::min(per_image - first, end - begin);
      visit_images(begin / per_image, images, first, count, visit);
      begin += images * count;
    }
  }

  int64_t depth;
  int64_t all_outputs;

 private:
  // The same windows of several images, which share their lists of cells.
  template <class Visit>
  void visit_images(int64_t first_image, int64_t images, int64_t first, int64_t count,
                    const Visit& visit) const {
    constexpr int64_t patch_elements = 1 << 16;
    const int64_t most = std::clamp<int64_t>(patch_elements / depth, 24, 1024);
    const int64_t tile = ceil_div(count, ceil_div(count, most));
    const int64_t all_channels = c_.groups * c_.channels;
    const Scratch<T> patches(tile * depth);
    const Scratch<T> workspace(product_workspace);
    c_.grid.for_each_tile(
        first, first + count, tile, c_.channels, all_channels,
        [&](const Windows& windows, int64_t window) {
          for (int64_t image = first_image; image < first_image + images; ++image) {
            for (int64_t group = 0; group < c_.groups; ++group) {
              visit(Tile<T>{windows, image * c_.grid.pixels() * all_channels + group * c_.channels,
                            (image * c_.grid.windows() + window) * all_outputs + group * c_.outputs,
                            group * c_.outputs, patches.data(), workspace.data()});
            }
          }
        });
  }

  const Convolution& c_;
};

template <class T>
void forward(const Convolution& c, const T* x, const T* filter, T* y) {
  const Tiling<T> tiling(c);
  parallel_for(c.batch * c.grid.windows(), grain_for(tiling.work_per_window()),
               [&](int64_t begin, int64_t end) {
                 tiling.for_each(begin, end, [&](const Tile<T>& tile) {
                   loops<T>().gather_patches(tile.windows, x + tile.x_start, tile.patches);
                   loops<T>().product({.rows = tile.windows.count,
                                       .columns = c.outputs,
                                       .depth = tiling.depth,
                                       .a = {tile.patches, tiling.depth, 1},
                                       .b = {filter + tile.filter_start, tiling.all_outputs, 1},
                                       .c = {y + tile.y_start, tiling.all_outputs, 1}},
                                      tile.workspace);
                 });
               });
}

// An image stays on one thread, because its windows overlap.
template <class T>
void input_gradient(const Convolution& c, const T* dy, const T* filter, T* dx) {
  const Tiling<T> tiling(c);
  const int64_t windows = c.grid.windows();
  const int64_t image_size = c.grid.pixels() * c.groups * c.channels;
  parallel_for(c.batch, grain_for(windows * tiling.work_per_window()),
               [&](int64_t begin, int64_t end) {
                 std::fill(dx + begin * image_size, dx + end * image_size, T{0});
                 tiling.for_each(begin * windows, end * windows, [&](const Tile<T>& tile) {
                   loops<T>().product({.rows = tile.windows.count,
                                       .columns = tiling.depth,
                                       .depth = c.outputs,
                                       .a = {dy + tile.y_start, tiling.all_outputs, 1},
                                       .b = {filter + tile.filter_start, 1, tiling.all_outputs},
                                       .c = {tile.patches, tiling.depth, 1}},
                                      tile.workspace);
                   loops<T>().add_patches(tile.windows, tile.patches, dx + tile.x_start);
                 });
               });
}

// Each thread sums over its share of the windows, and then the shares are added.
template <class T>
void filter_gradient(const Convolution& c, const T* x, const T* dy, T* d_filter) {
  const Tiling<T> tiling(c);
  const int64_t windows = c.batch * c.grid.windows();
  const int64_t size = tiling.depth * tiling.all_outputs;
  const int64_t shares =
      std::clamp<int64_t>(windows / grain_for(tiling.work_per_window()), 1, thread_count());
  const Scratch<T> sums(shares * size);
  parallel_for(shares, 1, [&](int64_t begin, int64_t end) {
    for (int64_t share = begin; share < end; ++share) {
      T* sum = sums.data() + share * size;
      std::fill_n(sum, size, T{0});
      tiling.for_each(windows * share / shares, windows * (share + 1) / shares,
                      [&](const Tile<T>& tile) {
                        loops<T>().gather_patches(tile.windows, x + tile.x_start, tile.patches);
                        loops<T>().product({.rows = tiling.depth,
                                            .columns = c.outputs,
                                            .depth = tile.windows.count,
                                            .a = {tile.patches, 1, tiling.depth},
                                            .b = {dy + tile.y_start, tiling.all_outputs, 1},
                                            .c = {sum + tile.filter_start, tiling.all_outputs, 1},
                                            .accumulate = true},
                                           tile.workspace);
                      });
    }
  });
  loops<T>().reduction(Reduction::sum).each_column(sums.data(), shares, size, size, d_filter);
}

template <class T, Direction direction>
void convolve(const KernelCall& call) {
  const Array& out = call.out();
  if (call.in(0).size == 0 || call.in(1).size == 0) return clear(out);
  const Convolution c =
      convolution_of(call, direction == Direction::input_gradient ? out.shape : call.in(0).shape,
                     direction == Direction::filter_gradient ? out.shape : call.in(1).shape);
  const Dense a(call.in(0));
  const Dense b(call.in(1));
  if constexpr (std::is_same_v<T, float>) {
    if (onednn::convolve(direction, c, a.as<T>(), b.as<T>(), out.as<T>(), call.prepared)) return;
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
