#include "base/launcher.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>

namespace reel::detail {
namespace {

struct LauncherNumber {
  std::string text() const { return fmt::format("{}={}", variable, value); }

  const char* variable;
  int value;
};

// Takes it from the front of `text`.
std::optional<int> take_count(std::string_view& text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  text.remove_prefix(end - text.data());
  return error == std::errc() && value >= 0 ? std::optional(value) : std::nullopt;
}

std::optional<LauncherNumber> first_number(Environment environment,
                                           std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const std::string set = environment(variable).value_or("");
    std::string_view text = set;
    if (const auto value = take_count(text); value && text.empty()) {
      return LauncherNumber{variable, *value};
    }
  }
  return std::nullopt;
}

// Slurm writes "2(x3),1" for 2, 2, 2, 1.
std::optional<int> tasks_on_node(std::string_view list, int node) {
  while (const auto tasks = take_count(list)) {
    int nodes = 1;
    if (list.starts_with("(x")) {
      list.remove_prefix(2);
      nodes = take_count(list).value_or(1);
    }
    if (node < nodes) {
      return tasks;
    }
    node -= nodes;
    list.remove_prefix(std::min(list.find_first_not_of("),"), list.size()));
  }
  return std::nullopt;
}

}  // namespace

Launch launch_in(Environment environment) {
  using Kind = Launch::Kind;
  const auto number = [&](std::initializer_list<const char*> variables) {
    return first_number(environment, variables);
  };
  if (const auto alone = number({"REEL_ALONE"}); alone && alone->value != 0) {
    return {};
  }
  const auto of_size = [](Kind kind, const LauncherNumber& size) {
    return size.value > 1 ? Launch{kind, size.value, {}, size.text()} : Launch{};
  };
  const auto torch_size = number({"RANK"}) ? number({"WORLD_SIZE"}) : std::nullopt;
  // The workers of a torchrun inherit the variables of whatever launched that.
  if (torch_size && environment("TORCHELASTIC_RUN_ID")) {
    return of_size(Kind::foreign, *torch_size);
  }
  if (const auto size = number({"OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE"})) {
    return of_size(Kind::mpi, *size);
  }
  const auto tasks = number({"SLURM_STEP_NUM_TASKS"});
  if (const auto rank = number({"PMIX_RANK", "PALS_RANKID", "PMI_RANK", "PMI_ID"})) {
    // Another launcher may have been started inside a step of one task.
    if (tasks && tasks->value > 1) {
      return of_size(Kind::mpi, *tasks);
    }
    return {Kind::mpi, {}, rank->value, rank->text()};
  }
  if (torch_size) {
    return of_size(Kind::foreign, *torch_size);
  }
  return tasks ? of_size(Kind::independent, *tasks) : Launch{};
}

Neighbours neighbours_in(Environment environment) {
  if (const auto count = first_number(
          environment, {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                        "MV2_COMM_WORLD_LOCAL_SIZE", "PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"})) {
    return {std::max(count->value, 1)};
  }
  const auto node = first_number(environment, {"SLURM_NODEID"});
  const int tasks =
      tasks_on_node(environment("SLURM_STEP_TASKS_PER_NODE").value_or(""), node ? node->value : 0)
          .value_or(1);
  if (tasks <= 1) {
    return {};
  }
  const auto processors = first_number(environment, {"SLURM_CPUS_ON_NODE"});
  return {tasks, processors ? std::optional(processors->value) : std::nullopt};
}

}  // namespace reel::detail
