#include "distributed/transport.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <charconv>

#include <reel/runtime.hpp>

#include "core/fail.hpp"
#include "core/plugin.hpp"

namespace reel::detail {

int launched_ranks() {
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const auto text = from_environment(variable)) {
      int count = 1;
      std::from_chars(text->data(), text->data() + text->size(), count);
      return std::max(count, 1);
    }
  }
  return 1;
}

Transport& open_transport() {
  const std::string path =
      from_environment("REEL_MPI_PLUGIN").value_or(beside_library("libreel-mpi.so"));
  void* library = open_library(
      path,
      fmt::format("this is one of {} ranks, but reel's MPI plugin, which is built where MPI is "
                  "found, does not load",
                  launched_ranks()));
  auto* open = reinterpret_cast<OpenTransport*>(dlsym(library, "reel_open_transport"));
  Transport* transport = open == nullptr ? nullptr : open(std::string(version()).c_str());
  if (transport == nullptr) {
    fail("{} is not the MPI plugin of reel {}", path, version());
  }
  if (transport->size != launched_ranks()) {
    fail<FailedPrecondition>(
        "{} processes were started, but MPI joined {}; use the mpirun of the MPI that reel was "
        "built "
        "with, or srun --mpi=pmix",
        launched_ranks(), transport->size);
  }
  return *transport;
}

}  // namespace reel::detail
