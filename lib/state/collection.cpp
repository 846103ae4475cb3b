#include <reel/collection.hpp>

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

}  // namespace

void add_item(std::string_view key, std::any item) {
  Registry& registry = *current_context().registry;
  const std::lock_guard lock(registry.mutex);
  registry.collections[std::string(key)].push_back(std::move(item));
}

std::vector<std::any> items(std::string_view key, std::string_view scope,
                            const std::type_info& type) {
  const Registry& registry = *current_context().registry;
  const std::lock_guard lock(registry.mutex);
  std::vector<std::any> selected;
  const auto found = registry.collections.find(key);
  if (found == registry.collections.end()) return selected;
  for (const std::any& item : found->second) {
    if (!scope.empty() && !is_under(name_of(item), scope)) continue;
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

std::vector<std::string> collection_keys() {
  const detail::Registry& registry = *detail::current_context().registry;
  const std::lock_guard lock(registry.mutex);
  std::vector<std::string> keys;
  keys.reserve(registry.collections.size());
  for (const auto& [key, items] : registry.collections) keys.push_back(key);
  return keys;
}

std::vector<Variable> global_variables(std::string_view scope) {
  return get_collection<Variable>(keys::global_variables, scope);
}

std::vector<Variable> local_variables(std::string_view scope) {
  return get_collection<Variable>(keys::local_variables, scope);
}

std::vector<Variable> trainable_variables(std::string_view scope) {
  return get_collection<Variable>(keys::trainable_variables, scope);
}

}  // namespace reel
