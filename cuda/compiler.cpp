#include "compiler.hpp"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <iterator>
#include <memory>
#include <mutex>
#include <vector>

#include "base/immortal.hpp"
#include "base/lru_cache.hpp"
#include "disk_cache.hpp"
#include "embedded_headers.hpp"
#include "status.hpp"

namespace reel::detail::gpu {
namespace {

void check_nvrtc(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) {
    fail<FailedPrecondition>("NVRTC failed: {}", nvrtcGetErrorString(status));
  }
}

bool is_known_to_nvrtc(int architecture) {
  int count = 0;
  check_nvrtc(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check_nvrtc(nvrtcGetSupportedArchs(known.data()));
  return std::ranges::count(known, architecture) != 0;
}

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  check_nvrtc(nvrtcVersion(&major, &minor));
  return fmt::format("{}.{}", major, minor);
}

// NVRTC loads these by name, and would not search the plugin's run path. If they are not there
// either, compiling says so.
void* load_builtins() {
  return dlopen(("libnvrtc-builtins.so." + nvrtc_version()).c_str(), RTLD_NOW);
}

// For a card that is newer than NVRTC, PTX that the driver compiles.
std::string machine_code(const std::string& source, int architecture) {
  nvrtcProgram program = nullptr;
  check_nvrtc(nvrtcCreateProgram(&program, source.c_str(), "fused.cu", std::size(header_names),
                                 header_texts, header_names));
  const auto destroy = [](nvrtcProgram* done) {
    if (nvrtcDestroyProgram(done) != NVRTC_SUCCESS) {
      try_to_warn("NVRTC could not free a program");
    }
  };
  const std::unique_ptr<nvrtcProgram, decltype(destroy)> owner(&program, destroy);
  const bool is_known = is_known_to_nvrtc(architecture);
  const std::string target =
      "--gpu-architecture=" + (is_known ? fmt::format("sm_{}", architecture) : "compute_80");
  const char* options[] = {target.c_str(), "--std=c++20", "--fmad=false"};
  const nvrtcResult status = nvrtcCompileProgram(program, std::size(options), options);
  std::size_t size = 0;
  if (status != NVRTC_SUCCESS) {
    check_nvrtc(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check_nvrtc(nvrtcGetProgramLog(program, log.data()));
    fail<FailedPrecondition>("NVRTC failed: {}\n{}", nvrtcGetErrorString(status), log.c_str());
  }
  check_nvrtc((is_known ? nvrtcGetCUBINSize : nvrtcGetPTXSize)(program, &size));
  std::string code(size, '\0');
  check_nvrtc((is_known ? nvrtcGetCUBIN : nvrtcGetPTX)(program, code.data()));
  return code;
}

std::string cached_machine_code(const std::string& source, const Gpu& gpu) {
  std::string headers;
  for (const char* text : header_texts) {
    headers += text;
  }
  const std::string key = fmt::format(
      "sm_{} with {} processors, NVRTC {}, reel {} with headers {:x}\n{}", gpu.architecture,
      gpu.processors, nvrtc_version(), REEL_VERSION, std::hash<std::string>()(headers), source);
  if (std::optional<std::string> kept = read_cached(key)) {
    return *std::move(kept);
  }
  std::string code = machine_code(source, gpu.architecture);
  write_cached(key, code);
  return code;
}

struct CompiledKernels {
  void* builtins = load_builtins();
  LruCache<std::pair<int, std::string>, CompiledKernel, 256> by_gpu_and_key;
};

}  // namespace

CompiledKernel::CompiledKernel(const KernelSource& source) {
  const std::string code = cached_machine_code(source.text, gpu_);
  check(cudaLibraryLoadData(&library_, code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "loading a fused kernel");
  const cudaError_t status = cudaLibraryGetKernel(&entry_, library_, source.name.c_str());
  if (status != cudaSuccess) check_quietly(cudaLibraryUnload(library_), "unloading a fused kernel");
  check(status, "loading a fused kernel");
}

CompiledKernel::~CompiledKernel() {
  try {
    if (driver_is_gone()) return;
    const Using in_use(gpu_);
    const std::lock_guard no_capture(gpu_.libraries);
    check_quietly(cudaStreamSynchronize(gpu_.stream), "unloading a fused kernel");
    check_quietly(cudaLibraryUnload(library_), "unloading a fused kernel");
  } catch (const std::exception& error) {
    try_to_warn(error.what());
  }
}

std::shared_ptr<CompiledKernel> compiled(std::string key, FunctionRef<KernelSource()> source) {
  return immortal<CompiledKernels>().by_gpu_and_key.find_or_make(
      {Gpu::current().device.index, std::move(key)},
      [&] { return std::make_shared<CompiledKernel>(source()); });
}

void release_compiled_kernels() { immortal<CompiledKernels>().by_gpu_and_key.clear(); }

}  // namespace reel::detail::gpu
