#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "base/fork.hpp"
#include "base/hash.hpp"

namespace reel::detail {

// A thread-safe cache of the `capacity` most recently used values. One that was dropped and is
// then made again stays longer, while the `bytes()` of such values fit in `spare_bytes`. Of those a
// random one goes, since dropping the oldest would miss every time in a cycle that is too long.
template <class Key, class Value, std::size_t capacity, std::size_t spare_bytes = 0>
class LruCache {
 public:
  // Null if there is none.
  std::shared_ptr<Value> find(const Key& key) {
    const auto lock = mutex_.lock_caches(entries_, dropped_);
    if (entries_.empty()) return nullptr;
    if (entries_.back().item->key != key) {
      const std::uint64_t hash = hash_of(key);
      const auto found = std::find_if(entries_.rbegin(), entries_.rend(), [&](const Entry& entry) {
        return entry.hash == hash && entry.item->key == key;
      });
      if (found == entries_.rend()) return nullptr;
      std::rotate(entries_.rbegin(), found, std::next(found));
    }
    return entries_.back().item->value;
  }

  // `make` runs outside the cache's lock, so it may take others. To have a value made only once,
  // hold a lock of your own around this call.
  template <class Make>
  std::shared_ptr<Value> find_or_make(const Key& key, const Make& make) {
    if (auto found = find(key)) return found;
    Entry made{hash_of(key), std::make_unique<Item>(Item{key, make()})};
    if constexpr (spare_bytes > 0) made.item->bytes = made.item->value->bytes();
    const auto lock = mutex_.lock_caches(entries_, dropped_);
    made.item->came_back = std::ranges::count(dropped_, made.hash) != 0;
    entries_.push_back(std::move(made));
    make_room();
    return entries_.back().item->value;
  }

  void clear() {
    const auto lock = mutex_.lock_caches(entries_, dropped_);
    entries_.clear();
  }

 private:
  struct Item {
    Key key;
    std::shared_ptr<Value> value;
    std::size_t bytes = 0;
    bool came_back = false;
  };

  struct Entry {
    std::uint64_t hash;
    std::unique_ptr<Item> item;
  };

  void make_room() {
    const auto older = [&] { return entries_.size() - std::min(entries_.size(), capacity); };
    std::size_t bytes = 0;
    for (std::size_t i = older(); i-- > 0;) {
      if (entries_[i].item->came_back) {
        bytes += entries_[i].item->bytes;
      } else {
        drop(i);
      }
    }
    while (bytes > spare_bytes) {
      random_ = mixed_hash(random_, 1);
      const std::size_t chosen = random_ % older();
      bytes -= entries_[chosen].item->bytes;
      drop(chosen);
    }
  }

  void drop(std::size_t index) {
    constexpr std::size_t most_remembered = 4096;
    if constexpr (spare_bytes > 0) {
      if (dropped_.size() == most_remembered) dropped_.erase(dropped_.begin());
      dropped_.push_back(entries_[index].hash);
    }
    entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(index));
  }

  Mutex mutex_;
  std::vector<Entry> entries_;          // latest last
  std::vector<std::uint64_t> dropped_;  // the hashes of their keys
  std::uint64_t random_ = 0;
};

}  // namespace reel::detail
