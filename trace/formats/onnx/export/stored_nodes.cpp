// Nodes of an ONNX file that did not become reel's ops go back as they came.
#include "trace/formats/onnx/export/walk.hpp"
#include "trace/formats/onnx/stored_node.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail::onnx::exporting {
namespace {

// Whether a standard op of that opset has the inputs, attributes and meaning that it has in the one
// that is written. Outside these opsets, too many differ or are new.
bool means_the_same(const NodeProto& node, int version) {
  const std::string& op = node.op_type();
  constexpr int oldest = 13;
  constexpr int newest = 22;
  if (is_among(op, "GroupNormalization Scatter Upsample")) return false;
  // These often wait for sizes, and from opset 11 to 29 have only gained types and options.
  if (is_among(op,
               "AveragePool Conv ConvTranspose CumSum MaxPool NonMaxSuppression Pad Resize Slice "
               "TopK")) {
    const auto is_gone = [](const AttributeProto& each) {
      return each.s() == "tf_half_pixel_for_nn";
    };
    return version >= 11 && version <= 29 && std::ranges::none_of(node.attribute(), is_gone);
  }
  const int first = is_among(op, "DFT GridSample")                                     ? 20
                    : op == "Split" || (op.starts_with("Reduce") && op != "ReduceSum") ? 18
                    : op == "RoiAlign"                                                 ? 16
                    : op == "BatchNormalization"                                       ? 14
                                                                                       : oldest;
  return version >= first &&
         version <= (is_among(op, "QuantizeLinear DequantizeLinear") ? opset : newest);
}

// A model has one version of each domain.
bool import_domain(const std::string& domain, int version) {
  ModelProto& model = builder().draft.model;
  for (const OpsetProto& imported : model.opset_import()) {
    if (imported.domain() == domain) return imported.version() == version;
  }
  OpsetProto& added = *model.add_opset_import();
  added.set_domain(domain);
  added.set_version(version);
  return true;
}

}  // namespace

std::optional<Tensors> write_stored(const NodeOfFile* kept, const Site& site) {
  const auto* stored = dynamic_cast<const StoredNode*>(kept);
  if (stored == nullptr || !stored->can_export) return std::nullopt;
  NodeProto node = stored->definition;
  if (node.domain() == "ai.onnx") node.clear_domain();
  if (!(node.domain().empty() ? means_the_same(node, stored->opset)
                              : import_domain(node.domain(), stored->opset))) {
    return std::nullopt;
  }
  Tensors inputs;
  const Tensor* next = site.in.begin();
  for (const std::string& name : node.input()) inputs.push_back(name.empty() ? Tensor() : *next++);
  node.clear_input();
  node.clear_name();
  node.clear_metadata_props();
  return builder().add(std::move(node), inputs, site.outputs);
}

}  // namespace reel::detail::onnx::exporting
