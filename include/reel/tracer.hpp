#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <reel/graph.hpp>
#include <reel/session.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// Axes whose extents may change, each with a name for its extent: `{{0, "batch"}}`.
using FreeAxes = std::map<int, std::string>;

/// While it lives, this thread's ops run at once and are recorded too, so that they can be replayed
/// on other inputs. Replay follows the path that was recorded, whatever values chose it, and each
/// result keeps its recorded shape. The tracer keeps every recorded value, until `keep` drops some.
///
///     Tracer tracer;
///     Tensor x = tracer.input("x", tensor({1.f, 2.f}));
///     Tensor y = sum(x * x);                                   // 5
///     tracer.session().run(y, {{x, tensor({3.f, 4.f})}});      // 25
class Tracer {
 public:
  /// Starts recording into a new graph.
  Tracer();

  /// `value` as a named input, which a replay may replace by another of its type and shape. An
  /// earlier input of that name gets a number.
  /// With `free_axes`, ops record its sizes in place of numbers, so that `save_onnx` can leave
  /// those axes free.
  Tensor input(std::string_view name, const Tensor& value, const FreeAxes& free_axes = {}) const;

  /// What `input` was given.
  struct Input {
    Tensor tensor;       ///< As it was returned.
    FreeAxes free_axes;  ///< Counted from the front.
  };
  /// The inputs that are kept, in the order they were made.
  std::vector<Input> inputs() const;

  /// Gives a result a name, such as "logits", and returns it. An earlier result or input of that
  /// name gets a number. One of several outputs of a node gets a node of its own, which is
  /// returned.
  Tensor name(std::string_view name, const Tensor& result) const;
  /// The same, which also makes `result` what is returned.
  Tensor name(std::string_view name, Tensor& result) const {
    return result = this->name(name, std::as_const(result));
  }

  /// Drops the nodes that neither `wanted` nor the making of variables needs, and returns how many.
  /// Their tensors keep their values, as host data, and their updates stay made.
  std::size_t keep(const std::vector<Fetch>& wanted) const;

  /// What was recorded between `inputs` and `outputs`, as a function of a tensor of the same type
  /// and shape for each input. `outputs` and the result are structured as in `Session::run`. It
  /// runs the ops anew, on the same variables, so tapes and recorders see it. It may outlive the
  /// tracer.
  ///
  ///     auto model = tracer.function({x}, y);
  ///     Tensor other = model(ones({2}));
  template <class Outputs>
  auto function(const std::vector<Fetch>& inputs, const Outputs& outputs) const {
    return [run = flat_function(inputs, detail::listed_fetches(outputs)),
            like = detail::map_leaves(outputs, [](const auto&) { return Tensor(); })](
               const auto&... values) {
      return detail::shaped_like(like, run(std::array<Tensor, sizeof...(values)>{values...}));
    };
  }

  /// Writes what `outputs` need, with the variables' present values, as `save_model` does. Inputs
  /// become placeholders, and the signature "serving_default" has them and the output tensors.
  void save(const std::filesystem::path& folder, const std::vector<Fetch>& outputs) const;

  /// What has been recorded.
  const Graph& graph() const { return graph_; }

  /// The session that holds the live values of the variables made under this tracer. It is the
  /// default session.
  const Session& session() const { return session_; }

 private:
  std::function<std::vector<Tensor>(std::span<const Tensor>)> flat_function(
      const std::vector<Fetch>& inputs, const std::vector<Fetch>& outputs) const;

  mutable std::map<int, FreeAxes> inputs_;  // by their nodes
  Graph graph_;
  Session session_;
  Scope recording_;
};

}  // namespace reel
#pragma GCC visibility pop
