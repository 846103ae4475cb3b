#pragma once

#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <reel/detail/structure.hpp>
#include <reel/graph.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
class SessionState;
}

/// Something of a graph to compute or to feed. Text is a name: "y:0" for a tensor, "y" for its
/// node.
struct Fetch : std::variant<Tensor, Variable, Operation, std::string> {
  /// A tensor.
  Fetch(Tensor tensor) : variant(std::in_place_index<0>, std::move(tensor)) {}
  /// A variable: its value at the end of the run, or as a feed, all its reads.
  Fetch(Variable variable) : variant(std::in_place_index<1>, std::move(variable)) {}
  /// A node, run for its effect.
  Fetch(Operation operation) : variant(std::in_place_index<2>, std::move(operation)) {}
  /// A name.
  template <std::convertible_to<std::string_view> Text>
  Fetch(const Text& name) : variant(std::in_place_index<3>, std::string_view(name)) {}
};

/// A value to use in place of a tensor or variable, for one run.
struct Feed {
  Fetch target;  ///< Any tensor, not only a placeholder.
  Tensor value;  ///< Converted to the target's type, unless an integer would change.
};

/// `{{x, batch}, {"y:0", labels}}`.
using Feeds = std::vector<Feed>;

/// Options of a Session.
struct SessionOptions {
  /// Whether plans fold constants and merge repeated work. Results are the same either way.
  bool optimize = true;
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
  auto run(const Fetches& fetches, const Feeds& feeds = {}) const {
    std::vector<Fetch> flat;
    detail::visit_leaves(fetches, [&](const auto& fetch) { flat.emplace_back(fetch); });
    std::vector<Tensor> values = run_flat(flat, feeds);
    auto next = values.begin();
    return detail::map_leaves(fetches, [&](const auto&) { return std::move(*next++); });
  }

  /// The same for a braced list: `run({loss, train})`.
  std::vector<Tensor> run(std::initializer_list<Fetch> fetches, const Feeds& feeds = {}) const {
    return run_flat(fetches, feeds);
  }

  /// Sets a variable in this session, initializing it if need be. It adds no node.
  void assign(const Variable& variable, const Tensor& value) const;

 private:
  std::vector<Tensor> run_flat(std::span<const Fetch> fetches, const Feeds& feeds) const;

  friend struct detail::Access;

  explicit Session(std::shared_ptr<detail::SessionState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::SessionState> state_;
};

}  // namespace reel
#pragma GCC visibility pop
