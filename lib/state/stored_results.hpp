// A replay does not assign C++ objects. So one that a recorded function both reads and overwrites,
// such as a captured KeyValueCache, would silently stay as it was.
#pragma once

#include <memory>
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
  // if `before` is not from the function that is being recorded. `cache` expires with it.
  static Tensor in_place_of(const Tensor& before, const Tensor& value, std::weak_ptr<void> cache);

  // For a cache whose variables have just been made. A replay would not start it afresh.
  static void require_to_live_on(const std::weak_ptr<void>& cache);

  // Call it once the function has returned. It throws if a cache of the first kind is still alive,
  // and gives that its old contents back; or if one of the second kind is not.
  void check() const;

 private:
  struct Stored {
    Tensor value;
    Tensor before;
    std::weak_ptr<void> cache;
  };

  std::vector<Stored> stored_;
  std::vector<std::weak_ptr<void>> living_on_;
  StoredResults* outer_;
};

}  // namespace reel::detail
