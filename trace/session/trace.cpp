#include <reel/trace.hpp>

#include <algorithm>
#include <functional>

#include "core/placement.hpp"
#include "state/generator.hpp"
#include "state/repeats.hpp"
#include "state/stored_results.hpp"
#include "state/variable.hpp"
#include "trace/graph/copying.hpp"
#include "trace/plan/plan.hpp"
#include "trace/session/share_constants.hpp"
#include "trace/session/snapshot.hpp"
#include "trace/tools/view/listing.hpp"

namespace reel::detail {

struct Recording {
  // A replay draws from the generator of the store that is open, as eager code does.
  std::shared_ptr<const Plan> plan_for_other_generator() const {
    if (!generator.defined()) return nullptr;
    const Tensor current = current_generator();
    if (body(current).slot == body(generator).slot) return nullptr;
    return by_generator.find_or_make({static_cast<std::int64_t>(body(current).id)}, [&] {
      Request other = request;
      other.bound.push_back({*graph->find(generator), current});
      return std::make_shared<const Plan>(*graph, other);
    });
  }

  std::size_t bytes() const {
    return plan->bytes() + graph->size() * (sizeof(Node) + sizeof(Body)) + constant_bytes;
  }

  std::shared_ptr<GraphState> graph = std::make_shared<GraphState>(false);
  std::unique_ptr<Plan> plan;
  std::size_t constant_bytes = 0;  // that it does not share with the recording before it
  Request request;
  Results results;
  Tensor generator;  // that which `plan` draws from, if it does
  mutable PlanCache<Plan> by_generator;
};

namespace {

// Each kind of item starts with a number of its own, so that different signatures never agree.
enum Tag : std::int8_t {
  tensor_tag = -1,
  variable_tag = -2,
  text_tag = -3,
  undefined_tag = -4,
  scope_tag = -5
};

void require_replayable(const Signature& call) {
  if (Recordings::must_run_inline(call)) {
    fail<FailedPrecondition>(
        "a traced function gives its graph or plan only in eager code, with no tape open; under a "
        "Tracer, open `Store().as_default()` first");
  }
}

Tensor argument_for(GraphState& graph, const Tensor& value, Request& request) {
  if (!value.defined()) {
    return value;
  }
  Tensor argument = symbol({value.dtype(), value.shape()});
  graph.record({placeholder_op, InputList(), {}, "argument"}, {&argument, 1});
  request.feeds.push_back({endpoint_of(argument), value.shape(), value.device()});
  return argument;
}

std::shared_ptr<const Recording> make_recording(
    const Signature& call, const std::function<Results(std::span<const Tensor>)>& record,
    const Recording* earlier) {
  auto recording = std::make_shared<Recording>();
  GraphState& graph = *recording->graph;
  Context context = derived_context();
  context.recorder = &graph;
  context.graph = recording->graph;
  context.control_inputs.clear();
  const Scope scope = open_scope(std::move(context));

  Request& request = recording->request;
  request.device = listeners.device;
  std::vector<Tensor> arguments;
  for (const Tensor& value : call.tensors) {
    arguments.push_back(argument_for(graph, value, request));
  }
  const Tensor generator = current_generator();
  const HiddenFromTapes afresh;
  const StoredResults stored;
  recording->results = record(arguments);
  stored.check();
  if (graph.find(generator)) recording->generator = generator;
  for (const Tensor& result : recording->results.tensors) {
    if (result.defined()) {
      request.fetches.push_back(endpoint_of(graph.capture(result)));
    }
  }
  std::ranges::copy(graph.effects(), std::back_inserter(request.fetches));
  graph.close();
  recording->constant_bytes =
      share_constants(graph, earlier != nullptr ? earlier->graph.get() : nullptr);
  recording->plan = std::make_unique<Plan>(graph, request);
  return recording;
}

}  // namespace

void Signature::add(const Tensor& tensor) {
  tensors.push_back(tensor);
  key.push_back(tensor.defined() ? tensor_tag : undefined_tag);
  if (!tensor.defined()) {
    return;
  }
  key.push_back(static_cast<std::int64_t>(tensor.dtype()) | key_of(tensor.device()) << 8);
  key.push_back(tensor.rank());
  for (const std::int64_t extent : tensor.shape()) {
    key.push_back(extent);
  }
}

void Signature::add(const Variable& variable) {
  key.push_back(variable_tag);
  add(body(handle_of(variable)).id);
}

void Signature::add(const std::string& text) {
  key.push_back(text_tag);
  add(text.size());
  for (const char letter : text) {
    add(letter);
  }
}

struct Recordings::State {
  std::shared_ptr<const Recording> recording_for(
      const Signature& call, const std::function<Results(std::span<const Tensor>)>& record) {
    if (listeners.device || is_precision_lowered()) [[unlikely]] {
      auto key = call.key;
      key.push_back(scope_tag);
      key.push_back(key_of(listeners.device));
      key.push_back(is_precision_lowered() ? 1 : 0);
      return recording_for(key, call, record);
    }
    return recording_for(call.key, call, record);
  }

  std::shared_ptr<const Recording> recording_for(
      const PlanKey& key, const Signature& call,
      const std::function<Results(std::span<const Tensor>)>& record) {
    if (std::shared_ptr<const Recording> found = by_signature.find(key)) {
      return found;
    }
    // One recording at a time, since it may make state. Making a variable takes this lock anyway.
    const std::shared_ptr<Registry> home = runs.home();
    const std::lock_guard lock(home->mutex);
    return by_signature.find_or_make(key, [&] {
      const Scope scope = runs.scope_of_run();
      std::shared_ptr<const Recording> made = make_recording(call, record, latest.lock().get());
      latest = made;
      return made;
    });
  }

  PlanCache<Recording> by_signature;
  std::weak_ptr<const Recording> latest;
  FirstRuns runs;
};

Recordings::Recordings() : state_(std::make_shared<State>()) {}

bool Recordings::must_run_inline(const Signature& call) {
  return listeners.recorder != nullptr || listeners.taping() || current_context().stand_ins ||
         std::ranges::any_of(call.tensors, [](const Tensor& tensor) {
           return tensor.defined() && !tensor.has_value();
         });
}

Scope Recordings::scope_of_run() const { return state_->runs.scope_of_run(); }

Results Recordings::replay(const Signature& call,
                           const std::function<Results(std::span<const Tensor>)>& record) const {
  const std::shared_ptr<const Recording> recording = state_->recording_for(call, record);
  SmallVector<Tensor, 8> feeds;
  for (const Tensor& tensor : call.tensors) {
    if (tensor.defined()) {
      feeds.push_back(tensor);
    }
  }
  Results results{{}, recording->results.structure};
  const auto& recorded = recording->results.tensors;
  std::size_t defined = std::ranges::count_if(recorded, &Tensor::defined);
  results.tensors.resize(recorded.size());
  const std::shared_ptr<const Plan> other = recording->plan_for_other_generator();
  (other ? *other : *recording->plan).run(feeds, {results.tensors.data(), defined});
  // The fetches come first, and are now spread around the undefined results.
  for (std::size_t i = recorded.size(); i > defined; --i) {
    if (recorded[i - 1].defined()) {
      std::swap(results.tensors[i - 1], results.tensors[--defined]);
    }
  }
  return results;
}

std::string Recordings::explain(
    const Signature& call, const std::function<Results(std::span<const Tensor>)>& record) const {
  require_replayable(call);
  return listing_of(state_->recording_for(call, record)->plan->schedule());
}

Graph Recordings::graph(const Signature& call,
                        const std::function<Results(std::span<const Tensor>)>& record) const {
  require_replayable(call);
  const std::shared_ptr<const Recording> recording = state_->recording_for(call, record);
  std::vector<Endpoint> inputs;
  inputs.reserve(recording->request.feeds.size());
  for (const Request::Fed& feed : recording->request.feeds) {
    inputs.push_back(feed.target);
  }
  const Snapshot snapshot(nullptr, *recording->graph, recording->request.fetches);
  return standalone_graph(*recording->graph, inputs, recording->request.fetches,
                          [&](const Variable& variable) { return snapshot.value_of(variable); });
}

}  // namespace reel::detail
