#include "core/weight_cache.hpp"

#include <algorithm>
#include <list>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "base/control_groups.hpp"
#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "core/allocator.hpp"

namespace reel::detail {
namespace {

// It lives until the elements of its buffer change, or the buffer is freed.
using Version = std::shared_ptr<const char>;

struct KeptResult {
  struct Source {
    std::weak_ptr<const char> version;
    Array array;
  };

  bool is_stale() const {
    return std::ranges::any_of(sources, [](const Source& x) { return x.version.expired(); });
  }

  std::uint64_t hash;
  KeptAttributes recipe;
  std::vector<Source> sources;
  Tensor value;
};

// Results are freed after the lock is released, since their buffers may have caches too.
using KeptResults = std::list<KeptResult>;

class WeightCache;

struct AllWeightCaches {
  std::mutex mutex;
  std::unordered_set<WeightCache*> in_use;
  std::size_t bytes = 0;
  std::size_t most_bytes = std::min(machine_memory(), memory_limit()) / 4;
};

// Until then there is nothing to clear, and making the list could fail for want of memory.
constinit std::atomic<bool> has_kept_any = false;

class WeightCacheLock {
 public:
  WeightCacheLock() = default;

  AllWeightCaches& all = immortal<AllWeightCaches>();

 private:
  ForkDelay delay_;
  std::lock_guard<std::mutex> lock_{all.mutex};
};

class WeightCache final : public BufferCache {
 public:
  static WeightCache& of(const WeightView& source) {
    return *static_cast<WeightCache*>(source.buffer->cache.load(std::memory_order_acquire));
  }

  WeightCache() = default;
  ~WeightCache() override { WeightCache::start_new_version(); }

  void start_new_version() noexcept override {
    requests_.store(0, std::memory_order_relaxed);
    if (!has_version_.exchange(false, std::memory_order_relaxed)) return;
    KeptResults dropped;
    const WeightCacheLock lock;
    version_ = nullptr;
    drop_all(lock, dropped);
    lock.all.in_use.erase(this);
  }

  // Whether this is the first request with this hash. Another's may hide that, which only keeps a
  // result early.
  bool is_first_request(std::uint64_t hash) {
    const std::uint64_t bit = std::uint64_t{1} << (mixed_hash(hash, 0) >> 8) % 64;
    return (requests_.load(std::memory_order_relaxed) & bit) == 0 &&
           (requests_.fetch_or(bit, std::memory_order_relaxed) & bit) == 0;
  }

  Tensor find(std::span<const WeightView> sources, Attributes recipe, std::uint64_t hash) {
    const auto is_same = [](const KeptResult::Source& kept, const WeightView& given) {
      const Array& array = *given.array;
      return kept.array.data == array.data && kept.array.dtype == array.dtype &&
             kept.array.shape == array.shape && kept.array.strides == array.strides &&
             !kept.version.expired();
    };
    const WeightCacheLock lock;
    const auto found = std::ranges::find_if(results_, [&](const KeptResult& result) {
      return result.hash == hash && std::ranges::equal(result.sources, sources, is_same) &&
             result.recipe == recipe;
    });
    if (found == results_.end()) return {};
    results_.splice(results_.begin(), results_, found);
    return found->value;
  }

  void keep(std::span<const WeightView> sources, Attributes recipe, std::uint64_t hash,
            const Tensor& value) {
    // Winograd's form of a filter is 4 times its size, and a few others may stand beside that.
    const std::size_t most_bytes = 8 * sources[0].buffer->bytes;
    constexpr std::size_t most_results = 64;
    KeptResults fresh{{hash, KeptAttributes(recipe), {}, value}};
    KeptResults dropped;
    const WeightCacheLock lock;
    if (lock.all.bytes + host_bytes(value) > lock.all.most_bytes) return;
    for (const WeightView& source : sources) {
      fresh.front().sources.push_back({of(source).version(lock), *source.array});
    }
    if (depth_ >= most_depth) leave_keepers(lock, dropped);
    if (const BufferHeader* kept = body(value).buffer.get(); holds_weights(kept)) {
      int& depth = of(weight_view(value)).depth_;
      depth = std::max(depth, depth_ + 1);
    }
    lock.all.in_use.insert(this);
    has_kept_any = true;
    lock.all.bytes += host_bytes(value);
    results_.splice(results_.begin(), fresh);
    std::size_t bytes = body(value).bytes();
    std::size_t count = 1;
    for (auto next = std::next(results_.begin()); next != results_.end();) {
      const auto result = next++;
      const std::size_t more = body(result->value).bytes();
      if (result->is_stale() || bytes + more > most_bytes || count == most_results) {
        drop(lock, result, dropped);
      } else {
        bytes += more;
        ++count;
      }
    }
  }

  void drop_all(const WeightCacheLock& lock, KeptResults& dropped) {
    while (!results_.empty()) drop(lock, results_.begin(), dropped);
  }

 private:
  // A result can become a variable's next value, and so on without end. All of those would live as
  // long as the first. This is enough for a recipe of a recipe that is cast and then packed.
  static constexpr int most_depth = 4;

  // This buffer is then no longer a kept result of any other.
  void leave_keepers(const WeightCacheLock& lock, KeptResults& dropped) {
    for (WeightCache* keeper : lock.all.in_use) {
      for (auto next = keeper->results_.begin(); next != keeper->results_.end();) {
        const auto result = next++;
        const BufferHeader* kept = body(result->value).buffer.get();
        if (kept != nullptr && kept->cache == this) keeper->drop(lock, result, dropped);
      }
    }
    depth_ = 0;
  }

  static std::size_t host_bytes(const Tensor& value) {
    return value.device() == cpu() ? body(value).bytes() : 0;
  }

  const Version& version(const WeightCacheLock& /*lock*/) {
    if (!version_) version_ = std::make_shared<char>();
    has_version_.store(true, std::memory_order_relaxed);
    return version_;
  }

  void drop(const WeightCacheLock& lock, KeptResults::iterator result, KeptResults& dropped) {
    lock.all.bytes -= host_bytes(result->value);
    dropped.splice(dropped.end(), results_, result);
  }

  std::atomic<std::uint64_t> requests_ = 0;  // a bit for each hash
  std::atomic<bool> has_version_ = false;    // if not, an update needs no lock
  Version version_;
  int depth_ = 0;        // how many buffers in a row keep this one alive
  KeptResults results_;  // latest first
};

}  // namespace

bool mark_as_weights(const BufferHeader* buffer) {
  if (buffer == nullptr || buffer->bytes == SIZE_MAX) return false;
  if (!holds_weights(buffer)) {
    BufferCache* none = nullptr;
    auto* cache = new WeightCache;
    if (!buffer->cache.compare_exchange_strong(none, cache)) delete cache;
  }
  return true;
}

Tensor derived_from(std::span<const WeightView> sources, Attributes recipe,
                    FunctionRef<Tensor()> make) {
  if (!std::ranges::all_of(sources, mark_as_weights, &WeightView::buffer)) return make();
  WeightCache& cache = WeightCache::of(sources[0]);
  const std::uint64_t hash = recipe.hash();
  Tensor value = cache.find(sources, recipe, hash);
  if (!value.defined()) {
    value = make();
    mark_as_weights(body(value).buffer.get());
    cache.keep(sources, recipe, hash, value);
    // The result is read in their place from now on.
    for (const WeightView& source : sources) {
      if (source.buffer->rest != nullptr) source.buffer->rest(source.buffer);
    }
  }
  return value;
}

Tensor derived_if_reused(WeightView source, Attributes recipe, FunctionRef<Tensor()> make) try {
  if (!holds_weights(source.buffer) ||
      WeightCache::of(source).is_first_request(
          hash_of(recipe.hash(), source.array->data, source.array->strides))) {
    return {};
  }
  return derived_from({&source, 1}, recipe, make);
} catch (const ResourceExhausted&) {
  return {};  // the caller can do with less memory
}

void clear_weight_cache() noexcept {
  if (!has_kept_any) return;
  KeptResults dropped;
  const WeightCacheLock lock;
  for (WeightCache* cache : lock.all.in_use) cache->drop_all(lock, dropped);
}

}  // namespace reel::detail
