#include "base/launcher.hpp"

#include <map>

#include "support/support.hpp"

namespace reel::test {
namespace {

struct Launched : std::map<std::string, std::string> {
  using map::map;

  std::optional<std::string> operator()(const char* variable) const {
    return contains(variable) ? std::optional(at(variable)) : std::nullopt;
  }
};

}  // namespace

TEST_CASE("each launcher is known by its variables") {
  using enum detail::Launch::Kind;
  const auto kind_and_size = [](const Launched& set) {
    const detail::Launch launch = detail::launch_in(set);
    return std::pair(launch.kind, launch.size.value_or(0));
  };
  CHECK(kind_and_size({}) == std::pair(alone, 0));
  CHECK(kind_and_size({{"OMPI_COMM_WORLD_SIZE", "1"}, {"PMIX_RANK", "0"}}) == std::pair(alone, 0));
  CHECK(kind_and_size({{"PMI_SIZE", "6"}}) == std::pair(mpi, 6));
  CHECK(kind_and_size({{"PMIX_RANK", "0"}}) == std::pair(mpi, 0));
  CHECK(kind_and_size({{"PALS_RANKID", "3"}}) == std::pair(mpi, 0));
  CHECK(kind_and_size({{"PMIX_RANK", "2"}, {"SLURM_STEP_NUM_TASKS", "5"}}) == std::pair(mpi, 5));
  CHECK(kind_and_size({{"SLURM_STEP_NUM_TASKS", "5"}}) == std::pair(independent, 5));
  CHECK(kind_and_size({{"RANK", "0"}, {"WORLD_SIZE", "3"}}) == std::pair(foreign, 3));
  CHECK(kind_and_size({{"RANK", "0"}, {"WORLD_SIZE", "1"}}) == std::pair(alone, 0));
  CHECK(kind_and_size({{"RANK", "major"}, {"WORLD_SIZE", "3"}}) == std::pair(alone, 0));
  CHECK(kind_and_size({{"RANK", "1"}, {"WORLD_SIZE", "3"}, {"PMI_SIZE", "3"}}) ==
        std::pair(mpi, 3));
  CHECK(
      kind_and_size(
          {{"RANK", "1"}, {"WORLD_SIZE", "6"}, {"PMI_SIZE", "3"}, {"TORCHELASTIC_RUN_ID", "a"}}) ==
      std::pair(foreign, 6));
  CHECK(kind_and_size({{"PMI_SIZE", "6"}, {"REEL_ALONE", "1"}}) == std::pair(alone, 0));
}

TEST_CASE("each launcher tells how many processes share the machine") {
  CHECK(detail::neighbours_in(Launched()).count == 1);
  for (const char* variable :
       {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE", "LOCAL_WORLD_SIZE"}) {
    CHECK(detail::neighbours_in(Launched{{variable, "3"}}).count == 3);
  }
  std::vector<int> by_node;
  for (const char* node : {"0", "1", "2", "3", "4", "5"}) {
    const detail::Neighbours found =
        detail::neighbours_in(Launched{{"SLURM_STEP_TASKS_PER_NODE", "4(x2),12,3(x2)"},
                                       {"SLURM_NODEID", node},
                                       {"SLURM_CPUS_ON_NODE", "24"}});
    by_node.push_back(found.processors.value_or(0) / found.count);
  }
  CHECK(by_node == std::vector{6, 6, 2, 8, 8, 0});
}

}  // namespace reel::test
