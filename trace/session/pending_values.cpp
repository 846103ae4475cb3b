#include "trace/session/pending_values.hpp"

#include <algorithm>

#include "io/checkpoint_names.hpp"
#include "state/pending_restore.hpp"
#include "state/variable.hpp"
#include "trace/session/optimizer_keys.hpp"
#include "trace/session/restoring.hpp"
#include "trace/session/session_state.hpp"

namespace reel::detail {
namespace {

bool is_generator_key(std::string_view key) {
  return key.substr(key.rfind('/') + 1).starts_with("random_state");
}

class WaitingValues {
 public:
  explicit WaitingValues(const LateRestore& restore)
      : reader_(restore.reader),
        optimizer_keys_(reader_),
        set_(restore.set),
        covers_(restore.covers),
        is_for_other_model_(restore.is_for_other_model),
        is_vouched_for_(restore.has_set_any),
        with_random_state_(restore.with_random_state) {
    if (restore.session != nullptr) session_ = Access::state(*restore.session);
    for (const auto& [name, key] : restore.keys) values_.emplace(name, Value{key});
  }

  bool is_for(const Session* session) const {
    return session == nullptr ? !session_ : session_ && session_->lock() == Access::state(*session);
  }

  bool is_over() const {
    return (session_ && !open_session()) ||
           std::ranges::all_of(values_, [](const auto& each) { return each.second.taker; });
  }

  void offer(const std::string& name, const Tensor& handle) {
    const std::optional<Session> session = open_session();
    if ((session_ && !session) || (!with_random_state_ && !variable_of(handle).defined())) return;
    const Slot& slot = *body(handle).slot;
    const auto found = waiting_for(name, handle);
    if (found == values_.end() || found->second.taker != nullptr) return note_missing(slot);
    Value& value = found->second;
    const bool is_counter = !slot.trainable && slot.spec.shape.rank() == 0;
    const Variable variable = variable_of(handle);
    KeyCheck check(reader_);
    if (!(variable.defined() ? check.fits(value.key, variable)
                             : check.fits(value.key, slot.spec))) {
      if (covers_ && slot.trainable) check.require_all<InvalidArgument>();
      check.warn_of_mismatches();
    } else if (!is_counter || !counters_are_outdated_) {
      set(session ? &*session : nullptr, value.key, handle);
      is_vouched_for_ |= slot.trainable;
      if (found->first != name) state_of(variable).of_optimizer->restored_key = found->first;
    }
    value.taker = &slot;
  }

  void take_back(const Slot& variable) noexcept {
    for (auto& [name, value] : values_) {
      if (value.taker == &variable) value.taker = nullptr;
    }
  }

  // An optimizer's slots and counters make no sense beside weights from elsewhere.
  void yield_to(const LateRestore& newer) {
    std::erase_if(values_, [&](const auto& each) {
      const auto is_set = [&](const std::string& name) {
        return newer.keys.contains(name) || newer.replaced.contains(name);
      };
      const std::string& name = each.first;
      if (is_set(name)) return true;
      // As "w/Adam" lies under "w".
      for (auto end = name.find('/'); end != std::string::npos; end = name.find('/', end + 1)) {
        if (is_set(name.substr(0, end))) return counters_are_outdated_ = true;
      }
      return false;
    });
  }

  void add_unclaimed(const std::filesystem::path& prefix, std::map<std::string, Tensor>& to) const {
    // Another model has no use for what is left of a backbone's checkpoint.
    if (set_ || (is_for_other_model_ && !continues_series(prefix, reader_.prefix()))) return;
    for (const auto& [name, value] : values_) {
      // Random state that this run did not take up would be stale in its checkpoints.
      if (value.taker != nullptr || (!with_random_state_ && is_generator_key(name))) continue;
      if (const Tensor carried = read_to_carry(reader_, value.key, prefix); carried.defined()) {
        to.emplace(name, carried);
      }
    }
  }

 private:
  struct Value {
    std::string key;
    const Slot* taker = nullptr;  // only compared
  };

  // A saver numbers the state of a second optimizer that has the names of the first.
  std::map<std::string, Value>::iterator waiting_for(const std::string& name,
                                                     const Tensor& handle) {
    const Variable variable = variable_of(handle);
    if (!variable.defined() || !state_of(variable).of_optimizer) return values_.find(name);
    if (const auto own = optimizer_keys_.key_for(variable)) return values_.find(*own);
    std::string key = name;
    for (int number = 1; reader_.contains(key); key = fmt::format("{}_{}", name, number++)) {
      const auto found = values_.find(key);
      if (found != values_.end() && found->second.taker == nullptr) return found;
    }
    return values_.find(name);
  }

  std::optional<Session> open_session() const {
    std::shared_ptr<SessionState> state = session_ ? session_->lock() : nullptr;
    if (!state || state->is_closed()) return std::nullopt;
    return Access::make<Session>(std::move(state));
  }

  void set(const Session* session, const std::string& key, const Tensor& handle) const {
    const Variable variable = variable_of(handle);
    if (set_) return set_(key, variable);
    Restoration restoration(session, reader_);
    variable.defined() ? restoration.add(key, variable) : restoration.add(key, handle);
    restoration.commit();
  }

  // If even the first weight finds nothing, the checkpoint is likely another model's.
  void note_missing(const Slot& slot) {
    const bool is_part = slot.name.find("/part_") != std::string::npos;
    if (!slot.trainable || is_part) return;
    if (covers_ && covers_(slot.name)) {
      fail("init_from_checkpoint: {} has no value for \"{}\"", reader_.prefix().string(),
           slot.name);
    }
    is_for_other_model_ = true;
    if (covers_ || std::exchange(is_vouched_for_, true)) return;
    warn(fmt::format("nothing has been restored from {} so far, and it has no value for \"{}\"",
                     reader_.prefix().string(), slot.name));
  }

  CheckpointReader reader_;
  OptimizerKeys optimizer_keys_;
  std::optional<std::weak_ptr<SessionState>> session_;
  std::function<void(const std::string&, const Variable&)> set_;
  std::function<bool(const std::string&)> covers_;
  std::map<std::string, Value> values_;
  bool is_for_other_model_;
  bool is_vouched_for_;
  bool with_random_state_;
  bool counters_are_outdated_ = false;
};

class WaitingRestores final : public PendingRestores {
 public:
  // Lets go of the files that nothing waits for, so that pruning them frees the disk.
  static std::vector<WaitingValues>& of(Registry& registry) {
    if (!registry.pending_restores) registry.pending_restores = std::make_shared<WaitingRestores>();
    auto& restores = static_cast<WaitingRestores&>(*registry.pending_restores).restores_;
    std::erase_if(restores, [](const WaitingValues& each) { return each.is_over(); });
    return restores;
  }

  void offer(const std::string& name, const Tensor& handle) override {
    for (WaitingValues& each : restores_) each.offer(name, handle);
  }

  void take_back(const Slot& variable) noexcept override {
    for (WaitingValues& each : restores_) each.take_back(variable);
  }

 private:
  std::vector<WaitingValues> restores_;
};

}  // namespace

void wait_for_state(Registry& registry, const LateRestore& restore) {
  std::vector<std::string> keys;
  keys.reserve(restore.keys.size());
  for (const auto& [name, key] : restore.keys) keys.push_back(key);
  read_ahead(restore.reader, keys);

  const std::lock_guard lock(registry.mutex);
  for (WaitingValues& earlier : WaitingRestores::of(registry)) {
    if (earlier.is_for(restore.session)) earlier.yield_to(restore);
  }
  std::vector<WaitingValues>& restores = WaitingRestores::of(registry);
  if (!keys.empty()) restores.emplace_back(restore);
}

std::map<std::string, Tensor> unclaimed_values(Registry& registry, const Session* session,
                                               const std::filesystem::path& prefix) {
  const std::lock_guard lock(registry.mutex);
  std::map<std::string, Tensor> values;
  for (const WaitingValues& each : WaitingRestores::of(registry)) {
    if (each.is_for(session)) each.add_unclaimed(prefix, values);
  }
  return values;
}

}  // namespace reel::detail
