#pragma once

#include <cstddef>
#include <deque>
#include <map>

namespace reel::detail {

// Hands out places in one buffer that does not exist yet, reusing those that are given back.
class ArenaLayout {
 public:
  // The offset of the smallest gap that fits; else the buffer grows.
  std::size_t take(std::size_t bytes);
  void give_back(std::size_t offset, std::size_t bytes);
  // For a GPU, where two steps that share a place cannot run at the same time.
  void give_back_later(std::size_t offset, std::size_t bytes);

  std::size_t size() const { return size_; }

 private:
  std::map<std::size_t, std::size_t> gaps_;  // sizes by offset; no two touch
  std::size_t size_ = 0;
  std::deque<std::pair<std::size_t, std::size_t>> resting_;  // offsets and sizes, oldest first
  std::size_t resting_bytes_ = 0;
};

}  // namespace reel::detail
