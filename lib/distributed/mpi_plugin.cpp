// The Transport on MPI. It uses nothing of reel's but headers.
#include <mpi.h>

#include <stdexcept>
#include <string_view>

#include "distributed/transport.hpp"

namespace reel::detail {
namespace {

void check(int status) {
  if (status == MPI_SUCCESS) {
    return;
  }
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw std::runtime_error("MPI failed: " + text.substr(0, length));
}

MPI_Datatype type_for(DType dtype) {
  switch (item_size(dtype)) {
    case 1: return MPI_INT8_T;
    case 2: return MPI_INT16_T;
    case 4: return dtype == float32 ? MPI_FLOAT : MPI_INT32_T;
    default: return dtype == float64 ? MPI_DOUBLE : MPI_INT64_T;
  }
}

class Mpi final : public Transport {
 public:
  Mpi() {
    check(MPI_Initialized(&program_opened_));
    int level = 0;
    check(program_opened_ != 0 ? MPI_Query_thread(&level)
                               : MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level));
    if (level < MPI_THREAD_SERIALIZED) {
      throw std::runtime_error(
          "MPI was started without threads; call MPI_Init_thread with MPI_THREAD_MULTIPLE");
    }
    allows_background = level == MPI_THREAD_MULTIPLE;
    // The program's own messages stay apart.
    check(MPI_Comm_dup(MPI_COMM_WORLD, &ranks_));
    check(MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(ranks_, &rank));
    check(MPI_Comm_size(ranks_, &size));
    MPI_Comm machine = MPI_COMM_NULL;
    check(MPI_Comm_split_type(ranks_, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine));
    check(MPI_Comm_rank(machine, &local_rank));
    check(MPI_Comm_free(&machine));
  }

  void start(const Exchange& exchange) override {
    const auto& [routing, dtype, elements, from, to, root] = exchange;
    const auto count = static_cast<int>(elements);
    MPI_Datatype type = type_for(dtype);
    switch (routing) {
      case Routing::all_reduce:
        return check(MPI_Iallreduce(from, to, count, type, MPI_SUM, ranks_, &request_));
      case Routing::broadcast: return check(MPI_Ibcast(to, count, type, root, ranks_, &request_));
      case Routing::all_gather:
        return check(MPI_Iallgather(from, count, type, to, count, type, ranks_, &request_));
      case Routing::reduce_scatter:
        return check(MPI_Ireduce_scatter_block(from, to, count, type, MPI_SUM, ranks_, &request_));
    }
  }

  bool is_done() override {
    int done = 0;
    check(MPI_Test(&request_, &done, MPI_STATUS_IGNORE));
    return done != 0;
  }

  bool is_open() override {
    int ended = 0;
    check(MPI_Finalized(&ended));
    return ended == 0;
  }

  void close() override {
    if (program_opened_ == 0) {
      check(MPI_Finalize());
    }
  }

 private:
  int program_opened_ = 0;
  MPI_Comm ranks_ = MPI_COMM_NULL;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

}  // namespace
}  // namespace reel::detail

extern "C" [[gnu::visibility("default")]] reel::detail::Transport* reel_open_transport(
    const char* version) {
  return std::string_view(version) == REEL_VERSION ? new reel::detail::Mpi : nullptr;
}
