#include "core/accelerator.hpp"

#include <dlfcn.h>

#include <atomic>

#include <reel/runtime.hpp>

#include "base/fail.hpp"
#include "base/immortal.hpp"
#include "base/plugin.hpp"
#include "core/weight_cache.hpp"

namespace reel {
namespace detail {
namespace {

constinit std::atomic<Accelerator*> loaded = nullptr;
constinit std::atomic<int> noted_local_rank = 0;
constinit std::atomic<bool> wants_tf32 = false;
constinit std::atomic<bool> wants_nondeterminism = false;

std::string plugin_path() {
  if (const auto chosen = from_environment("REEL_CUDA_PLUGIN")) {
    return *chosen;
  }
  // This is quick, and the plugin's libraries are not.
  open_library("libcuda.so.1", "NVIDIA's driver is not installed");
  return beside_library("libreel-cuda.so");
}

struct Plugin {
  Plugin() {
    try {
      const std::string path = plugin_path();
      void* library = open_library(
          path,
          "reel's CUDA plugin, which is built where the CUDA toolkit is found, does not load");
      const auto open = reinterpret_cast<Accelerator* (*)(const char*, const PluginHost*)>(
          dlsym(library, "reel_open_plugin"));
      Accelerator* backend =
          open == nullptr ? nullptr : open(std::string(version()).c_str(), &host);
      if (backend == nullptr) {
        fail("{} is not the plugin of reel {}", path, version());
      }
      count = backend->count();
      why_not = fmt::format("the driver shows {} GPU{}", count, count == 1 ? "" : "s");
      loaded = backend;
    } catch (const Error& error) {
      why_not = error.what();
    }
  }

  PluginHost host{cpu_backend(), warn, [] { return Allowances{wants_tf32, wants_nondeterminism}; },
                  clear_weight_cache};
  int count = 0;
  std::string why_not;
};

}  // namespace

Accelerator& accelerator_for(Device device) {
  if (device.index < 0 || device.index >= gpu_count()) {
    fail("there is no device {}: {}", to_string(device), why_no_gpu());
  }
  return *loaded;
}

Accelerator* loaded_accelerator() { return loaded; }

void note_local_rank(int rank) { noted_local_rank = rank; }

int own_gpu_index(int index) { return index == noted_local_rank && gpu_count() == 1 ? 0 : index; }

std::string why_no_gpu() { return immortal<Plugin>().why_not; }

}  // namespace detail

int gpu_count() { return detail::immortal<detail::Plugin>().count; }

void synchronize() {
  if (detail::Accelerator* gpus = detail::loaded) {
    gpus->synchronize();
  }
}

void allow_tf32(bool allowed) { detail::wants_tf32 = allowed; }

void allow_nondeterminism(bool allowed) { detail::wants_nondeterminism = allowed; }

}  // namespace reel
