// Reading, writing and editing graph files.
#include <reel/graph_file.hpp>

#include <algorithm>
#include <cmath>
#include <set>

#include "io/file.hpp"
#include "io/file_kind.hpp"
#include "io/tensor_value.hpp"
#include "io/text_format.hpp"
#include "trace/formats/onnx/stored_model.hpp"
#include "trace/formats/tensorflow/graph_parser.hpp"

namespace reel {
namespace {

using namespace detail;
namespace fs = std::filesystem;

// Text has only one NaN, so the others go in the raw form.
void keep_nan_bits(schema::NodeDef& node) {
  const auto is_nan = [](auto value) { return std::isnan(value); };
  for (schema::AttrEntry& entry : *node.mutable_attr()) {
    const schema::TensorValue& stored = entry.value().tensor();
    if (std::none_of(stored.float_val().begin(), stored.float_val().end(), is_nan) &&
        std::none_of(stored.double_val().begin(), stored.double_val().end(), is_nan)) {
      continue;
    }
    const Tensor value = tensor_in(stored);
    entry.mutable_value()->clear_tensor();
    store_tensor(value, *entry.mutable_value()->mutable_tensor());
  }
}

void refuse_onnx(const StoredGraph& stored) {
  if (!stored.onnx) return;
  fail<FailedPrecondition>(
      "an ONNX file has no nodes in TensorFlow's form; import it, and then edit or export the "
      "graph");
}

const schema::NodeDef& required_node(const StoredGraph& stored, std::string_view name) {
  refuse_onnx(stored);
  const schema::NodeDef* found = stored.index.find(stored.meta.graph_def(), name);
  if (found == nullptr) fail<NotFound>("the file has no node \"{}\"", name);
  return *found;
}

StoredGraph& unshared(std::shared_ptr<StoredGraph>& state) {
  refuse_onnx(*state);
  if (state.use_count() > 1) state = std::make_shared<StoredGraph>(*state);
  return *state;
}

const google::protobuf::Message& outermost(const StoredGraph& stored) {
  refuse_onnx(stored);
  if (stored.is_meta) return stored.meta;
  return stored.meta.graph_def();
}

}  // namespace

NodeIndex& NodeIndex::operator=(const NodeIndex& other) {
  if (this != &other) nodes_.clear();
  return *this;
}

const schema::NodeDef* NodeIndex::find(const schema::GraphDef& graph, std::string_view name) const {
  const auto lock = mutex_.lock_caches(nodes_);
  if (nodes_.empty()) {
    for (const schema::NodeDef& node : graph.node()) nodes_.emplace(node.name(), &node);
  }
  const auto found = nodes_.find(std::string(name));
  return found == nodes_.end() ? nullptr : found->second;
}

void NodeIndex::set(schema::GraphDef& graph, schema::NodeDef node) {
  if (const schema::NodeDef* known = find(graph, node.name())) {
    return const_cast<schema::NodeDef*>(known)->Swap(&node);
  }
  schema::NodeDef& added = *graph.add_node();
  added.Swap(&node);
  nodes_.emplace(added.name(), &added);
}

void NodeIndex::remove(schema::GraphDef& graph, const schema::NodeDef& node) {
  auto& all = *graph.mutable_node();
  // If a name is there twice, the other node has to be found.
  std::ssize(nodes_) == all.size() ? void(nodes_.erase(node.name())) : nodes_.clear();
  const auto position = std::find(all.pointer_begin(), all.pointer_end(), &node);
  all.DeleteSubrange(static_cast<int>(position - all.pointer_begin()), 1);
}

bool is_onnx_file(const fs::path& path) { return is_file(path) && is_onnx(File::open(path)); }

GraphFile::GraphFile() : state_(std::make_shared<StoredGraph>()) {}

GraphFile GraphFile::load(const fs::path& path, const std::vector<std::string>& tags) {
  fs::path file = path;
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    file = path / (path_exists(path / "saved_model.pb") ? "saved_model.pb" : "saved_model.pbtxt");
    if (!path_exists(file)) {
      refuse_other_kinds(path, Reads::graphs);
      fail<NotFound>("{} is a folder, but not a SavedModel: it has no saved_model.pb",
                     path.string());
    }
  }
  refuse_other_kinds(file, Reads::graphs);
  GraphFile result;
  result.state_->path = path;
  reading(file, [&] {
    if (File opened = File::open(file); detail::is_onnx(opened)) {
      result.state_->onnx = std::make_shared<onnx::StoredModel>(std::move(opened));
    } else if (parse_graph(opened, tags, *result.state_)) {
      result.state_->saved_model = fs::absolute(file).parent_path();
    }
  });
  return result;
}

GraphFile GraphFile::parse(std::string_view contents, const std::vector<std::string>& tags) {
  GraphFile result;
  try {
    if (detail::is_onnx(contents)) {
      result.state_->onnx = std::make_shared<onnx::StoredModel>(contents);
    } else {
      parse_graph(contents, tags, *result.state_);
    }
  } catch (Error& error) {
    error.surround("cannot read the graph: ");
    throw;
  }
  return result;
}

void GraphFile::save(const fs::path& path) const {
  refuse_onnx(*state_);
  refuse_other_endings(path);
  if (path.extension() == ".meta") return replace_file(path, serialized_message(state_->meta));
  replace_file(path, path.extension() == ".pbtxt" ? graph_def().text()
                                                  : serialized_message(state_->meta.graph_def()));
}

bool GraphFile::is_meta_graph() const { return state_->is_meta; }

bool GraphFile::is_onnx() const { return state_->onnx != nullptr; }

std::vector<fs::path> GraphFile::data_files() const {
  return is_onnx() ? state_->onnx->data_paths() : std::vector<fs::path>();
}

GraphFile GraphFile::graph_def() const {
  refuse_onnx(*state_);
  if (!state_->is_meta) return *this;
  GraphFile result;
  *result.state_->meta.mutable_graph_def() = state_->meta.graph_def();
  return result;
}

std::string GraphFile::bytes() const { return serialized_message(outermost(*state_)); }

std::string GraphFile::text() const {
  StoredGraph copy = *state_;
  schema::GraphDef& graph = *copy.meta.mutable_graph_def();
  for (schema::NodeDef& node : *graph.mutable_node()) keep_nan_bits(node);
  for (int i = 0; i < graph.library().function_size(); ++i) {
    for (schema::NodeDef& node :
         *graph.mutable_library()->mutable_function(i)->mutable_node_def()) {
      keep_nan_bits(node);
    }
  }
  return text_of(outermost(copy));
}

std::vector<std::string> GraphFile::node_names() const {
  std::vector<std::string> names;
  if (is_onnx()) {
    for (const onnx::NodeProto& node : state_->onnx->proto().graph().node()) {
      const auto first = std::ranges::find_if_not(node.output(), &std::string::empty);
      if (first != node.output().end()) names.push_back(*first);
    }
  }
  for (const schema::NodeDef& node : state_->meta.graph_def().node()) names.push_back(node.name());
  return names;
}

std::vector<std::string> GraphFile::output_names() const {
  if (is_onnx()) {
    std::vector<std::string> names;
    for (const auto& output : state_->onnx->proto().graph().output())
      names.push_back(output.name());
    return names;
  }
  std::set<std::string_view> taken;
  for (const schema::NodeDef& node : state_->meta.graph_def().node()) {
    for (const std::string& input : node.input()) taken.insert(node_in(input));
  }
  std::vector<std::string> names = node_names();
  std::erase_if(names, [&](const std::string& name) { return taken.contains(name); });
  return names;
}

NodeDefinition GraphFile::node(std::string_view name) const {
  schema::NodeDef stored = required_node(*state_, name);
  keep_nan_bits(stored);
  NodeDefinition node{
      stored.name(), stored.op(), {stored.input().begin(), stored.input().end()}, stored.device()};
  for (const schema::AttrEntry& entry : stored.attr()) {
    std::string& text = node.attributes[entry.key()] = text_of(entry.value());
    if (text.ends_with('\n')) text.pop_back();
  }
  return node;
}

void GraphFile::set_node(const NodeDefinition& node) {
  if (node.name.empty() || node.type.empty()) fail("set_node: a node needs a name and a type");
  schema::NodeDef stored;
  stored.set_name(node.name);
  stored.set_op(node.type);
  stored.set_device(node.device);
  for (const std::string& input : node.inputs) stored.add_input(input);
  for (const auto& [key, text] : node.attributes) {
    schema::AttrEntry& entry = *stored.add_attr();
    entry.set_key(key);
    try {
      parse_graph_text(text, *entry.mutable_value());
    } catch (const DataLoss&) {
      entry.clear_value();
    }
    if (entry.value().value_case() == schema::AttrValue::VALUE_NOT_SET && !text.empty()) {
      fail(R"(set_node: the attribute "{}" of "{}" is not a value such as "i: 3")", key, node.name);
    }
  }
  StoredGraph& own = unshared(state_);
  own.index.set(*own.meta.mutable_graph_def(), std::move(stored));
}

void GraphFile::remove_node(std::string_view name) {
  StoredGraph& own = unshared(state_);
  own.index.remove(*own.meta.mutable_graph_def(), required_node(own, name));
}

}  // namespace reel
