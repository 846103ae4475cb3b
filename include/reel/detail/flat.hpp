#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include <reel/detail/structure.hpp>
#include <reel/tensor_array.hpp>

#pragma GCC visibility push(default)
namespace reel::detail {

// The tensors of a structure that a branch or loop passes.
struct Flat {
  std::vector<Tensor> tensors;
  std::vector<TensorArray> arrays;  // those whose lists are among them
  std::string outline;              // its lengths and keys
};

// The structure with its variables read.
template <class T>
auto passed(const T& structure) {
  return map_leaves(
      structure,
      []<class Leaf>(const Leaf& leaf)
          -> std::conditional_t<std::is_same_v<Leaf, TensorArray>, Leaf, Tensor> { return leaf; });
}

template <class T>
using Passed = decltype(passed(std::declval<T>()));

template <class T>
Flat flatten_values(const T& structure) {
  Flat flat;
  const auto leaf = [&]<class Leaf>(const Leaf& value) {
    if constexpr (std::is_same_v<Leaf, TensorArray>) {
      flat.tensors.push_back(list_of(flat.arrays.emplace_back(value)));
    } else {
      flat.tensors.push_back(value);
    }
  };
  const auto mark = [&]<class Mark>(const Mark& length_or_key) {
    if constexpr (std::is_same_v<Mark, std::string>) {
      flat.outline += '"' + length_or_key + '"';
    } else {
      flat.outline += '[' + std::to_string(length_or_key) + ']';
    }
  };
  visit_leaves(structure, leaf, mark);
  return flat;
}

// `arrays`, if given, tell more truly than those of `like` what the lists hold.
template <class T>
T with_values(const T& like, const std::vector<Tensor>& values,
              const std::vector<TensorArray>& arrays = {}) {
  auto next_array = arrays.begin();
  auto next = values.begin();
  return map_leaves(like, [&]<class Leaf>(const Leaf& leaf) -> Leaf {
    if constexpr (std::is_same_v<Leaf, TensorArray>) {
      return with_list(arrays.empty() ? leaf : *next_array++, *next++);
    } else {
      return *next++;
    }
  });
}

// Passes a tuple or pair as separate arguments, if `function` does not take it whole.
template <class Function, class T>
auto call_with(Function& function, const T& values) {
  if constexpr (std::is_invocable_v<Function&, const T&>) {
    return function(values);
  } else {
    return std::apply(function, values);
  }
}

}  // namespace reel::detail
#pragma GCC visibility pop
