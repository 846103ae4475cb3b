#include "trace/formats/tensorflow/import/file_saver.hpp"

#include <reel/strings.hpp>

#include <array>
#include <charconv>
#include <unordered_set>

#include "base/fail.hpp"
#include "io/tensor_value.hpp"
#include "trace/formats/tensorflow/import/rule.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail {
namespace {

std::vector<std::string> constant_strings(const Dataflow& flow, Edge edge) {
  const Vertex& source = flow.vertices[flow.source_of(edge, "Identity").vertex];
  const schema::AttrValue* value = Attrs(*source.node).find("value");
  if (source.type() != "Const" || value == nullptr) return {};
  return {value->tensor().string_val().begin(), value->tensor().string_val().end()};
}

// Follows the assignments before `roots` back to the ops that read them. The variables are
// vertices of `flow`.
std::vector<RestoredKey> keys_assigned(const ImportState& state, const Dataflow& flow,
                                       std::vector<int> pending, bool in_function) {
  std::vector<RestoredKey> found;
  std::map<int, std::array<std::vector<std::string>, 2>>
      listed;  // the keys and parts of each reader
  std::unordered_set<int> seen;
  while (!pending.empty()) {
    const int index = pending.back();
    pending.pop_back();
    if (!seen.insert(index).second) continue;
    const Vertex& vertex = flow.vertices[index];
    pending.insert(pending.end(), vertex.controls.begin(), vertex.controls.end());

    if (!in_function && vertex.type().ends_with("PartitionedCall")) {
      const schema::FunctionDef* function =
          state.function(Attrs(*vertex.node).function("f").name());
      if (function == nullptr) continue;
      const Dataflow inner = state.flow_of(*function);
      for (RestoredKey& key : keys_assigned(state, inner, inner.order, true)) {
        if (key.variable >= std::ssize(vertex.inputs)) continue;
        key.variable = flow.source_of(vertex.inputs[key.variable], "Identity").vertex;
        found.push_back(std::move(key));
      }
    }
    if (!is_among(vertex.type(), "Assign AssignVariableOp") || vertex.inputs.size() != 2) continue;
    const Edge read = flow.source_of(vertex.inputs[1], "Identity");
    const Vertex& reader = flow.vertices[read.vertex];
    if (!is_among(reader.type(), "Restore RestoreSlice RestoreV2") || reader.inputs.size() < 2) {
      continue;
    }
    const auto [entry, is_new] = listed.try_emplace(read.vertex);
    auto& [keys, parts] = entry->second;
    if (is_new) {
      keys = constant_strings(flow, reader.inputs[1]);
      if (reader.inputs.size() > 2) parts = constant_strings(flow, reader.inputs[2]);
      parts.resize(keys.size());
    }
    if (read.output < std::ssize(keys)) {
      found.push_back({flow.source_of(vertex.inputs[0], "Identity").vertex, keys[read.output],
                       parts[read.output]});
    }
  }
  return found;
}

}  // namespace

std::vector<RestoredKey> restored_keys(const ImportState& state, Dataflow& flow) {
  const schema::MetaGraphDef& meta = state.file->meta;
  // A bare GraphDef does not name its saver, but often has one in the usual place.
  const int restore = flow.find(meta.has_saver_def() ? node_in(meta.saver_def().restore_op_name())
                                                     : "save/restore_all");
  return restore < 0 ? std::vector<RestoredKey>() : keys_assigned(state, flow, {restore}, false);
}

void drop_saver_nodes(const schema::SaverDef& saver, Dataflow& flow) {
  const std::string_view name = node_in(saver.filename_tensor_name());
  const int filename = flow.find(name);
  if (filename < 0) return;
  flow.vertices[filename].dropped = true;
  for (const int index : flow.order) {
    for (const int source : flow.vertices[index].sources()) {
      flow.vertices[index].dropped |= flow.vertices[source].dropped;
    }
  }
  // So does what only they take, within the saver's scope.
  const std::string_view scope = name.substr(0, name.rfind('/') + 1);
  std::vector<bool> kept(flow.size());
  std::vector<bool> served(flow.size());
  for (auto index = flow.order.rbegin(); index != flow.order.rend(); ++index) {
    Vertex& vertex = flow.vertices[*index];
    vertex.dropped |= served[*index] && !kept[*index] && !scope.empty() &&
                      vertex.node->name().starts_with(scope) && vertex.region == 0 &&
                      !is_among(vertex.type(), variable_types);
    for (const int source : vertex.sources()) (vertex.dropped ? served : kept)[source] = true;
  }
}

std::pair<Shape, Dims> parse_part(std::string_view part) {
  const auto number = [&](std::string_view text) {
    std::int64_t value = 0;
    if (!text.starts_with('-') &&
        std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) {
      fail("\"{}\" does not describe a part of a tensor", part);
    }
    return value;
  };
  std::vector<std::string_view> words = words_of(part);
  std::pair<Shape, Dims> found;
  if (words.empty()) return found;
  std::string extents(words.back());
  words.pop_back();
  std::ranges::replace(extents, ':', ' ');
  for (const std::string_view word : words) found.first.push_back(number(word));
  for (const std::string_view extent : words_of(extents)) found.second.push_back(number(extent));
  if (found.first.rank() != std::ssize(found.second)) {
    fail("\"{}\" does not describe a part of a tensor", part);
  }
  return found;
}

}  // namespace reel::detail
