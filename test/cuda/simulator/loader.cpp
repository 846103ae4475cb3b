// The real NVRTC compiles each fused kernel, which needs no GPU. The simulator cannot run its code,
// so the source takes the code's place, in caches too, and goes to the host's compiler.
#include <dlfcn.h>
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>

#include "simulator.hpp"

struct CUlib_st {
  std::string source;
};

namespace {

thread_local std::string last_source;

bool run_program(std::vector<std::string> words) {
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) {
    arguments[i] = words[i].data();
  }
  pid_t child = 0;
  int status = 0;
  return posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-named-parameter,
// bugprone-reserved-identifier, readability-identifier-naming)
extern "C" decltype(nvrtcCreateProgram) __real_nvrtcCreateProgram;

extern "C" nvrtcResult __wrap_nvrtcCreateProgram(nvrtcProgram* program, const char* source,
                                                 const char* name, int count,
                                                 const char* const* headers,
                                                 const char* const* names) {
  last_source = source;
  return __real_nvrtcCreateProgram(program, source, name, count, headers, names);
}

extern "C" nvrtcResult __wrap_nvrtcGetCUBINSize(nvrtcProgram, std::size_t* size) {
  *size = last_source.size() + 1;
  return NVRTC_SUCCESS;
}

extern "C" nvrtcResult __wrap_nvrtcGetCUBIN(nvrtcProgram, char* code) {
  std::memcpy(code, last_source.c_str(), last_source.size() + 1);
  return NVRTC_SUCCESS;
}

extern "C" nvrtcResult __wrap_nvrtcGetPTXSize(nvrtcProgram program, std::size_t* size) {
  return __wrap_nvrtcGetCUBINSize(program, size);
}

extern "C" nvrtcResult __wrap_nvrtcGetPTX(nvrtcProgram program, char* code) {
  return __wrap_nvrtcGetCUBIN(program, code);
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption*, void**,
                                unsigned, cudaLibraryOption*, void**, unsigned) {
  *library = new CUlib_st{static_cast<const char*>(code)};
  ++reel::simulator::reel_counts.libraries;
  return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  delete library;
  --reel::simulator::reel_counts.libraries;
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  std::string folder = std::filesystem::temp_directory_path() / "reel-simulator-XXXXXX";
  Dl_info own{};
  if (mkdtemp(folder.data()) == nullptr || dladdr(&reel::simulator::reel_counts, &own) == 0) {
    return cudaErrorUnknown;
  }
  std::ofstream(folder + "/kernel.cpp")
      << library->source << "extern \"C\" const auto entry = reel::simulator::entry_for<" << name
      << ">(" << name << ", cooperates);\n";
  const std::string root = REEL_SOURCE_ROOT;
  const bool built =
      run_program({REEL_COMPILER, "-std=c++20", "-w", "-ffp-contract=off", "-shared", "-fPIC",
                   "-nostdlib", "-I" + root + "/cuda", "-I" + root + "/test/cuda/simulator",
                   folder + "/kernel.cpp", own.dli_fname, "-o", folder + "/kernel.so"});
  void* loaded = built ? dlopen((folder + "/kernel.so").c_str(), RTLD_NOW) : nullptr;
  std::filesystem::remove_all(folder);
  *kernel = loaded == nullptr ? nullptr : static_cast<cudaKernel_t>(dlsym(loaded, "entry"));
  return *kernel == nullptr ? cudaErrorSymbolNotFound : cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-named-parameter,
// bugprone-reserved-identifier, readability-identifier-naming)
