// The arrays of one call of cuDNN, each where it lies or in a copy that is laid out as it needs.
#pragma once

#include <vector>

#include "dnn_graph.hpp"
#include "memory.hpp"

namespace reel::detail::gpu::dnn {

class Operands {
 public:
  // `problem` says how the arrays must lie. Any that needs a copy has no gaps there.
  explicit Operands(const Problem& problem) : problem_(problem) {}

  // `offsets` place an array in a larger one, with zeros around it.
  void read(Role role, const Array& array, const Dims& offsets = {});
  void write(Role role, const Array& array, const Dims& offsets = {});
  // Copies the results to where they belong.
  void deliver() const;

  const Addresses& addresses() const { return addresses_; }

 private:
  // The place of `array` in its copy, if it needs one.
  std::optional<Array> place(Role role, const Array& array, const Dims& offsets);

  const Problem& problem_;
  Addresses addresses_{};
  std::vector<Temporary> copies_;
  std::vector<std::pair<Array, Array>> deliveries_;
};

}  // namespace reel::detail::gpu::dnn
