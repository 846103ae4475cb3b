#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include <reel/session.hpp>
#include <reel/trace.hpp>
#include <reel/tracer.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// An input of the model that `save_onnx` writes.
struct OnnxInput {
  std::string name;  ///< In the file.
  /// The axes whose extents may differ from run to run. For a graph or a tracer, these only name
  /// axes that are free already.
  FreeAxes free_axes{};
  /// The tensor of a graph or a tracer that it replaces; by default, the one called `name`.
  std::optional<Fetch> tensor{};
  /// More than the graph knows of its shape, such as its rank.
  std::optional<Shape> shape{};
};

/// Options of `save_onnx`.
struct OnnxOptions {
  /// The first inputs, in order. Any others that the outputs need follow, under their own names.
  std::vector<OnnxInput> inputs{};
  /// The names of the first outputs. The others keep their own.
  std::vector<std::string> output_names{};
  /// Tensors that become constants, such as a training flag. Branches that they rule out are left
  /// out.
  Feeds fixed{};
  /// Put the weights in a file beside the model, as is always done past 2 GB.
  bool external_data = false;
  /// Leave out the nodes that carry NaN and infinities through `max_pool`, `max` and `min`. Those
  /// of a pool include an `If`, which some runtimes lack.
  bool assume_finite = false;
};

/// Writes an ONNX model that computes `outputs` from the placeholders that they need. It holds the
/// variables' present values, and extents that are not known stay free. It appears whole or not at
/// all. If some ops have no such form, as custom ones and updates of variables do not, it throws
/// Unimplemented and lists them.
void save_onnx(const std::filesystem::path& path, const Session& session,
               const std::vector<Fetch>& outputs, const OnnxOptions& options = {});

/// The same for what a tracer recorded, from its inputs. Their free axes are those that
/// `Tracer::input` was given. It throws if the recording holds such an extent as a number.
void save_onnx(const std::filesystem::path& path, const Tracer& tracer,
               const std::vector<Fetch>& outputs, const OnnxOptions& options = {});

namespace detail {

using FlatFunction = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

void save_function_as_onnx(const std::filesystem::path& path, const FlatFunction& function,
                           const std::vector<Tensor>& examples, const OnnxOptions& options);

template <class Structure>
std::vector<Tensor> tensors_in(const Structure& structure) {
  std::vector<Tensor> tensors;
  const auto add = [&]<class Leaf>(const Leaf& leaf) {
    if constexpr (std::is_same_v<Leaf, Tensor>) tensors.push_back(leaf);
  };
  visit_leaves(structure, add);
  return tensors;
}

}  // namespace detail

/// The same for a traced function, with arguments like `examples`. `options.inputs` stand for their
/// tensors, in order; the default names are "input_0", ..., and "output_0", .... With free axes,
/// the function is also run on the examples, and it throws if the results need those extents as
/// numbers.
///
///     auto model = trace([&](const Tensor& input) { return net(input); });
///     save_onnx("net.onnx", model, std::tuple(x), {.inputs = {{"x", {{0, "batch"}}}}});
template <class Function, class... Arguments>
void save_onnx(const std::filesystem::path& path, const Traced<Function>& function,
               const std::tuple<Arguments...>& examples, const OnnxOptions& options = {}) {
  const auto flat = [&](std::span<const Tensor> inputs) {
    return detail::tensors_in(std::apply(function, detail::with_tensors(examples, inputs)));
  };
  detail::save_function_as_onnx(path, flat, detail::tensors_in(examples), options);
}

}  // namespace reel
#pragma GCC visibility pop
