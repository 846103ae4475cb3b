#include <thread>

#include <algorithm>

#include "base/control_groups.hpp"
#include "base/lru_cache.hpp"
#include "base/sanitizers.hpp"
#include "core/allocator.hpp"
#include "support/support.hpp"

namespace reel::test {

namespace {

const Tensor made_before_main = matmul(ones({200, 200}), ones({200, 200}));
const struct UsedAfterMain {
  ~UsedAfterMain() {
    try {
      if (sum(get_variable("last", {2}, {.initializer = init::ones()})).item<int>() == 2) {
        return;
      }
    } catch (const Error& error) {
      std::puts(error.what());
    }
    std::_Exit(1);
  }
} used_after_main;

}  // namespace

TEST_CASE("ops work before main") { CHECK(near(made_before_main(0, 0), 200)); }

// The bound follows the memory in use, so this runs apart from the op table and its samples.
TEST_CASE("freed blocks are reused, bounded, and can be handed back", "[.slow]") {
  const auto use_block = [](std::size_t size) {
    void* block = detail::allocate_block(size);
    static_cast<char*>(block)[size - 1] = 1;
    const auto address = reinterpret_cast<std::uintptr_t>(block);
    detail::free_block(block, size);
    return address;
  };
  release_cached_memory();
  const std::uintptr_t first = use_block(1 << 20);
  if (!detail::address_sanitizer) {
    CHECK(cached_memory() == 1 << 20);
    CHECK(use_block(1 << 20) == first);
  }
  for (std::size_t size = 1 << 15; size < 1 << 25; size += size / 16) {
    use_block(size);
  }
  CHECK(cached_memory() <= 128 << 20);
  release_cached_memory();
  CHECK(cached_memory() == 0);
}

TEST_CASE("a tensor outlives the thread that made it", "[threads]") {
  Tensors made(4);
  for (Tensor& result : made) {
    std::jthread([&] { result = ones({3}) + 1; }).join();
  }
  for (const Tensor& result : made) {
    CHECK(same(result, full({3}, 2.F)));
  }
}

TEST_CASE("the cache of recent values drops the least recently used") {
  detail::LruCache<int, int, 2> cache;
  int made = 0;
  const auto get = [&](int key) {
    return *cache.find_or_make(key, [&] { return std::make_shared<int>(++made); });
  };
  CHECK(std::vector{get(1), get(2), get(1), get(3), get(1), get(2)} ==
        std::vector{1, 2, 1, 3, 1, 4});
}

TEST_CASE("the cache keeps older values only if they come back, and within its bytes") {
  struct Value {
    static std::size_t bytes() { return 10; }
  };
  detail::LruCache<int, Value, 4, 1000> cache;
  const auto misses_in_turn = [&](int keys) {
    int misses = 0;
    for (int key = 0; key < keys; ++key) {
      cache.find_or_make(key, [&] {
        ++misses;
        return std::make_shared<Value>();
      });
    }
    return misses;
  };
  CHECK(std::vector{misses_in_turn(100), misses_in_turn(100), misses_in_turn(100)} ==
        std::vector{100, 100, 0});
  misses_in_turn(120);
  misses_in_turn(120);
  const int misses = misses_in_turn(120);
  CHECK((misses >= 16 && misses < 60));
}

TEST_CASE("a container's memory limit is the least of its groups'") {
  const Folder root;
  std::filesystem::create_directories(root / "proc/self");
  std::filesystem::create_directories(root / "sys/fs/cgroup/a/b");
  write_file(root / "proc/self/cgroup", "0::/a/b\n");
  write_file(root / "sys/fs/cgroup/a/b/memory.max", "max\n");
  CHECK(detail::memory_limit(root.path()) == SIZE_MAX);
  write_file(root / "sys/fs/cgroup/a/memory.max", "4294967296\n");
  CHECK(detail::memory_limit(root.path()) == std::size_t{4} << 30);
}

TEST_CASE("scratch memory is never given out twice") {
  constexpr std::size_t bytes = 100'000;
  auto* first = static_cast<char*>(detail::allocate_scratch(bytes));
  const detail::Scratch<char> second(bytes);
  detail::free_scratch(first, bytes);
  const detail::Scratch<char> third(2 * bytes);
  const detail::Scratch<char> huge(100 * bytes);
  std::fill_n(second.data(), bytes, 2);
  std::fill_n(third.data(), 2 * bytes, 3);
  std::fill_n(huge.data(), 100 * bytes, 4);
  release_cached_memory();
  CHECK(std::count(second.data(), second.data() + bytes, 2) == bytes);
  CHECK(std::count(third.data(), third.data() + 2 * bytes, 3) == 2 * bytes);
}

}  // namespace reel::test
