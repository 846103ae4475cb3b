// A queue as its ops and its runners share it.
#pragma once

#include <atomic>
#include <deque>

#include <reel/queue.hpp>

#include "core/interruption.hpp"
#include "data/host_op.hpp"
#include "data/monitor.hpp"

namespace reel::detail {

struct QueueRecipe {
  std::int64_t capacity;
  std::vector<data::QueuePart> parts;
  Variable resource;
  std::shared_ptr<std::atomic<bool>> has_runner = std::make_shared<std::atomic<bool>>(false);
  int made_in = fork_generation.load();
};

struct QueueContents {
  void close(const std::exception_ptr& reason = nullptr) {
    const Monitor::Lock lock = monitor.lock();
    if (!std::exchange(closed, true)) error = reason;
    monitor.notify();
  }

  Monitor monitor;
  std::deque<data::Element> elements;
  std::int64_t wanted = 0;  // by those who wait, which may be more than its capacity
  bool closed = false;
  std::exception_ptr error;
  std::atomic<int> runner_started_in = -1;  // a fork generation
};

}  // namespace reel::detail
