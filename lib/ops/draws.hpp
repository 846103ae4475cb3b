// Random numbers as pure functions of a key: a uint64 pair of a seed and the number of a draw.
// The keys of imported ops have a third word, the number of the first block of bits.
#pragma once

#include <reel/arguments.hpp>

namespace reel::detail {

enum class Distribution : std::uint8_t { uniform, normal, truncated_normal };

// Standard values, on [0, 1) or around 0, of type float32 or float64.
Tensor draw(Distribution distribution, const Tensor& key, const Sizes& shape, DType dtype);

// uint64 values below the uint64 scalar `range`, where 0 stands for 2^64.
Tensor draw_below(const Tensor& key, const Sizes& shape, const Tensor& range);

// TensorFlow's integers in [low, high), which are int32 or int64 scalars: remainders of random
// words, which slightly favour low results.
Tensor draw_remainders(const Tensor& key, const Sizes& shape, const Tensor& low,
                       const Tensor& high);

// The key that TensorFlow's stateless ops make of a pair of integers.
Tensor scrambled_key(const Tensor& seed);

// A gamma value for each float64 `concentration`.
Tensor draw_gamma(const Tensor& key, const Tensor& concentration);

void require_key(const Tensor& key);

}  // namespace reel::detail
