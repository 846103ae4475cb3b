// Batch normalization. Statistics are taken over blocks of rows and combined in double precision,
// so they are accurate and the same for any number of threads.
#include <algorithm>
#include <cmath>

#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

constexpr int64_t block_rows = 128;

// An input seen as rows of channels, with two numbers per channel for each block of rows.
template <class T>
class Blocks {
 public:
  explicit Blocks(const Array& x)
      : channels(x.shape[-1]),
        rows(x.size / channels),
        count(ceil_div(rows, block_rows)),
        results_(2 * count * channels) {}

  int64_t rows_in(int64_t block) const { return std::min(block_rows, rows - block * block_rows); }
  T* first(int64_t block) const { return results_.data() + 2 * block * channels; }
  T* second(int64_t block) const { return first(block) + channels; }

  // Calls `visit(block, position of its first element)`, in parallel.
  template <class Visit>
  void for_each(const Visit& visit) const {
    parallel_for(count, grain_for(block_rows * channels), [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        visit(block, block * block_rows * channels);
      }
    });
  }

  // Per channel, the sum of `term(block, channel)`.
  template <class Term>
  void total(double* sums, const Term& term) const {
    std::fill_n(sums, channels, 0.0);
    for (int64_t block = 0; block < count; ++block) {
      for (int64_t c = 0; c < channels; ++c) {
        sums[c] += term(block, c);
      }
    }
  }

  int64_t channels;
  int64_t rows;
  int64_t count;

 private:
  Scratch<T> results_;
};

// Per channel: the mean, the variance, and the factor that scales the centred input.
template <class T>
void find_statistics(const KernelCall& call, const Dense& x, const Blocks<T>& blocks, T* mean,
                     T* variance, T* factor) {
  const Dense scale(call.in(1));
  const int64_t channels = blocks.channels;
  const auto rows = static_cast<double>(blocks.rows);
  blocks.for_each([&](int64_t block, int64_t at) {
    loops<T>().moments(x.as<T>() + at, blocks.rows_in(block), channels, blocks.first(block),
                       blocks.second(block));
  });

  const Scratch<double> centre(channels);
  const Scratch<double> squares(channels);
  const auto weight = [&](int64_t block) { return static_cast<double>(blocks.rows_in(block)); };
  blocks.total(centre.data(),
               [&](int64_t block, int64_t c) { return blocks.first(block)[c] * weight(block); });
  for (int64_t c = 0; c < channels; ++c) {
    centre[c] /= rows;
  }
  blocks.total(squares.data(), [&](int64_t block, int64_t c) {
    const double shift = blocks.first(block)[c] - centre[c];
    return blocks.second(block)[c] + shift * shift * weight(block);
  });

  const double epsilon = call.attributes.as<NormAttributes>().epsilon;

  for (int64_t c = 0; c < channels; ++c) {
    mean[c] = static_cast<T>(centre[c]);
    variance[c] = static_cast<T>(squares[c] / rows);
    factor[c] = static_cast<T>(scale.as<T>()[c] / std::sqrt(squares[c] / rows + epsilon));
  }
}

template <class T>
void batch_statistics(const KernelCall& call) {
  find_statistics(call, Dense(call.in(0)), Blocks<T>(call.in(0)), call.out(0).as<T>(),
                  call.out(1).as<T>(), call.out(2).as<T>());
}

template <class T>
void batch_norm(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense offset(call.in(2));
  const Blocks<T> blocks(call.in(0));
  const int64_t channels = blocks.channels;
  T* mean = call.out(1).as<T>();
  const Scratch<T> factor(channels);
  find_statistics(call, x, blocks, mean, call.out(2).as<T>(), factor.data());
  blocks.for_each([&](int64_t block, int64_t at) {
    loops<T>().normalize({x.as<T>() + at, mean, factor.data(), offset.as<T>(),
                          call.out().as<T>() + at, blocks.rows_in(block), channels},
                         nullptr, nullptr);
  });
}

template <class T>
void batch_norm_grad(const KernelCall& call) {
  const Dense x(call.in(0));
  const Dense dy(call.in(1));
  const Dense scale(call.in(2));
  const Dense mean(call.in(3));
  const Dense variance(call.in(4));
  const Blocks<T> blocks(call.in(0));
  const int64_t channels = blocks.channels;
  const auto rows = static_cast<double>(blocks.rows);
  blocks.for_each([&](int64_t block, int64_t at) {
    loops<T>().gradient_moments(x.as<T>() + at, dy.as<T>() + at, mean.as<T>(),
                                blocks.rows_in(block), channels, blocks.first(block),
                                blocks.second(block));
  });
  const Scratch<double> sum(channels);
  const Scratch<double> dot(channels);
  blocks.total(sum.data(), [&](int64_t block, int64_t c) { return blocks.first(block)[c]; });
  blocks.total(dot.data(), [&](int64_t block, int64_t c) { return blocks.second(block)[c]; });

  // dx = dy gain + (x - mean) slope + shift
  const double epsilon = call.attributes.as<NormAttributes>().epsilon;
  const Scratch<T> gain(channels);
  const Scratch<T> slope(channels);
  const Scratch<T> shift(channels);
  for (int64_t c = 0; c < channels; ++c) {
    const double inverse = 1 / std::sqrt(variance.as<T>()[c] + epsilon);
    const double factor = scale.as<T>()[c] * inverse;
    call.out(1).as<T>()[c] = static_cast<T>(blocks.rows == 0 ? 0 : dot[c] * inverse);
    call.out(2).as<T>()[c] = static_cast<T>(sum[c]);
    gain[c] = static_cast<T>(factor);
    slope[c] = static_cast<T>(-factor * inverse * inverse * dot[c] / rows);
    shift[c] = static_cast<T>(-factor * sum[c] / rows);
  }
  blocks.for_each([&](int64_t block, int64_t at) {
    loops<T>().normalize({x.as<T>() + at, mean.as<T>(), slope.data(), shift.data(),
                          call.out().as<T>() + at, blocks.rows_in(block), channels},
                         dy.as<T>() + at, gain.data());
  });
}

// A plan asks for these only where they are float32, but the input may have 16 bits.
void float32_statistics(const KernelCall& call) {
  call.in(0).dtype == float32 ? batch_statistics<float>(call)
                              : run_widened(call, batch_statistics<float>);
}

constexpr Kernel normalization_table[] = {
    {"FusedBatchNorm", by_float_type<batch_norm<float>, batch_norm<double>>},
    {"BatchStatistics", float32_statistics},
    {"FusedBatchNormGrad", by_float_type<batch_norm_grad<float>, batch_norm_grad<double>>},
};

}  // namespace

std::span<const Kernel> normalization_kernels() { return normalization_table; }

}  // namespace reel::detail::host
