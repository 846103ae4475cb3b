#include <reel/saver.hpp>

#include <algorithm>

#include <reel/checkpoint.hpp>
#include <reel/collection.hpp>

#include "core/recorder.hpp"
#include "state/variable.hpp"

namespace reel {
namespace {

using namespace detail;
using Variables = std::map<std::string, Variable>;

void require_own_values(const Variables& variables) {
  for (const auto& [key, variable] : variables) {
    if (!handle_of(variable.parts()[0]).has_value()) {
      fail<FailedPrecondition>("variable \"{}\" belongs to a graph, so the saver needs a session",
                               key);
    }
  }
}

// A checkpoint holds a partitioned variable as one tensor.
std::vector<Variable> with_parts_joined(const std::vector<Variable>& listed) {
  std::vector<Variable> variables;
  std::map<std::string, std::vector<Variable>> parts;
  for (const Variable& whole : listed) {
    for (const Variable& variable : whole.parts()) {
      handle_of(variable);
      const PartOf* place = state_of(variable).part_of.get();
      std::vector<Variable>& group = place != nullptr ? parts[place->name] : variables;
      if (place == nullptr ||
          std::ranges::none_of(group, [&](const Variable& other) { return other.is(variable); })) {
        group.push_back(variable);
      }
    }
  }
  for (auto& [name, group] : parts) variables.push_back(join_parts(std::move(group)));
  return variables;
}

// Reads everything before anything is assigned.
std::map<std::string, Tensor> values_for(const Variables& variables,
                                         const std::filesystem::path& path) {
  const CheckpointReader reader(path);
  std::string problems;
  bool any_missing = false;
  for (const auto& [key, variable] : variables) {
    if (!reader.contains(key)) {
      any_missing = true;
      problems += fmt::format("\n  \"{}\" is missing", key);
    } else if (reader.dtype(key) != variable.dtype() ||
               !reader.shape(key).compatible_with(variable.shape())) {
      problems += fmt::format("\n  \"{}\" is {} there, but the variable is {}", key,
                              describe(reader.dtype(key), reader.shape(key)),
                              describe(variable.dtype(), variable.shape()));
    }
  }
  if (!problems.empty()) {
    const std::string message =
        fmt::format("cannot restore from {}:{}", reader.prefix().string(), problems);
    if (any_missing) throw NotFound(message);
    throw InvalidArgument(message);
  }
  std::map<std::string, Tensor> values;
  for (const auto& [key, variable] : variables) values.emplace(key, reader.read(key));
  return values;
}

}  // namespace

Saver::Saver(const SaverOptions& options) : max_to_keep_(options.max_to_keep) {
  if (max_to_keep_ < 0) fail("Saver: max_to_keep cannot be {}", max_to_keep_);
  for (const Variable& variable :
       with_parts_joined(options.variables ? *options.variables : variables_to_save())) {
    const auto [entry, added] = variables_.emplace(key_of(variable), variable);
    if (!added && !entry->second.is(variable)) {
      fail("Saver: two variables are called \"{}\"; name them, or make them in a Store",
           entry->first);
    }
  }
  if (variables_.empty()) {
    fail(
        "Saver: there are no variables; make it after them, in their graph or Store, or list them");
  }
}

std::filesystem::path Saver::save(const Session& session, const std::filesystem::path& prefix,
                                  std::optional<std::int64_t> step) const {
  return save_checkpoint(prefix, session.run(variables_), {step, max_to_keep_});
}

std::filesystem::path Saver::save(const std::filesystem::path& prefix,
                                  std::optional<std::int64_t> step) const {
  require_own_values(variables_);
  const Unobserved unobserved;
  return save_checkpoint(
      prefix, map_leaves(variables_, [](const Variable& variable) { return variable.read(); }),
      {step, max_to_keep_});
}

void Saver::restore(const Session& session, const std::filesystem::path& path) const {
  for (const auto& [key, value] : values_for(variables_, path)) {
    session.assign(variables_.at(key), value);
  }
}

void Saver::restore(const std::filesystem::path& path) const {
  require_own_values(variables_);
  const Unobserved unobserved;
  for (const auto& [key, value] : values_for(variables_, path)) variables_.at(key).assign(value);
}

}  // namespace reel
