#include <reel/session.hpp>

#include <algorithm>

#include "ops/all.hpp"
#include "ops/state.hpp"
#include "state/variable.hpp"
#include "trace/session/session_state.hpp"

namespace reel {
namespace detail {

std::optional<Endpoint> SessionState::locate(const Fetch& fetch) const {
  if (const auto* tensor = std::get_if<Tensor>(&fetch)) return graph_->find(*tensor);
  if (const auto* variable = std::get_if<Variable>(&fetch)) {
    return graph_->find(handle_of(*variable));
  }
  if (const auto* name = std::get_if<std::string>(&fetch)) return graph_->find(*name);
  const auto& operation = std::get<Operation>(fetch);
  return operation.defined() ? std::optional(graph_->find(operation)) : std::nullopt;
}

// Host data, an eager variable or an empty operation, of which the graph knows nothing.
Tensor SessionState::outside_value(const Fetch& fetch) {
  if (const auto* variable = std::get_if<Variable>(&fetch)) return variable->read();
  const auto* tensor = std::get_if<Tensor>(&fetch);
  if (tensor == nullptr) return {};
  if (!body(*tensor).node.graph.expired()) fail("\"{}\" belongs to another graph", tensor->name());
  return *tensor;
}

Tensor SessionState::fitted(const Tensor& value, Endpoint target) const {
  auto guard = graph_->lock();
  const Node& node = graph_->node(target.node);
  guard.unlock();
  if (target.output == Endpoint::whole_node) {
    fail("cannot feed the node \"{0}\"; its first tensor is \"{0}:0\"", node.name);
  }
  const Tensor& replaced = node.outputs[target.output];
  if (!value.has_value()) {
    fail("the feed for \"{}\" has no value: it is \"{}\"", replaced.name(), value.name());
  }
  if (!value.shape().compatible_with(replaced.shape())) {
    fail("cannot feed {} for \"{}\", which is {}", describe(value), replaced.name(),
         describe(replaced));
  }
  Tensor converted = cast(value, replaced.dtype());
  if (value.dtype() != replaced.dtype() && !is_floating(replaced.dtype())) {
    // A wrapped integer can survive the way back, but then not as a double.
    const Tensor changed = (cast(converted, value.dtype()) != value) |
                           (cast(converted, float64) != cast(value, float64));
    if (any(changed).item<bool>()) {
      fail("the {} fed for \"{}\" has values that {} cannot hold", describe(value), replaced.name(),
           replaced.dtype());
    }
  }
  return converted;
}

Tensor SessionState::resolve(const Tensor& handle) {
  if (live_ || !graph_->made(handle)) return handle;
  Slot& declared = *body(handle).slot;
  const std::lock_guard lock(handles_mutex_);
  Tensor& own = handles_[&declared];
  if (!own.defined()) {
    auto slot = std::make_shared<Slot>(declared.name, declared.spec);
    const std::lock_guard declared_lock(declared.mutex);
    if (declared.fresh_value) slot->value = declared.fresh_value();
    own = handle_for(std::move(slot), true);
  }
  return own;
}

std::vector<Tensor> SessionState::run(std::span<const Fetch> fetches, const Feeds& feeds) {
  const Unobserved unobserved;
  Request request{.fetches{},
                  .feeds{},
                  .optimize = options_.optimize,
                  .resolve_handle = [this](const Tensor& handle) { return resolve(handle); }};
  Key key{std::ssize(feeds)};
  SmallVector<Tensor, 8> values;
  for (const auto& [fed, value] : feeds) {
    const auto* tensor = std::get_if<Tensor>(&fed);
    const std::optional<Endpoint> target =
        tensor != nullptr ? graph_->find(graph_->as_source(*tensor)) : locate(fed);
    if (!target) {
      fail(
          "cannot feed something that is not in the graph; make it with placeholder() or "
          "constant()");
    }
    values.push_back(fitted(value, *target));
    if (std::ranges::count(request.feeds, *target, &Request::Fed::target) != 0) {
      fail("\"{}\" is fed twice", graph_->node_name(target->node));
    }
    request.feeds.push_back({*target, value.shape()});
    for (const int number : {target->node, target->output, value.rank()}) key.push_back(number);
    for (const std::int64_t extent : value.shape()) key.push_back(extent);
  }

  std::vector<Tensor> results(fetches.size());
  SmallVector<std::size_t, 8> computed;
  for (std::size_t i = 0; i < fetches.size(); ++i) {
    if (const std::optional<Endpoint> at = locate(fetches[i])) {
      request.fetches.push_back(*at);
      computed.push_back(i);
      key.push_back(at->node);
      key.push_back(at->output);
    } else {
      results[i] = outside_value(fetches[i]);
    }
  }

  const auto plan =
      plans_.find_or_make(key, [&] { return std::make_shared<Plan>(*graph_, request); });
  std::vector<Tensor> outputs = plan->run(values);
  for (std::size_t i = 0; i < outputs.size(); ++i) results[computed[i]] = std::move(outputs[i]);
  return results;
}

}  // namespace detail

using namespace detail;

Session::Session(const Graph& graph, const SessionOptions& options)
    : state_(std::make_shared<SessionState>(Access::state(graph), options, false)) {}

std::vector<Tensor> Session::run_flat(std::span<const Fetch> fetches, const Feeds& feeds) const {
  return state_->run(fetches, feeds);
}

void Session::assign(const Variable& variable, const Tensor& value) const {
  if (!value.has_value()) {
    fail("assign: the value for \"{}\" is \"{}\", which has none yet", key_of(variable),
         value.name());
  }
  const Unobserved unobserved;
  apply(assign_op, {state_->resolve(handle_of(variable)), value});
}

}  // namespace reel
