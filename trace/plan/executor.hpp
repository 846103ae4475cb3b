// Runs a schedule.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/fork.hpp"
#include "trace/plan/schedule.hpp"

namespace reel::detail {

class Execution;

// Makes `result` a copy if it is a view that would keep much more than itself alive.
void trim(Tensor& result);

// Any number of threads may use it at once.
class Executor {
 public:
  explicit Executor(const Schedule& schedule);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  // As Plan::run. It notes in `seen`, if given, the results that are worth guessing. True if a
  // variable was not on the device that it was planned for.
  bool run(std::span<const Tensor> feeds, std::span<Tensor> results,
           const std::span<Tensor>& donated, Guesses* seen) const;

 private:
  const Schedule& schedule_;
  mutable Mutex mutex_;
  mutable std::vector<std::unique_ptr<Execution>> idle_;
};

}  // namespace reel::detail
