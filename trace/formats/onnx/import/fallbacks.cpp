// Nodes that no rule could translate as they were loaded.
#include "core/apply.hpp"
#include "core/list.hpp"
#include "ops/all.hpp"
#include "trace/formats/onnx/import/translator.hpp"
#include "trace/formats/onnx/stored_node.hpp"
#include "trace/formats/words.hpp"
#include "trace/graph/late.hpp"

namespace reel::detail::onnx {
namespace {

std::shared_ptr<const StoredNode> stored_node(const Op& op) {
  auto stored = std::make_shared<StoredNode>();
  stored->definition = op.node();
  stored->opset = op.opset();
  stored->can_export = std::ranges::none_of(op.values(), &Value::narrow) &&
                       std::ranges::none_of(op.node().attribute(), [](const AttributeProto& each) {
                         return each.has_g() || each.has_sparse_tensor() ||
                                each.t().has_left_at() || each.t().data_location() == 1;
                       });
  return stored;
}

std::vector<Tensor> given_inputs(const Op& op) {
  std::vector<Tensor> tensors;
  for (const Value& input : op.values()) {
    if (input.tensor.defined()) tensors.push_back(input.tensor);
  }
  if (tensors.empty()) tensors.push_back(tensor(false));
  return tensors;
}

// `choices` is one word of a Rule's outputs.
std::pair<Value, Spec> typed_as(const Op& op, std::string choices) {
  const std::size_t mark = std::min(choices.find_first_of("~:"), choices.size());
  const int rank = choices[mark] == ':'   ? choices.back() - '0'
                   : choices[mark] == '~' ? op[0].rank()
                                          : -1;
  choices.resize(mark);
  std::ranges::replace(choices, '|', ' ');
  const auto of_type = [&](const FileType& type) {
    return std::pair(Value({}, type),
                     Spec{type.dtype, rank < 0 ? Shape::any() : Shape(Dims(rank, unknown))});
  };
  for (const std::string_view choice : words_of(choices)) {
    if (choice == "sequence") {
      Value list;
      list.is_sequence = true;
      list.item_type = op.value(0).is_sequence ? op.value(0).item_type : op[0].dtype();
      list.item_shape = Shape::any();
      return {list, list_spec()};
    }
    if (choice.starts_with('@')) {
      if (op.integer(choice.substr(1), 0) != 0) return of_type(op.type(choice.substr(1)));
    } else if (const int input = choice[0] - '0'; input >= 0 && input <= 9) {
      if (!op.has(input)) continue;
      const Value& like = op.value(input);
      return of_type(like.tensor.dtype() == DType::variant ? file_type(like.item_type)
                                                           : like.type());
    } else {
      return of_type(file_type(std::ranges::find(type_table, choice, &TypeTraits::name)->dtype));
    }
  }
  return of_type(file_type(float32));
}

Values with_tensors(Values values, const Tensors& tensors) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i].tensor = tensors[i];
  return values;
}

}  // namespace

// Of a declared shape only the rank counts, since tools leave the extents of their sample there.
Values Translator::expected_outputs(const Op& op, std::string_view types, Specs& specs) const {
  const std::vector<std::string_view> words = words_of(types);
  Values values;
  for (int i = 0; i < op.outputs(); ++i) {
    auto [value, spec] =
        typed_as(op, std::string(words[std::min<std::size_t>(i, words.size() - 1)]));
    const auto found = declared_.find(op.node().output(i));
    if (found != declared_.end() &&
        (!found->second->has_tensor_type() || found->second->tensor_type().elem_type() != 0) &&
        found->second->ByteSizeLong() != 0) {
      const Shape known = spec.shape;
      std::tie(value, spec) = declared_value(*found->second);
      if (spec.dtype != DType::variant) {
        spec.shape = known.has_rank() || !spec.shape.has_rank()
                         ? known
                         : Shape(Dims(spec.shape.rank(), unknown));
      }
    }
    values.push_back(std::move(value));
    specs.push_back(op.wants(i) ? spec : Spec{boolean, {}});
  }
  if (specs.empty()) fail<BadGraph>("it has no output");
  return values;
}

Values Translator::foreign(const Op& op, const KnownOp* known, std::string reason) const {
  const std::string_view domain = domain_of(op.node());
  ForeignAttributes node{
      fmt::format("{}{}{}", domain, domain.empty() ? "" : ".", op.node().op_type()),
      std::move(reason),
      {},
      stored_node(op)};
  // An attribute may name a type that reel lacks.
  const bool has_types =
      known != nullptr && known->rule->outputs.find('@') == std::string_view::npos;
  const Values values = expected_outputs(op, has_types ? known->rule->outputs : "0", node.outputs);
  const std::vector<Tensor> inputs = given_inputs(op);
  return with_tensors(values,
                      apply_all({foreign_op, InputList(inputs.begin(), inputs.end()), node}));
}

Values Translator::late(const Op& op, const KnownOp& known) const {
  const std::shared_ptr<const StoredNode> stored = stored_node(op);
  LateOp node{{}, {}, stored};
  const Values values = expected_outputs(op, known.rule->outputs, node.outputs);
  Values kinds = op.values();
  for (Value& input : kinds) {
    if (input.tensor.defined()) input.tensor = tensor(false);
    input.items = nullptr;
  }
  node.compute = [model = import_.model, stored, kinds, known](Inputs in) {
    Values inputs = kinds;
    std::size_t next = 0;
    for (Value& input : inputs) {
      if (input.tensor.defined()) input.tensor = in[next++];
    }
    const InNameOf errors(known.type);
    const Op now(*model, stored->definition, stored->opset, std::move(inputs));
    const Values given = known.rule->translate(now);
    Tensors results;
    for (int i = 0; i < now.outputs(); ++i) {
      if (now.wants(i) && (i >= std::ssize(given) || !given[i].tensor.defined())) {
        fail("it has no output {}", i);
      }
      results.push_back(now.wants(i) ? given[i].tensor : tensor(false));
    }
    return results;
  };
  const InNameOf errors(known.type);
  return with_tensors(values, apply_late(std::move(node), given_inputs(op), false));
}

}  // namespace reel::detail::onnx
