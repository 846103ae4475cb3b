#include "distributed/transport.hpp"

#include <dlfcn.h>

#include <reel/runtime.hpp>

#include "base/fail.hpp"
#include "base/launcher.hpp"
#include "base/plugin.hpp"

namespace reel::detail {

Transport& open_transport(const Launch& launch) {
  constexpr const char* or_alone = "if each is meant to work alone, set REEL_ALONE=1";
  const std::string place =
      launch.size ? fmt::format("one of {} ranks", *launch.size) : "a rank of a job";
  if (launch.kind == Launch::Kind::foreign) {
    fail<FailedPrecondition>(
        "this is {} ({}), but reel joins ranks through MPI, which this launcher does not offer; "
        "start them with mpirun or srun --mpi=pmix, or {}",
        place, launch.evidence, or_alone);
  }
  const std::string path =
      from_environment("REEL_MPI_PLUGIN").value_or(beside_library("libreel-mpi.so"));
  void* library = open_library(
      path, fmt::format("this is {}, but reel's MPI plugin, which is built where MPI is "
                        "found, does not load",
                        place));
  auto* open = reinterpret_cast<OpenTransport*>(dlsym(library, "reel_open_transport"));
  Transport* transport = open == nullptr ? nullptr : open(std::string(version()).c_str());
  if (transport == nullptr) {
    fail("{} is not the MPI plugin of reel {}", path, version());
  }
  // An MPI that does not know the launcher makes each process a world of its own.
  if (transport->size != launch.size.value_or(transport->size) ||
      transport->rank != launch.rank.value_or(transport->rank) ||
      (!launch.size && transport->size < these_neighbours().count)) {
    fail<FailedPrecondition>(
        "this is {} ({}), but MPI made it rank {} of {}; use the mpirun of the MPI that reel was "
        "built with, or srun --mpi=pmix, or {}",
        place, launch.evidence, transport->rank, transport->size, or_alone);
  }
  return *transport;
}

}  // namespace reel::detail
