#include <reel/layer.hpp>

#include <algorithm>
#include <optional>

#include "ops/all.hpp"
#include "state/context.hpp"
#include "state/repeats.hpp"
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

struct Layer::Home {
  std::string scope;
  std::shared_ptr<void> claim;  // keeps a repeated recording from giving the scope to another layer
  FirstRuns runs;

  // For another attempt, if the first call fails.
  std::weak_ptr<Registry> registry;
  std::string outer_scope;
  std::int64_t made_before = 0;  // the registry's count of variables, at the first attempt
  bool made_variables = false;
};

struct Layer::Building::State {
  explicit State(Layer& called)
      : layer(called), home(called.home_), children_before(tracked().children.size()) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    if (!registry) {
      return;
    }
    if (std::uncaught_exceptions() == exceptions) {
      layer.home_ = home;
      layer.failed_home_.reset();
      tracked().is_built.store(true, std::memory_order_release);
      return;
    }
    layer.variables_.clear();
    layer.identities_.clear();
    tracked().children.resize(children_before);
    layer.failed_home_ = home;
    abandon_variables();
  }

  // Those of inner layers are left alone, since such a layer may have been built.
  void abandon_variables() const {
    const std::lock_guard lock(registry->mutex);
    home->made_variables |= registry->shared_made != made_before;
    auto& all = registry->shared_variables;
    for (auto each = all.lower_bound(home->scope);
         each != all.end() && each->first.starts_with(home->scope); ++each) {
      each->second.is_abandoned |=
          each->first.rfind('/') == home->scope.size() && each->second.number > home->made_before;
    }
  }

  void open_first(std::string_view name, bool unique) {
    const Context& outer = current_context();
    const std::lock_guard lock(outer.registry->mutex);
    made_before = outer.registry->shared_made;
    home = std::make_shared<Home>();
    if (unique) unnamed.emplace(name, home);
    home->registry = outer.registry;
    home->outer_scope = outer.variable_scope;
    home->made_before = made_before;
    const Home* failed = layer.failed_home_.get();
    const bool is_retry = failed != nullptr && failed->registry.lock() == outer.registry &&
                          failed->outer_scope == outer.variable_scope;
    Context context = is_retry ? context_of_retry(*failed) : context_of_new(name, unique);
    registry = outer.registry;
    // NOLINTNEXTLINE(modernize-make-unique): a Scope cannot be moved, so it could not be passed
    first_scope.reset(new Scope(open_scope(std::move(context))));
  }

  Context context_of_new(std::string_view name, bool unique) const {
    for (;;) {
      Context context = derived_context();
      enter_variable_scope(context, name, {.unique = unique});
      std::string_view scope = context.variable_scope;
      scope.remove_suffix(1);
      try {
        if (claims(scope, *context.registry, unique && context.repeats != Repeats::no)) {
          return context;
        }
      } catch (...) {
        const Context& outer = current_context();
        if (unique) outer.opened->children.undo(name, scope.substr(outer.variable_scope.size()));
        throw;
      }
    }
  }

  // False if it must have the scope alone, and that is another layer's.
  bool claims(std::string_view scope, Registry& owner, bool alone) const {
    home->scope = scope;
    std::weak_ptr<void>& claim = claim_on(owner, home->scope);
    if (alone && !claim.expired()) return false;
    home->claim = claim.lock();
    if (!home->claim) claim = home->claim = std::make_shared<char>();
    return true;
  }

  // A layer that made nothing gets no reuse, or one that failed on another's name would share it.
  Context context_of_retry(const Home& failed) const {
    home->scope = failed.scope;
    home->claim = failed.claim;
    home->made_before = failed.made_before;
    home->made_variables = failed.made_variables;
    Context context = derived_context();
    enter_variable_scope(context, failed.scope.substr(failed.outer_scope.size()), {});
    if (failed.made_variables && context.defaults.reuse == Reuse::inherit) {
      context.defaults.reuse = Reuse::automatic;
    }
    // Layers that were built in here do not take their numbers again.
    context.repeats = std::max(context.repeats, Repeats::retry);
    return context;
  }

  // Sweeps the map whenever it has doubled, since eager code may make new layers at each step.
  static std::weak_ptr<void>& claim_on(Registry& owner, const std::string& scope) {
    if (owner.layer_scopes.size() > 2 * owner.layer_scopes_kept + 64) {
      std::erase_if(owner.layer_scopes, [](const auto& entry) { return entry.second.expired(); });
      owner.layer_scopes_kept = owner.layer_scopes.size();
    }
    return owner.layer_scopes[scope];
  }

  TrackedObject& tracked() const { return *Access::state(static_cast<Trackable&>(layer)); }

  void adopt(const Variable& variable) const {
    const std::lock_guard lock(tracked().mutex);
    const void* identity = &state_of(variable);
    const auto place = std::ranges::lower_bound(layer.identities_, identity);
    if (place != layer.identities_.end() && *place == identity) {
      return;
    }
    layer.identities_.insert(place, identity);
    layer.variables_.push_back(variable);
    if (unnamed && key_of(variable).starts_with(home->scope + '/')) unnamed->note(variable);
    for (const Variable& part : variable.parts()) {
      const std::string& key = key_of(part);
      track_by_path(key.starts_with(home->scope + '/')
                        ? key.substr(home->scope.size() + 1)
                        : fmt::format("shared_{}", tracked().children.size()),
                    part);
    }
  }

  void track_by_path(std::string_view path, const Variable& variable) const {
    Trackable parent;
    std::shared_ptr<TrackedObject>& object = Access::state(parent) =
        Access::state(static_cast<Trackable&>(layer));
    const auto child = [&](std::string_view name) {
      return std::ranges::find(object->children, name, &TrackedObject::Child::name);
    };
    for (std::size_t slash = 0; (slash = path.find('/')) != std::string::npos;
         path.remove_prefix(slash + 1)) {
      if (child(path.substr(0, slash)) == object->children.end()) {
        parent.track(path.substr(0, slash), Trackable());
      }
      object = std::shared_ptr(child(path.substr(0, slash))->object);
      if (!object) {
        fail("\"{}\" lies under the name of a variable", key_of(variable));
      }
    }
    const auto known = child(path);
    if (known == object->children.end() || !known->variable.defined() ||
        !known->variable.is(variable)) {
      parent.track(path, variable);
    }
  }

  std::unique_lock<RecursiveMutex> first_call;  // other threads wait for it
  Layer& layer;
  std::optional<UnnamedCall> unnamed;
  std::shared_ptr<Home> home;
  std::size_t children_before;
  int exceptions = std::uncaught_exceptions();
  std::shared_ptr<Registry> registry;  // set in a first call, once it has its scope
  std::int64_t made_before = 0;
  std::unique_ptr<const Scope> first_scope;
  std::optional<NameScope> later_names;
  std::unique_ptr<const Scope> run;
  VariableListener listener{[this](const Variable& variable) { adopt(variable); }};
};

Layer::Building::Building(Layer& layer, std::string_view name, std::string_view default_name,
                          Builds builds) {
  const std::shared_ptr<TrackedObject>& tracked = Access::state(static_cast<Trackable&>(layer));
  if (!tracked) fail("the layer was moved from");
  std::unique_lock lock(tracked->mutex, std::defer_lock);
  if (builds == Builds::on_any_call || !tracked->is_built.load(std::memory_order_acquire)) {
    lock.lock();
  }
  is_first_ = !layer.home_;
  for (const Variable& variable : layer.variables_) {
    VariableListener::tell_all(variable);
  }
  // Only graphs and profiles show the names of ops.
  const bool shows_names = listeners.recorder != nullptr || listeners.meter != nullptr;
  if (!is_first_ && builds == Builds::on_first_call && !shows_names) {
    return;
  }
  state_ = std::make_unique<State>(layer);
  if (is_first_) {
    state_->first_call = std::move(lock);
    state_->open_first(name.empty() ? default_name : name, name.empty());
  } else {
    lock = {};
    const std::string& scope = state_->home->scope;
    state_->later_names.emplace(current_context().name_scope + scope.substr(scope.rfind('/') + 1) +
                                '/');
  }
  if (builds == Builds::on_any_call) {
    // NOLINTNEXTLINE(modernize-make-unique): a Scope cannot be moved, so it could not be passed
    state_->run.reset(new Scope(state_->home->runs.scope_of_run()));
  }
}

Layer::Building::~Building() = default;

std::vector<Variable> Layer::trainable_variables() const {
  std::vector<Variable> trainable = variables_;
  std::erase_if(trainable, [](const Variable& variable) { return !variable.trainable(); });
  return trainable;
}

Tensor Sequential::operator()(const Tensor& x, const Training& training) {
  const Building building(*this, "", "sequential");
  Tensor y = x;
  for (const auto& step : steps_) {
    y = step(y, training);
  }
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

Variable float32_weights(const Getter& next, const VariableRequest& request) {
  const DType dtype = request.options.dtype.value_or(float32);
  if (!is_half_type(dtype) || !request.options.trainable ||
      request.options.initial_value.defined()) {
    return next(request);
  }
  VariableRequest wide = request;
  wide.options.dtype = float32;
  const Variable kept = next(wide);
  Variable narrow = Variable::computed([=] { return cast(kept, dtype); }, request.name);
  state_of(narrow).compute_rows = [=](const Tensor& rows) {
    return cast(gather(kept, rows), dtype);
  };
  return narrow;
}

}  // namespace reel::nn
