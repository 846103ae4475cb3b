#pragma once

#include <string_view>

#include <reel/graph.hpp>
#include <reel/session.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// While it lives, this thread's ops run at once and are recorded too, so that they can be replayed
/// on other inputs. Replay follows the path that was recorded, whatever values chose it, and each
/// result keeps its recorded shape. The tracer keeps every recorded value.
///
///     Tracer tracer;
///     Tensor x = tracer.input("x", tensor({1.f, 2.f}));
///     Tensor y = sum(x * x);                                   // 5
///     tracer.session().run(y, {{x, tensor({3.f, 4.f})}});      // 25
class Tracer {
 public:
  /// Starts recording into a new graph.
  Tracer();

  /// `value` as a named input, which a replay may replace by another of its type and shape.
  Tensor input(std::string_view name, const Tensor& value) const;

  /// What has been recorded.
  const Graph& graph() const { return graph_; }

  /// The session that holds the live values of the variables made under this tracer. It is the
  /// default session.
  const Session& session() const { return session_; }

 private:
  Graph graph_;
  Session session_;
  Scope recording_;
};

}  // namespace reel
#pragma GCC visibility pop
