#pragma once

#include <any>
#include <concepts>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <variant>
#include <vector>

#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// The standard keys of collections. They are TensorFlow's.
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
/// The variables of a model's layers.
inline constexpr char model_variables[] = "model_variables";
/// The running totals of metrics.
inline constexpr char metric_variables[] = "metric_variables";
/// The variables of which a moving average is kept.
inline constexpr char moving_average_variables[] = "moving_average_variables";
/// The global step.
inline constexpr char global_step[] = "global_step";
/// What regularizers give.
inline constexpr char regularization_losses[] = "regularization_losses";
/// The terms of a model's loss.
inline constexpr char losses[] = "losses";
/// Summaries.
inline constexpr char summaries[] = "summaries";
/// Queue runners.
inline constexpr char queue_runners[] = "queue_runners";
/// Savers.
inline constexpr char savers[] = "savers";
}  // namespace keys

/// A regular expression, in `std::regex`'s syntax, for the start of a name such as "net/w:0".
struct Pattern {
  std::string expression;  ///< Such as ".*/w:0$".
};

/// A choice of the tensors, variables and operations in a collection, by their names.
class Selector {
 public:
  /// Everything, with or without a name.
  Selector() = default;
  /// What lies under a scope, by whole path components: "net" selects "net/w:0" but not "net2/w:0".
  template <std::convertible_to<std::string_view> Text>
  Selector(const Text& scope) : state_(std::string(scope)) {}
  /// What a pattern matches.
  Selector(Pattern pattern) : state_(std::move(pattern)) {}

 private:
  friend struct detail::Access;

  std::variant<std::string, Pattern> state_;
};

namespace detail {
void add_item(std::string_view key, std::any item);
std::vector<std::any> items(std::string_view key, const Selector& selector,
                            const std::type_info& type);
}  // namespace detail

/// Appends anything copyable to the list `key` of the current graph or store.
template <class T>
void add_to_collection(std::string_view key, T item) {
  detail::add_item(key, std::move(item));
}

/// A copy of the list `key`, in the order of adding; empty for an unknown key. An item that is not
/// a `T` is an error, unless `T` is `std::any`, or is Tensor and the item a variable, which is
/// read.
template <class T>
std::vector<T> get_collection(std::string_view key, const Selector& selector = {}) {
  std::vector<std::any> items = detail::items(key, selector, typeid(T));
  if constexpr (std::is_same_v<T, std::any>) {
    return items;
  } else {
    std::vector<T> typed;
    typed.reserve(items.size());
    for (std::any& item : items) typed.push_back(std::any_cast<T>(std::move(item)));
    return typed;
  }
}

/// The list `key` itself, to change in place while no other thread uses it.
std::vector<std::any>& get_collection_ref(std::string_view key);

/// The keys of all collections, sorted.
std::vector<std::string> collection_keys();

/// The global variables, in the order they were made.
std::vector<Variable> global_variables(const Selector& selector = {});
/// The local variables.
std::vector<Variable> local_variables(const Selector& selector = {});
/// The trainable variables.
std::vector<Variable> trainable_variables(const Selector& selector = {});

}  // namespace reel
#pragma GCC visibility pop
