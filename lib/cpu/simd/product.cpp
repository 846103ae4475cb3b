// The inner loops of matrix products: tiles of the result are summed in registers.
#include "cpu/simd/product.hpp"

#include <algorithm>
#include <array>

namespace reel::detail::host::simd {
namespace {

constexpr int most_tile_rows = 8;

// As many as leave registers for a row of b and an element of a.
constexpr int tile_rows(int64_t vectors) { return vectors == panel_vectors ? 6 : most_tile_rows; }

template <class T, int rows, int vectors>
void multiply_tile(const PanelProduct<T>& p, int64_t row, int64_t panel) {
  Vector<T> sums[rows][vectors];
  int64_t starts[rows];
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; ++i) {
    sums[i / vectors][i % vectors] = Vector<T>(0);
  }
#pragma GCC unroll 8
  for (int r = 0; r < rows; ++r) {
    starts[r] = p.a.rows[row + r];
  }

  const T* b = p.b.data + panel * p.b.panel_stride;
  const int64_t a_step = p.a.step;
  const int64_t b_step = p.b.row_stride;
  for (const int64_t run : p.a.runs) {
    const T* a = p.a.data + run;
    int64_t left = p.a.run_length;
    do {
      Vector<T> row_of_b[vectors];
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) {
        row_of_b[v] = Vector<T>::load_unaligned(b + v * width<T>);
      }
#pragma GCC unroll 8
      for (int r = 0; r < rows; ++r) {
        const Vector<T> factor(a[starts[r]]);
#pragma GCC unroll 4
        for (int v = 0; v < vectors; ++v) {
          sums[r][v] = multiply_add(factor, row_of_b[v], sums[r][v]);
        }
      }
      a += a_step;
      b += b_step;
    } while (--left > 0);
  }

  const int64_t column = panel * panel_columns<T>;
  const int64_t in_last = p.b.columns - column - (vectors - 1) * width<T>;
  const auto each_sum = [&](auto* first, int64_t stride, auto visit)
                            __attribute__((always_inline)) {
#pragma GCC unroll 8
                              for (int r = 0; r < rows; ++r, first += stride) {
#pragma GCC unroll 4
                                for (int v = 0; v < vectors; ++v) {
                                  if (v < vectors - 1 || in_last >= width<T>) [[likely]] {
                                    visit(Whole<T>{}, first + v * width<T>, sums[r][v]);
                                  } else {
                                    visit(Part<T>{in_last}, first + v * width<T>, sums[r][v]);
                                  }
                                }
                              }
                            };
  const auto add = [](auto lanes, const T* from, Vector<T>& sum) { sum += lanes.load(from); };
  T* c = p.c.data + row * p.c.row_stride + column;
  if (p.accumulate) {
    each_sum(c, p.c.row_stride, add);
  }
  if (p.addend.data != nullptr) {
    each_sum(p.addend.data + row * p.addend.row_stride + column, p.addend.row_stride, add);
  }
  each_sum(c, p.c.row_stride, [](auto lanes, T* to, Vector<T> sum) { lanes.store(to, sum); });
}

template <class T>
constexpr auto tiles = []<int... i>(std::integer_sequence<int, i...>) {
  constexpr auto tile = []<int rows, int vectors>() {
    return &multiply_tile<T, std::min(rows, tile_rows(vectors)), vectors>;
  };
  return std::array { tile.template operator()<i / panel_vectors + 1, i % panel_vectors + 1>()... };
}(std::make_integer_sequence<int, most_tile_rows * panel_vectors>());

// Adds `count` rows of b to y in one sweep.
template <class T, int count>
void add_rows(const T* x, Matrix<const T> b, int64_t columns, T* y) {
  Vector<T> factors[count];
  for (int k = 0; k < count; ++k) {
    factors[k] = Vector<T>(x[k]);
  }
  across<T>(columns, [&](int64_t i, auto lanes) {
    Vector<T> sum = factors[0] * lanes.load(b.data + i);
#pragma GCC unroll 8
    for (int k = 1; k < count; ++k) {
      sum = multiply_add(factors[k], lanes.load(b.data + k * b.row_stride + i), sum);
    }
    lanes.store(y + i, lanes.load(y + i) + sum);
  });
}

// Adds the products of x and `count` columns of b.
template <class T, int count>
void add_dots(const T* x, Matrix<const T> b, int64_t depth, T* y) {
  Vector<T> sums[count];
  for (Vector<T>& sum : sums) {
    sum = Vector<T>(0);
  }
  across<T>(depth, [&](int64_t k, auto lanes) {
    const Vector<T> factor = lanes.load(x + k);
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) {
      sums[i] = multiply_add(factor, lanes.load(b.data + i * b.column_stride + k), sums[i]);
    }
  });
  for (int i = 0; i < count; ++i) {
    y[i] += sum_lanes(sums[i]);
  }
}

}  // namespace

// A strip of a stays in the first cache while the panels stream from the second.
template <class T>
void multiply(const PanelProduct<T>& p) {
  const int64_t vectors = (p.b.columns + width<T> - 1) / width<T>;
  const int64_t tallest = tile_rows(std::min<int64_t>(vectors, panel_vectors));
  for (int64_t row = 0, left = std::ssize(p.a.rows); left > 0;) {
    // The last two strips are evened out, since a very low one waits for its loads.
    const int64_t height = left <= tallest ? left : std::min(tallest, (left + 1) / 2);
    const auto* by_width = &tiles<T>[(height - 1) * panel_vectors];
    for (int64_t panel = 0; panel * panel_vectors < vectors; ++panel) {
      by_width[std::min<int64_t>(panel_vectors, vectors - panel * panel_vectors) - 1](p, row,
                                                                                      panel);
    }
    row += height;
    left -= height;
  }
}

template <class T>
void add_vector_product(const T* x, Matrix<const T> b, int64_t depth, int64_t columns, T* y) {
  int64_t i = 0;
  if (b.column_stride == 1) {
    for (; i + 8 <= depth; i += 8) {
      add_rows<T, 8>(x + i, b.from(i, 0), columns, y);
    }
    for (; i < depth; ++i) {
      add_rows<T, 1>(x + i, b.from(i, 0), columns, y);
    }
  } else {
    for (; i + 4 <= columns; i += 4) {
      add_dots<T, 4>(x, b.from(0, i), depth, y + i);
    }
    for (; i < columns; ++i) {
      add_dots<T, 1>(x, b.from(0, i), depth, y + i);
    }
  }
}

template void multiply(const PanelProduct<float>&);
template void multiply(const PanelProduct<double>&);
template void add_vector_product(const float*, Matrix<const float>, int64_t, int64_t, float*);
template void add_vector_product(const double*, Matrix<const double>, int64_t, int64_t, double*);

}  // namespace reel::detail::host::simd
