#include "trace/plan/plan.hpp"

#include <algorithm>

#include "trace/plan/flow_runner.hpp"
#include "trace/plan/guesser.hpp"

namespace reel::detail {

Plan::Plan(const GraphState& graph, const Request& request)
    : graph_(graph), request_(request), schedule_(compile(graph, request)), executor_(schedule_) {
  if (request.optimize && request.fuse && request.guesses.empty() &&
      std::ranges::any_of(schedule_.steps, &Schedule::Step::is_guessed)) {
    guesser_ = std::make_unique<Guesser>();
  }
}

Plan::~Plan() = default;

std::size_t Plan::bytes() const {
  // A value is a tensor in the schedule and another in an execution.
  std::size_t total = schedule_.values.size() * (sizeof(Schedule::Value) + 2 * sizeof(Body)) +
                      schedule_.steps.size() * 2 * sizeof(Schedule::Step);
  for (const Schedule::Value& value : schedule_.values) {
    const Buffer& buffer = body(value.layout).buffer;
    if (buffer && buffer->unique() && buffer->bytes != SIZE_MAX) total += buffer->bytes;
  }
  // What a GPU has captured, and the plans of branches and loops, have no known size.
  const bool holds_more =
      !schedule_.segments.empty() ||
      std::ranges::any_of(schedule_.steps, [](const Schedule::Step& step) {
        return step.instruction.attributes.get_if<RunnerAttributes>() != nullptr;
      });
  return holds_more ? 16 * total : total;
}

const Plan& Plan::unfused() const {
  std::call_once(unfused_once_, [&] {
    Request request = request_;
    request.fuse = false;
    unfused_ = std::make_unique<Plan>(graph_, request);
  });
  return *unfused_;
}

const Plan& Plan::successor() const {
  std::call_once(successor_once_, [&] { successor_ = std::make_unique<Plan>(graph_, request_); });
  return *successor_;
}

std::vector<Tensor> Plan::run(std::span<const Tensor> feeds) const {
  std::vector<Tensor> results(schedule_.fetches.size());
  run(feeds, results);
  return results;
}

void Plan::run(std::span<const Tensor> feeds, std::span<Tensor> results,
               const std::span<Tensor>& donated) const {
  if (listeners.is_watched) [[unlikely]] {
    heed_interrupt();
    if (listeners.checks_nan && request_.optimize && request_.fuse) {
      return unfused().run(feeds, results);
    }
  }
  if (is_outdated_) [[unlikely]] {
    return successor().run(feeds, results, donated);
  }
  if (guesser_ ? execute_guessing(feeds, results)
               : executor_.run(feeds, results, donated, nullptr)) {
    is_outdated_ = true;
  }
  if (!request_.is_block) std::ranges::for_each(results, trim);
}

bool Plan::execute_guessing(std::span<const Tensor> feeds, std::span<Tensor> results) const {
  if (const auto guessing = guesser_->plan_for(graph_, request_)) {
    try {
      return guessing->executor_.run(feeds, results, {}, nullptr);
    } catch (const WrongGuess& wrong) {
      guesser_->note(wrong);
    }
  }
  Guesses seen;
  const bool moved = executor_.run(feeds, results, {}, guesser_->is_learning() ? &seen : nullptr);
  guesser_->note(std::move(seen));
  return moved;
}

}  // namespace reel::detail
