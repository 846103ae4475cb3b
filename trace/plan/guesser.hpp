// What comes out of a list may have any shape, so the ops that follow cannot be planned. But it is
// nearly always what it was last time. A second plan takes that for granted, and checks it before
// any state has changed, so that the run can start again on the first plan.
#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "base/fork.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {

class Plan;

// Thrown by the check. It is no Error, and never leaves the plan.
struct WrongGuess {
  const Node* node;
};

// Whether a guess at the result of `instruction` would let more be planned.
bool is_worth_guessing(const Instruction& instruction, const Body& first_input, const Body& output);

Tensor guess_from(const Tensor& result);

// Adds the check, and gives the value to use in place of `value`.
int with_guess(Program& program, int value, const Tensor& guess, const Node& node);

class Guesser {
 public:
  // The plan for what was last seen, or null.
  std::shared_ptr<const Plan> plan_for(const GraphState& graph, const Request& request);

  bool is_learning();
  void note(Guesses seen);
  void note(const WrongGuess& wrong);

 private:
  std::unique_lock<std::mutex> locked() { return mutex_.lock_caches(seen_, plan_, erratic_); }

  Mutex mutex_;
  Guesses seen_;
  std::shared_ptr<const Plan> plan_;
  std::set<const Node*> erratic_;
  int tries_left_ = 4;
};

}  // namespace reel::detail
