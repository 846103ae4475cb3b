#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

class Graph;

/// What TensorBoard shows. A summary is a scalar string tensor, made by an op like any other, so it
/// works eagerly, in traced functions and in graphs. Its tag is its name under the current name
/// scope, with `_` for each character that a node's name cannot have; a graph numbers repeats.
namespace summary {

/// Options of a summary.
struct Options {
  /// The collections that it joins, if it is made in a graph and outside any branch or loop.
  std::vector<std::string> collections{"summaries"};
};

/// A point on a curve. `value` is a scalar.
Tensor scalar(std::string_view name, const Tensor& value, const Options& options = {});

/// The distribution of `values`, which must be finite.
Tensor histogram(std::string_view name, const Tensor& values, const Options& options = {});

/// The first `count` of `images`, which are [batch, height, width, 1, 3 or 4 channels], uint8 or
/// floating-point. Floats are scaled to fill the range, and pixels that are not finite are red.
Tensor image(std::string_view name, const Tensor& images, int count = 3,
             const Options& options = {});

/// A string tensor, which TensorBoard renders as Markdown.
Tensor text(std::string_view name, const Tensor& strings, const Options& options = {});

/// One summary of all of these, in order. Empty strings are skipped, and a tag may occur only once.
Tensor merge(const std::vector<Tensor>& summaries);

/// The collection `key`, merged; undefined if it is empty.
Tensor merge_all(std::string_view key = "summaries");

/// Appends to an event file. Each event is written at once and whole. Copies share the file, and
/// any thread may use them.
class Writer {
 public:
  /// Makes `folder` if need be, and a new file "events.out.tfevents.SECONDS.HOST" in it.
  explicit Writer(const std::filesystem::path& folder);

  /// Adds the value of a summary.
  void add(const Tensor& summary, std::int64_t step) const;

  /// Adds a graph, as `export_graph` gives it.
  void add_graph(const Graph& graph) const;

  /// The file.
  const std::filesystem::path& path() const;

 private:
  struct State;
  void add_graph(std::string graph, std::string meta_graph) const;

  std::shared_ptr<State> state_;
};

}  // namespace summary
}  // namespace reel
#pragma GCC visibility pop
