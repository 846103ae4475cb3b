#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include <reel/operation.hpp>
#include <reel/tensor.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// Something of a graph to compute or to feed. Text is a name: "y:0" for a tensor, "y" for its
/// node.
class Fetch {
 public:
  /// A tensor.
  Fetch(Tensor tensor) : value_(std::in_place_index<0>, std::move(tensor)) {}
  /// A variable: its value at the end of the run, or as a feed, all its reads.
  Fetch(Variable variable) : value_(std::in_place_index<1>, std::move(variable)) {}
  /// A node, run for its effect.
  Fetch(Operation operation) : value_(std::in_place_index<2>, std::move(operation)) {}
  /// A name.
  template <std::convertible_to<std::string_view> Text>
  Fetch(const Text& name) : value_(std::in_place_index<3>, std::string_view(name)) {}

 private:
  friend struct detail::Access;
  std::variant<Tensor, Variable, Operation, std::string> value_;
};

}  // namespace reel
#pragma GCC visibility pop
