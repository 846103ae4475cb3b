// NCCL between processes, through files. A call reads its input at once, after all that its stream
// waits for, and writes its result as late as any other work on that stream.
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>
#include <thread>

#include "simulator.hpp"

using namespace reel::simulator;

struct ncclComm {
  std::filesystem::path file_of(int which) const {
    return folder / (std::to_string(calls) + '.' + std::to_string(which));
  }

  void give(const std::string& own) {
    ++calls;
    const auto partial = file_of(rank).concat(".partial");
    std::ofstream(partial, std::ios::binary) << own;
    std::filesystem::rename(partial, file_of(rank));
  }

  bool all_have_given() const {
    for (int other = 0; other < size; ++other) {
      if (!std::filesystem::exists(file_of(other))) {
        return false;
      }
    }
    return true;
  }

  // What each rank gave.
  std::vector<std::string> take() const {
    while (!all_have_given()) {
      std::this_thread::yield();
    }
    std::vector<std::string> all;
    for (int other = 0; other < size; ++other) {
      std::string& bytes = all.emplace_back(std::filesystem::file_size(file_of(other)), '\0');
      std::ifstream(file_of(other), std::ios::binary).read(bytes.data(), std::ssize(bytes));
    }
    // All have read the round before, since they have begun this one.
    std::filesystem::remove(folder / (std::to_string(calls - 1) + '.' + std::to_string(rank)));
    return all;
  }

  std::filesystem::path folder;
  int rank;
  int size;
  int device = current_device();
  long calls = 0;
  bool is_joining = true;
};

namespace {

using Parts = std::vector<std::string>;

std::size_t width_of(ncclDataType_t type) {
  return type == ncclUint8 ? 1 : type == ncclInt32 || type == ncclFloat32 ? 4 : 8;
}

template <class T>
std::string total_of(const Parts& parts) {
  std::string total(parts[0].size(), '\0');
  for (const std::string& part : parts) {
    for (std::size_t i = 0; i < total.size() / sizeof(T); ++i) {
      reinterpret_cast<T*>(total.data())[i] += reinterpret_cast<const T*>(part.data())[i];
    }
  }
  return total;
}

std::string total_of(const Parts& parts, ncclDataType_t type, ncclRedOp_t how) {
  if (how != ncclSum) {
    violation("only sums are simulated");
  }
  switch (type) {
    case ncclFloat32: return total_of<float>(parts);
    case ncclFloat64: return total_of<double>(parts);
    case ncclInt32: return total_of<std::uint32_t>(parts);
    case ncclInt64: return total_of<std::uint64_t>(parts);
    default: violation("a sum of this type is not simulated");
  }
}

ncclResult_t collective(const void* from, std::size_t given, void* to, ncclComm_t ranks,
                        cudaStream_t stream, const std::function<std::string(const Parts&)>& join) {
  std::string own(given, '\0');
  {
    const auto held = lock();
    if (current_device() != ranks->device || owner_of(from, given) != ranks->device) {
      return ncclInvalidArgument;
    }
    const long waits = reel_counts.waits;
    if (cudaStreamSynchronize(stream) != cudaSuccess) {
      return ncclUnhandledCudaError;
    }
    reel_counts.waits = waits;
    with_access({from}, ranks->device, [&] { std::memcpy(own.data(), from, given); });
  }
  if (ranks->is_joining) {
    violation("NCCL was called before its communicator was ready");
  }
  ranks->give(own);
  const Parts parts = ranks->take();
  if (std::ranges::count(parts, given, &std::string::size) != ranks->size) {
    violation("the ranks gave NCCL different sizes");
  }
  const std::string result = join(parts);
  const auto held = lock();
  ++reel_counts.collectives;
  return owner_of(to, result.size()) == ranks->device &&
                 enqueue(stream, {to},
                         [=] { result.copy(static_cast<char*>(to), result.size()); }) == cudaSuccess
             ? ncclSuccess
             : ncclInvalidArgument;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
const char* ncclGetErrorString(ncclResult_t status) {
  return status == ncclInvalidUsage ? "invalid usage" : "invalid argument";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* name) {
  std::string folder = std::filesystem::temp_directory_path() / "reel-nccl-XXXXXX";
  if (folder.size() >= sizeof name->internal || mkdtemp(folder.data()) == nullptr) {
    return ncclSystemError;
  }
  *name = {};
  folder.copy(name->internal, folder.size());
  return ncclSuccess;
}

// It is done once all ranks have called it.
ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId name, int rank,
                                    ncclConfig_t* config) {
  ncclComm ranks{name.internal, rank, size};
  if (ranks.device < 0 || !std::filesystem::is_directory(ranks.folder)) {
    return ncclInvalidArgument;
  }
  if (config->blocking != 0) {
    violation("a communicator that blocks cannot be aborted");
  }
  ranks.give(std::string(1, card_of(ranks.device)));
  *made = new ncclComm(ranks);
  return ncclInProgress;
}

ncclResult_t ncclCommAbort(ncclComm_t ranks) {
  if (ranks->size == 1 || ranks->is_joining) {
    std::filesystem::remove_all(ranks->folder);
  }
  delete ranks;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t ranks, ncclResult_t* status) {
  if (ranks == nullptr) {
    return ncclInvalidArgument;
  }
  if (ranks->is_joining && ranks->all_have_given()) {
    const Parts cards = ranks->take();
    if (std::set(cards.begin(), cards.end()).size() != cards.size()) {
      violation("two ranks of a communicator have one card");
    }
    ranks->is_joining = false;
  }
  *status = ranks->is_joining ? ncclInProgress : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return ncclSuccess; }

ncclResult_t ncclGroupEnd() { return ncclInProgress; }

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t how, ncclComm_t ranks, cudaStream_t stream) {
  return collective(from, count * width_of(type), to, ranks, stream,
                    [&](const Parts& parts) { return total_of(parts, type, how); });
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t ranks, cudaStream_t stream) {
  return collective(from, count * width_of(type), to, ranks, stream,
                    [&](const Parts& parts) { return parts.at(root); });
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t ranks, cudaStream_t stream) {
  return collective(from, count * width_of(type), to, ranks, stream, [](const Parts& parts) {
    std::string joined;
    for (const std::string& part : parts) {
      joined += part;
    }
    return joined;
  });
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t how, ncclComm_t ranks, cudaStream_t stream) {
  const std::size_t bytes = count * width_of(type);
  return collective(from, bytes * ranks->size, to, ranks, stream, [&](const Parts& parts) {
    return total_of(parts, type, how).substr(bytes * ranks->rank, bytes);
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
