#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace reel::detail {

// Tuples, pairs, arrays, vectors and string maps, nested in any way, are structures. Anything else
// is a leaf.

template <class T>
inline constexpr bool is_vector = false;
template <class T>
inline constexpr bool is_vector<std::vector<T>> = true;

template <class T>
inline constexpr bool is_array = false;
template <class T, std::size_t N>
inline constexpr bool is_array<std::array<T, N>> = true;

template <class T>
inline constexpr bool is_pair = false;
template <class A, class B>
inline constexpr bool is_pair<std::pair<A, B>> = true;

template <class T>
inline constexpr bool is_tuple = false;
template <class... T>
inline constexpr bool is_tuple<std::tuple<T...>> = true;

template <class T>
inline constexpr bool is_map = false;
template <class T>
inline constexpr bool is_map<std::map<std::string, T>> = true;

// Calls `leaf` on each leaf in order, and `mark` on the lengths and keys that the type leaves open.
template <class T, class Leaf, class Mark>
void visit_leaves(const T& structure, const Leaf& leaf, const Mark& mark) {
  if constexpr (is_vector<T> || is_array<T>) {
    mark(structure.size());
    for (const auto& item : structure) visit_leaves(item, leaf, mark);
  } else if constexpr (is_map<T>) {
    mark(structure.size());
    for (const auto& [key, item] : structure) {
      mark(key);
      visit_leaves(item, leaf, mark);
    }
  } else if constexpr (is_tuple<T> || is_pair<T>) {
    std::apply([&](const auto&... items) { (visit_leaves(items, leaf, mark), ...); }, structure);
  } else {
    leaf(structure);
  }
}

template <class T, class Leaf>
void visit_leaves(const T& structure, const Leaf& leaf) {
  visit_leaves(structure, leaf, [](const auto&) {});
}

// The same structure with each leaf replaced by `change(leaf)`, called in order. (The items of a
// braced list are evaluated from left to right.)
template <class T, class Change>
auto map_leaves(const T& structure, const Change& change) {
  const auto mapped = [&](const auto& item) { return map_leaves(item, change); };
  if constexpr (is_vector<T>) {
    std::vector<decltype(mapped(structure[0]))> result;
    result.reserve(structure.size());
    for (const auto& item : structure) result.push_back(mapped(item));
    return result;
  } else if constexpr (is_map<T>) {
    std::map<std::string, decltype(mapped(structure.begin()->second))> result;
    for (const auto& [key, item] : structure) result.emplace(key, mapped(item));
    return result;
  } else if constexpr (is_array<T>) {
    std::array<decltype(mapped(structure[0])), std::tuple_size_v<T>> result;
    for (std::size_t i = 0; i < result.size(); ++i) result[i] = mapped(structure[i]);
    return result;
  } else if constexpr (is_pair<T>) {
    return std::pair{mapped(structure.first), mapped(structure.second)};
  } else if constexpr (is_tuple<T>) {
    return std::apply(
        [&](const auto&... items) {
          return std::tuple<decltype(mapped(items))...>{mapped(items)...};
        },
        structure);
  } else {
    return change(structure);
  }
}

}  // namespace reel::detail
#pragma GCC visibility pop
