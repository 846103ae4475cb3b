// The import of ONNX's models.
#include <random>

#include "io/schema/reel_onnx.pb.h"
#include "target.hpp"

namespace reel::fuzz {
namespace {

using detail::onnx::AttributeProto;
using detail::onnx::GraphProto;
using detail::onnx::ModelProto;
using detail::onnx::NodeProto;

// It goes through a file, whose reader leaves large tensors where they are.
void run_onnx(std::string_view input) {
  scratch_file("data", std::string(64, 1));
  const Model model = load_model(scratch_file("model.onnx", input));
  unsupported_ops(model.graph);
  to_string(model.graph);
}

Seeds onnx_seeds() {
  Seeds seeds;
  for (const char* family : {"op.npz", "fused.npz"}) {
    for (const auto& [key, stored] : load_tensors(fixture("../../onnx/fixtures") / family)) {
      if (!key.ends_with("|model|")) continue;
      const auto bytes = stored.data<std::uint8_t>();
      seeds.emplace_back(bytes.begin(), bytes.end());
    }
  }
  ModelProto model;
  model.set_ir_version(10);
  model.add_opset_import()->set_version(21);
  for (const int count : {4, 1024}) {
    auto& stored = *model.mutable_graph()->add_initializer();
    stored.set_name(std::to_string(count));
    stored.set_data_type(1);
    stored.add_dims(count);
    stored.set_data_location(count == 4 ? 1 : 0);
    stored.set_raw_data(std::string(count == 4 ? 0 : 4 * count, 0));
    stored.add_external_data()->set_key("location");
    stored.mutable_external_data(0)->set_value("data");
  }
  seeds.push_back(model.SerializeAsString());
  return seeds;
}

class ModelChanger {
 public:
  explicit ModelChanger(unsigned seed) : draws_(seed) {}

  void change(ModelProto& model) {
    GraphProto& graph = *model.mutable_graph();
    const int part = below(10);
    if (part == 0 && model.opset_import_size() > 0) {
      model.mutable_opset_import(0)->set_version(below(32));
    } else if (part <= 2 && graph.input_size() > 0) {
      auto& type =
          *graph.mutable_input(below(graph.input_size()))->mutable_type()->mutable_tensor_type();
      auto& axes = *type.mutable_shape()->mutable_dim();
      if (below(4) == 0) return type.set_elem_type(below(30));
      if (below(4) == 0 && !axes.empty()) return axes.RemoveLast();
      (below(4) == 0 || axes.empty() ? *axes.Add() : axes[below(axes.size())])
          .set_dim_value(odd_number());
    } else if (part == 3 && graph.initializer_size() > 0) {
      auto& stored = *graph.mutable_initializer(below(graph.initializer_size()));
      stored.clear_dims();
      stored.clear_raw_data();
      stored.clear_int64_data();
      stored.set_data_type(detail::onnx::TensorProto::INT64);
      stored.add_dims(below(5));
      for (int i = 0; i < stored.dims(0); ++i) stored.add_int64_data(odd_number());
    } else if (graph.node_size() > 0) {
      change(*graph.mutable_node(below(graph.node_size())));
    }
  }

 private:
  int below(int count) { return static_cast<int>(draws_() % count); }

  std::int64_t odd_number() {
    constexpr std::int64_t extremes[] = {INT64_MIN, INT32_MIN, 255, 65536, INT32_MAX, INT64_MAX};
    return below(4) == 0 ? extremes[below(std::size(extremes))] : below(9) - 3;
  }

  void change(NodeProto& node) {
    static const std::vector<std::string> types = importable_onnx_ops();
    const int part = below(8);
    if (part == 0) {
      const std::string& type = types[below(static_cast<int>(types.size()))];
      const std::size_t start = type.rfind('.') + 1;
      node.set_domain(type.substr(0, std::max<std::size_t>(start, 1) - 1));
      node.set_op_type(type.substr(start));
    } else if (part == 1 && node.input_size() > 0) {
      node.add_input(std::string(node.input(below(node.input_size()))));
      node.mutable_input()->SwapElements(below(node.input_size()), below(node.input_size()));
    } else if (part == 2 && node.input_size() > 0) {
      node.mutable_input(below(node.input_size()))->clear();
    } else if (part == 3 || node.attribute_size() == 0) {
      node.add_output("more" + std::to_string(node.output_size()));
    } else {
      change(*node.mutable_attribute(below(node.attribute_size())));
    }
  }

  void change(AttributeProto& attribute) {
    if (attribute.g().node_size() > 0) {
      return change(*attribute.mutable_g()->mutable_node(below(attribute.g().node_size())));
    }
    attribute.set_i(odd_number());
    attribute.set_f(static_cast<float>(odd_number()));
    if (below(4) == 0 || attribute.ints_size() == 0) attribute.add_ints(1);
    attribute.set_ints(below(attribute.ints_size()), odd_number());
  }

  std::minstd_rand draws_;
};

std::string change_model(std::string_view input, unsigned seed) {
  ModelProto model;
  if (!model.ParseFromString(std::string(input))) return {};
  ModelChanger(seed).change(model);
  return model.SerializeAsString();
}

}  // namespace

std::vector<Target> onnx_targets() { return {{"onnx", run_onnx, onnx_seeds, change_model}}; }

}  // namespace reel::fuzz
