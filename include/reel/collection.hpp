#pragma once

#include <any>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// The keys of the collections that reel itself fills. They are TensorFlow's.
namespace keys {
/// The variables that are initialized and saved by default.
inline constexpr char global_variables[] = "variables";
/// Variables that are not saved, such as counters.
inline constexpr char local_variables[] = "local_variables";
/// The variables that optimizers step by default.
inline constexpr char trainable_variables[] = "trainable_variables";
/// Operations that keep a graph's moving statistics up to date.
inline constexpr char update_ops[] = "update_ops";
/// The operations that `minimize` made in a graph.
inline constexpr char train_op[] = "train_op";
}  // namespace keys

namespace detail {
void add_item(std::string_view key, std::any item);
std::vector<std::any> items(std::string_view key, std::string_view scope,
                            const std::type_info& type);
}  // namespace detail

/// Appends anything copyable to the list `key` of the current graph or store.
template <class T>
void add_to_collection(std::string_view key, T item) {
  detail::add_item(key, std::move(item));
}

/// A copy of the list `key`, in the order of adding; empty for an unknown key. An item that is not
/// a `T` is an error, unless `T` is `std::any`.
///
/// With a `scope`, only the tensors, variables and operations under it are given. Whole path
/// components are compared: "net" selects "net/w:0" but not "net2/w:0".
template <class T>
std::vector<T> get_collection(std::string_view key, std::string_view scope = {}) {
  std::vector<std::any> items = detail::items(key, scope, typeid(T));
  if constexpr (std::is_same_v<T, std::any>) {
    return items;
  } else {
    std::vector<T> typed;
    typed.reserve(items.size());
    for (std::any& item : items) typed.push_back(std::any_cast<T>(std::move(item)));
    return typed;
  }
}

/// The keys of all collections, sorted.
std::vector<std::string> collection_keys();

/// The global variables under `scope`, in the order they were made.
std::vector<Variable> global_variables(std::string_view scope = {});
/// The local variables under `scope`.
std::vector<Variable> local_variables(std::string_view scope = {});
/// The trainable variables under `scope`.
std::vector<Variable> trainable_variables(std::string_view scope = {});

}  // namespace reel
#pragma GCC visibility pop
