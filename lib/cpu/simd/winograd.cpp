// Winograd's F(4 x 4, 3 x 3): polynomials are evaluated at 0, +-a, +-b and infinity, multiplied,
// and interpolated. These a and b lose a few times less accuracy than the usual 1 and 2.
#include "cpu/simd/winograd.hpp"

#include <array>

namespace reel::detail::host::simd {
namespace {

using V = Vector<float>;

template <std::size_t size>
using Line = std::array<V, size>;

constexpr float a = 0.625F;
constexpr float b = 1.5F;
constexpr float aa = a * a;
constexpr float bb = b * b;

// For each point, one over the product of its distances from the others.
constexpr float weight_of_zero = 1 / (aa * bb);
constexpr float weight_of_a = 1 / (2 * aa * (aa - bb));
constexpr float weight_of_b = 1 / (2 * bb * (bb - aa));

V add_times(V sum, float factor, V x) { return multiply_add(V(factor), x, sum); }

Line<6> of_inputs(const Line<6>& d) {
  const V even_a = add_times(d[4], -bb, d[2]);
  const V odd_a = add_times(d[3], -bb, d[1]);
  const V even_b = add_times(d[4], -aa, d[2]);
  const V odd_b = add_times(d[3], -aa, d[1]);
  return {add_times(add_times(d[4], -(aa + bb), d[2]), aa * bb, d[0]),
          add_times(even_a, a, odd_a),
          add_times(even_a, -a, odd_a),
          add_times(even_b, b, odd_b),
          add_times(even_b, -b, odd_b),
          add_times(add_times(d[5], -(aa + bb), d[3]), aa * bb, d[1])};
}

Line<6> of_filter(const Line<3>& g) {
  const V even_a = add_times(g[0], aa, g[2]) * weight_of_a;
  const V even_b = add_times(g[0], bb, g[2]) * weight_of_b;
  return {g[0] * weight_of_zero,
          add_times(even_a, a * weight_of_a, g[1]),
          add_times(even_a, -a * weight_of_a, g[1]),
          add_times(even_b, b * weight_of_b, g[1]),
          add_times(even_b, -b * weight_of_b, g[1]),
          g[2]};
}

Line<4> as_results(const Line<6>& m) {
  const V even_a = m[1] + m[2];
  const V odd_a = m[1] - m[2];
  const V even_b = m[3] + m[4];
  const V odd_b = m[3] - m[4];
  return {m[0] + even_a + even_b, add_times(odd_a * a, b, odd_b),
          add_times(even_a * aa, bb, even_b),
          add_times(add_times(m[5], aa * a, odd_a), bb * b, odd_b)};
}

// The transposes of the last two, for the filter's gradient.
Line<6> of_results(const Line<4>& y) {
  const V even_a = add_times(y[0], aa, y[2]);
  const V odd_a = add_times(y[1], aa, y[3]);
  const V even_b = add_times(y[0], bb, y[2]);
  const V odd_b = add_times(y[1], bb, y[3]);
  return {y[0],
          add_times(even_a, a, odd_a),
          add_times(even_a, -a, odd_a),
          add_times(even_b, b, odd_b),
          add_times(even_b, -b, odd_b),
          y[3]};
}

Line<3> as_filter(const Line<6>& u) {
  const V even_a = (u[1] + u[2]) * weight_of_a;
  const V even_b = (u[3] + u[4]) * weight_of_b;
  return {add_times(even_a + even_b, weight_of_zero, u[0]),
          add_times((u[1] - u[2]) * (a * weight_of_a), b * weight_of_b, u[3] - u[4]),
          add_times(add_times(u[5], aa, even_a), bb, even_b)};
}

// Applies `transform` down the columns of a square, and then along its rows.
template <int in, int out, class Load, class Store>
[[gnu::always_inline]] inline void on_both_axes(Line<out> (*transform)(const Line<in>&),
                                                const Load& load, const Store& store) {
  Line<in> rows[out];
#pragma GCC unroll 6
  for (int column = 0; column < in; ++column) {
    Line<in> line;
#pragma GCC unroll 6
    for (int row = 0; row < in; ++row) {
      line[row] = load(row, column);
    }
    const Line<out> changed = transform(line);
#pragma GCC unroll 6
    for (int row = 0; row < out; ++row) {
      rows[row][column] = changed[row];
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < out; ++row) {
    const Line<out> changed = transform(rows[row]);
#pragma GCC unroll 6
    for (int column = 0; column < out; ++column) {
      store(row, column, changed[column]);
    }
  }
}

float* pixel(const Square& square, int row, int column, int64_t channel) {
  return square.data +
         (square.start + row * square.row_stride + column * square.column_stride + channel);
}

// A bit for each pixel of a square that is in its ranges.
class Inside {
 public:
  explicit Inside(const Square& square) {
    const std::uint64_t columns = (1U << square.end_column) - (1U << square.first_column);
    const std::uint64_t rows = (1ULL << 8 * square.end_row) - (1ULL << 8 * square.first_row);
    bits_ = rows & columns * 0x0101010101010101;
  }

  bool operator()(int row, int column) const { return (bits_ >> (8 * row + column) & 1) != 0; }

 private:
  std::uint64_t bits_;
};

// Calls `work(inside)`. Most squares are whole, and their code needs no test for each pixel.
template <int side, class Work>
[[gnu::always_inline]] inline void with_inside(const Square& square, const Work& work) {
  if (square.first_row == 0 && square.first_column == 0 && square.end_row == side &&
      square.end_column == side) {
    work([](int /*row*/, int /*column*/) { return true; });
  } else {
    work(Inside(square));
  }
}

template <int side, Line<6> (*transform)(const Line<side>&)>
[[gnu::flatten]] void forth(const Square& source, const Square& target, int64_t channels) {
  const Square from = source;  // copies that the stores cannot alias
  const Square to = target;
  with_inside<side>(from, [&](const auto inside) {
    across<float>(channels, [&](int64_t i, auto lanes) {
      on_both_axes<side, 6>(
          transform,
          [&](int row, int column) {
            return inside(row, column) ? lanes.load(pixel(from, row, column, i)) : V(0);
          },
          [&](int row, int column, V values) {
            values.store_unaligned(pixel(to, row, column, i));
          });
    });
  });
}

// How many of `sizes` are below `limit`, in each lane. All are if that is NaN.
template <std::size_t count>
[[gnu::always_inline]] inline V count_below(const Line<count>& sizes, V limit) {
  V below(count);
#pragma GCC unroll 16
  for (const V size : sizes) {
    below = xsimd::select(size >= limit, below - V(1), below);
  }
  return below;
}

// Each result of a tile gets the rounding errors of the largest, which ruin one that is far
// smaller. Chance makes about one result in a hundred that small, and those are as good as a direct
// sum that cancels. But a window of zeros makes one in most channels, and an outlier at least four
// in one.
[[gnu::flatten]] bool to_results(const Square& source, const Square& target, int64_t channels) {
  constexpr float small_share = 0x1p-10F;
  const Square from = source;
  const Square to = target;
  V most_in_a_channel(0);
  V excess(0);  // over three for every four channels that are not zero
  with_inside<4>(to, [&](const auto inside) {
    across<float>(channels, [&](int64_t i, auto lanes) {
      Line<16> sizes;
      Line<4> totals;
      on_both_axes<6, 4>(
          as_results,
          [&](int row, int column) { return V::load_unaligned(pixel(from, row, column, i)); },
          [&](int row, int column, V values) {
            V& size = sizes[4 * row + column] = xsimd::abs(values);
            totals[column] = row == 0 ? size : totals[column] + size;
            if (inside(row, column)) {
              lanes.store(pixel(to, row, column, i), values);
            } else {
              size = V(infinity<float>);
            }
          });
      const V total = (totals[0] + totals[1]) + (totals[2] + totals[3]);
      // The second term makes the limit NaN for an infinity too.
      const V small = count_below(sizes, add_times(total * small_share, 0, total));
      most_in_a_channel = xsimd::max(most_in_a_channel, small);
      excess += small - xsimd::select(total > V(0), V(0.75F), V(0));
    });
  });
  return xsimd::all(most_in_a_channel < V(4)) && sum_lanes<float>(excess) <= 0;
}

// The rounding errors of a gradient follow the terms that `as_filter` sums. What lies within them
// becomes zero, which keeps exact zeros and signs. An outlier that some cells of the filter never
// meet leaves at least three of the nine far smaller than the terms.
[[gnu::flatten]] Doubt to_filter(const Square& source, const Square& target, int64_t channels) {
  constexpr float small_share = 0x1p-12F;
  constexpr float error_share = 0x1p-23F;
  constexpr float most_of_a = -weight_of_a;
  constexpr float most_of_b = bb * weight_of_b;
  constexpr float most[] = {weight_of_zero, most_of_a, most_of_a, most_of_b, most_of_b, 1};
  const Square from = source;
  const Square to = target;
  V all(0);
  V doubtful(0);
  across<float>(channels, [&](int64_t i, auto lanes) {
    const auto load = [&](int row, int column) {
      return V::load_unaligned(pixel(from, row, column, i));
    };
    V terms(0);
#pragma GCC unroll 6
    for (int row = 0; row < 6; ++row) {
      V line(0);
#pragma GCC unroll 6
      for (int column = 0; column < 6; ++column) {
        line = add_times(line, most[column], xsimd::abs(load(row, column)));
      }
      terms = add_times(terms, most[row], line);
    }
    Line<9> sizes;
    on_both_axes<6, 3>(as_filter, load, [&](int row, int column, V values) {
      const V size = sizes[3 * row + column] = xsimd::abs(values);
      lanes.store(pixel(to, row, column, i),
                  xsimd::select(size < terms * error_share, V(0), values));
    });
    all += terms;
    doubtful += xsimd::select(count_below(sizes, terms * small_share) >= V(3), terms, V(0));
  });
  return {sum_lanes<float>(all), sum_lanes<float>(doubtful)};
}

}  // namespace

WinogradLoops winograd_loops() {
  return {.from_inputs = forth<6, of_inputs>,
          .from_filter = forth<3, of_filter>,
          .from_results = forth<4, of_results>,
          .to_results = to_results,
          .to_filter = to_filter};
}

}  // namespace reel::detail::host::simd
