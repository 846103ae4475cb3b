#include <reel/tape.hpp>

#include <algorithm>

#include "autodiff/history.hpp"

namespace reel {

using namespace detail;

Tape::Tape(const TapeOptions& options) : history_(std::make_unique<History>(options)) {
  history_->listen();
}

Tape::~Tape() = default;

void Tape::watch(const Source& source) {
  const Tensor& watched = Access::tensor(source);
  if (!is_floating(watched.dtype())) {
    fail("watch: only floating-point tensors have gradients, got {}", describe(watched));
  }
  history_->watch(watched);
}

Tensor Tape::gradient(const Tensor& target, const Source& source, const GradientOptions& options) {
  return std::move(gradients(target, {source}, options)[0]);
}

std::vector<Tensor> Tape::gradients(const Targets& targets, const Sources& sources,
                                    const GradientOptions& options) {
  return history_->gradients(targets, sources, options);
}

NoGradient::NoGradient()
    : hidden_before_(std::exchange(listeners.tapes_hidden, listeners.tapes_opened)),
      stopped_before_(std::exchange(listeners.stops_gradients, true)) {}

NoGradient::~NoGradient() {
  listeners.tapes_hidden = hidden_before_;
  listeners.stops_gradients = stopped_before_;
}

std::vector<Tensor> gradients(const Targets& targets, const Sources& sources,
                              const GradientOptions& options) {
  if (targets.empty() ||
      !std::ranges::all_of(targets, [](const Tensor& t) { return body(t).recorded(); })) {
    fail<FailedPrecondition>(
        "gradients: the target was not recorded in a graph; in eager code, use a Tape");
  }
  const std::shared_ptr<GraphRecorder> graph = recorder_of(body(targets[0]).node);
  History history({.watch_variables = false});
  std::vector<Tensor> nodes;
  for (const Source& source : sources) {
    nodes.push_back(graph->as_source(Access::tensor(source)));
    if (is_floating(nodes.back().dtype())) history.watch(nodes.back());
  }
  graph->visit_ancestors(targets, [&](const Call& call, std::span<const Tensor> outputs) {
    history.observe(call, outputs);
  });
  const RecordingTo same_graph(graph.get());
  return history.gradients(targets, nodes, options);
}

}  // namespace reel
