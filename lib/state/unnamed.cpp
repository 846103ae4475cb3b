#include "state/unnamed.hpp"

#include "state/context.hpp"
#include "state/variable.hpp"

namespace reel::detail {

UnnamedCall::UnnamedCall(std::string_view default_name, std::weak_ptr<void> layer)
    : stem_(current_context().variable_scope + std::string(default_name)),
      layer_(std::move(layer)),
      branch_(current_context().branch) {
  const Registry& registry = *current_context().registry;
  const std::lock_guard lock(registry.mutex);
  made_before_ = registry.shared_made;
}

// The outermost unnamed layer is told last.
void UnnamedCall::note(const Variable& variable) const {
  const Registry& registry = *current_context().registry;
  const std::lock_guard lock(registry.mutex);
  const auto shared = registry.shared_variables.find(key_of(variable));
  if (shared == registry.shared_variables.end()) return;
  for (const Variable& part : variable.parts()) {
    std::shared_ptr<UnnamedMaker>& maker = state_of(part).unnamed_maker;
    if (shared->second.number > made_before_) {
      maker = std::make_shared<UnnamedMaker>();
      maker->stem = stem_;
      maker->layer = layer_;
      maker->made_at = shared->second.number;
      maker->branch = branch_;
    } else if (maker && maker->stem == stem_ && maker->branch != branch_) {
      fail(
          "\"{}\" would be shared by two layers only because eager code runs just one branch of a "
          "cond; give the layers in its branches names",
          key_of(variable));
    }
  }
}

void ThrowawayWatch::note_step(std::span<const Variable> stepped) {
  std::map<std::string_view, const Variable*> fresh;
  for (const Variable& variable : stepped) {
    UnnamedMaker* maker = state_of(variable).unnamed_maker.get();
    if (maker == nullptr || maker->steps >= 2) continue;
    if (++maker->steps == 1) fresh.try_emplace(maker->stem, &variable);
  }
  for (const auto& [stem, variable] : fresh) {
    const VariableSlot& slot = state_of(*variable);
    const std::shared_ptr<Registry> home = slot.home.lock();
    if (!home) continue;
    const std::lock_guard lock(home->mutex);
    Latest& latest = home->throwaways.by_stem_[std::string(stem)];
    const bool replaces = latest.maker && latest.maker->steps == 1 &&
                          latest.maker->layer.expired() &&
                          slot.unnamed_maker->made_at > latest.stepped_at;
    latest = {slot.unnamed_maker, home->shared_made, replaces ? latest.replacements + 1 : 0};
    if (latest.replacements >= 2) {
      fail<FailedPrecondition>(
          "each step gets new variables, now \"{}\", so nothing is learned; make the layers before "
          "the loop, or call them in a VariableScope with {{.reuse = Reuse::automatic}} that is "
          "opened for each pass. For a new model in each pass, open a new Store",
          slot.name);
    }
  }
}

}  // namespace reel::detail
