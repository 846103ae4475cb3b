// Giving variables their first values from a checkpoint.
#include <reel/strings.hpp>

#include "state/variable.hpp"
#include "trace/graph/graph_state.hpp"
#include "trace/session/restore_op.hpp"
#include "trace/session/restoring.hpp"

namespace reel {
namespace detail {
namespace {

std::vector<std::pair<std::string, Variable>> chosen_variables(
    const std::map<std::string, std::string>& names) {
  const Saver all;
  std::vector<std::pair<std::string, Variable>> chosen;
  for (const auto& [from, to] : names) {
    const bool by_scope = to.ends_with('/');
    if (by_scope != from.ends_with('/')) {
      fail(R"(init_from_checkpoint: "{}" and "{}" must both end in a slash, or neither)", from, to);
    }
    const std::size_t before = chosen.size();
    const std::string scope = to == "/" ? "" : to;
    for (const auto& [name, variable] : all.variables()) {
      if (by_scope && name.starts_with(scope)) {
        chosen.emplace_back((from == "/" ? "" : from) + name.substr(scope.size()), variable);
      }
      if (!by_scope && (name == to || variable.name() == to)) chosen.emplace_back(from, variable);
    }
    if (chosen.size() == before) {
      fail("init_from_checkpoint: there is no variable {} \"{}\"", by_scope ? "under" : "called",
           to);
    }
  }
  return chosen;
}

void start_from(const std::filesystem::path& prefix, const std::string& key,
                const Variable& variable) {
  const NameScope names(key_of(variable) + "/checkpoint_initializer/");
  const Tensor whole = restored_tensors(string_tensor(prefix), string_tensor({key}, {1}),
                                        {{variable.dtype(), variable.shape()}})[0];
  const auto replace = [](const Variable& part, const Tensor& value) {
    part.initializer().replace_input(1, value);
    return value;
  };
  state_of(variable).parts.empty() ? replace(variable, whole)
                                   : update_parts(variable, whole, replace);
}

}  // namespace

}  // namespace detail

void init_from_checkpoint(const std::filesystem::path& path,
                          const std::map<std::string, std::string>& names) {
  using namespace detail;
  const InitScope lifted;
  const CheckpointReader reader(path);
  const auto chosen = chosen_variables(names);
  KeyCheck check(reader);
  for (const auto& [key, variable] : chosen) check.fits(key, {variable.dtype(), variable.shape()});
  check.require_all<InvalidArgument>();

  Restoration restoration(nullptr, reader);
  for (const auto& [key, variable] : chosen) {
    if (handle_of(variable.parts()[0]).has_value()) {
      restoration.add(key, variable);
    } else {
      start_from(std::filesystem::absolute(reader.prefix()), key, variable);
    }
  }
  restoration.commit();
}

}  // namespace reel
