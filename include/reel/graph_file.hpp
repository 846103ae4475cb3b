#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <reel/rewriting.hpp>
#include <reel/saver.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
struct StoredGraph;
}

/// A node as a file has it, with TensorFlow's op.
struct NodeDefinition {
  std::string name;                   ///< Unique in the file.
  std::string type;                   ///< Such as "MatMul".
  std::vector<std::string> inputs{};  ///< "node", "node:1", or "^node" to run after it.
  std::string device{};               ///< Empty for any.
  /// The values are in protobuf's text format, such as "type: DT_FLOAT" or "b: true".
  std::map<std::string, std::string> attributes{};
};

/// The tensors by which a model is meant to be called, each by a key of its own.
struct ModelSignature {
  std::map<std::string, std::string> inputs;          ///< Names of tensors to feed.
  std::map<std::string, std::string> outputs;         ///< Names of tensors to fetch.
  std::string method = "tensorflow/serving/predict";  ///< What a server takes it for.
};

/// Signatures by name. Servers look for "serving_default".
using ModelSignatures = std::map<std::string, ModelSignature>;

/// A graph in TensorFlow's form: a GraphDef, or a MetaGraphDef, which adds a saver, collections and
/// signatures. Or an ONNX model, which can only be listed and imported: the other members throw
/// FailedPrecondition. It is a value, and copies are cheap.
class GraphFile {
 public:
  /// A GraphDef of no nodes.
  GraphFile();

  /// Reads a GraphDef or MetaGraphDef, binary or text, or an ONNX model, whatever it is called; or
  /// a SavedModel, given as its folder or file. Of that it takes the graph with `tags`; by default
  /// the only one, or that for "serve". Anything else is DataLoss, and so is text with a misspelt
  /// field.
  static GraphFile load(const std::filesystem::path& path,
                        const std::vector<std::string>& tags = {});

  /// The same for the contents of such a file.
  static GraphFile parse(std::string_view contents, const std::vector<std::string>& tags = {});

  /// Writes it whole or not at all: a MetaGraphDef if `path` ends in ".meta", else only the
  /// GraphDef, which is text if it ends in ".pbtxt".
  void save(const std::filesystem::path& path) const;

  /// Whether it is a MetaGraphDef.
  bool is_meta_graph() const;

  /// Whether it is an ONNX model.
  bool is_onnx() const;

  /// The files that hold an ONNX model's external data.
  std::vector<std::filesystem::path> data_files() const;

  /// Only the GraphDef.
  GraphFile graph_def() const;

  /// The binary form. Past protobuf's limit of 2 GB, this is ResourceExhausted.
  std::string bytes() const;

  /// The text form.
  std::string text() const;

  /// The names of the nodes, in the file's order. An ONNX node goes by its first output.
  std::vector<std::string> node_names() const;

  /// Those of the nodes that no other node takes or runs after, or an ONNX model's outputs.
  std::vector<std::string> output_names() const;

  /// A node. An unknown name is NotFound.
  NodeDefinition node(std::string_view name) const;

  /// Replaces the node of that name, or adds it.
  void set_node(const NodeDefinition& node);

  /// Removes a node. Those that take it must be changed too, before an import.
  void remove_node(std::string_view name);

 private:
  friend struct detail::Access;
  explicit GraphFile(std::shared_ptr<detail::StoredGraph> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::StoredGraph> state_;
};

/// Whether `path` is a file that starts as an ONNX model does.
bool is_onnx_file(const std::filesystem::path& path);

/// What a file brings besides nodes and collections.
struct ImportedGraph {
  std::string prefix;  ///< Of the new names, such as "import_1/".
  /// The file's saver, with its keys. Without one, a saver of all but the local variables, if any.
  std::optional<Saver> saver;
  ModelSignatures signatures;  ///< With the new names.
};

/// Adds the nodes, variables and collections of `file` to the default graph, as ordinary ones. The
/// originals in `options.inputs` are names of tensors in the file. An op that reel lacks is loaded
/// too, and only a run that needs it fails. If it throws, the graph is as it was.
///
/// An ONNX model's weights become variables, with which every session starts, and its inputs and
/// outputs the signature "serving_default".
ImportedGraph import_graph(const GraphFile& file, const ImportOptions& options = {});

/// The types of the ops in `graph` that came from a file and that reel cannot run, sorted.
std::vector<std::string> unsupported_ops(const Graph& graph);

/// The types of all the ops that `import_graph` makes runnable, sorted.
std::vector<std::string> importable_ops();

/// The same for ONNX files. An op of another domain than the default has that before its type.
std::vector<std::string> importable_onnx_ops();

/// Options of `export_graph`.
struct ExportOptions {
  /// What TensorFlow's saver for the file covers. By default, the global variables, if there are
  /// any.
  std::optional<Saver> saver{};
  /// The keys of the collections to keep; by default, all. Of their items, variables, tensors,
  /// operations, numbers and strings are kept.
  std::optional<std::vector<std::string>> collections{};
  ModelSignatures signatures{};  ///< Of tensors in the graph.
  bool clear_devices = false;    ///< Forget where nodes were to run.
};

/// `graph` as a MetaGraphDef that TensorFlow loads and runs, with the same names. If some ops have
/// no such form, as custom ones do not, it throws Unimplemented and lists them.
GraphFile export_graph(const Graph& graph, const ExportOptions& options = {});

/// A graph from a file, ready to run.
struct Model {
  Graph graph;                 ///< With the file's own names.
  Session session;             ///< With the weights of a SavedModel or an ONNX model.
  std::optional<Saver> saver;  ///< As `import_graph` gives it.
  ModelSignatures signatures;  ///< Those of the file.
};

/// Options of `load_model`.
struct LoadOptions {
  std::vector<std::string> tags{};  ///< As for `GraphFile::load`.
  SessionOptions session{};         ///< Of the model's session.
  /// Where to restore the variables from. By default, from a SavedModel's own, and else not at all.
  std::optional<std::filesystem::path> checkpoint{};
  bool clear_devices = true;  ///< Forget where nodes were to run.
};

/// Imports anything that `GraphFile::load` reads into a new graph, with a session. A SavedModel is
/// ready to serve: its variables are restored, and its init op has run with the paths of its
/// assets.
Model load_model(const std::filesystem::path& path, const LoadOptions& options = {});

/// The same for a file that has been read, and perhaps edited. Its graph is chosen already.
Model load_model(const GraphFile& file, const LoadOptions& options = {});

/// Writes the graph and the variables of `session` as a SavedModel for "serve". `folder` must be
/// new or empty, and appears whole or not at all. It holds each weight once: the global variables,
/// the local ones that a signature needs, and the eager ones that the graph uses. `options.saver`
/// only chooses keys. A variable with no value is an error if a signature needs it, and else is
/// left out with a warning. The assets of a model that was loaded are copied.
void save_model(const std::filesystem::path& folder, const Session& session,
                const ExportOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
