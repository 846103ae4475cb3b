#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "core/fork.hpp"

namespace reel::detail {

// A thread-safe cache of the `capacity` most recently used values.
template <class Key, class Value, std::size_t capacity>
class Recent {
 public:
  // Null if there is none.
  std::shared_ptr<Value> find(const Key& key) {
    const auto lock = mutex_.lock_caches(entries_);
    const auto found = std::find_if(entries_.rbegin(), entries_.rend(),
                                    [&](const Entry& entry) { return entry->first == key; });
    if (found == entries_.rend()) return nullptr;
    std::rotate(entries_.rbegin(), found, std::next(found));
    return entries_.back()->second;
  }

  // `make` runs outside the cache's lock, so it may take others. To have a value made only once,
  // hold a lock of your own around this call.
  template <class Make>
  std::shared_ptr<Value> find_or_make(const Key& key, const Make& make) {
    if (auto found = find(key)) return found;
    Entry made = std::make_unique<typename Entry::element_type>(key, make());
    const auto lock = mutex_.lock_caches(entries_);
    entries_.push_back(std::move(made));
    if (entries_.size() > capacity) entries_.erase(entries_.begin());
    return entries_.back()->second;
  }

  void clear() {
    const auto lock = mutex_.lock_caches(entries_);
    entries_.clear();
  }

 private:
  using Entry = std::unique_ptr<std::pair<Key, std::shared_ptr<Value>>>;

  Mutex mutex_;
  std::vector<Entry> entries_;  // latest last
};

}  // namespace reel::detail
