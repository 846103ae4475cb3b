#include "core/allocator.hpp"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "base/fail.hpp"
#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "base/sanitizers.hpp"
#include "core/weight_cache.hpp"

namespace reel::detail {
namespace {

constexpr std::size_t largest_small_block = 16 << 10;
constexpr std::size_t cached_bytes_per_class = 256 << 10;
constexpr std::size_t huge_page = 2 << 20;

// Four sizes to each doubling, so at most a fifth of a block is waste.
constexpr std::size_t rounded_size(std::size_t bytes) {
  const std::size_t step = std::max(block_alignment, std::bit_floor(bytes) / 4);
  return std::max(step, (bytes + step - 1) & ~(step - 1));
}

// The class of each small size, by its number of cache lines.
constexpr auto size_classes = [] {
  std::array<std::uint8_t, largest_small_block / block_alignment + 1> classes{};
  for (std::size_t lines = 2; lines < classes.size(); ++lines) {
    const bool grew =
        rounded_size(lines * block_alignment) != rounded_size((lines - 1) * block_alignment);
    classes[lines] = classes[lines - 1] + (grew ? 1 : 0);
  }
  return classes;
}();

std::size_t size_class(std::size_t bytes) {
  return size_classes[(bytes + block_alignment - 1) / block_alignment];
}

class Pool {
 public:
  Pool() { blocks_.reserve(most_blocks + 1); }

  // The latest freed block of this size, which is the likeliest to be in the processor's cache.
  void* take(std::size_t size) {
    const auto lock = locked();
    const auto found = std::ranges::find(blocks_.rbegin(), blocks_.rend(), size, &Block::size);
    if (found == blocks_.rend()) {
      return nullptr;
    }
    void* memory = found->memory;
    blocks_.erase(std::next(found).base());
    cached_ -= size;
    live_.add(size);
    return memory;
  }

  void note_new(std::size_t size) {
    const auto lock = locked();
    live_.add(size);
    peak_ = std::max(peak_, live_.now);
  }

  void give(void* memory, std::size_t size) noexcept {
    const auto lock = locked();
    blocks_.push_back({memory, size});
    cached_ += size;
    live_.now -= size;
    // A training step's blocks are not all live at once, hence the slack above the peak.
    trim(std::max(least_limit, 2 * peak_));
  }

  void release() {
    const auto lock = locked();
    trim(0);
    peak_ = live_.now;
  }

  Usage take_usage() {
    const auto lock = locked();
    return live_.take();
  }

  std::size_t cached() {
    const auto lock = locked();
    return cached_;
  }

 private:
  static constexpr std::size_t most_blocks = 1024;
  static constexpr std::size_t least_limit = 64 << 20;

  struct Block {
    void* memory;
    std::size_t size;
  };

  // A child that was forked during a change cannot tell which of the blocks are free.
  std::unique_lock<std::mutex> locked() noexcept {
    return mutex_.lock_or([this] {
      blocks_.clear();
      cached_ = 0;
    });
  }

  void trim(std::size_t limit) noexcept {
    while (cached_ > limit || blocks_.size() > most_blocks) {
      std::free(blocks_.front().memory);
      cached_ -= blocks_.front().size;
      blocks_.erase(blocks_.begin());
    }
  }

  Mutex mutex_;
  std::vector<Block> blocks_;  // oldest first
  std::size_t cached_ = 0;
  Usage live_;
  std::size_t peak_ = 0;
};

// Small blocks are aligned by hand, with malloc's own pointer just before them. posix_memalign
// frees the scraps around each, and merging those took a third of a long tape's time.
void* try_small(std::size_t size) {
  void* own = std::malloc(size + block_alignment);
  if (own == nullptr) {
    return nullptr;
  }
  void* block = static_cast<char*>(own) + block_alignment -
                reinterpret_cast<std::uintptr_t>(own) % block_alignment;
  static_cast<void**>(block)[-1] = own;
  return block;
}

void free_small(void* block) noexcept { std::free(static_cast<void**>(block)[-1]); }

struct FreeBlock {
  FreeBlock* next;
};

struct FreeList {
  FreeBlock* head = nullptr;
  std::size_t count = 0;
};

struct ScratchStack {
  static constexpr std::size_t capacity = 2 * huge_page;

  static std::size_t padded(std::size_t bytes) {
    return (bytes + block_alignment - 1) & ~(block_alignment - 1);
  }

  char* memory = nullptr;
  std::size_t used = 0;
  int blocks = 0;
};

struct ThreadCache {
  std::array<FreeList, size_classes.back() + 1> lists;
  ScratchStack stack;

  void release() {
    if (stack.blocks == 0) {
      std::free(std::exchange(stack.memory, nullptr));
    }
    for (FreeList& list : lists) {
      while (list.head != nullptr) {
        free_small(std::exchange(list.head, list.head->next));
      }
      list.count = 0;
    }
  }
};

// Null before the thread first allocates and after it starts to exit.
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadCache* thread_cache = nullptr;

void open_thread_cache() {
  struct Owner {
    mutable ThreadCache cache;
    Owner() { thread_cache = &cache; }
    Owner(const Owner&) = delete;
    Owner& operator=(const Owner&) = delete;
    ~Owner() {
      thread_cache = nullptr;
      cache.release();
    }
  };
  thread_local bool opened = false;
  if (std::exchange(opened, true)) {
    return;
  }
  thread_local const Owner owner;
}

void* try_system(std::size_t size) {
  if (size <= largest_small_block && !address_sanitizer) {
    return try_small(size);
  }
  void* memory = nullptr;
  const bool huge = size >= huge_page && !address_sanitizer;
  if (posix_memalign(&memory, huge ? huge_page : block_alignment, size) != 0) {
    return nullptr;
  }
  if (huge) {
    madvise(memory, size, MADV_HUGEPAGE);
  }
  return memory;
}

void* from_system(std::size_t size) {
  if (void* memory = try_system(size)) {
    return memory;
  }
  release_cached_blocks();
  if (void* memory = try_system(size)) {
    return memory;
  }
  fail<ResourceExhausted>("out of memory: cannot allocate {} bytes", size);
}

[[gnu::noinline]] void free_large(void* block, std::size_t bytes) noexcept {
  immortal<Pool>().give(block, rounded_size(bytes));
}

[[gnu::noinline]] void* allocate_uncached(std::size_t bytes) {
  struct Machine {
    std::size_t memory = machine_memory();
  };
  const std::size_t limit = immortal<Machine>().memory;
  if (bytes > limit) {
    fail<ResourceExhausted>("cannot allocate {} bytes: this machine has {}", bytes, limit);
  }
  // Exact sizes and no reuse, so that the sanitizer sees every overrun and stale pointer.
  if (address_sanitizer) {
    return from_system(std::max<std::size_t>(bytes, 1));
  }
  const std::size_t size = rounded_size(bytes);
  if (bytes <= largest_small_block) {
    open_thread_cache();
    return from_system(size);
  }
  auto& pool = immortal<Pool>();
  if (void* memory = pool.take(size)) {
    return memory;
  }
  void* memory = from_system(size);
  pool.note_new(size);
  return memory;
}

}  // namespace

void* allocate_block(std::size_t bytes) {
  if (bytes <= largest_small_block && thread_cache != nullptr) [[likely]] {
    FreeList& list = thread_cache->lists[size_class(bytes)];
    if (list.head != nullptr) [[likely]] {
      --list.count;
      return std::exchange(list.head, list.head->next);
    }
  }
  return allocate_uncached(bytes);
}

void free_block(void* block, std::size_t bytes) noexcept {
  if (bytes > largest_small_block && !address_sanitizer) {
    return free_large(block, bytes);
  }
  if (thread_cache != nullptr) [[likely]] {
    FreeList& list = thread_cache->lists[size_class(bytes)];
    if (list.count * (bytes + block_alignment) < cached_bytes_per_class) [[likely]] {
      ++list.count;
      list.head = new (block) FreeBlock{list.head};
      return;
    }
  }
  address_sanitizer ? std::free(block) : free_small(block);
}

void* allocate_scratch(std::size_t bytes) {
  if (bytes <= largest_small_block || address_sanitizer) {
    return allocate_block(bytes);
  }
  open_thread_cache();
  if (thread_cache == nullptr || bytes > ScratchStack::capacity - thread_cache->stack.used) {
    return allocate_block(bytes);
  }
  ScratchStack& stack = thread_cache->stack;
  if (stack.memory == nullptr) {
    stack.memory = static_cast<char*>(from_system(ScratchStack::capacity));
  }
  ++stack.blocks;
  return stack.memory + std::exchange(stack.used, stack.used + ScratchStack::padded(bytes));
}

void free_scratch(void* block, std::size_t bytes) noexcept {
  if (thread_cache == nullptr) {
    return free_block(block, bytes);
  }
  ScratchStack& stack = thread_cache->stack;
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(block) - reinterpret_cast<std::uintptr_t>(stack.memory);
  if (offset >= stack.used) {
    return free_block(block, bytes);
  }
  if (offset + ScratchStack::padded(bytes) == stack.used) {
    stack.used = offset;
  }
  if (--stack.blocks == 0) {
    stack.used = 0;
  }
}

void release_thread_cache() {
  if (thread_cache != nullptr) {
    thread_cache->release();
  }
}

std::size_t machine_memory() {
  struct sysinfo info{};
  if (sysinfo(&info) != 0) {
    return SIZE_MAX / 2;
  }
  return (info.totalram + info.totalswap) * info.mem_unit;
}

void release_cached_blocks() {
  clear_weight_cache();
  immortal<Pool>().release();
  release_thread_cache();
  malloc_trim(0);  // `free` keeps all the pages below the last block in use
}

bool can_map(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory != MAP_FAILED && munmap(memory, bytes) == 0;
}

std::size_t pooled_bytes() { return immortal<Pool>().cached(); }

Usage take_host_usage() { return immortal<Pool>().take_usage(); }

}  // namespace reel::detail
