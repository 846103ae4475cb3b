// A queue as its ops and its runners share it.
#pragma once

#include <atomic>
#include <deque>

#include <reel/queue.hpp>

#include "data/host_op.hpp"

namespace reel::detail {

struct QueueRecipe {
  std::int64_t capacity;
  std::vector<data::QueuePart> parts;
  Variable resource;
  std::shared_ptr<std::atomic<bool>> has_runner = std::make_shared<std::atomic<bool>>(false);
};

struct QueueContents {
  void close(const std::exception_ptr& reason = nullptr) {
    const std::lock_guard lock(mutex);
    if (!std::exchange(closed, true)) error = reason;
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<data::Element> elements;
  std::int64_t wanted = 0;  // by those who wait, which may be more than its capacity
  bool closed = false;
  std::exception_ptr error;
  std::atomic<bool> runner_started = false;
};

}  // namespace reel::detail
