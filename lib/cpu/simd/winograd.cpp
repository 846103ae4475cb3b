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

template <int side, Line<6> (*transform)(const Line<side>&)>
[[gnu::flatten]] void forth(const Square& source, const Square& target, int64_t channels) {
  const Square from = source;  // copies that the stores cannot alias
  const Square to = target;
  const Inside inside(from);
  across<float>(channels, [&](int64_t i, auto lanes) {
    on_both_axes<side, 6>(
        transform,
        [&](int row, int column) {
          return inside(row, column) ? lanes.load(pixel(from, row, column, i)) : V(0);
        },
        [&](int row, int column, V values) { values.store_unaligned(pixel(to, row, column, i)); });
  });
}

template <int side, Line<side> (*transform)(const Line<6>&)>
[[gnu::flatten]] bool back(const Square& source, const Square& target, int64_t channels) {
  const Square from = source;
  const Square to = target;
  const Inside inside(to);
  Line<side> totals;
  totals.fill(V(0));
  across<float>(channels, [&](int64_t i, auto lanes) {
    on_both_axes<6, side>(
        transform,
        [&](int row, int column) { return V::load_unaligned(pixel(from, row, column, i)); },
        [&](int row, int column, V values) {
          totals[column] += values;
          if (inside(row, column)) {
            lanes.store(pixel(to, row, column, i), values);
          }
        });
  });
  V total(0);
  for (const V part : totals) {
    total += part;
  }
  return xsimd::all(xsimd::abs(total) < V(infinity<float>));
}

}  // namespace

WinogradLoops winograd_loops() {
  return {.from_inputs = forth<6, of_inputs>,
          .from_filter = forth<3, of_filter>,
          .from_results = forth<4, of_results>,
          .to_results = back<4, as_results>,
          .to_filter = back<3, as_filter>};
}

}  // namespace reel::detail::host::simd
