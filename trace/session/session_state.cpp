#include "trace/session/session_state.hpp"

#include <algorithm>

#include "core/accelerator.hpp"
#include "core/interruption.hpp"
#include "core/placement.hpp"
#include "ops/all.hpp"
#include "ops/state.hpp"
#include "state/variable.hpp"
#include "trace/graph/fetches.hpp"
#include "trace/tools/view/listing.hpp"

namespace reel::detail {

SessionState::SessionState(std::shared_ptr<GraphState> graph, const SessionOptions& options)
    : graph_(std::move(graph)), options_(options) {
  constexpr int most_cpus = 1024;
  if (options.cpus < 1 || options.cpus > most_cpus) {
    fail("Session: cpus must be from 1 to {}, got {}", most_cpus, options.cpus);
  }
  if (options.max_gpus.value_or(0) < 0) {
    fail("Session: max_gpus cannot be negative");
  }
}

std::vector<std::string> SessionState::devices() const {
  std::vector<std::string> names(options_.cpus);
  for (std::size_t i = 0; i < names.size(); ++i) {
    names[i] = fmt::format("/device:CPU:{}", i);
  }
  for (int i = 0; i < options_.max_gpus.value_or(INT_MAX) && i < gpu_count(); ++i) {
    names.push_back(fmt::format("/device:GPU:{}", i));
  }
  return names;
}

void SessionState::require_devices() const {
  if (options_.device) {
    backend_for(*options_.device);
  }
  const auto guard = graph_->lock();
  for (const auto& [text, node] : graph_->registry().devices) {
    DeviceName name;
    name.merge(text);
    if (options_.soft_placement ||
        name.is_among(options_.cpus, options_.max_gpus.value_or(INT_MAX))) {
      continue;
    }
    std::string listed;
    for (const std::string& device : devices()) {
      listed += (listed.empty() ? "" : ", ") + device;
    }
    fail(
        "\"{}\" is to run on {}, but the devices are {}; with {{.soft_placement = true}} it would "
        "run on the CPU",
        node, text, listed);
  }
}

void SessionState::require_not_closed() const {
  if (closed_) {
    fail<FailedPrecondition>(
        "the session is closed; make a new one, and initialize or restore its variables");
  }
}

void SessionState::close() {
  closed_ = true;
  plans_.clear();
  const std::lock_guard lock(handles_mutex_);
  handles_.clear();
}

void SessionState::watch_growth() {
  constexpr int steady = 50;
  auto guard = graph_->lock();
  const int size_before = std::exchange(last_size_, graph_->size());
  if (graph_->is_live() || growing_runs_ == steady) {
    return;
  }
  growing_runs_ = last_size_ > size_before ? growing_runs_ + 1 : 0;
  if (growing_runs_ < steady) {
    return;
  }
  const std::string newest = graph_->node(last_size_ - 1).name;
  guard.unlock();
  warn(
      fmt::format("the graph has grown before each of {} runs, most recently by \"{}\"; build ops "
                  "before the loop, and set variables with Session::assign",
                  steady, newest));
}

Tensor SessionState::resolve(const Tensor& handle) {
  require_not_closed();
  if (!graph_->made(handle) || handle.has_value()) {
    return handle;
  }
  if (graph_->is_live()) {
    return handle_for(body(handle).slot, true);
  }
  Slot& declared = *body(handle).slot;
  const std::lock_guard lock(handles_mutex_);
  Tensor& own = handles_[&declared];
  if (!own.defined()) {
    auto slot = std::make_shared<Slot>(declared.name, declared.spec);
    const std::lock_guard declared_lock(declared.mutex);
    if (declared.fresh_value) {
      slot->value = declared.fresh_value();
    }
    own = handle_for(std::move(slot), true);
  }
  return own;
}

Tensor SessionState::value_of(const Variable& variable) {
  const Unobserved unobserved;
  const VariableSlot& slot = state_of(variable);
  if (slot.compute && slot.parts.empty()) {
    return variable.read();
  }
  std::vector<Tensor> values;
  for (const Variable& part : variable.parts()) {
    values.push_back(apply(read_variable_op, {resolve(handle_of(part))}));
  }
  return slot.compute ? concat(values, state_of(slot.parts[0]).part_of->axis) : values[0];
}

// Host data, a variable with no node of its own, or an empty operation.
Tensor SessionState::outside_value(const Fetch& fetch) {
  if (const auto* variable = std::get_if<Variable>(&Access::value(fetch))) {
    return value_of(*variable);
  }
  const auto* tensor = std::get_if<Tensor>(&Access::value(fetch));
  return tensor == nullptr ? Tensor() : *tensor;
}

PreparedRun SessionState::prepare(std::span<const Fetch> fetches, const RunOptions& options) {
  require_not_closed();
  PreparedRun prepared{shared_from_this(), options.timeout ? options.timeout : options_.timeout};
  prepared.fetches.reserve(fetches.size());
  for (std::size_t i = 0; i < fetches.size(); ++i) {
    if (const std::optional<Endpoint> at = locate(*graph_, fetches[i])) {
      prepared.fetches.push_back(*at);
      prepared.key.push_back(at->node);
      prepared.key.push_back(at->output);
      continue;
    }
    const auto* tensor = std::get_if<Tensor>(&Access::value(fetches[i]));
    if (tensor != nullptr && !body(*tensor).node.graph.expired()) {
      graph_->find(Operation(*tensor));
    }
    prepared.outside.emplace_back(i, fetches[i]);
  }
  prepared.key.push_back(-1);  // no node has this number, so it ends the fetches
  return prepared;
}

void SessionState::add_target(PreparedRun& prepared, const Fetch& target) const {
  const auto guard = graph_->lock();
  const Endpoint at = locate_tensor(*graph_, target, "feed");
  if (std::ranges::count(prepared.targets, at, endpoint_of) != 0) {
    fail("\"{}\" is fed twice", graph_->node_name(at.node));
  }
  prepared.targets.push_back(graph_->tensor(at));
  prepared.key.push_back(at.node);
  prepared.key.push_back(at.output);
}

[[gnu::always_inline]] inline std::shared_ptr<const Plan> SessionState::plan_for(
    const PreparedRun& prepared, std::span<const Tensor> feeds) {
  PlanKey key = prepared.key;
  key.push_back(-1 - graph_->registry().version);
  add_shapes(key, feeds);
  return plans_.find_or_make(key, [&] {
    require_devices();
    for (const Endpoint fetch : prepared.fetches) {
      graph_->require_kept(fetch.node);
    }
    Request request{prepared.fetches, {}, options_.optimize, [this](const Tensor& handle) {
                      return resolve(handle);
                    }};
    for (std::size_t i = 0; i < feeds.size(); ++i) {
      graph_->require_kept(endpoint_of(prepared.targets[i]).node);
      request.feeds.push_back(
          {endpoint_of(prepared.targets[i]), feeds[i].shape(), feeds[i].device()});
    }
    request.device = options_.device;
    request.most_gpus = options_.max_gpus.value_or(INT_MAX);
    return std::make_shared<Plan>(*graph_, request);
  });
}

std::string SessionState::explain(const PreparedRun& prepared, std::span<const Tensor> feeds) {
  return listing_of(plan_for(prepared, feeds)->schedule());
}

std::vector<Tensor> SessionState::run(const PreparedRun& prepared, std::span<const Tensor> values) {
  require_not_closed();
  if (values.size() != prepared.targets.size()) {
    fail("the run was prepared for {} feeds, but got {}", prepared.targets.size(), values.size());
  }
  const Unobserved unobserved;
  SmallVector<Tensor, 8> feeds;
  for (std::size_t i = 0; i < values.size(); ++i) {
    feeds.push_back(fitted(values[i], prepared.targets[i]));
  }
  const auto plan = plan_for(prepared, feeds);
  const Interruption interruption(closed_, prepared.timeout);
  std::vector<Tensor> results = plan->run(feeds);
  for (const auto& [place, fetch] : prepared.outside) {
    results.insert(results.begin() + static_cast<std::ptrdiff_t>(place), outside_value(fetch));
  }
  return results;
}

}  // namespace reel::detail
