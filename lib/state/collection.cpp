#include <reel/collection.hpp>

#include <regex>

#include "state/context.hpp"

namespace reel {
namespace detail {
namespace {

std::string name_of(const std::any& item) {
  if (const auto* variable = std::any_cast<Variable>(&item)) return variable->name();
  if (const auto* tensor = std::any_cast<Tensor>(&item)) {
    return tensor->defined() ? tensor->name() : "";
  }
  if (const auto* operation = std::any_cast<Operation>(&item)) return operation->name();
  return "";
}

std::function<bool(const std::any&)> test_for(const Selector& selector) {
  if (const auto* scope = std::get_if<std::string>(&Access::state(selector))) {
    return
        [scope](const std::any& item) { return scope->empty() || is_under(name_of(item), *scope); };
  }
  const std::string& expression = std::get<Pattern>(Access::state(selector)).expression;
  try {
    return [pattern = std::regex(expression)](const std::any& item) {
      const std::string name = name_of(item);
      return !name.empty() &&
             std::regex_search(name, pattern, std::regex_constants::match_continuous);
    };
  } catch (const std::regex_error& error) {
    fail("\"{}\" is not a regular expression: {}", expression, error.what());
  }
}

}  // namespace

void add_item(std::string_view key, std::any item) {
  const std::lock_guard lock(current_context().registry->mutex);
  get_collection_ref(key).push_back(std::move(item));
}

std::vector<std::any> items(std::string_view key, const Selector& selector,
                            const std::type_info& type) {
  const Registry& registry = *current_context().registry;
  const std::lock_guard lock(registry.mutex);
  const auto is_selected = test_for(selector);
  std::vector<std::any> selected;
  const auto found = registry.collections.find(key);
  if (found == registry.collections.end()) return selected;
  for (const std::any& item : found->second) {
    if (!is_selected(item)) continue;
    if (type == typeid(Tensor) && item.type() == typeid(Variable)) {
      selected.emplace_back(std::any_cast<Variable>(item).read());
      continue;
    }
    if (type != typeid(std::any) && type != item.type()) {
      fail(
          "item {} of collection \"{}\" has another type than was asked for; "
          "get_collection<std::any> gives all items",
          &item - found->second.data(), key);
    }
    selected.push_back(item);
  }
  return selected;
}

}  // namespace detail

std::vector<std::any>& get_collection_ref(std::string_view key) {
  detail::Registry& registry = *detail::current_context().registry;
  const std::lock_guard lock(registry.mutex);
  registry.require_open();
  return registry.collections[std::string(key)];
}

std::vector<std::string> collection_keys() {
  const detail::Registry& registry = *detail::current_context().registry;
  const std::lock_guard lock(registry.mutex);
  std::vector<std::string> keys;
  keys.reserve(registry.collections.size());
  for (const auto& [key, items] : registry.collections) keys.push_back(key);
  return keys;
}

std::vector<Variable> global_variables(const Selector& selector) {
  return get_collection<Variable>(keys::global_variables, selector);
}

std::vector<Variable> local_variables(const Selector& selector) {
  return get_collection<Variable>(keys::local_variables, selector);
}

std::vector<Variable> trainable_variables(const Selector& selector) {
  return get_collection<Variable>(keys::trainable_variables, selector);
}

}  // namespace reel
