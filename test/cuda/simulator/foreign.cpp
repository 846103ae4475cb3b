// The CUDA runtime by name, for tests that play another library.
#include <map>
#include <string_view>

#include "simulator.hpp"

extern "C" [[gnu::visibility("default")]] void* reel_runtime_function(const char* name) {
  const std::map<std::string_view, void*> functions{
      {"cudaSetDevice", reinterpret_cast<void*>(cudaSetDevice)},
      {"cudaMalloc", reinterpret_cast<void*>(cudaMalloc)},
      {"cudaFree", reinterpret_cast<void*>(cudaFree)},
      {"cudaMemsetAsync", reinterpret_cast<void*>(cudaMemsetAsync)},
      {"cudaMemcpyAsync", reinterpret_cast<void*>(cudaMemcpyAsync)},
      {"cudaMemcpyPeerAsync", reinterpret_cast<void*>(cudaMemcpyPeerAsync)},
      {"cudaStreamCreateWithFlags", reinterpret_cast<void*>(cudaStreamCreateWithFlags)},
      {"cudaStreamSynchronize", reinterpret_cast<void*>(cudaStreamSynchronize)}};
  return functions.at(name);
}
