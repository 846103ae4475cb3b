#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "core/halves.hpp"
#include "simulator.hpp"

namespace reel::simulator {
namespace {

constexpr long capacity = 1L << 30;
constexpr char unwritten = '\xFF';

struct Allocation {
  void allow(int protection) const {
    if (mprotect(pages, open_bytes, protection) != 0) {
      violation("mprotect failed");
    }
  }

  char* pages;
  std::size_t open_bytes;  // up to the page that always faults
  char* start;
  std::size_t bytes;
  int device;
};

auto& allocations() {
  static auto& all = *new std::map<const void*, Allocation>;
  return all;
}

const Allocation* holding(const void* address, std::size_t bytes) {
  const auto after = allocations().upper_bound(address);
  if (after == allocations().begin()) {
    return nullptr;
  }
  const Allocation& found = std::prev(after)->second;
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(found.start);
  return offset <= found.bytes && bytes <= found.bytes - offset ? &found : nullptr;
}

std::size_t rounded_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace

void* allocate(std::size_t bytes) {
  if (bytes > static_cast<std::size_t>(capacity - reel_counts.bytes)) {
    return nullptr;
  }
  const std::size_t open_bytes = rounded_up(bytes, getpagesize());
  void* mapped =
      mmap(nullptr, open_bytes + getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    return nullptr;
  }
  auto* pages = static_cast<char*>(mapped);
  const Allocation made{pages, open_bytes, pages + open_bytes - rounded_up(bytes, 16), bytes,
                        current_device()};
  made.allow(PROT_READ | PROT_WRITE);
  std::memset(pages, unwritten, open_bytes);
  made.allow(PROT_NONE);
  reel_counts.bytes += static_cast<long>(bytes);
  ++reel_counts.allocations;
  return allocations().emplace(made.start, made).first->second.start;
}

bool deallocate(void* address) {
  const auto node = allocations().extract(address);
  if (!node) {
    return false;
  }
  munmap(node.mapped().pages, node.mapped().open_bytes + getpagesize());
  reel_counts.bytes -= static_cast<long>(node.mapped().bytes);
  return true;
}

int owner_of(const void* address, std::size_t bytes) {
  const Allocation* found = holding(address, bytes);
  return found == nullptr ? -1 : found->device;
}

void with_access(const std::vector<const void*>& addresses, int device,
                 const std::function<void()>& work) {
  std::vector<const Allocation*> opened;
  for (const void* address : addresses) {
    const Allocation* found = holding(address, 0);
    if (found == nullptr || (device >= 0 && found->device != device) ||
        std::ranges::count(opened, found) != 0) {
      continue;
    }
    opened.emplace_back(found)->allow(PROT_READ | PROT_WRITE);
  }
  work();
  for (const Allocation* each : opened) {
    const auto is_unwritten = [](char byte) { return byte == unwritten; };
    if (!std::all_of(std::max(each->pages, each->start - 64), each->start, is_unwritten) ||
        !std::all_of(each->start + each->bytes, each->pages + each->open_bytes, is_unwritten)) {
      violation("a write went outside an allocation");
    }
    each->allow(PROT_NONE);
  }
}

float reel_widen(unsigned short bits, bool is_brain) {
  return is_brain ? detail::bfloat16_value(bits) : detail::float16_value(bits);
}

unsigned short reel_narrow(float value, bool is_brain) {
  return is_brain ? detail::bfloat16_bits(value) : detail::float16_bits(value);
}

double Numbers::operator[](long long i) const {
  if (type == CUDA_R_64F) {
    return static_cast<const double*>(data)[i];
  }
  if (type != CUDA_R_32F) {
    return reel_widen(static_cast<const unsigned short*>(data)[i], type == CUDA_R_16BF);
  }
  const float value = static_cast<const float*>(data)[i];
  return as_tf32 ? std::bit_cast<float>(detail::round_off(std::bit_cast<std::uint32_t>(value), 13)
                                        << 13)
                 : value;
}

void Numbers::set(long long i, double value) const {
  void* target = const_cast<void*>(data);
  if (type == CUDA_R_64F) {
    static_cast<double*>(target)[i] = value;
  } else if (type == CUDA_R_32F) {
    static_cast<float*>(target)[i] = static_cast<float>(value);
  } else {
    static_cast<unsigned short*>(target)[i] =
        reel_narrow(static_cast<float>(value), type == CUDA_R_16BF);
  }
}

}  // namespace reel::simulator
