#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace reel::detail {

// A thread-safe cache of the `capacity` most recently used values.
template <class Key, class Value, std::size_t capacity>
class Recent {
 public:
  // `make` runs under the lock, so that a value is made once. It may use this cache again.
  template <class Make>
  std::shared_ptr<Value> find_or_make(const Key& key, const Make& make) {
    const std::lock_guard lock(mutex_);
    const auto found = std::find_if(entries_.rbegin(), entries_.rend(),
                                    [&](const Entry& entry) { return entry->first == key; });
    if (found != entries_.rend()) {
      std::rotate(entries_.rbegin(), found, std::next(found));
    } else {
      Entry made = std::make_unique<typename Entry::element_type>(key, make());
      entries_.push_back(std::move(made));
      if (entries_.size() > capacity) entries_.erase(entries_.begin());
    }
    return entries_.back()->second;
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    entries_.clear();
  }

 private:
  using Entry = std::unique_ptr<std::pair<Key, std::shared_ptr<Value>>>;

  std::recursive_mutex mutex_;
  std::vector<Entry> entries_;  // latest last
};

}  // namespace reel::detail
