// Statistics for each channel. They are taken over blocks of rows and combined in double precision,
// so they are accurate and the same for any number of threads.
#pragma once

#include <algorithm>

#include "cpu/kernels.hpp"

namespace reel::detail::host {

// An input seen as rows of channels, with two numbers per channel for each block of rows.
template <class T>
class ChannelBlocks {
 public:
  explicit ChannelBlocks(const Array& x) : ChannelBlocks(x.size, x.shape[-1]) {}
  ChannelBlocks(int64_t size, int64_t columns)
      : channels(columns),
        rows(size / channels),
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

  // Per channel, the mean and the sum of the squared distances from it.
  void find_moments(const T* x, double* centre, double* squares) const {
    for_each([&](int64_t block, int64_t at) {
      loops<T>().moments(x + at, rows_in(block), channels, first(block), second(block));
    });
    const auto weight = [&](int64_t block) { return static_cast<double>(rows_in(block)); };
    total(centre, [&](int64_t block, int64_t c) { return first(block)[c] * weight(block); });
    for (int64_t c = 0; c < channels; ++c) {
      centre[c] /= static_cast<double>(rows);
    }
    total(squares, [&](int64_t block, int64_t c) {
      const double shift = first(block)[c] - centre[c];
      return second(block)[c] + shift * shift * weight(block);
    });
  }

  // Per channel, the sums of dy and of dy (x - mean).
  void find_gradient_moments(const T* x, const T* dy, const T* mean, double* sum,
                             double* dot) const {
    for_each([&](int64_t block, int64_t at) {
      loops<T>().gradient_moments(x + at, dy + at, mean, rows_in(block), channels, first(block),
                                  second(block));
    });
    total(sum, [&](int64_t block, int64_t c) { return first(block)[c]; });
    total(dot, [&](int64_t block, int64_t c) { return second(block)[c]; });
  }

  int64_t channels;
  int64_t rows;
  int64_t count;

 private:
  static constexpr int64_t block_rows = 128;

  Scratch<T> results_;
};

}  // namespace reel::detail::host
