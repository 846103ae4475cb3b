#include "trace/formats/tensorflow/graph_parser.hpp"

#include <fmt/ranges.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "io/encoding.hpp"
#include "io/skipping_stream.hpp"
#include "io/text_format.hpp"

namespace reel::detail {
namespace {

namespace protobuf = google::protobuf;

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
std::optional<bool> parse_any(FunctionRef<bool(protobuf::Message&)> parse,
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

[[noreturn]] void fail_no_graph(bool is_text) {
  if (!is_text) fail<DataLoss>("it is cut short or damaged, or is not a graph");
  fail<DataLoss>("it holds no nodes, so it is not a GraphDef, a MetaGraphDef or a SavedModel");
}

bool starts_as_text(std::string_view text) {
  return std::ranges::none_of(text.substr(0, 1024), [](unsigned char c) { return c < '\t'; });
}

// Which of the three messages starts with the first field of `text`; null if none does.
const protobuf::Descriptor* message_of_text(std::string_view text) {
  const auto skip_to = [&](std::size_t at) { text.remove_prefix(std::min(at, text.size())); };
  const auto skip_blanks = [&] {
    for (skip_to(text.find_first_not_of(" \t\r\n")); text.starts_with('#');) {
      skip_to(text.find('\n'));
      skip_to(text.find_first_not_of(" \t\r\n"));
    }
  };
  skip_blanks();
  const std::string field(text.substr(0, text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_")));
  skip_to(field.size());
  skip_blanks();
  if (text.find_first_of(":{<") != 0) return nullptr;
  for (const auto* kind : {schema::GraphDef::descriptor(), schema::MetaGraphDef::descriptor(),
                           schema::SavedModel::descriptor()}) {
    if (kind->FindFieldByName(field) != nullptr) return kind;
  }
  return nullptr;
}

// Whether the fields of a message fill it exactly, and `path` leads through the first of each
// number to a node with a name and a type. The other fields are skipped.
bool leads_to_node(protobuf::io::CodedInputStream& in, std::span<const int> path) {
  constexpr std::uint32_t varint = 0;
  constexpr std::uint32_t delimited = 2;
  constexpr int most_numbers = 64;  // a graph has a few, and a wrong file may be nothing else
  std::set<int> lacking = path.empty() ? std::set{1, 2} : std::set{path[0]};
  for (int numbers = 0; in.BytesUntilLimit() > 0;) {
    const std::uint32_t tag = in.ReadTag();
    const auto field = static_cast<int>(tag >> 3);
    std::uint64_t number = 0;
    if (field == 0 || (tag % 8 != varint && tag % 8 != delimited) || !in.ReadVarint64(&number) ||
        (tag % 8 == varint && ++numbers > most_numbers)) {
      return false;
    }
    if (tag % 8 == varint) continue;
    if (number > static_cast<std::uint64_t>(in.BytesUntilLimit())) return false;
    if (lacking.erase(field) == 0 || path.empty()) {
      if (!in.Skip(static_cast<int>(number))) return false;
      continue;
    }
    const auto outer = in.PushLimit(static_cast<int>(number));
    if (!leads_to_node(in, path.subspan(1))) return false;
    in.PopLimit(outer);
  }
  return lacking.empty();
}

bool has_binary_outline(const File& file) {
  // A SavedModel's meta graph, its graph, and its node. The other kinds start further in.
  constexpr std::array path{2, 2, 1};
  for (std::size_t first = 0; first < path.size(); ++first) {
    SkippingStream stream(file);
    protobuf::io::CopyingInputStreamAdaptor buffered(&stream);
    protobuf::io::CodedInputStream in(&buffered);
    in.PushLimit(static_cast<int>(file.size()));
    if (leads_to_node(in, std::span(path).subspan(first))) return true;
  }
  return false;
}

// An Any is spelled out in text under TensorFlow's name for its message.
struct AnyFinder final : protobuf::TextFormat::Finder {
  const protobuf::Descriptor* FindAnyType(const protobuf::Message& /*message*/,
                                          const std::string& /*prefix*/,
                                          const std::string& name) const override {
    return name == "tensorflow.AssetFileDef" ? schema::MetaGraphDef::Asset::descriptor()
                                             : schema::Unread::Message::descriptor();
  }
};

}  // namespace

void parse_graph_text(const std::string& text, protobuf::Message& message) {
  const AnyFinder finder;
  parse_text(text, message, {"schema.Unread.", &finder});
}

bool parse_graph(std::string_view contents, const std::vector<std::string>& tags,
                 StoredGraph& into) {
  require_message_size(contents.size());
  const auto from_bytes = [&](protobuf::Message& message) {
    return message.ParseFromArray(contents.data(), static_cast<int>(contents.size()));
  };
  if (const std::optional<bool> is_model = parse_any(from_bytes, tags, into)) return *is_model;

  const std::string text = as_utf8(std::string(contents));
  if (!starts_as_text(text)) fail_no_graph(false);
  const protobuf::Descriptor* kind = message_of_text(text);
  const auto from_text = [&](protobuf::Message& message) {
    if (message.GetDescriptor() != kind) return false;
    parse_graph_text(text, message);
    return true;
  };
  if (const std::optional<bool> is_model = parse_any(from_text, tags, into)) return *is_model;
  fail_no_graph(true);
}

bool parse_graph(const File& file, const std::vector<std::string>& tags, StoredGraph& into) {
  constexpr std::uint64_t head_bytes = 1 << 20;
  require_message_size(file.size());
  if (file.size() > head_bytes) {
    const std::string head = as_utf8(file.read(0, head_bytes));
    if (message_of_text(head) == nullptr && !has_binary_outline(file)) {
      fail_no_graph(starts_as_text(head));
    }
  }
  return parse_graph(file.read_all(), tags, into);
}

}  // namespace reel::detail
