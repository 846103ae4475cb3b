// An op of each family, for any size and type.
#pragma once

#include "workload.hpp"

namespace bench {

struct Op {
  std::string family;
  std::string name;
  // Its input, from a matrix of values within 3 of zero. If null, that is the input.
  reel::Tensor (*input)(const reel::Tensor& matrix);
  reel::Tensor (*run)(const reel::Tensor& input);
  // Null if memory limits it.
  double (*flop)(const reel::Shape& input) = nullptr;
};

const std::vector<Op>& all_ops();

// About `elements` in all, in rows whose length and number are multiples of 16.
reel::Tensor matrix_of(std::int64_t elements, reel::DType dtype);

}  // namespace bench
