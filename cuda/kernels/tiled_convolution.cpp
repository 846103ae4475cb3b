// A convolution or its gradient as a product of two matrices, one of which is the images' patches
// and is never made. Each block sums one tile of the result, over all of the depth or a part of it.
#include <bit>

#include "device/reduce.hpp"
#include "dnn.hpp"

namespace reel::detail::gpu {
namespace {
namespace tiled {

constexpr int step = 16;  // of the depth, between barriers

struct alignas(16) Quad {
  float values[4];
};

// Divides numbers below 2^31 by a product and a shift.
struct Divisor {
  explicit Divisor(Whole divisor)
      : value(static_cast<int>(divisor)),
        shift(31 + static_cast<int>(std::bit_width<Unsigned>(divisor - 1))),
        factor(static_cast<unsigned>(ceil_div(Whole{1} << shift, divisor))) {}

  // Leaves the quotient in `number`.
  REEL_DEVICE int take_remainder(int& number) const {
    const int whole = number;
    number = static_cast<int>(Unsigned{static_cast<unsigned>(whole)} * factor >> shift);
    return whole - number * value;
  }

  int value;
  int shift;
  unsigned factor;
};

// The three kinds of matrix give the offset of an element, or -1 for a zero. Neighbours in a row
// are neighbours in memory, as far as the channels go.
struct Plain {
  REEL_DEVICE int offset(int row, int column) const {
    return row < rows && column < columns ? row * columns + column : -1;
  }

  int rows;
  int columns;
};

// A row for each input channel, and a column for each cell and output channel.
struct TransposedFilter {
  REEL_DEVICE int offset(int row, int column) const {
    if (row >= rows || column >= columns) {
      return -1;
    }
    const int output = outputs.take_remainder(column);
    return (column * rows + row) * outputs.value + output;
  }

  int rows;
  int columns;
  Divisor outputs;
};

// A row for each window, and a column for each cell and channel. Or backwards: a row for each
// pixel, which holds the gradients of the windows that it is in.
template <bool backwards>
struct Patches {
  struct Axis {
    explicit Axis(const WindowAxis& axis)
        : places(backwards ? axis.input : axis.output),
          cells(axis.window),
          stride(axis.stride),
          extent(static_cast<int>(backwards ? axis.output : axis.input)),
          dilation(static_cast<int>(axis.dilation)),
          pad(static_cast<int>(axis.pad_before)) {}

    // Takes this axis off a row's and a column's number. Negative if they meet in the padding.
    REEL_DEVICE int take_source(int& row, int& column) const {
      const int place = places.take_remainder(row);
      const int reach = cells.take_remainder(column) * dilation - pad;
      int source = backwards ? place - reach : place * stride.value + reach;
      if (backwards && (source < 0 || stride.take_remainder(source) != 0)) {
        return -1;
      }
      return source < extent ? source : -1;
    }

    Divisor places;
    Divisor cells;
    Divisor stride;
    int extent;
    int dilation;
    int pad;
  };

  REEL_DEVICE int offset(int row, int column) const {
    const bool is_inside = row < rows && column < columns;
    const int channel = channels.take_remainder(column);
    const int right = across.take_source(row, column);
    const int below = down.take_source(row, column);
    if (!is_inside || right < 0 || below < 0) {
      return -1;
    }
    return ((row * down.extent + below) * across.extent + right) * channels.value + channel;
  }

  int rows;
  int columns;
  Axis down;
  Axis across;
  Divisor channels;
};

// One side of the product. The depth runs along its matrix's rows, or else down its columns.
template <class Matrix, bool along_rows>
struct Side {
  // A thread's part of one step of a tile that is `width` wide.
  template <int width, bool in_quads>
  struct Share {
    static constexpr int quads = width * step / 4;
    static constexpr int count = (quads + block_threads - 1) / block_threads;
    static constexpr int per_row = (along_rows ? step : width) / 4;

    REEL_DEVICE void fetch(const Side& side, int first, int depth) {
      REEL_UNROLL
      for (int i = 0; i < count; ++i) {
        const int quad = i * block_threads + thread_index();
        if (quads >= block_threads || quad < quads) {
          held[i] = side.quad_at<in_quads>((along_rows ? first : depth) + quad / per_row,
                                           (along_rows ? depth : first) + quad % per_row * 4);
        }
      }
    }

    // The spare quad puts the rows of `tile` in different banks.
    REEL_DEVICE void put(Quad (&tile)[step][width / 4 + 1]) const {
      REEL_UNROLL
      for (int i = 0; i < count; ++i) {
        const int quad = i * block_threads + thread_index();
        const int row = quad / per_row;
        if (quads < block_threads && quad >= quads) {
          continue;
        }
        if constexpr (along_rows) {
          REEL_UNROLL
          for (int k = 0; k < 4; ++k) {
            tile[quad % per_row * 4 + k][row / 4].values[row % 4] = held[i].values[k];
          }
        } else {
          tile[row][quad % per_row] = held[i];
        }
      }
    }

    Quad held[count] = {};
  };

  template <bool in_quads>
  REEL_DEVICE Quad quad_at(int row, int column) const {
    Quad quad{};
    if constexpr (in_quads) {
      if (const int at = matrix.offset(row, column); at >= 0) {
        quad = *reinterpret_cast<const Quad*>(data + at);
      }
    } else {
      REEL_UNROLL
      for (int k = 0; k < 4; ++k) {
        const int at = matrix.offset(row, column + k);
        quad.values[k] = at < 0 ? 0 : data[at];
      }
    }
    return quad;
  }

  Matrix matrix;
  const float* data;
  bool has_quads;
};

bool is_in_quads(const Array& array) { return array.shape[-1] % 4 == 0 && is_aligned(array); }

template <bool along_rows, class Matrix>
Side<Matrix, along_rows> side_of(const Matrix& matrix, const Array& array) {
  return {matrix, typed<const float>(array), is_in_quads(array)};
}

// Each thread sums four rows by four columns.
template <class Left, class Right, int width, bool in_quads>
struct MultiplyTiles {
  static constexpr bool cooperates = true;
  static constexpr int height = block_threads * 16 / width;

  REEL_DEVICE void operator()() const {
    for (Whole i = block_index(); i < Whole{down} * across * parts; i += block_count()) {
      const int tile = static_cast<int>(i);
      sum_tile(tile / across % down * height, tile % across * width, tile / across / down);
    }
  }

  REEL_DEVICE void sum_tile(int top, int start, int part) const {
    REEL_SHARED Quad left_tile[step][height / 4 + 1];
    REEL_SHARED Quad right_tile[step][width / 4 + 1];
    const int row = thread_index() / (width / 4);
    const int column = thread_index() % (width / 4);
    const int end = smaller(depth - part * span, span) + part * span;
    typename Left::template Share<height, in_quads> left_share;
    typename Right::template Share<width, in_quads> right_share;
    Quad sums[4] = {};
    left_share.fetch(left, top, part * span);
    right_share.fetch(right, start, part * span);
    for (int at = part * span; at < end; at += step) {
      left_share.put(left_tile);
      right_share.put(right_tile);
      barrier();
      // The next step's loads are under way during this one's sums.
      if (at + step < end) {
        left_share.fetch(left, top, at + step);
        right_share.fetch(right, start, at + step);
      }
      REEL_UNROLL
      for (int k = 0; k < step; ++k) {
        add_products(left_tile[k][row], right_tile[k][column], sums);
      }
      barrier();
    }
    REEL_UNROLL
    for (int k = 0; k < 4; ++k) {
      store(part, top + row * 4 + k, start + column * 4, sums[k]);
    }
  }

  static REEL_DEVICE void add_products(Quad a, Quad b, Quad (&sums)[4]) {
    REEL_UNROLL
    for (int i = 0; i < 16; ++i) {
      float& sum = sums[i / 4].values[i % 4];
      sum = fma(a.values[i / 4], b.values[i % 4], sum);
    }
  }

  REEL_DEVICE void store(int part, int row, int column, Quad sums) const {
    if (row >= result.rows || column >= result.columns) {
      return;
    }
    float* to = out + (Whole{part} * result.rows + row) * result.columns + column;
    if (stores_quads) {
      *reinterpret_cast<Quad*>(to) = sums;
      return;
    }
    REEL_UNROLL
    for (int k = 0; k < 4; ++k) {
      if (column + k < result.columns) {
        to[k] = sums.values[k];
      }
    }
  }

  Left left;
  Right right;
  Plain result;
  int depth;
  int down = 0;  // tiles
  int across = 0;
  int parts = 0;
  int span = 0;  // of a part
  float* out = nullptr;
  bool stores_quads = false;
};

struct SumOfParts {
  using Value = float;

  static REEL_DEVICE float none() { return 0; }
  static REEL_DEVICE float join(float a, float b) { return a + b; }
  REEL_DEVICE float load(Whole at, Whole /*part*/, Whole /*column*/) const { return parts[at]; }
  REEL_DEVICE void finish(Whole at, float sum) const { out[at] = sum; }

  const float* parts;
  float* out;
};

template <int width, bool in_quads, class Left, class Right>
void multiply_at_width(const Left& left, const Right& right, int depth, const Array& out) {
  const auto columns = static_cast<int>(out.shape[-1]);
  MultiplyTiles<Left, Right, width, in_quads> body{
      left, right, {static_cast<int>(out.size / columns), columns}, depth};
  body.down = static_cast<int>(ceil_div(body.result.rows, body.height));
  body.across = static_cast<int>(ceil_div(columns, width));
  // Too few tiles to fill the GPU share out the depth, if that pays for a second launch.
  const Whole tiles = Whole{body.down} * body.across;
  const Whole steps = ceil_div(depth, step);
  const Whole wanted =
      steps < 32 ? 1 : std::clamp<Whole>(2 * Gpu::current().processors / tiles, 1, steps / 4);
  body.span = static_cast<int>(ceil_div(steps, wanted) * step);
  body.parts = static_cast<int>(ceil_div(depth, body.span));
  const auto sum_into = [&](const Array& target) {
    body.out = typed<float>(target);
    body.stores_quads = is_in_quads(target);
    launch(tiles * body.parts, body);
  };
  if (body.parts == 1) {
    return sum_into(out);
  }
  const Temporary parts(float32, {body.parts, body.result.rows, columns});
  sum_into(parts);
  reduce(SumOfParts{typed<float>(parts), typed<float>(out)}, {1, body.parts, out.size});
}

template <class Left, class Right>
void multiply_sides(const Left& left, const Right& right, int depth, const Array& out) {
  if (!left.has_quads || !right.has_quads) {
    return multiply_at_width<32, false>(left, right, depth, out);
  }
  if (out.shape[-1] <= 16) {
    return multiply_at_width<16, true>(left, right, depth, out);
  }
  if (out.shape[-1] <= 32) {
    return multiply_at_width<32, true>(left, right, depth, out);
  }
  multiply_at_width<64, true>(left, right, depth, out);
}

template <bool backwards>
Patches<backwards> patches_of(const WindowAttributes& attributes, const Array& x,
                              const Array& filter, const Array& y) {
  using Axis = typename Patches<backwards>::Axis;
  const auto axis = [&](int k) {
    return Axis(k < 0 ? WindowAxis()
                      : resolve_window(attributes, k, x.shape[k + 1], filter.shape[k]));
  };
  const Array& result = backwards ? x : y;
  return {static_cast<int>(result.size / result.shape[-1]),
          static_cast<int>(filter.size / result.shape[-1]), axis(x.rank() - 4), axis(x.rank() - 3),
          Divisor((backwards ? y : x).shape[-1])};
}

}  // namespace tiled
}  // namespace

void convolve_by_tiles(Direction direction, const WindowAttributes& attributes, const Array& x,
                       const Array& filter, const Array& y) {
  using namespace tiled;
  const auto outputs = static_cast<int>(y.shape[-1]);
  if (direction == Direction::input_gradient) {
    const auto patches = patches_of<true>(attributes, x, filter, y);
    const TransposedFilter transposed{static_cast<int>(x.shape[-1]), patches.columns,
                                      patches.channels};
    return multiply_sides(side_of<true>(patches, Dense(y)),
                          side_of<true>(transposed, Dense(filter)), patches.columns, x);
  }
  const auto patches = patches_of<false>(attributes, x, filter, y);
  if (direction == Direction::forward) {
    return multiply_sides(side_of<true>(patches, Dense(x)),
                          side_of<false>(Plain{patches.columns, outputs}, Dense(filter)),
                          patches.columns, y);
  }
  multiply_sides(side_of<false>(patches, Dense(x)),
                 side_of<false>(Plain{patches.rows, outputs}, Dense(y)), patches.rows, filter);
}

}  // namespace reel::detail::gpu
