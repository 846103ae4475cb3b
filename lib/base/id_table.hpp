#pragma once

#include <cstdint>
#include <vector>

namespace reel::detail {

// Numbers 64-bit keys in the order they are added. A tape looks up every input of every op, and a
// graph every name, so this is a flat table with linear probing.
class IdTable {
 public:
  static constexpr int absent = -1;

  int size() const { return size_; }

  int find(std::uint64_t id) const { return cells_.empty() ? absent : cells_[position(id)].number; }

  int find_or_add(std::uint64_t id) {
    if (2 * static_cast<std::size_t>(size_) >= cells_.size()) grow();
    Cell& cell = cells_[position(id)];
    if (cell.number == absent) cell = {id, size_++};
    return cell.number;
  }

 private:
  struct Cell {
    std::uint64_t id = 0;
    int number = absent;
  };

  std::size_t position(std::uint64_t id) const {
    const std::size_t mask = cells_.size() - 1;
    std::size_t at = (id * 0x9E3779B97F4A7C15 >> 32) & mask;
    while (cells_[at].number != absent && cells_[at].id != id) at = (at + 1) & mask;
    return at;
  }

  void grow() {
    std::vector<Cell> old(cells_.empty() ? 64 : 4 * cells_.size());
    old.swap(cells_);
    for (const Cell& cell : old) {
      if (cell.number != absent) cells_[position(cell.id)] = cell;
    }
  }

  std::vector<Cell> cells_;
  int size_ = 0;
};

}  // namespace reel::detail
