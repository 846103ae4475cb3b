#include "trace/tensorflow/import/import_state.hpp"

#include "core/fail.hpp"
#include "core/recorder.hpp"
#include "io/limits.hpp"
#include "trace/tensorflow/import/rule.hpp"

namespace reel::detail {

ImportState::ImportState(std::shared_ptr<const StoredGraph> its_file, bool clears_devices)
    : file(std::move(its_file)),
      clear_devices(clears_devices),
      producer(file->meta.graph_def().versions().producer()),
      most_folded_before_(listeners.most_folded) {
  for (const auto& each : file->meta.graph_def().library().function()) {
    functions_.emplace(each.signature().name(), &each);
  }
  for (const auto& each : file->meta.meta_info_def().stripped_op_list().op()) {
    listed_ops_.emplace(each.name(), &each);
  }
  listeners.most_folded = most_constant_elements;
}

ImportState::~ImportState() { listeners.most_folded = most_folded_before_; }

const schema::FunctionDef* ImportState::function(std::string_view name) const {
  const auto found = functions_.find(name);
  return found == functions_.end() ? nullptr : found->second;
}

const schema::OpDef* ImportState::signature(std::string_view type) const {
  if (known_op(type) != nullptr) return &signature_of(type);
  if (const schema::FunctionDef* called = function(type)) return &called->signature();
  const auto found = listed_ops_.find(type);
  return found == listed_ops_.end() ? nullptr : found->second;
}

Dataflow ImportState::flow_of(const schema::FunctionDef& definition) const {
  return {definition, [this](std::string_view type) { return signature(type); }};
}

void ImportState::count_nodes(std::int64_t count) {
  constexpr std::int64_t most_added = 2'000'000;
  nodes_ += count;
  if (nodes_ > most_added + 16 * std::int64_t{file->meta.graph_def().node_size()}) {
    fail<BadGraph>("it expands past the limit of {} nodes and outputs", most_added);
  }
}

// A file may leave out the repeats of a constant's last value. One value alone takes no memory.
void ImportState::count_constant(const schema::TensorValue& stored, const Tensor& value) {
  if (!value.has_value() || !body(value).contiguous) return;
  // An element that is spelled out takes at least a byte of the file.
  if (static_cast<std::size_t>(value.size()) <= stored.ByteSizeLong()) return;
  expanded_bytes_ +=
      value.dtype() == DType::string ? value.size() * sizeof(std::string) : body(value).bytes();
  if (expanded_bytes_ > most_message_bytes) {
    fail<BadGraph>("its constants expand past the limit of 2 GB");
  }
}

Nesting::Nesting(ImportState& state) : state_(state) {
  if (state_.depth_ == most_nesting) {
    fail<BadGraph>("its functions, branches and loops nest deeper than the limit of {}",
                   most_nesting);
  }
  ++state_.depth_;
}

}  // namespace reel::detail
