#pragma once

#include <vector>

namespace reel::detail {

// Makes sure that the next item added to `items` needs no allocation, and so cannot fail.
template <class T>
void make_room(std::vector<T>& items) {
  if (items.size() == items.capacity()) items.reserve(2 * items.size() + 1);
}

}  // namespace reel::detail
