// Telling the kinds of graph file apart, and writing and editing them.
#include <reel/graph_file.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "io/encoding.hpp"
#include "io/file.hpp"
#include "io/tensor_value.hpp"
#include "io/text_format.hpp"
#include "trace/tensorflow/stored_graph.hpp"

namespace reel {
namespace {

using namespace detail;
namespace fs = std::filesystem;

// Almost anything parses as some message, but not with nodes that have names and types.
bool has_nodes(const schema::GraphDef& graph) {
  return !graph.node().empty() &&
         std::all_of(graph.node().begin(), graph.node().end(), [](const schema::NodeDef& node) {
           return !node.name().empty() && !node.op().empty();
         });
}

schema::MetaGraphDef& tagged_graph(schema::SavedModel& model,
                                   const std::vector<std::string>& tags) {
  if (tags.empty() && model.meta_graphs_size() == 1) return *model.mutable_meta_graphs(0);
  const std::set<std::string> wanted =
      tags.empty() ? std::set<std::string>{"serve"} : std::set(tags.begin(), tags.end());
  std::vector<std::string> offered;
  for (schema::MetaGraphDef& meta : *model.mutable_meta_graphs()) {
    const std::set<std::string> own(meta.meta_info_def().tags().begin(),
                                    meta.meta_info_def().tags().end());
    if (own == wanted) return meta;
    offered.push_back(fmt::format("\"{}\"", fmt::join(own, ",")));
  }
  fail<NotFound>("it has no graph with the tags \"{}\", only with {}", fmt::join(wanted, ","),
                 fmt::join(offered, " and "));
}

// Tries each kind of message. The result tells whether it was a SavedModel.
std::optional<bool> parse_any(FunctionRef<bool(google::protobuf::Message&)> parse,
                              const std::vector<std::string>& tags, StoredGraph& into) {
  if (parse(*into.meta.mutable_graph_def()) && has_nodes(into.meta.graph_def())) {
    // A MetaGraphDef's first field can pass for one node.
    schema::MetaGraphDef meta;
    if (into.meta.graph_def().node_size() > 1 || !parse(meta) || !has_nodes(meta.graph_def())) {
      return false;
    }
  }
  into.is_meta = true;
  if (parse(into.meta) && has_nodes(into.meta.graph_def())) return false;
  schema::SavedModel model;
  if (parse(model) && !model.meta_graphs().empty() && has_nodes(model.meta_graphs(0).graph_def())) {
    into.meta.Swap(&tagged_graph(model, tags));
    return true;
  }
  into = {};
  return std::nullopt;
}

void require_message_size(std::uint64_t bytes) {
  if (bytes > most_message_bytes) fail<DataLoss>("it is past protobuf's limit of 2 GB");
}

bool parse_graph(std::string_view contents, const std::vector<std::string>& tags,
                 StoredGraph& into) {
  require_message_size(contents.size());
  const auto from_bytes = [&](google::protobuf::Message& message) {
    return message.ParseFromArray(contents.data(), static_cast<int>(contents.size()));
  };
  if (const std::optional<bool> is_model = parse_any(from_bytes, tags, into)) return *is_model;

  const std::string text = as_utf8(std::string(contents));
  if (std::ranges::any_of(text.substr(0, 1024), [](unsigned char c) { return c < '\t'; })) {
    fail<DataLoss>("it is cut short or damaged, or is not a graph");
  }
  const auto from_text = [&](google::protobuf::Message& message) {
    parse_text(text, message);
    return true;
  };
  if (const std::optional<bool> is_model = parse_any(from_text, tags, into)) return *is_model;
  fail<DataLoss>("it holds no nodes, so it is not a GraphDef, a MetaGraphDef or a SavedModel");
}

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

int position_of(const schema::GraphDef& graph, std::string_view name) {
  const auto& nodes = graph.node();
  int index = 0;
  while (index < nodes.size() && nodes[index].name() != name) ++index;
  return index;
}

int required_position(const schema::GraphDef& graph, std::string_view name) {
  const int position = position_of(graph, name);
  if (position == graph.node_size()) fail<NotFound>("the file has no node \"{}\"", name);
  return position;
}

schema::GraphDef& own_graph(std::shared_ptr<StoredGraph>& state) {
  if (state.use_count() > 1) state = std::make_shared<StoredGraph>(*state);
  return *state->meta.mutable_graph_def();
}

const google::protobuf::Message& outermost(const StoredGraph& stored) {
  if (stored.is_meta) return stored.meta;
  return stored.meta.graph_def();
}

}  // namespace

GraphFile::GraphFile() : state_(std::make_shared<StoredGraph>()) {}

GraphFile GraphFile::load(const fs::path& path, const std::vector<std::string>& tags) {
  fs::path file = path;
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    file = path / (path_exists(path / "saved_model.pb") ? "saved_model.pb" : "saved_model.pbtxt");
    if (!path_exists(file)) {
      fail<NotFound>("{} is a folder, but not a SavedModel: it has no saved_model.pb",
                     path.string());
    }
  }
  GraphFile result;
  reading(file, [&] {
    const File opened = File::open(file);
    require_message_size(opened.size());
    if (parse_graph(opened.read_all(), tags, *result.state_)) {
      result.state_->saved_model = fs::absolute(file).parent_path();
    }
  });
  return result;
}

GraphFile GraphFile::parse(std::string_view contents, const std::vector<std::string>& tags) {
  GraphFile result;
  try {
    parse_graph(contents, tags, *result.state_);
  } catch (Error& error) {
    error.surround("cannot read the graph: ");
    throw;
  }
  return result;
}

void GraphFile::save(const fs::path& path) const {
  if (path.extension() == ".meta") return replace_file(path, serialized_message(state_->meta));
  replace_file(path, path.extension() == ".pbtxt" ? graph_def().text()
                                                  : serialized_message(state_->meta.graph_def()));
}

bool GraphFile::is_meta_graph() const { return state_->is_meta; }

GraphFile GraphFile::graph_def() const {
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
  for (const schema::NodeDef& node : state_->meta.graph_def().node()) names.push_back(node.name());
  return names;
}

std::vector<std::string> GraphFile::output_names() const {
  std::set<std::string_view> taken;
  for (const schema::NodeDef& node : state_->meta.graph_def().node()) {
    for (const std::string& input : node.input()) taken.insert(node_in(input));
  }
  std::vector<std::string> names = node_names();
  std::erase_if(names, [&](const std::string& name) { return taken.contains(name); });
  return names;
}

NodeDefinition GraphFile::node(std::string_view name) const {
  schema::NodeDef stored =
      state_->meta.graph_def().node(required_position(state_->meta.graph_def(), name));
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
      parse_text(text, *entry.mutable_value());
    } catch (const DataLoss&) {
      entry.clear_value();
    }
    if (entry.value().value_case() == schema::AttrValue::VALUE_NOT_SET && !text.empty()) {
      fail(R"(set_node: the attribute "{}" of "{}" is not a value such as "i: 3")", key, node.name);
    }
  }
  schema::GraphDef& graph = own_graph(state_);
  const int position = position_of(graph, node.name);
  (position == graph.node_size() ? graph.add_node() : graph.mutable_node(position))->Swap(&stored);
}

void GraphFile::remove_node(std::string_view name) {
  const int position = required_position(state_->meta.graph_def(), name);
  own_graph(state_).mutable_node()->DeleteSubrange(position, 1);
}

}  // namespace reel
