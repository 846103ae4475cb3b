// A replay does not assign C++ objects. So one that a recorded function both reads and overwrites,
// such as a captured KeyValueCache, would silently stay as it was.
#pragma once

#include <span>
#include <vector>

#include "core/body.hpp"

namespace reel::detail {

// It lives while a function that will run many times is recorded.
class StoredResults {
 public:
  StoredResults();
  StoredResults(const StoredResults&) = delete;
  StoredResults& operator=(const StoredResults&) = delete;
  ~StoredResults();

  // What to store in a cache in place of `before`, which may be undefined. It is `value`, followed
  // if `before` is not from the function that is being recorded.
  static Tensor in_place_of(const Tensor& before, const Tensor& value);

  // Call it once the function has returned. It throws if such a cache is still alive, and gives
  // that its old contents back. The caller holds each of `returned` this many times.
  void require_none(std::span<const Tensor> returned, int holds) const;

 private:
  struct Stored {
    Tensor value;
    Tensor before;
  };

  std::vector<Stored> stored_;
  StoredResults* outer_;
};

}  // namespace reel::detail
