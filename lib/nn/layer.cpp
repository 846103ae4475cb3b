#include <reel/layer.hpp>

#include <algorithm>
#include <map>
#include <set>

#include "ops/all.hpp"
#include "state/context.hpp"
#include "state/tracked_object.hpp"
#include "state/variable.hpp"

namespace reel::nn {

using namespace detail;

Training::Training(const Tensor& flag) {
  if (flag.dtype() != boolean || !flag.shape().compatible_with({})) {
    fail("the training flag must be a bool scalar, got {}", describe(flag));
  }
  // A recorded value may be fed another, or differ in a replay.
  if (flag.has_value() && !body(flag).recorded()) {
    fixed_ = flag.item<bool>();
  } else {
    flag_ = flag;
  }
}

struct Layer::Building::State {
  State(Layer& built, std::string_view name, bool unique)
      : layer(built), scope(name, {.unique = unique}) {}

  std::weak_ptr<void>& claim() const { return registry->layer_scopes[scope.name()]; }

  void adopt(const Variable& variable) {
    if (std::ranges::any_of(layer.variables_,
                            [&](const Variable& own) { return own.is(variable); })) {
      return;
    }
    layer.variables_.push_back(variable);
    for (const Variable& part : variable.parts()) {
      const std::string& key = key_of(part);
      track_by_path(key.starts_with(scope.name() + '/') ? key.substr(scope.name().size() + 1) : key,
                    part);
    }
  }

  void track_by_path(const std::string& path, const Variable& variable) {
    tracked.insert(path.substr(0, path.find('/')));
    Trackable* parent = &layer;
    std::size_t start = 0;
    for (std::size_t slash = 0; (slash = path.find('/', start)) != std::string::npos;
         start = slash + 1) {
      const auto [child, is_new] = inner_scopes.try_emplace(path.substr(0, slash));
      if (is_new) parent->track(path.substr(start, slash - start), child->second);
      parent = &child->second;
    }
    parent->track(path.substr(start), variable);
  }

  Layer& layer;
  VariableScope scope;
  std::shared_ptr<Registry> registry = current_context().registry;
  std::map<std::string, Trackable> inner_scopes;
  std::set<std::string> tracked;  // the names that the layer itself got
  int exceptions = std::uncaught_exceptions();
  std::shared_ptr<void> own_claim;
  VariableListener listener{[this](const Variable& variable) { adopt(variable); }};
};

Layer::Building::Building(Layer& layer, std::string_view name, std::string_view default_name) {
  while (!layer.claim_on_scope_ && !state_) {
    state_ = std::make_unique<State>(layer, name.empty() ? default_name : name, name.empty());
    std::unique_lock lock(state_->registry->mutex);
    state_->own_claim = state_->claim().lock();
    if (!state_->own_claim) {
      state_->claim() = state_->own_claim = std::make_shared<char>();
    } else if (name.empty() && current_context().repeats != Repeats::no) {
      lock.unlock();
      state_.reset();
    }
  }
}

// After an error, the next call starts again.
Layer::Building::~Building() {
  if (state_ && std::uncaught_exceptions() == state_->exceptions) {
    state_->layer.claim_on_scope_ = state_->own_claim;
  } else if (state_) {
    state_->layer.variables_.clear();
    std::erase_if(Access::state(static_cast<Trackable&>(state_->layer))->children,
                  [&](const auto& child) { return state_->tracked.contains(child.name); });
  }
}

std::vector<Variable> Layer::trainable_variables() const {
  std::vector<Variable> trainable = variables_;
  std::erase_if(trainable, [](const Variable& variable) { return !variable.trainable(); });
  return trainable;
}

Tensor Sequential::operator()(const Tensor& x, const Training& training) {
  const Building building(*this, "", "sequential");
  Tensor y = x;
  for (const auto& step : steps_) y = step(y, training);
  return y;
}

std::string summarize(const std::vector<Variable>& variables) {
  std::size_t name_width = 0;
  std::size_t type_width = 0;
  for (const Variable& variable : variables) {
    name_width = std::max(name_width, key_of(variable).size());
    type_width = std::max(type_width, describe(variable.dtype(), variable.shape()).size());
  }
  std::string table;
  std::int64_t total = 0;
  std::int64_t trainable = 0;
  for (const Variable& variable : variables) {
    const std::int64_t count = variable.shape().is_known() ? variable.shape().size() : 0;
    table += fmt::format("{:<{}}  {:<{}}{:>12}{}\n", key_of(variable), name_width,
                         describe(variable.dtype(), variable.shape()), type_width, count,
                         variable.trainable() ? "" : "  not trainable");
    total += count;
    trainable += variable.trainable() ? count : 0;
  }
  return table + fmt::format("{} variables hold {} values, of which {} are trainable\n",
                             variables.size(), total, trainable);
}

}  // namespace reel::nn
