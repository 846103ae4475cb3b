#include "trace/session/optimizer_keys.hpp"

#include <sstream>

#include <reel/creation.hpp>

#include "state/variable.hpp"

namespace reel::detail {
namespace {

std::string tag_of(const OptimizerState& state) {
  return fmt::format("{}:{}:{}", state.optimizer, state.number, state.role);
}

}  // namespace

// A tag and a key on each line. They are bytes, since not every format has strings.
Tensor OptimizerKeys::table_for(const Variables& variables) {
  std::map<std::string, std::map<std::string, std::vector<std::string>>> by_role_and_tag;
  for (const auto& [name, variable] : variables) {
    if (const OptimizerState* state = state_of(variable).of_optimizer.get()) {
      by_role_and_tag[state->optimizer + ':' + state->role][tag_of(*state)].push_back(name);
    }
  }
  std::string text;
  for (const auto& [role, by_tag] : by_role_and_tag) {
    for (const auto& [tag, names] : by_tag) {
      if (by_tag.size() > 1 && names.size() == 1) text += fmt::format("{} {}\n", tag, names[0]);
    }
  }
  return text.empty() ? Tensor() : tensor(std::vector<std::uint8_t>(text.begin(), text.end()));
}

OptimizerKeys::OptimizerKeys(const CheckpointReader& reader) {
  if (!reader.contains(key)) return;
  const auto bytes = reader.read(key).to_vector<std::uint8_t>();
  std::istringstream lines(std::string(bytes.begin(), bytes.end()));
  for (std::string tag, name; lines >> tag >> name;) by_tag_.emplace(tag, name);
}

std::optional<std::string> OptimizerKeys::key_for(const Variable& variable) const {
  const OptimizerState* state = state_of(variable).of_optimizer.get();
  const auto found = state != nullptr ? by_tag_.find(tag_of(*state)) : by_tag_.end();
  return found == by_tag_.end() ? std::nullopt : std::optional(found->second);
}

OptimizerKeys::Variables OptimizerKeys::rekeyed(const Variables& variables) const {
  Variables moved;
  for (const auto& [name, variable] : variables) {
    if (!moved.emplace(key_for(variable).value_or(name), variable).second) return variables;
  }
  return moved;
}

}  // namespace reel::detail
