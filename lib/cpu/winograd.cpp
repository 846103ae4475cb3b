// Each of the 36 points of a transformed tile has a plane: a matrix with a row for each tile of a
// block, and a column for each channel. The planes are multiplied one by one.
#include "cpu/winograd.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "cpu/direct_convolution.hpp"
#include "cpu/kernels.hpp"
#include "cpu/product.hpp"

namespace reel::detail::host::winograd {
namespace {

// The tiles of results of a batch, numbered in row-major order.
class Tiles {
 public:
  explicit Tiles(const Convolution& c)
      : c_(c),
        high_(c.grid.axes[1]),
        wide_(c.grid.axes[2]),
        down_(ceil_div(high_.output, tile_side)),
        along_(ceil_div(wide_.output, tile_side)) {}

  int64_t count() const { return c_.batch * down_ * along_; }

  int64_t shares() const {
    return std::min(
        count(), shares_for(count() * points * c_.channels * c_.outputs / products_per_operation));
  }

  // Both list `count` tiles from `first` on.
  std::span<const Square> inputs(const float* x, int64_t first, int64_t count, Square* list) const {
    return squares(
        {x, high_.input, wide_.input, c_.channels, high_.pad_before, wide_.pad_before, 6}, first,
        {list, list + count});
  }
  std::span<const Square> results(const float* y, int64_t first, int64_t count,
                                  Square* list) const {
    return squares({y, high_.output, wide_.output, c_.outputs, 0, 0, tile_side}, first,
                   {list, list + count});
  }

 private:
  struct Images {
    const float* data;
    int64_t height;
    int64_t width;
    int64_t channels;
    int64_t pad_above;
    int64_t pad_left;
    int64_t side;
  };

  std::span<const Square> squares(const Images& images, int64_t first,
                                  std::span<Square> list) const {
    const auto within = [&](int64_t at) {
      return static_cast<int>(std::clamp<int64_t>(at, 0, images.side));
    };
    int64_t image = first / along_ / down_;
    int64_t row = first / along_ % down_;
    int64_t column = first % along_;
    for (Square& square : list) {
      const int64_t top = row * tile_side - images.pad_above;
      const int64_t left = column * tile_side - images.pad_left;
      square = {const_cast<float*>(images.data),  // NOLINT: inputs are not written
                ((image * images.height + top) * images.width + left) * images.channels,
                images.width * images.channels,
                images.channels,
                within(-top),
                within(images.height - top),
                within(-left),
                within(images.width - left)};
      if (++column < along_) {
        continue;
      }
      column = 0;
      if (++row < down_) {
        continue;
      }
      row = 0;
      ++image;
    }
    return list;
  }

  const Convolution& c_;
  const WindowAxis& high_;
  const WindowAxis& wide_;
  int64_t down_;
  int64_t along_;
};

// Some planes, one for each point.
class PlaneSpan {
 public:
  PlaneSpan(float* data, int64_t stride) : data_(data), stride_(stride) {}

  float* operator[](int64_t point) const { return data_ + point * stride_; }
  // The transformed square whose channels start at `position` in each plane.
  Square square(int64_t position) const { return {data_, position, 6 * stride_, stride_}; }
  PlaneSpan shifted(int64_t planes) const { return {(*this)[planes], stride_}; }

 private:
  float* data_;
  int64_t stride_;
};

// An odd number of cache lines apart, so that a tile's points fall in different sets.
int64_t plane_stride(int64_t size) { return (ceil_div(size, 16) | 1) * 16; }

// The same with their memory.
class Planes : private Scratch<float>, public PlaneSpan {
 public:
  explicit Planes(int64_t size, int64_t spare = 0)
      : Scratch<float>((points + spare) * plane_stride(size)),
        PlaneSpan(data(), plane_stride(size)) {}

  using PlaneSpan::operator[];
};

int64_t padded(int64_t channels) { return round_up(channels, loops<float>().vector_width); }

// The 3 x 3 weights of an input channel, from output `output` on.
Square weights_of(const Convolution& c, const float* filter, int64_t channel, int64_t output) {
  const int64_t cell = c.channels * c.outputs;
  // NOLINTNEXTLINE: inputs are not written
  return {const_cast<float*>(filter), channel * c.outputs + output, 3 * cell, cell, 0, 3, 0, 3};
}

// A block's planes should stay in the second cache, unless the filter's are too large for it. Then
// a taller block saves rereading those.
int64_t tiles_per_block(const Convolution& c, int64_t tiles, int64_t fewest) {
  const int64_t most = c.channels * c.outputs > 64 * 64 ? 96 : fewest;
  return std::min(round_up(ceil_div(tiles, ceil_div(tiles, most)), 2), most);
}

// The transforms would wait for memory, and the products never do. So each point's product first
// asks for its share of the squares that come next.
void prefetch(std::span<const Square> squares, int64_t point) {
  const int64_t count = std::ssize(squares);
  for (int64_t i = count * point / points; i < count * (point + 1) / points; ++i) {
    const Square& square = squares[i];
    // The columns before these are the last square's too.
    const int64_t first = std::max<int64_t>(square.first_column, square.end_column - tile_side);
    for (int row = square.first_row; row < square.end_row; ++row) {
      const int64_t line = square.start + row * square.row_stride;
      for (int64_t at = first * square.column_stride; at < square.end_column * square.column_stride;
           at += 16) {
        __builtin_prefetch(square.data + (line + at), 0, 2);
      }
    }
  }
}

using Transform = void (*)(const Square&, const Square&, int64_t);

void fill(const PlaneSpan& planes, Transform transform, std::span<const Square> squares,
          int64_t channels) {
  const int64_t stride = padded(channels);
  for (int64_t i = 0; i < std::ssize(squares); ++i) {
    transform(squares[i], planes.square(i * stride), channels);
  }
}

// Whether each output has weights of both signs, and some in each cell, or else none at all. Sums,
// blurs, shifts and causal masks do not, and their users count on signs and exact zeros. A trained
// filter shows it within its first few weights.
bool is_mixed(const Convolution& c, const float* filter) {
  for (int64_t output = 0; output < c.outputs; ++output) {
    const auto has = [&](int64_t first_cell, int64_t end_cell, const auto& is_wanted) {
      for (int64_t row = first_cell * c.channels; row < end_cell * c.channels; ++row) {
        if (is_wanted(filter[row * c.outputs + output])) return true;
      }
      return false;
    };
    const bool has_positive = has(0, 9, [](float weight) { return weight > 0; });
    if (has_positive != has(0, 9, [](float weight) { return weight < 0; })) {
      return false;
    }
    for (int64_t cell = 0; has_positive && cell < 9; ++cell) {
      if (!has(cell, cell + 1, [](float weight) { return weight != 0; })) return false;
    }
  }
  return true;
}

Doubt joined(Doubt a, Doubt b) { return {a.all + b.all, a.doubtful + b.doubtful}; }

// Calls `visit(pixel, its place in a dense copy of the square)` for each that is in the ranges.
template <class Visit>
void for_each_pixel(const Square& square, int64_t side, const Visit& visit) {
  for (int row = square.first_row; row < square.end_row; ++row) {
    for (int column = square.first_column; column < square.end_column; ++column) {
      visit(square.data + (square.start + row * square.row_stride + column * square.column_stride),
            row * side + column);
    }
  }
}

// Runs the epilogue on tiles of results. Those that lie side by side make longer lines of pixels.
void finish(std::span<const Square> tiles, const Epilogue::Call* epilogue) {
  for (auto next = tiles.begin(); epilogue != nullptr && next != tiles.end();) {
    const Square& first = *next;
    int64_t pixels = 0;
    for (; next != tiles.end() && next->start == first.start + pixels * first.column_stride &&
           pixels * first.column_stride < first.row_stride;
         ++next) {
      pixels += next->end_column;
    }
    const bool spans_image = pixels * first.column_stride == first.row_stride;
    for (int row = 0; row < (spans_image ? 1 : first.end_row); ++row) {
      epilogue->run(first.data + first.start + row * first.row_stride,
                    spans_image ? pixels * first.end_row : pixels, first.column_stride);
    }
  }
}

// The recipes of what is kept with a filter.
struct HasMixedSigns {
  bool operator==(const HasMixedSigns&) const = default;
};

struct TransformedFilter {
  bool operator==(const TransformedFilter&) const = default;
};

void transform_filter(const Convolution& c, const float* filter, const PanelLayout<float>& layout,
                      const PlaneSpan& planes) {
  const auto from_filter = instructions().winograd().from_filter;
  const int64_t panel = loops<float>().panel_columns;
  parallel_for(c.channels, grain_for(points * c.outputs), [&](int64_t begin, int64_t end) {
    for (int64_t channel = begin; channel < end; ++channel) {
      for (int64_t output = 0; output < c.outputs; output += panel) {
        from_filter(weights_of(c, filter, channel, output),
                    planes.square(layout.at(channel, output)), std::min(panel, c.outputs - output));
      }
    }
  });
}

// Computes some tiles by the direct method, as a batch of 6 x 6 images.
void redo(const Convolution& c, std::span<const int64_t> numbers, const float* x,
          const Filter<float>& filter, float* y, const Epilogue::Call* epilogue) {
  const Tiles tiles(c);
  Convolution small = c;
  small.batch = std::ssize(numbers);
  small.grid.axes[1] = small.grid.axes[2] = {.input = 6, .output = tile_side, .window = 3};
  const Scratch<float> inputs(small.batch * points * c.channels);
  const Scratch<float> results(small.batch * tile_side * tile_side * c.outputs);
  parallel_for(small.batch, grain_for(points * c.channels), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      float* image = &inputs[i * points * c.channels];
      std::fill_n(image, points * c.channels, 0.F);
      Square square;
      tiles.inputs(x, numbers[i], 1, &square);
      for_each_pixel(square, 6, [&](const float* pixel, int64_t place) {
        std::copy_n(pixel, c.channels, image + place * c.channels);
      });
    }
  });
  direct::convolve(small, inputs.data(), filter, results.data(), nullptr);
  parallel_for(small.batch, grain_for(points * c.outputs), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float* image = &results[i * tile_side * tile_side * c.outputs];
      Square square;
      tiles.results(y, numbers[i], 1, &square);
      for_each_pixel(square, tile_side, [&](float* pixel, int64_t place) {
        std::copy_n(image + place * c.outputs, c.outputs, pixel);
      });
      finish({&square, 1}, epilogue);
    }
  });
}

}  // namespace

bool convolve(const Convolution& c, const float* x, const Filter<float>& filter, float* y,
              const Epilogue::Call* epilogue) {
  const Tiles tiles(c);
  const Packed<bool> mixed(filter, HasMixedSigns{}, 1,
                           [&](bool* answer) { *answer = is_mixed(c, filter.dense()); });
  if (!*mixed.data()) {
    return false;
  }
  const WinogradLoops transform = instructions().winograd();
  const int64_t channels = padded(c.channels);
  const int64_t outputs = padded(c.outputs);
  const PanelLayout<float> layout(c.channels, outputs);
  const int64_t stride = plane_stride(layout.size());
  const Packed<float> transformed(filter, TransformedFilter{}, points * stride, [&](float* planes) {
    transform_filter(c, filter.dense(), layout, {planes, stride});
  });

  const int64_t block = tiles_per_block(c, ceil_div(tiles.count(), tiles.shares()), 24);
  // With more tiles to redo than this, the direct method may as well do all.
  const int64_t most_spoiled = tiles.count() / 2;
  const Scratch<int64_t> spoiled(tiles.count());
  std::atomic<int64_t> spoiled_count = 0;
  parallel_for(ceil_div(tiles.count(), block), 1, [&](int64_t begin, int64_t end) {
    // Each point's products replace the inputs of the point before, which are still in the cache.
    const Planes products(block * std::max(channels, outputs), 1);
    const PlaneSpan inputs = products.shifted(1);
    const Scratch<Square> lists(2 * block);
    const Scratch<int64_t> offsets(block);
    const std::span rows = evenly_spaced(offsets.data(), block, channels);
    const auto inputs_of = [&](int64_t number) {
      const int64_t count = std::clamp<int64_t>(tiles.count() - number * block, 0, block);
      return tiles.inputs(x, number * block, count, lists.data());
    };
    std::span next = inputs_of(begin);
    for (int64_t number = begin; number < end && spoiled_count <= most_spoiled; ++number) {
      fill(inputs, transform.from_inputs, next, c.channels);
      const std::span results = tiles.results(y, number * block, std::ssize(next), &lists[block]);
      next = inputs_of(number + 1);
      PanelProduct<float> product{{nullptr, rows.first(results.size()), one_run, c.channels, 1},
                                  layout.in(nullptr),
                                  {nullptr, outputs, 1}};
      for (int64_t point = 0; point < points; ++point) {
        prefetch(next, point);
        prefetch(results, point);
        product.a.data = inputs[point];
        product.b.data = transformed.data() + point * stride;
        product.c.data = products[point];
        multiply_in_blocks(product);
      }
      int64_t unfinished = 0;
      for (int64_t i = 0; i < std::ssize(results); ++i) {
        if (!transform.to_results(products.square(i * outputs), results[i], c.outputs)) {
          spoiled[spoiled_count++] = number * block + i;
          finish(results.first(i).subspan(std::exchange(unfinished, i + 1)), epilogue);
        }
      }
      finish(results.subspan(unfinished), epilogue);
    }
  });
  if (spoiled_count > most_spoiled) {
    return false;
  }
  if (spoiled_count > 0) {
    const std::span numbers(spoiled.data(), spoiled_count);
    std::ranges::sort(numbers);
    redo(c, numbers, x, filter, y, epilogue);
  }
  return true;
}

// Each share of the tiles is summed on one thread, and then the shares are added.
bool filter_gradient(const Convolution& c, const float* x, const float* dy, float* d_filter) {
  const Tiles tiles(c);
  const WinogradLoops transform = instructions().winograd();
  const int64_t channels = padded(c.channels);
  const int64_t outputs = padded(c.outputs);
  const int64_t size = 9 * c.channels * c.outputs;
  const int64_t shares = spare_shares(tiles.shares(), tiles.count() / 128);
  const Scratch<float> partial(shares * size);
  const auto multiply = loops<float>().multiply;
  const Scratch<Doubt> doubts(shares);
  for_each_share(tiles.count(), shares, [&](int64_t share, int64_t begin, int64_t end) {
    const int64_t block = tiles_per_block(c, end - begin, 32);
    const Planes inputs(block * channels);
    const Planes gradients(block * outputs);
    const Planes sums(c.channels * outputs);
    const Scratch<Square> lists(2 * block);
    const Scratch<int64_t> offsets(c.channels);
    PanelProduct<float> product{
        {nullptr, evenly_spaced(offsets.data(), c.channels, 1), one_run, 0, channels},
        {nullptr, outputs, outputs, loops<float>().panel_columns},
        {nullptr, outputs, 1}};
    const auto squares_from = [&](int64_t first) {
      const int64_t count = std::clamp<int64_t>(end - first, 0, block);
      return std::pair(tiles.inputs(x, first, count, lists.data()),
                       tiles.results(dy, first, count, &lists[block]));
    };
    auto next = squares_from(begin);
    for (int64_t first = begin; first < end; first += block) {
      fill(inputs, transform.from_inputs, next.first, c.channels);
      fill(gradients, transform.from_results, next.second, c.outputs);
      product.a.run_length = std::ssize(next.first);
      next = squares_from(first + block);
      for (int64_t point = 0; point < points; ++point) {
        prefetch(next.first, point);
        prefetch(next.second, point);
        product.a.data = inputs[point];
        product.b.data = gradients[point];
        product.c.data = sums[point];
        multiply(product);
      }
      product.accumulate = true;
    }
    doubts[share] = {};
    for (int64_t channel = 0; channel < c.channels; ++channel) {
      doubts[share] = joined(
          doubts[share],
          transform.to_filter(sums.square(channel * outputs),
                              weights_of(c, partial.data() + share * size, channel, 0), c.outputs));
    }
  });
  // An outlier's terms outweigh all others. A channel that is nearly silent is doubtful too, but
  // its terms and errors are slight.
  const Doubt doubt = std::accumulate(doubts.data(), doubts.data() + shares, Doubt(), joined);
  if (!std::isfinite(doubt.all) || doubt.doubtful > doubt.all / 8) {
    return false;
  }
  sum_rows(float32, partial.data(), shares, size, d_filter);
  return true;
}

}  // namespace reel::detail::host::winograd
