#pragma once

#include <chrono>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <reel/detail/structure.hpp>
#include <reel/fetch.hpp>
#include <reel/graph.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
class SessionState;
struct PreparedRun;

std::vector<Tensor> run_prepared(const PreparedRun& run, std::span<const Tensor> values);
}  // namespace detail

/// A value to use in place of a tensor or variable, for one run.
struct Feed {
  Fetch target;  ///< Any tensor, not only a placeholder.
  Tensor value;  ///< Converted to the target's type, unless an integer would change.
};

/// `{{x, batch}, {"y:0", labels}}`.
using Feeds = std::vector<Feed>;

namespace detail {

// Out of line, which spares each caller the code that grows the vector.
void add_fetch(std::vector<Fetch>& list, Fetch fetch);

template <class Fetches>
std::vector<Fetch> listed_fetches(const Fetches& fetches) {
  std::vector<Fetch> flat;
  visit_leaves(fetches, [&](const auto& fetch) { add_fetch(flat, fetch); });
  return flat;
}

template <class Fetches>
auto shaped_like(const Fetches& fetches, std::vector<Tensor> values) {
  auto next = values.begin();
  return map_leaves(fetches, [&](const auto&) { return std::move(*next++); });
}

}  // namespace detail

/// Options of a Session.
struct SessionOptions {
  /// Whether plans fold constants and merge repeated work. Results are the same either way.
  bool optimize = true;
  /// Whether nodes for a device that is not there run on the CPU. Otherwise every run is refused.
  bool soft_placement = false;
  /// How many CPU devices nodes may name. They all share the one pool of threads.
  int cpus = 1;
  /// The most GPUs to use, of those that there are.
  std::optional<int> max_gpus{};
  /// Where nodes that name no device run. By default it is the first GPU among the feeds and
  /// variables.
  std::optional<Device> device{};
  /// For runs that do not give their own.
  std::optional<std::chrono::milliseconds> timeout{};
};

/// Options of one run.
struct RunOptions {
  /// After this long the run throws DeadlineExceeded, between two ops. Updates made so far stay.
  std::optional<std::chrono::milliseconds> timeout{};
};

/// What `Session::prepare` returns. Any thread may call it.
template <class Results>
class Prepared {
 public:
  /// Runs the fetches, with a value for each of the fed targets, in order.
  template <std::convertible_to<Tensor>... Values>
  Results operator()(const Values&... values) const {
    return (*this)(std::span<const Tensor>(std::array<Tensor, sizeof...(Values)>{values...}));
  }
  /// The same for a list that is built at run time.
  Results operator()(std::span<const Tensor> values) const {
    return detail::shaped_like(like_, detail::run_prepared(*run_, values));
  }

 private:
  friend class Session;

  Prepared(std::shared_ptr<const detail::PreparedRun> run, Results like)
      : run_(std::move(run)), like_(std::move(like)) {}

  std::shared_ptr<const detail::PreparedRun> run_;
  Results like_;
};

/// Runs a graph and holds the values of its variables. Any number of threads may run one session.
/// Copies are the same session.
class Session {
 public:
  /// A session in which no variable has a value yet. The graph may still grow.
  explicit Session(const Graph& graph, const SessionOptions& options = {});

  /// Computes `fetches`, and only what they need; ops on state run in the order they were recorded.
  /// `fetches` is a Fetch, or tuples, pairs, arrays, vectors and string maps of them. The result
  /// has the same structure with a Tensor for each, undefined for an operation.
  template <class Fetches>
  auto run(const Fetches& fetches, const Feeds& feeds = {}, const RunOptions& options = {}) const {
    return detail::shaped_like(fetches, run_flat(detail::listed_fetches(fetches), feeds, options));
  }
  /// The same for a braced list: `run({loss, train})`.
  std::vector<Tensor> run(std::initializer_list<Fetch> fetches, const Feeds& feeds = {},
                          const RunOptions& options = {}) const {
    return run_flat(fetches, feeds, options);
  }

  /// `run` with its lookups done once, for a hot loop.
  ///
  ///     auto step = session.prepare(std::tuple(loss, train), {x, labels});
  ///     auto [value, done] = step(batch, batch_labels);
  template <class Fetches>
  auto prepare(const Fetches& fetches, const std::vector<Fetch>& fed = {},
               const RunOptions& options = {}) const {
    auto like = detail::map_leaves(fetches, [](const auto&) { return Tensor(); });
    return Prepared<decltype(like)>(prepare_flat(detail::listed_fetches(fetches), fed, options),
                                    like);
  }

  /// The steps that `run` would take for these fetches and feeds, with what was fused, as text.
  std::string explain(const std::vector<Fetch>& fetches, const Feeds& feeds = {}) const;

  // The next five add no node, so they can be used in a loop or on a finalized graph.

  /// Sets a variable in this session, initializing it if need be.
  void assign(const Variable& variable, const Tensor& value) const;
  /// Runs the initializers of `variables`.
  void initialize(const std::vector<Variable>& variables, const Feeds& feeds = {}) const;
  /// Runs the initializers of the `uninitialized_variables()`.
  void initialize_remaining(const Feeds& feeds = {}) const;
  /// The graph's global and then its local variables that have no value here.
  std::vector<Variable> uninitialized_variables() const;
  /// Those of `variables` that have none.
  std::vector<Variable> uninitialized_variables(const std::vector<Variable>& variables) const;

  /// The graph that it runs.
  Graph graph() const;
  /// The devices that nodes may name, such as "/device:CPU:0".
  std::vector<std::string> devices() const;

  /// While the result lives, this is the session that `eval` uses on this thread.
  Scope as_default() const;

  /// Frees the variables. Later runs are a FailedPrecondition, and loops that are running are
  /// Cancelled.
  void close() const;

  /// Whether both are the same session.
  bool operator==(const Session& other) const = default;

 private:
  std::vector<Tensor> run_flat(std::span<const Fetch> fetches, const Feeds& feeds,
                               const RunOptions& options) const;
  std::shared_ptr<const detail::PreparedRun> prepare_flat(std::span<const Fetch> fetches,
                                                          std::span<const Fetch> fed,
                                                          const RunOptions& options) const;

  friend struct detail::Access;

  explicit Session(std::shared_ptr<detail::SessionState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::SessionState> state_;
};

/// A session that is this thread's default, with its graph, from when it is made until it is
/// closed, at the latest by its destructor.
class InteractiveSession : public Session {
 public:
  /// On a new graph, unless one is given.
  explicit InteractiveSession(const Graph& graph = Graph(), const SessionOptions& options = {});
  InteractiveSession(const InteractiveSession&) = delete;
  InteractiveSession& operator=(const InteractiveSession&) = delete;
  ~InteractiveSession();

  /// Closes it, and brings back the defaults from before.
  void close();

 private:
  struct Defaults;
  std::unique_ptr<Defaults> defaults_;
};

/// This thread's default session.
std::optional<Session> default_session();

/// Runs `fetch` in the default session. What eager code made needs none: its value is given back.
Tensor eval(const Fetch& fetch, const Feeds& feeds = {});

}  // namespace reel
#pragma GCC visibility pop
