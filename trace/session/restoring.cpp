#include "trace/session/restoring.hpp"

#include <algorithm>
#include <numeric>

#include "distributed/first_rank.hpp"
#include "io/tensor_source.hpp"
#include "ops/all.hpp"
#include "ops/transaction.hpp"
#include "state/variable.hpp"
#include "trace/session/session_state.hpp"

namespace reel::detail {
namespace {

// Past this, a value is read only when it is needed, so that memory does not hold two.
constexpr std::size_t most_held_bytes = 16 << 20;

bool converts_exactly(const CheckpointReader& reader, const std::string& key, DType wanted) {
  const DType stored = reader.dtype(key);
  if (stored == wanted || computed_as(stored) == wanted) return true;
  const TensorSource::Listed& listed = Access::state(reader)->contents().at(key);
  const bool could_have_been =
      wanted == bfloat16 || (wanted == float16 && listed.float8 != nullptr);
  if (!listed.may_be_widened || !could_have_been) return false;
  const Unobserved unobserved;
  const Tensor value = reader.read(key);
  return all((cast(cast(value, wanted), stored) == value) | isnan(value)).item<bool>();
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      diagonal = std::exchange(
          row[j + 1], std::min({row[j] + 1, row[j + 1] + 1, diagonal + (letter == b[j] ? 0 : 1)}));
    }
  }
  return row.back();
}

// Of the keys that nothing took, one under another scope or with a few other letters.
std::string near_miss(const std::string& key, const std::vector<std::string>& unused) {
  std::string best;
  std::size_t least = key.size() / 3 + 2;
  for (const std::string& other : unused) {
    const bool rescoped = other.ends_with('/' + key) || key.ends_with('/' + other);
    const std::size_t distance = rescoped ? 0 : edit_distance(key, other);
    if (distance < least) {
      std::tie(least, best) = std::pair(distance, other);
    }
  }
  return best;
}

bool can_fill(Slot& slot, const Shape& shape) {
  return slot.value.defined() && claim_buffer(body(slot.value)) && slot.value.shape() == shape &&
         slot.value.device() == cpu();
}

}  // namespace

Tensor live_handle(const Session* session, const Tensor& handle) {
  if (session != nullptr) {
    return Access::state(*session)->resolve(handle);
  }
  if (!handle.has_value()) {
    fail<FailedPrecondition>("variable \"{}\" belongs to a graph, so the saver needs a session",
                             body(handle).slot->name);
  }
  return handle;
}

Tensor present_value(const Session* session, const Variable& variable) {
  if (session != nullptr) {
    return Access::state(*session)->value_of(variable);
  }
  for (const Variable& part : variable.parts()) {
    live_handle(nullptr, handle_of(part));
  }
  const Unobserved unobserved;
  return variable.read();
}

std::map<std::string, Tensor> present_values(const Session* session,
                                             const std::map<std::string, Variable>& variables) {
  std::vector<Tensor> handles;
  for (const auto& [key, variable] : variables) {
    for (const Variable& part : variable.parts()) {
      handles.push_back(live_handle(session, handle_of(part)));
    }
  }
  pool_own_sums(handles);
  const ExclusiveAccess between_steps(handles);
  std::map<std::string, Tensor> values;
  for (const auto& [key, variable] : variables) {
    values.emplace(key, present_value(session, variable));
  }
  return values;
}

Tensor read_to_carry(const CheckpointReader& reader, const std::string& key,
                     const std::filesystem::path& prefix) try {
  return reader.read(key);
} catch (const ResourceExhausted&) {
  throw;
} catch (const Error& error) {
  warn(fmt::format("{}, and is left out of {}", error.what(), prefix.string()));
  return {};
}

Tensor read_as(const CheckpointReader& reader, const std::string& key, DType dtype) {
  const Unobserved unobserved;
  const Tensor value = reader.read(key);
  return value.dtype() == dtype ? value : cast(value, dtype);
}

void read_ahead(const CheckpointReader& reader, const std::vector<std::string>& keys) {
  std::size_t room = most_held_bytes;
  for (const std::string& key : keys) {
    try {
      const auto count = static_cast<std::size_t>(reader.shape(key).size());
      if (is_opaque(reader.dtype(key)) || count > room / item_size(reader.dtype(key))) continue;
      room -= count * item_size(reader.dtype(key));
      Access::state(reader)->hold(key, reader.read(key));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it comes again if the value is needed
    }
  }
}

void KeyCheck::warn_of_mismatches() const {
  if (mismatches_.empty()) return;
  warn(fmt::format("not restored from {}:{}", reader_.prefix().string(), mismatches_));
}

bool KeyCheck::fits(const std::string& key, const Variable& wanted) {
  const bool is_its_average = ('/' + key).find('/' + key_of(wanted) + '/') != std::string::npos;
  return fits(key, {wanted.dtype(), wanted.shape()}, is_its_average);
}

bool KeyCheck::fits(const std::string& key, const Spec& wanted, bool may_round) {
  if (!reader_.contains(key)) {
    report.missing.push_back(key);
    return false;
  }
  std::string stored = "of a type that reel does not have";
  try {
    if (reader_.shape(key).compatible_with(wanted.shape) &&
        ((may_round && reader_.dtype(key) == computed_as(wanted.dtype)) ||
         converts_exactly(reader_, key, wanted.dtype))) {
      report.restored.push_back(key);
      return true;
    }
    stored = describe(reader_.dtype(key), reader_.shape(key));
  } catch (const Unimplemented&) {  // NOLINT(bugprone-empty-catch): `stored` says so
  }
  report.mismatched.push_back(key);
  mismatches_ += fmt::format("\n  \"{}\" is {} there, but the variable is {}", key, stored,
                             describe(wanted.dtype, wanted.shape));
  return false;
}

std::string KeyCheck::problems() const {
  constexpr std::size_t most_guesses = 20;
  std::vector<std::string> unused = reader_.keys();
  std::unordered_set<std::string_view> taken(report.restored.begin(), report.restored.end());
  taken.insert(report.mismatched.begin(), report.mismatched.end());
  std::erase_if(unused, [&](const std::string& key) { return taken.contains(key); });
  std::string text = fmt::format("cannot restore from {}:", reader_.prefix().string());
  for (std::size_t i = 0; i < report.missing.size(); ++i) {
    const std::string guess = i < most_guesses ? near_miss(report.missing[i], unused) : "";
    text += fmt::format("\n  \"{}\" is missing", report.missing[i]);
    if (!guess.empty()) {
      text += fmt::format("; there is \"{}\"", guess);
    }
  }
  return text + mismatches_;
}

void Restoration::add(const std::string& key, const Variable& variable) {
  for (const Variable& part : variable.parts()) restored_.emplace(&state_of(part), part);
  if (const Variable& rows = state_of(variable).row_list; rows.defined()) add_unsaved(rows);
  if (state_of(variable).parts.empty()) {
    return add(key, handle_of(variable));
  }
  const Unobserved unobserved;
  update_parts(
      variable, read_as(reader_, key, variable.dtype()),
      [&](const Variable& part, const Tensor& share) {
        changes_.push_back({key, live_handle(session_, handle_of(part)), dense_copy(share)});
        return share;
      });
}

void Restoration::add(const std::string& key, const Tensor& handle) {
  Change change{key, live_handle(session_, handle), {}};
  Slot& slot = *body(change.handle).slot;
  std::unique_lock lock(slot.mutex);
  const std::size_t doubled = can_fill(slot, reader_.shape(key)) ? body(slot.value).bytes() : 0;
  lock.unlock();
  if (held_bytes_ + doubled <= most_held_bytes || reader_.dtype(key) != slot.spec.dtype ||
      !Access::state(reader_)->verify(key)) {
    change.value = read_as(reader_, key, slot.spec.dtype);
    held_bytes_ = std::min(held_bytes_ + doubled, most_held_bytes);
  }
  changes_.push_back(std::move(change));
}

void Restoration::add_unsaved(const Variable& variable) {
  const Unobserved unobserved;
  defaults_.push_back(
      {"", live_handle(session_, handle_of(variable)), state_of(variable).if_unsaved()});
}

// An optimizer's counters start again if all its slots do.
void Restoration::add_lacking(const std::vector<Variable>& state) {
  std::map<std::pair<std::string, int>, bool> all_slots_restart;
  const auto owner = [](const OptimizerState& own) { return std::pair(own.optimizer, own.number); };
  for (const auto& [slot, variable] : restored_) {
    if (const auto& own = state_of(variable).of_optimizer) all_slots_restart[owner(*own)] = false;
  }
  for (const Variable& variable : state) {
    const OptimizerState& own = *state_of(variable).of_optimizer;
    if (own.weight == nullptr) continue;
    const bool restarts = restored_.contains(own.weight);
    all_slots_restart.try_emplace(owner(own), true).first->second &= restarts;
    if (restarts) restarted_.push_back(variable);
  }
  for (const Variable& variable : state) {
    const OptimizerState& own = *state_of(variable).of_optimizer;
    if (own.weight == nullptr && all_slots_restart[owner(own)]) restarted_.push_back(variable);
  }
}

void Restoration::commit() {
  const Unobserved unobserved;
  changes_.insert(changes_.begin(), defaults_.begin(), defaults_.end());
  std::vector<Tensor> handles(changes_.size());
  std::ranges::transform(changes_, handles.begin(), &Change::handle);
  const ExclusiveAccess between_steps(handles);
  for (const auto& [key, handle, value] : changes_) {
    Slot& slot = *body(handle).slot;
    std::unique_lock lock(slot.mutex);
    if (!value.defined() && can_fill(slot, reader_.shape(key))) {
      Access::state(reader_)->fill(key, body(slot.value));
      continue;
    }
    lock.unlock();
    apply(assign_op, {handle, value.defined() ? value : reader_.read(key)});
  }
  for (const Variable& variable : restarted_) {
    const OptimizerState& own = *state_of(variable).of_optimizer;
    const Tensor weights =
        own.weight != nullptr ? present_value(session_, restored_.at(own.weight)) : Tensor();
    apply(assign_op, {live_handle(session_, handle_of(variable)), own.start(weights)});
  }
}

}  // namespace reel::detail
