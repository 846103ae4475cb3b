// Small float32 products, whose time is all latency. A block's threads share out the depth of one
// small tile and read straight from memory, so a few rounds of loads are all that it waits for.
#include "device/launch.hpp"

namespace reel::detail::gpu {
namespace {
namespace small {

// A thread's share of a tile is this many rows and columns, and takes this much depth at a time.
constexpr int side = 4;
using Quad = Pack<Type::float32, side>;

// A factor as [lines, depth], where the lines are the result's rows or its columns. Its quads run
// along the depth, or else along the lines.
template <bool along_depth>
struct Factor {
  using Square = Lanes<Quad, side>;

  REEL_DEVICE const float* matrix(Whole outer, Whole inner) const {
    return data + outer * batch_strides[0] + inner * batch_strides[1];
  }

  // Zeros beyond the edges.
  REEL_DEVICE Square load(const float* start, int line, int k, int depth) const {
    const float* corner = start + line * line_stride + k * depth_stride;
    const Whole between = along_depth ? line_stride : depth_stride;
    const Whole within = along_depth ? depth_stride : line_stride;
    const int quads = along_depth ? lines - line : depth - k;
    const int elements = along_depth ? depth - k : lines - line;
    if (is_packed) {
      return lanes_of<side>([&](int i) {
        return i < quads && elements > 0 ? Quad::at(corner, i * between) : Quad{};
      });
    }
    return lanes_of<side>([&](int i) {
      Quad quad;
      REEL_UNROLL
      for (int j = 0; j < side; ++j) {
        quad.put(j, i < quads && j < elements ? corner[i * between + j * within] : 0);
      }
      return quad;
    });
  }

  static REEL_DEVICE float at(const Square& square, int line, int k) {
    return along_depth ? square[line].words[k] : square[k].words[line];
  }

  const float* data;
  Whole batch_strides[2];
  Whole line_stride;
  Whole depth_stride;
  int lines;
  bool is_packed;
};

template <int tile, bool left_along_depth, bool right_along_depth>
struct Product {
  static constexpr bool cooperates = true;
  static constexpr int across = tile / side;
  static constexpr int slices = block_threads / (across * across);
  static constexpr int step = slices * side;
  static constexpr int at_once = 2;

  REEL_DEVICE void operator()() const {
    REEL_SHARED Quad shares[slices][tile * across];
    const auto block = static_cast<int>(block_index());
    const int matrix = block / tiles;
    const int first_row = block % tiles / tiles_across * tile;
    const int first_column = block % tiles % tiles_across * tile;
    const int slice = thread_index() / (across * across);
    const int row = thread_index() / across % across * side;
    const int column = thread_index() % across * side;
    const auto sums = own_sums(matrix, first_row + row, first_column + column, slice * side);
    REEL_UNROLL
    for (int i = 0; i < side; ++i) {
      shares[slice][(row + i) * across + column / side] = sums[i];
    }
    barrier();
    REEL_UNROLL
    for (int turn = 0; turn < tile * tile / block_threads; ++turn) {
      const int i = turn * block_threads + thread_index();
      float sum = 0;
      REEL_UNROLL
      for (int k = 0; k < slices; ++k) {
        sum += shares[k][i / side].words[i % side];
      }
      store(matrix, first_row + i / tile, first_column + i % tile, sum);
    }
  }

  REEL_DEVICE Lanes<Quad, side> own_sums(int matrix, int row, int column, int first) const {
    const float* a = left.matrix(matrix / inner, matrix % inner);
    const float* b = right.matrix(matrix / inner, matrix % inner);
    Lanes<Quad, side> sums{};
    REEL_ROLLED
    for (int k = first; k < depth; k += at_once * step) {
      const auto x =
          lanes_of<at_once>([&](int n) { return left.load(a, row, k + n * step, depth); });
      const auto y =
          lanes_of<at_once>([&](int n) { return right.load(b, column, k + n * step, depth); });
      REEL_UNROLL
      for (int term = 0; term < at_once * side; ++term) {
        REEL_UNROLL
        for (int cell = 0; cell < side * side; ++cell) {
          float& sum = sums[cell / side].words[cell % side];
          sum = fma(left.at(x[term / side], cell / side, term % side),
                    right.at(y[term / side], cell % side, term % side), sum);
        }
      }
    }
    return sums;
  }

  REEL_DEVICE void store(Whole matrix, int row, int column, float sum) const {
    if (row < left.lines && column < right.lines) {
      const Whole at = (matrix * left.lines + row) * right.lines + column;
      out[at] = sum + (bias != nullptr ? bias[column] : 0) + (addend != nullptr ? addend[at] : 0);
    }
  }

  Factor<left_along_depth> left;
  Factor<right_along_depth> right;
  const float* bias;
  const float* addend;
  float* out;
  int depth;
  int inner;  // the extent of a batch's last axis
  int tiles;  // of one matrix
  int tiles_across;
};

// `depth_axis` is -1 or -2.
template <class Use>
void with_factor(const Array& x, int depth_axis, const Use& use) {
  const int line_axis = -3 - depth_axis;
  const auto stride = [&](int axis) -> Whole {
    return -axis <= x.rank() && x.shape[axis] > 1 ? x.strides[x.rank() + axis] : 0;
  };
  const auto as = [&]<bool along_depth>() {
    const int within = along_depth ? depth_axis : line_axis;
    const bool is_packed =
        stride(within) == 1 && is_aligned(x) &&
        (x.shape[within] | stride(-3 - within) | stride(-3) | stride(-4)) % side == 0;
    use(Factor<along_depth>{typed<float>(x),
                            {stride(-4), stride(-3)},
                            stride(line_axis),
                            stride(depth_axis),
                            static_cast<int>(x.shape[line_axis]),
                            is_packed});
  };
  stride(depth_axis) == 1 ? as.template operator()<true>() : as.template operator()<false>();
}

template <int tile, bool left_along_depth, bool right_along_depth>
void multiply_by(const Factor<left_along_depth>& left, const Factor<right_along_depth>& right,
                 int depth, const Array& out, const Finish& finish) {
  using Body = Product<tile, left_along_depth, right_along_depth>;
  const auto tiles_across = static_cast<int>(ceil_div(right.lines, tile));
  const Body body{left,
                  right,
                  finish.bias != nullptr ? typed<float>(*finish.bias) : nullptr,
                  finish.addend != nullptr ? typed<float>(*finish.addend) : nullptr,
                  typed<float>(out),
                  depth,
                  out.rank() > 2 ? static_cast<int>(out.shape[-3]) : 1,
                  static_cast<int>(ceil_div(left.lines, tile)) * tiles_across,
                  tiles_across};
  launch_grid(entry_of<Body>(), out.size / left.lines / right.lines * body.tiles, block_threads,
              &body);
}

}  // namespace small
}  // namespace

void multiply_small(const Array& a, const Array& b, const Array& out, const Finish& finish,
                    bool in_large_tiles) {
  const auto depth = static_cast<int>(a.shape[-1]);
  small::with_factor(a, -1, [&](const auto& left) {
    small::with_factor(b, -2, [&](const auto& right) {
      in_large_tiles ? small::multiply_by<32>(left, right, depth, out, finish)
                     : small::multiply_by<16>(left, right, depth, out, finish);
    });
  });
}

}  // namespace reel::detail::gpu
