#include <thread>

#include <algorithm>

#include "core/allocator.hpp"
#include "core/recent.hpp"
#include "core/sanitizers.hpp"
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
  detail::Recent<int, int, 2> cache;
  int made = 0;
  const auto get = [&](int key) {
    return *cache.find_or_make(key, [&] { return std::make_shared<int>(++made); });
  };
  CHECK(std::vector{get(1), get(2), get(1), get(3), get(1), get(2)} ==
        std::vector{1, 2, 1, 3, 1, 4});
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
