// Giving variables their first values from a checkpoint.
#include <algorithm>

#include <reel/creation.hpp>
#include <reel/math.hpp>
#include <reel/strings.hpp>

#include "state/variable.hpp"
#include "trace/graph/graph_state.hpp"
#include "trace/session/pending_values.hpp"
#include "trace/session/restore_op.hpp"
#include "trace/session/restoring.hpp"

namespace reel {
namespace detail {
namespace {

using NameMap = std::map<std::string, std::string>;

// The keys or names that a scope such as "net/" or "/" stands for start with this.
std::string start_of_scope(const std::string& scope) { return scope == "/" ? "" : scope; }

// Pairs of a key and a variable. Entries that no variable meets go to `unmet`.
std::vector<std::pair<std::string, Variable>> chosen_variables(
    const std::map<std::string, Variable>& variables, const NameMap& names, NameMap& unmet) {
  std::vector<std::pair<std::string, Variable>> chosen;
  for (const auto& [from, to] : names) {
    const bool by_scope = to.ends_with('/');
    if (by_scope != from.ends_with('/')) {
      fail(R"(init_from_checkpoint: "{}" and "{}" must both end in a slash, or neither)", from, to);
    }
    const std::size_t before = chosen.size();
    const std::string scope = start_of_scope(to);
    for (const auto& [name, variable] : variables) {
      if (by_scope && name.starts_with(scope)) {
        chosen.emplace_back(start_of_scope(from) + name.substr(scope.size()), variable);
      }
      if (!by_scope && (name == to || variable.name() == to)) chosen.emplace_back(from, variable);
    }
    if (chosen.size() == before) unmet.emplace(from, to);
  }
  return chosen;
}

// The keys for a model that is yet to be built, by the names of its variables.
NameMap keys_for_later(const CheckpointReader& reader, const NameMap& names) {
  NameMap keys;
  for (const auto& [from, to] : names) {
    bool found = false;
    const std::string scope = start_of_scope(from);
    for (const std::string& key : reader.keys()) {
      if (!from.ends_with('/') && key == from) {
        keys.emplace(to.ends_with(":0") ? to.substr(0, to.size() - 2) : to, key);
      } else if (from.ends_with('/') && key.starts_with(scope)) {
        keys.emplace(start_of_scope(to) + key.substr(scope.size()), key);
      } else {
        continue;
      }
      found = true;
    }
    if (!found) fail("init_from_checkpoint: {} has no \"{}\"", reader.prefix().string(), from);
  }
  return keys;
}

void start_from(const CheckpointReader& reader, const std::string& key, const Variable& variable) {
  const NameScope names(key_of(variable) + "/checkpoint_initializer/");
  const Tensor stored =
      restored_tensors(string_tensor(std::filesystem::absolute(reader.prefix())),
                       string_tensor({key}, {1}), {{reader.dtype(key), variable.shape()}})[0];
  const Tensor whole = cast(stored, variable.dtype());
  const auto replace = [](const Variable& part, const Tensor& value) {
    part.initializer().replace_input(1, value);
    return value;
  };
  state_of(variable).parts.empty() ? replace(variable, whole)
                                   : update_parts(variable, whole, replace);
}

void start_all_from(const CheckpointReader& reader,
                    const std::vector<std::pair<std::string, Variable>>& chosen) {
  const InitScope lifted;
  Restoration restoration(nullptr, reader);
  for (const auto& [key, variable] : chosen) {
    if (handle_of(variable.parts()[0]).has_value()) {
      restoration.add(key, variable);
    } else {
      start_from(reader, key, variable);
    }
  }
  restoration.commit();
}

}  // namespace

}  // namespace detail

void init_from_checkpoint(const std::filesystem::path& path,
                          const std::map<std::string, std::string>& names) {
  using namespace detail;
  const CheckpointReader reader(path);
  const std::map<std::string, Variable> variables = Saver().variables();
  NameMap unmet;
  const auto chosen = chosen_variables(variables, names, unmet);
  // Once a model is built, a name that it lacks is a slip.
  if (!unmet.empty() &&
      std::ranges::any_of(variables, [](const auto& each) { return each.second.trainable(); })) {
    const std::string& to = unmet.begin()->second;
    fail("init_from_checkpoint: there is no variable {} \"{}\"; call its layer once first",
         to.ends_with('/') ? "under" : "called", to);
  }
  KeyCheck check(reader);
  for (const auto& [key, variable] : chosen) check.fits(key, variable);
  check.require_all<InvalidArgument>();
  const NameMap later = keys_for_later(reader, unmet);

  start_all_from(reader, chosen);
  if (later.empty()) return;
  const auto start = [reader, unmet](const std::string& key, const Variable& variable) {
    // Under a scope, a count of steps and an optimizer's state start afresh.
    const bool is_counter = !variable.trainable() && variable.shape().rank() == 0;
    if (unmet.contains(key) || !(is_counter || state_of(variable).of_optimizer)) {
      start_all_from(reader, {{key, variable}});
    }
  };
  const auto covers = [unmet](const std::string& name) {
    return std::ranges::any_of(unmet, [&](const auto& entry) {
      return entry.second.ends_with('/') && name.starts_with(start_of_scope(entry.second));
    });
  };
  wait_for_state(*current_context().registry,
                 {.reader = reader, .keys = later, .set = start, .covers = covers});
}

}  // namespace reel
