#include "cpu/direct_convolution.hpp"

#include <reel/runtime.hpp>

#include <algorithm>
#include <array>

#include "cpu/kernels.hpp"
#include "cpu/product.hpp"

namespace reel::detail::host::direct {
namespace {

// A box of positions on the batch axis and the three spatial ones.
using Box = std::array<int64_t, 4>;

int64_t volume(const Box& box) { return box[0] * box[1] * box[2] * box[3]; }

// The offset of each position of a box, in row-major order.
class Offsets {
 public:
  Offsets(const Box& extents, const Box& steps) : count_(volume(extents)), offsets_(count_) {
    int64_t* next = offsets_.data();
    for (int64_t n = 0; n < extents[0]; ++n) {
      for (int64_t z = 0; z < extents[1]; ++z) {
        for (int64_t y = 0; y < extents[2]; ++y) {
          const int64_t line = n * steps[0] + z * steps[1] + y * steps[2];
          for (int64_t x = 0; x < extents[3]; ++x) {
            *next++ = line + x * steps[3];
          }
        }
      }
    }
  }

  std::span<const int64_t> all() const { return {offsets_.data(), offsets_.data() + count_}; }

 private:
  int64_t count_;
  Scratch<int64_t> offsets_;
};

// Windows that are consecutive in the result: some whole images, or a band of one.
struct Piece {
  Box first;
  Box extents;
  int64_t number;  // of its first window
};

// Cuts the windows of a batch into pieces that stay in the cache.
class Pieces {
 public:
  explicit Pieces(const Convolution& c) : c_(c), outer_(4 - c.grid.rank) {
    const auto& [deep, high, wide] = c.grid.axes;
    all_ = piece_ = {c.batch, deep.output, high.output, wide.output};
    constexpr int64_t cached_elements = 1 << 15;
    constexpr int64_t fewest_windows = 48;  // below this, the filter's loads show
    const auto fresh = [](const WindowAxis& axis) { return std::min(axis.stride, axis.input); };
    const int64_t per_window =
        c.groups * std::max(c.outputs, c.channels * fresh(deep) * fresh(high) * fresh(wide));
    const int64_t all_windows = c.batch * c.grid.windows();
    const int64_t windows = std::min(std::max(cached_elements / per_window, fewest_windows),
                                     ceil_div(all_windows, thread_count()));
    // Pieces of a few images would share out unevenly, so only small ones are joined.
    piece_[0] = std::max<int64_t>(std::min(windows, 4 * fewest_windows) / c.grid.windows(), 1);
    bands_ = std::min(ceil_div(c.grid.windows(), windows), all_[outer_]);
  }

  int64_t count() const { return ceil_div(all_[0], piece_[0]) * bands_; }

  Piece operator[](int64_t index) const {
    Piece piece{{index / bands_ * piece_[0]}, piece_, 0};
    piece.extents[0] = std::min(piece_[0], all_[0] - piece.first[0]);
    const int64_t band = index % bands_;
    piece.first[outer_] = all_[outer_] * band / bands_;
    piece.extents[outer_] = all_[outer_] * (band + 1) / bands_ - piece.first[outer_];
    for (int axis = 0; axis < 4; ++axis) {
      piece.number = piece.number * all_[axis] + piece.first[axis];
    }
    return piece;
  }

  int64_t shares() const {
    return std::min(count(), shares_for(volume(all_) * c_.grid.cells() * c_.groups * c_.channels *
                                        round_up(c_.outputs, 16) / products_per_operation));
  }

 private:
  const Convolution& c_;
  int outer_;  // the axis along which an image is cut
  Box all_;
  Box piece_;
  int64_t bands_;
};

// The pixels under a piece's windows: where they lie, or a copy with the padding written out.
template <class T>
class Region {
 public:
  Region(const Convolution& c, const Piece& piece, const T* images)
      : c_(c), bounds_(c, piece), copy_(bounds_.padded ? volume(bounds_.extents) * channels() : 0) {
    const Box source = strides_of(bounds_.whole);
    strides_ = bounds_.padded ? strides_of(bounds_.extents) : source;
    const Box& first = bounds_.first;
    const Box& extents = bounds_.extents;
    if (!bounds_.padded) {
      data_ = images + (first[0] * source[0] + first[1] * source[1] + first[2] * source[2] +
                        first[3] * source[3]);
      return;
    }
    data_ = copy_.data();
    T* line = copy_.data();
    for (int64_t n = first[0]; n < first[0] + extents[0]; ++n) {
      for (int64_t layer = 0; layer < extents[1]; ++layer) {
        for (int64_t row = 0; row < extents[2]; ++row, line += strides_[2]) {
          const int64_t z = pixel(1, layer);
          const int64_t y = pixel(2, row);
          if (z >= 0 && z < bounds_.whole[1] && y >= 0 && y < bounds_.whole[2]) {
            copy_line(images + n * source[0] + z * source[1] + y * source[2], line);
          } else {
            std::fill_n(line, strides_[2], T{0});
          }
        }
      }
    }
  }

  const T* data() const { return data_; }

  // From one window to the next, and from one cell of a window to the next, along each axis.
  Box window_steps() const {
    return steps_by(
        [](const WindowAxis& axis, bool listed) { return listed ? axis.window : axis.stride; });
  }
  Box cell_steps() const {
    return steps_by([](const WindowAxis& axis, bool listed) { return listed ? 1 : axis.dilation; });
  }

 private:
  struct Bounds {
    Bounds(const Convolution& c, const Piece& piece)
        : first(piece.first), extents(piece.extents), whole{c.batch} {
      for (int i = 1; i < 4; ++i) {
        const WindowAxis& axis = c.grid.axes[i - 1];
        first[i] = first[i] * axis.stride - axis.pad_before;
        extents[i] = (extents[i] - 1) * axis.stride + (axis.window - 1) * axis.dilation + 1;
        whole[i] = axis.input;
        padded |= first[i] < 0 || first[i] + extents[i] > whole[i];
      }
      for (int i = 1; padded && i < 4; ++i) {
        const int64_t cells = piece.extents[i] * c.grid.axes[i - 1].window;
        listed[i] = 2 * cells <= extents[i] || (i < 3 && cells < extents[i]);
        if (listed[i]) {
          extents[i] = cells;
        }
      }
    }

    Box first;
    Box extents;
    Box whole;
    bool padded = false;
    // On these axes most pixels lie between cells, so the copy lists the cells window by window.
    std::array<bool, 4> listed{};
  };

  // The position in the image of one in the copy.
  int64_t pixel(int i, int64_t at) const {
    const WindowAxis& axis = c_.grid.axes[i - 1];
    return bounds_.first[i] +
           (bounds_.listed[i] ? at / axis.window * axis.stride + at % axis.window * axis.dilation
                              : at);
  }

  void copy_line(const T* from, T* to) const {
    const int64_t length = bounds_.listed[3] ? 1 : bounds_.extents[3];
    for (int64_t at = 0; at < bounds_.extents[3]; at += length, to += length * channels()) {
      const int64_t first = pixel(3, at);
      const int64_t before = std::clamp<int64_t>(-first, 0, length);
      const int64_t inside = std::clamp<int64_t>(bounds_.whole[3] - first, before, length) - before;
      std::fill_n(to, (inside == 0 ? length : before) * channels(), T{0});
      if (inside == 0) {
        continue;
      }
      loops<T>().copy_rows(from + (first + before) * channels(), 0, to + before * channels(), 0, 1,
                           inside * channels(), (length - before) * channels());
    }
  }

  int64_t channels() const { return c_.groups * c_.channels; }

  Box strides_of(const Box& extents) const {
    const int64_t line = extents[3] * channels();
    return {extents[1] * extents[2] * line, extents[2] * line, line, channels()};
  }

  template <class Pixels>
  Box steps_by(Pixels pixels) const {
    Box steps = strides_;
    for (int i = 1; i < 4; ++i) {
      steps[i] *= pixels(c_.grid.axes[i - 1], bounds_.listed[i]);
    }
    return steps;
  }

  const Convolution& c_;
  Bounds bounds_;
  Scratch<T> copy_;
  Box strides_;
  const T* data_;
};

struct FilterPanels {
  int64_t groups;
  bool operator==(const FilterPanels&) const = default;
};

}  // namespace

template <class T>
void convolve(const Convolution& c, const T* x, const Filter<T>& filter, T* y,
              const Epilogue::Call* epilogue) {
  const auto& [deep, high, wide] = c.grid.axes;
  const int64_t depth = c.grid.cells() * c.channels;
  const int64_t all_outputs = c.groups * c.outputs;
  // The cells of a window's line are one run if nothing lies between them.
  const bool joined = c.groups == 1 && wide.dilation == 1;
  const Box runs{1, deep.window, high.window, joined ? 1 : wide.window};
  const int64_t run_length = depth / volume(runs);

  const PanelLayout<T> layout(depth, c.outputs);
  const Packed<T> packed(filter, FilterPanels{c.groups}, c.groups * layout.size(), [&](T* panels) {
    const T* dense = filter.dense();
    parallel_for(depth, grain_for(all_outputs), [&](int64_t begin, int64_t end) {
      for (int64_t group = 0; group < c.groups; ++group) {
        layout.pack({dense + group * c.outputs, all_outputs, 1}, begin, end,
                    panels + group * layout.size());
      }
    });
  });

  const Pieces pieces(c);
  parallel_for(
      pieces.count(), pieces.shares() > 1 ? 1 : pieces.count(), [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          const Piece piece = pieces[index];
          const Region<T> region(c, piece, x);
          const Offsets windows(piece.extents, region.window_steps());
          const Offsets cells(runs, region.cell_steps());
          for (int64_t group = 0; group < c.groups; ++group) {
            multiply_in_blocks<T>(
                {.a = {region.data() + group * c.channels, windows.all(), cells.all(), run_length,
                       1},
                 .b = layout.in(packed.data() + group * layout.size()),
                 .c = {y + piece.number * all_outputs + group * c.outputs, all_outputs, 1}});
          }
          if (epilogue != nullptr) {
            epilogue->run(y + piece.number * all_outputs, volume(piece.extents), all_outputs);
          }
        }
      });
}

// The rows of the left side are the filter's, and its runs are lines of windows. Each thread sums
// over its share of the pieces, and then the shares are added.
template <class T>
void filter_gradient(const Convolution& c, const T* x, const T* dy, T* d_filter) {
  const auto& [deep, high, wide] = c.grid.axes;
  const Box filter_rows{deep.window, high.window, wide.window, c.channels};
  const int64_t all_outputs = c.groups * c.outputs;
  const int64_t size = volume(filter_rows) * all_outputs;
  const Pieces pieces(c);
  const int64_t shares =
      spare_shares(pieces.shares(), std::min(pieces.count(), c.batch * c.grid.windows() / 1024));
  const Scratch<T> sums(shares == 1 ? 0 : shares * size);
  for_each_share(pieces.count(), shares, [&](int64_t share, int64_t begin, int64_t end) {
    const Matrix<T> sum{shares == 1 ? d_filter : sums.data() + share * size, all_outputs, 1};
    for (int64_t index = begin; index < end; ++index) {
      const Piece piece = pieces[index];
      const Region<T> region(c, piece, x);
      const Box steps = region.cell_steps();
      const Offsets cells(filter_rows, {steps[1], steps[2], steps[3], 1});
      const Offsets lines({piece.extents[0], piece.extents[1], piece.extents[2], 1},
                          region.window_steps());
      for (int64_t group = 0; group < c.groups; ++group) {
        const RightSide<T> b({dy + piece.number * all_outputs + group * c.outputs, all_outputs, 1},
                             volume(piece.extents), c.outputs, volume(filter_rows));

        multiply_in_blocks<T>({.a = {region.data() + group * c.channels, cells.all(), lines.all(),
                                     piece.extents[3], region.window_steps()[3]},
                               .b = b.panels(),
                               .c = sum.from(0, group * c.outputs),
                               .accumulate = index != begin});
      }
    }
  });
  if (shares > 1) {
    sum_rows(dtype_of<T>, sums.data(), shares, size, d_filter);
  }
}

template void convolve(const Convolution&, const float*, const Filter<float>&, float*,
                       const Epilogue::Call*);
template void convolve(const Convolution&, const double*, const Filter<double>&, double*,
                       const Epilogue::Call*);
template void filter_gradient(const Convolution&, const float*, const float*, float*);
template void filter_gradient(const Convolution&, const double*, const double*, double*);

}  // namespace reel::detail::host::direct
