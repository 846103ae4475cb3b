// One row times a matrix, as in decoding. It takes as long as reading the matrix, so that begins
// while earlier kernels still run, and one launch does it all.
#include "device/launch.hpp"
#include "device/real_ops.hpp"

namespace reel::detail::gpu {
namespace {

// The matrix's packs run along its rows, or if it is transposed along its columns.
template <Type type, bool is_transposed>
struct RowProduct {
  static constexpr bool cooperates = true;
  static constexpr int width = widest_load / sizeof(Stored<type>);
  static constexpr int warps = block_threads / warp_threads;
  static constexpr int across = 2;  // packs, which fill a sector
  static constexpr int block_columns = is_transposed ? warps : across * width;
  static constexpr int at_once = is_transposed ? 4 : 6;
  using Packed = Pack<type, width>;

  REEL_DEVICE void warm_up() const {
    constexpr Whole piece = 2048;
    for (Whole at = (block_index() + thread_index() * block_count()) * piece; at < prefetched;
         at += item_step() * piece) {
      prefetch(static_cast<const char*>(matrix) + at,
               static_cast<int>(smaller(piece, prefetched - at)));
    }
  }

  REEL_DEVICE void operator()() const {
    for (Whole first = block_index() * block_columns; first < columns;
         first += block_count() * block_columns) {
      if constexpr (is_transposed) {
        sum_by_warp(first + thread_index() / warp_threads);
      } else {
        sum_by_block(first);
      }
    }
  }

  REEL_DEVICE void sum_by_warp(Whole column) const {
    const int lane = thread_index() % warp_threads;
    constexpr int step = warp_threads * width;
    const float terms = terms_of(column);
    float sum = 0;
    for (Whole k = Whole{lane} * width; k < depth && column < columns; k += at_once * step) {
      const auto packs_of = [&](const void* data, Whole start) {
        return lanes_of<at_once>([&](int i) {
          return k + i * step < depth ? Packed::at(data, start + k + i * step) : Packed{};
        });
      };
      const auto weights = packs_of(matrix, column * stride);
      const auto factors = packs_of(row, 0);
      REEL_UNROLL
      for (int i = 0; i < at_once; ++i) {
        const auto w = weights[i].unpacked();
        const auto x = factors[i].unpacked();
        REEL_UNROLL
        for (int j = 0; j < width; ++j) {
          sum = fma(w[j], x[j], sum);
        }
      }
    }
    REEL_UNROLL
    for (int mask = 1; mask < warp_threads; mask *= 2) {
      sum += shuffled(sum, mask);
    }
    if (lane == 0) {
      store(column, sum + terms);
    }
  }

  REEL_DEVICE void sum_by_block(Whole first) const {
    REEL_SHARED float by_warp[warps][block_columns];
    constexpr int step = block_threads / across;
    const int own = thread_index() % across * width;
    const float terms = thread_index() < block_columns ? terms_of(first + thread_index()) : 0;
    Lanes<float, width> sums{};
    for (Whole k = thread_index() / across; k < depth && first + own < columns;
         k += at_once * step) {
      const auto weights = lanes_of<at_once>([&](int i) {
        return k + i * step < depth ? Packed::at(matrix, (k + i * step) * stride + first + own)
                                    : Packed{};
      });
      const auto factors = lanes_of<at_once>(
          [&](int i) { return k + i * step < depth ? element(row, k + i * step) : 0; });
      REEL_UNROLL
      for (int i = 0; i < at_once; ++i) {
        const auto w = weights[i].unpacked();
        sums = lanes_of<width>([&](int j) { return fma(w[j], factors[i], sums[j]); });
      }
    }
    REEL_UNROLL
    for (int mask = across; mask < warp_threads; mask *= 2) {
      sums = lanes_of<width>([&](int j) { return sums[j] + shuffled(sums[j], mask); });
    }
    if (thread_index() % warp_threads < across) {
      REEL_UNROLL
      for (int j = 0; j < width; ++j) {
        by_warp[thread_index() / warp_threads][own + j] = sums[j];
      }
    }
    barrier();
    if (thread_index() < block_columns) {
      float sum = 0;
      REEL_UNROLL
      for (const auto& shares : by_warp) {
        sum += shares[thread_index()];
      }
      store(first + thread_index(), sum + terms);
    }
    barrier();
  }

  static REEL_DEVICE float element(const void* data, Whole i) {
    return Pack<type, 1>::at(data, i).unpacked()[0];
  }

  REEL_DEVICE float terms_of(Whole column) const {
    return (bias != nullptr && column < columns ? element(bias, column) : 0) +
           (addend != nullptr && column < columns ? element(addend, column) : 0);
  }

  REEL_DEVICE void store(Whole column, float sum) const {
    using enum Activation;
    if (column < columns) {
      const float result = activation == relu        ? op::relu_fn::of<float>(sum)
                           : activation == gelu_tanh ? op::gelu_tanh_fn::of<float>(sum)
                                                     : sum;
      Pack<type, 1>::store(out, column, Lanes<float, 1>{{result}});
    }
  }

  const void* row;
  const void* matrix;
  const void* bias;
  const void* addend;
  void* out;
  Whole depth;
  Whole columns;
  Whole stride;
  Whole prefetched;  // bytes
  Activation activation;
};

}  // namespace

bool multiply_row(const Array& row, const Array& matrix, const Array& out, const Finish& finish) {
  const Whole columns = out.shape[-1];
  const Whole depth = row.shape[-1];
  const auto width = static_cast<Whole>(widest_load / item_size(out.dtype));
  const bool is_transposed = matrix.strides.back() != 1;
  const Whole step = matrix.strides[matrix.rank() - (is_transposed ? 2 : 1)];
  const Whole stride = matrix.strides[matrix.rank() - (is_transposed ? 1 : 2)];
  const Whole length = is_transposed ? depth : columns;
  // cuBLAS shares a long sum with few results among the processors.
  constexpr Whole most_depth_per_column = 16;
  if (out.size != columns || !is_floating(out.dtype) || out.dtype == float64 || step != 1 ||
      row.strides.back() != 1 || (length | stride) % width != 0 || !is_aligned(matrix) ||
      !is_aligned(row) || depth > most_depth_per_column * columns) {
    return false;
  }
  // More would push out what the earlier kernels need.
  constexpr Whole most_prefetched = 8 << 20;
  const Whole prefetched =
      stride == length ? std::min<Whole>(depth * columns / width * widest_load, most_prefetched)
                       : 0;
  const auto data_of = [](const Array* term) {
    return term == nullptr ? nullptr : elements_in(*term).data;
  };
  with_float_type(out.dtype, [&]<Type type>() {
    const auto run = [&]<class Body>() {
      launch(ceil_div(columns, Body::block_columns),
             Body{data_of(&row), data_of(&matrix), data_of(finish.bias), data_of(finish.addend),
                  data_of(&out), depth, columns, stride, prefetched, finish.activation});
    };
    is_transposed ? run.template operator()<RowProduct<type, true>>()
                  : run.template operator()<RowProduct<type, false>>();
  });
  return true;
}

}  // namespace reel::detail::gpu
