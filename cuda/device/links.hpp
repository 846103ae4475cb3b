// What the kernels that are written for chains are made of: their loads and stores, and their
// links.
#pragma once

#include "device/tile.hpp"

namespace reel::detail::gpu {

// A row's number is split over `axes` axes, innermost first. Every member is a multiple of 8 bytes.
template <int inputs, int outputs, int axes>
struct ChainArguments {
  struct Input {
    union {
      const void* data;
      double number;
    };
    Whole column_stride;
    Whole row_strides[axes];
  };

  struct Output {
    void* data;  // for a sum, its partials
    Whole row_stride;
  };

  // Zeros for a row or columns that are not there.
  template <Type type, Reach reach, int N>
  REEL_DEVICE auto fetch(int which, const Tile<N>& tile, Whole row) const {
    const Input& input = in[which];
    Pack<type, reach == Reach::repeated ? 1 : N> pack{};
    if (!tile.has(row)) {
      return pack;
    }
    Whole at = tile.column * (reach == Reach::packed ? 1 : input.column_stride);
    REEL_UNROLL
    for (int k = 0; k < axes; ++k) {
      const Whole rest = k == axes - 1 ? 0 : row / extents[k];
      at += (row - rest * extents[k]) * input.row_strides[k];
      row = rest;
    }
    if constexpr (reach == Reach::strided) {
      REEL_UNROLL
      for (int j = 0; j < N; ++j) {
        pack.put(j, static_cast<const Stored<type>*>(input.data)[at + j * input.column_stride]);
      }
      return pack;
    } else {
      return pack.at(input.data, at);
    }
  }

  template <Type type, int N>
  REEL_DEVICE auto immediate(int which) const {
    return lanes_of<N>([&](int) { return static_cast<Computed<type>>(in[which].number); });
  }

  template <Type type, class C, int N>
  REEL_DEVICE void store(int which, const Tile<N>& tile, Whole row,
                         const Lanes<C, N>& values) const {
    if (tile.has(row)) {
      Pack<type, N>::store(out[which].data, row * out[which].row_stride + tile.column, values);
    }
  }

  template <int N>
  REEL_DEVICE void store_sums(int which, const Tile<N>& tile, const Lanes<float, N>& sums) const {
    tile.join_down(
        sums, [](float a, float b) { return a + b; }, static_cast<float*>(out[which].data));
  }

  Tiling tiling;
  Whole extents[axes];
  Input in[inputs];
  Output out[outputs];
};

template <int N, Type type, int held>
REEL_DEVICE auto spread(const Pack<type, held>& pack) {
  const auto values = pack.unpacked();
  return lanes_of<N>([&](int j) { return values[held == 1 ? 0 : j]; });
}

template <int N>
REEL_DEVICE void accumulate(Lanes<float, N>& sums, bool counts, const Lanes<float, N>& terms) {
  sums = lanes_of<N>([&](int j) { return counts ? sums[j] + terms[j] : sums[j]; });
}

template <Type type, class C, int N>
REEL_DEVICE auto rounded(const Lanes<C, N>& values) {
  return lanes_of<N>([&](int j) { return as_stored<type>(values[j]); });
}

// An elementwise link, computed in `C`.
template <class Op, class C, int N, class... T>
REEL_DEVICE auto each(const Lanes<T, N>&... operands) {
  return lanes_of<N>([&](int j) { return Op::template of<C>(operands[j]...); });
}

// The other links. Each gives its results, and for a sum over the rows the terms of that.
template <int N>
struct Links {
  using Floats = Lanes<float, N>;
  template <int count>
  using Results = Lanes<Floats, count>;

  template <class Compute>
  static REEL_DEVICE Floats floats(const Compute& compute) {
    return lanes_of<N>(compute);
  }

  template <int K>
  REEL_DEVICE Lanes<float, K> row_sums(const Results<K>& terms) const {
    const auto own = lanes_of<K>([&](int k) {
      float sum = terms[k][0];
      REEL_UNROLL
      for (int j = 1; j < N; ++j) {
        sum += terms[k][j];
      }
      return tile.has_columns ? sum : 0;
    });
    return tile.join_across(own, [](float a, float b) { return a + b; });
  }

  REEL_DEVICE float row_sum(const Floats& terms) const { return row_sums<1>({{terms}})[0]; }

  REEL_DEVICE Floats below_largest(const Floats& x) const {
    float own = x[0];
    REEL_UNROLL
    for (int j = 1; j < N; ++j) {
      own = larger(own, x[j]);
    }
    const float largest = tile.template join_across<1>(
        {{tile.has_columns ? own : -infinity()}}, [](float a, float b) { return larger(a, b); })[0];
    return floats([&](int j) { return x[j] - largest; });
  }

  REEL_DEVICE float per_column() const { return 1 / static_cast<float>(tile.sizes.columns); }

  struct Standardized {
    Floats values;
    float inverse;  // of the standard deviation
  };

  REEL_DEVICE Standardized standardized(const Floats& x) const {
    const float mean = row_sum(x) / static_cast<float>(tile.sizes.columns);
    const Floats centred = floats([&](int j) { return x[j] - mean; });
    const float variance = row_sum(each<op::square_fn, float>(centred)) * per_column();
    const float inverse = 1 / sqrt(variance + epsilon);
    return {floats([&](int j) { return centred[j] * inverse; }), inverse};
  }

  REEL_DEVICE Results<1> softmax(const Floats& x) const {
    const Floats powers = each<op::exp_fn, float>(below_largest(x));
    const float inverse = 1 / row_sum(powers);
    return {{floats([&](int j) { return powers[j] * inverse; })}};
  }

  REEL_DEVICE Results<1> log_softmax(const Floats& x) const {
    const Floats shifted = below_largest(x);
    const float log_sum = log(row_sum(each<op::exp_fn, float>(shifted)));
    return {{floats([&](int j) { return shifted[j] - log_sum; })}};
  }

  REEL_DEVICE Results<1> softmax_grad(const Floats& y, const Floats& dy) const {
    const float dot = row_sum(each<op::multiply_fn, float>(y, dy));
    return {{floats([&](int j) { return (dy[j] - dot) * y[j]; })}};
  }

  REEL_DEVICE Results<1> layer_norm(const Floats& x, const Floats& scale,
                                    const Floats& offset) const {
    const Floats normalized = standardized(x).values;
    return {{floats([&](int j) { return fma(normalized[j], scale[j], offset[j]); })}};
  }

  REEL_DEVICE Results<3> layer_norm_grad(const Floats& x, const Floats& dy,
                                         const Floats& scale) const {
    const Standardized normalized = standardized(x);
    const Floats scaled = each<op::multiply_fn, float>(dy, scale);
    const auto sums =
        row_sums<2>({{scaled, each<op::multiply_fn, float>(scaled, normalized.values)}});
    const float shift = sums[0] * per_column();
    const float slope = sums[1] * per_column();
    const Floats dx = floats([&](int j) {
      return fma(-normalized.values[j], slope, scaled[j] - shift) * normalized.inverse;
    });
    return {{dx, each<op::multiply_fn, float>(dy, normalized.values), dy}};
  }

  static REEL_DEVICE Results<1> column_sum(const Floats& x) { return {{x}}; }

  // The gradients of a batch norm's scale and offset.
  REEL_DEVICE Results<2> batch_norm_sums(const Floats& x, const Floats& dy, const Floats& mean,
                                         const Floats& variance) const {
    return {{floats([&](int j) {
               return dy[j] * (x[j] - mean[j]) * (1 / sqrt(variance[j] + epsilon));
             }),
             dy}};
  }

  REEL_DEVICE Results<1> batch_norm_input_grad(const Floats& x, const Floats& dy,
                                               const Floats& scale, const Floats& mean,
                                               const Floats& variance, const Floats& d_scale,
                                               const Floats& d_offset) const {
    const float per_row = 1 / static_cast<float>(tile.sizes.rows);
    return {{floats([&](int j) {
      const float inverse = 1 / sqrt(variance[j] + epsilon);
      const float gain = scale[j] * inverse;
      return fma(x[j] - mean[j], -gain * inverse * d_scale[j] * per_row,
                 fma(dy[j], gain, -gain * d_offset[j] * per_row));
    })}};
  }

  Tile<N>& tile;
  float epsilon;
};

}  // namespace reel::detail::gpu
