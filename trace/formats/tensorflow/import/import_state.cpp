#include "trace/formats/tensorflow/import/import_state.hpp"

#include "base/fail.hpp"
#include "core/recorder.hpp"
#include "io/limits.hpp"
#include "io/tensor_value.hpp"
#include "trace/formats/tensorflow/import/rule.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail {
namespace {

template <class Map>
typename Map::mapped_type found_or_empty(const Map& map, std::string_view key) {
  const auto found = map.find(key);
  return found == map.end() ? typename Map::mapped_type() : found->second;
}

}  // namespace

ImportState::ImportState(std::shared_ptr<const StoredGraph> its_file, bool clears_devices)
    : ImportLimits(its_file->meta.graph_def().node_size()),
      file(std::move(its_file)),
      clear_devices(clears_devices),
      producer(file->meta.graph_def().versions().producer()) {
  for (const auto& each : file->meta.graph_def().library().function()) {
    functions_.emplace(each.signature().name(), &each);
  }
  for (const auto& each : file->meta.meta_info_def().stripped_op_list().op()) {
    listed_ops_.emplace(each.name(), &each);
  }
  for (const auto& each : file->meta.graph_def().library().gradient()) {
    function_gradients_.emplace(each.function_name(), each.gradient_func());
  }
  for (const auto& each : file->meta.graph_def().library().registered_gradients()) {
    registered_gradients_.emplace(each.registered_op_type(), each.gradient_func());
  }
  for (const auto& each : file->meta.object_graph_def().concrete_functions()) {
    traced_.emplace(each.key(), &each.value());
  }
}

const schema::FunctionDef* ImportState::function(std::string_view name) const {
  return found_or_empty(functions_, name);
}

const schema::OpDef* ImportState::signature(std::string_view type) const {
  if (known_op(type) != nullptr) return &signature_of(type);
  if (const schema::FunctionDef* called = function(type)) return &called->signature();
  return found_or_empty(listed_ops_, type);
}

std::string_view ImportState::gradient_of_function(std::string_view name) const {
  return found_or_empty(function_gradients_, name);
}

std::string_view ImportState::registered_gradient(std::string_view type) const {
  return found_or_empty(registered_gradients_, type);
}

const schema::Unread::TracedFunction* ImportState::traced(std::string_view name) const {
  return found_or_empty(traced_, name);
}

std::shared_ptr<const StoredGraph> ImportState::library() {
  if (library_) return library_;
  const auto part = std::make_shared<StoredGraph>();
  *part->meta.mutable_meta_info_def() = file->meta.meta_info_def();
  *part->meta.mutable_object_graph_def() = file->meta.object_graph_def();
  *part->meta.mutable_graph_def()->mutable_versions() = file->meta.graph_def().versions();
  *part->meta.mutable_graph_def()->mutable_library() = file->meta.graph_def().library();
  return library_ = part;
}

Dataflow ImportState::flow_of(const schema::FunctionDef& definition) const {
  return {definition, [this](std::string_view type) { return signature(type); }};
}

// A file may leave out the repeats of a constant's last value. One value alone takes no memory.
void ImportState::count_constant(const schema::NodeDef& node) {
  const schema::AttrValue* value = Attrs(node).find("value");
  if (!is_among(node.op(), "Const HostConst") || value == nullptr) return;
  const schema::TensorValue& stored = value->tensor();
  const std::optional<DType> dtype = dtype_for(stored.dtype());
  const int listed = stored.float_val_size() + stored.double_val_size() + stored.int_val_size() +
                     stored.string_val_size() + stored.int64_val_size() + stored.bool_val_size() +
                     stored.half_val_size() + stored.uint32_val_size() + stored.uint64_val_size() +
                     (stored.scomplex_val_size() + stored.dcomplex_val_size()) / 2;
  double elements = 1;
  for (const auto& axis : stored.tensor_shape().dim()) elements *= static_cast<double>(axis.size());
  if (!dtype || listed <= 1 || elements <= listed) return;
  expanded_bytes_ += elements * static_cast<double>(dtype == DType::string ? sizeof(std::string)
                                                                           : item_size(*dtype));
  if (expanded_bytes_ > most_message_bytes) {
    fail<BadGraph>("its constants expand past the limit of 2 GB, at \"{}\"", node.name());
  }
}

}  // namespace reel::detail
