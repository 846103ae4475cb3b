#include <reel/session.hpp>

#include <reel/collection.hpp>

#include "core/apply.hpp"
#include "ops/state.hpp"
#include "state/variable.hpp"
#include "trace/graph/fetches.hpp"
#include "trace/session/session_state.hpp"

namespace reel {

using namespace detail;

std::vector<Tensor> detail::run_prepared(const PreparedRun& run, std::span<const Tensor> values) {
  return run.session->run(run, values);
}

void detail::add_fetch(std::vector<Fetch>& list, Fetch fetch) { list.push_back(std::move(fetch)); }

Session::Session(const Graph& graph, const SessionOptions& options)
    : state_(std::make_shared<SessionState>(Access::state(graph), options)) {}

std::vector<Tensor> Session::run_flat(std::span<const Fetch> fetches, const Feeds& feeds,
                                      const RunOptions& options) const {
  PreparedRun prepared = state_->prepare(fetches, options);
  SmallVector<Tensor, 8> values;
  for (const auto& [target, value] : feeds) {
    state_->add_target(prepared, target);
    values.push_back(value);
  }
  state_->watch_growth();
  return state_->run(prepared, values);
}

std::shared_ptr<const PreparedRun> Session::prepare_flat(std::span<const Fetch> fetches,
                                                         std::span<const Fetch> fed,
                                                         const RunOptions& options) const {
  auto prepared = std::make_shared<PreparedRun>(state_->prepare(fetches, options));
  for (const Fetch& target : fed) {
    state_->add_target(*prepared, target);
  }
  return prepared;
}

std::string Session::explain(const std::vector<Fetch>& fetches, const Feeds& feeds) const {
  const Unobserved unobserved;
  PreparedRun prepared = state_->prepare(fetches, {});
  std::vector<Tensor> values;
  for (const auto& [target, value] : feeds) {
    state_->add_target(prepared, target);
    values.push_back(fitted(value, prepared.targets.back()));
  }
  return state_->explain(prepared, values);
}

void Session::assign(const Variable& variable, const Tensor& value) const {
  if (!value.has_value()) {
    fail("assign: the value for \"{}\" is \"{}\", which has none yet", key_of(variable),
         value.name());
  }
  const Unobserved unobserved;
  const auto set = [&](const Variable& part, const Tensor& share) {
    return apply(assign_op, {state_->resolve(handle_of(part)), share});
  };
  state_of(variable).parts.empty() ? set(variable, value) : update_parts(variable, value, set);
}

void Session::initialize(const std::vector<Variable>& variables, const Feeds& feeds) const {
  std::vector<Operation> initializers;
  for (const Variable& variable : variables) {
    for (const Variable& part : variable.parts()) {
      initializers.push_back(part.initializer());
    }
  }
  run(initializers, feeds);
}

void Session::initialize_remaining(const Feeds& feeds) const {
  initialize(uninitialized_variables(), feeds);
}

std::vector<Variable> Session::uninitialized_variables() const {
  const Scope its_collections = graph().as_default();
  std::vector<Variable> all = global_variables();
  std::ranges::move(local_variables(), std::back_inserter(all));
  return uninitialized_variables(all);
}

std::vector<Variable> Session::uninitialized_variables(
    const std::vector<Variable>& variables) const {
  const Unobserved unobserved;
  std::vector<Variable> lacking;
  std::unordered_set<const Slot*> seen;
  for (const Variable& variable : variables) {
    for (const Variable& part : variable.parts()) {
      const bool has_value =
          apply(is_initialized_op, {state_->resolve(handle_of(part))}).item<bool>();
      if (!has_value && seen.insert(&state_of(part)).second) {
        lacking.push_back(part);
      }
    }
  }
  return lacking;
}

Graph Session::graph() const { return Access::make<Graph>(state_->graph()); }

std::vector<std::string> Session::devices() const { return state_->devices(); }

Scope Session::as_default() const {
  Context context = derived_context();
  context.session = state_;
  return open_scope(std::move(context));
}

void Session::close() const { state_->close(); }

struct InteractiveSession::Defaults {
  explicit Defaults(Context context) : scope(open_scope(std::move(context))) {}

  Scope scope;
};

InteractiveSession::InteractiveSession(const Graph& graph, const SessionOptions& options)
    : Session(graph, options) {
  Context context = Access::state(graph)->root_context();
  context.session = Access::state(*this);
  defaults_ = std::make_unique<Defaults>(std::move(context));
}

InteractiveSession::~InteractiveSession() { close(); }

void InteractiveSession::close() {
  defaults_.reset();
  Session::close();
}

std::optional<Session> default_session() {
  const std::shared_ptr<SessionState>& state = current_context().session;
  return state ? std::optional(Access::make<Session>(state)) : std::nullopt;
}

Tensor eval(const Fetch& fetch, const Feeds& feeds) {
  if (const std::optional<Session> session = default_session()) {
    return session->run({fetch}, feeds)[0];
  }
  if (feeds.empty()) {
    const auto* tensor = std::get_if<Tensor>(&Access::value(fetch));
    const auto* variable = std::get_if<Variable>(&Access::value(fetch));
    const auto* operation = std::get_if<Operation>(&Access::value(fetch));
    if (tensor != nullptr && !body(*tensor).recorded()) {
      return *tensor;
    }
    if (variable != nullptr && listeners.recorder == nullptr &&
        !variable->parts()[0].initializer().defined()) {
      return variable->read();
    }
    if (operation != nullptr && !operation->defined()) {
      return {};
    }
  }
  fail(
      "eval: this thread has no default session; see Session::as_default() and InteractiveSession");
}

}  // namespace reel
