#include "trace/graph/gradient_override.hpp"

#include <algorithm>

#include "core/apply.hpp"
#include "core/element.hpp"
#include "core/list.hpp"
#include "ops/state.hpp"
#include "state/variable.hpp"
#include "trace/graph/copying.hpp"

namespace reel::detail {
namespace {

// It turns the tensors of other graphs, and reads of variables, into arguments.
class RuleRecorder final : public GraphState {
 public:
  RuleRecorder() : GraphState(false, std::make_shared<Registry>(Registry::Owner::store)) {}

  bool borrows(const Tensor& tensor) const override {
    return body(tensor).recorded() && !owns(body(tensor).node);
  }
  bool made(const Tensor& tensor) const override {
    return borrows(tensor) || GraphState::made(tensor);
  }

  Tensor capture(const Tensor& tensor) override {
    if (!borrows(tensor)) return GraphState::capture(tensor);
    const auto known = std::ranges::find(captures, body(tensor).id,
                                         [](const auto& each) { return body(each.outer).id; });
    if (known != captures.end()) return known->argument;
    captures.push_back({tensor, argument_like(tensor)});
    return captures.back().argument;
  }

  NodeRef record(const Call& call, std::span<const Tensor> outputs) override {
    if (&call.primitive == &read_variable_op && variable_of(call.inputs[0]).defined()) {
      record_source(placeholder_op, outputs[0]);
      captures.push_back({call.inputs[0], outputs[0]});
      return body(outputs[0]).node;
    }
    for (const Input& input : call.inputs) {
      if (body(*input.tensor).slot) fail<Unimplemented>("the rule has state");
    }
    return GraphState::record(call, outputs);
  }

  Tensor argument_like(const Tensor& like) {
    Tensor argument = symbol({like.dtype(), like.shape()});
    record_source(placeholder_op, argument);
    return argument;
  }

  std::vector<RecordedRule::Capture> captures;
};

// Records `rule` again for `b`, with the copies of its captures where there are any.
void replay_rule(const RecordedRule& rule, const CopiedTensors& copies, Backward& b) {
  const Transcriber::Rules rules{.stand_in = same_state, .keeps_devices = false};
  Transcriber transcriber(*rule.graph, rules);
  for (std::size_t i = 0; i < rule.inputs.size(); ++i) {
    transcriber.swap(endpoint_of(rule.inputs[i]), i < b.outputs.size() ? b.out(i) : b.in(i));
  }
  transcriber.swap(endpoint_of(rule.upstream[0]), b.grad());
  for (const auto& [outer, argument] : rule.captures) {
    const auto copy = copies.find(body(outer).id);
    const Tensor& given = copy != copies.end() && copy->second.defined() ? copy->second : outer;
    transcriber.swap(endpoint_of(argument),
                     body(given).slot ? apply(read_variable_op, {given}) : given);
  }
  transcriber.run(rule.roots());
  for (std::size_t i = 0; i < rule.gradients.size(); ++i) {
    if (rule.gradients[i].defined()) {
      b.results[i] = transcriber.required(endpoint_of(rule.gradients[i]));
    }
  }
}

}  // namespace

REEL_PRIMITIVE(gradient_override_op){
    .name = "CustomGradient",
    .function = "",
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          for (std::size_t i = 0; i < attributes.as<OverrideAttributes>().results; ++i) {
            out.push_back({in[i].dtype(), in[i].shape()});
          }
        },
    .gradient = [](Backward& b) { (*b.attributes.as<OverrideAttributes>().rule)(b); },
    .run =
        [](Inputs in, Attributes attributes) {
          Tensors outputs;
          for (std::size_t i = 0; i < attributes.as<OverrideAttributes>().results; ++i) {
            outputs.push_back(retained(in[i]));
          }
          return outputs;
        },
};

Tensors with_gradient(const Tensors& inputs, std::size_t results, BackwardRule rule) {
  return apply_all({gradient_override_op, InputList(inputs.begin(), inputs.end()),
                    OverrideAttributes{results, std::make_shared<BackwardRule>(std::move(rule))}});
}

BackwardRule refused_gradient(std::string reason) {
  return [reason = std::move(reason)](Backward&) { fail<Unimplemented>("gradient: {}", reason); };
}

std::vector<Endpoint> RecordedRule::roots() const {
  std::vector<Endpoint> found = graph->effects();
  for (const Tensor& gradient : gradients) {
    if (gradient.defined()) found.push_back(endpoint_of(gradient));
  }
  return found;
}

std::optional<RecordedRule> record_rule(const Primitive& primitive, Attributes attributes,
                                        std::span<const Tensor> inputs, std::size_t results) try {
  const auto recorder = std::make_shared<RuleRecorder>();
  const Unobserved unobserved;
  // What the rule makes by the way, such as a generator, joins no graph of the caller's.
  const Scope apart = open_scope(
      {.registry = std::make_shared<Registry>(Registry::Owner::store), .recorder = recorder.get()});
  RecordedRule rule{recorder, {}, {}, {}, {}};
  SmallVector<bool, 8> wanted;
  for (const Tensor& input : inputs) {
    rule.inputs.push_back(recorder->argument_like(input));
    wanted.push_back(has_gradients(input.dtype()));
  }
  for (std::size_t i = 0; i < results; ++i) {
    rule.upstream.push_back(recorder->argument_like(inputs[i]));
  }
  const std::span<const Tensor> arguments = rule.inputs;
  Backward b{arguments, arguments.first(results), attributes, rule.upstream,
             wanted,    Tensors(inputs.size())};
  primitive.gradient(b);
  for (const Tensor& gradient : b.results) {
    rule.gradients.push_back(gradient.defined() ? recorder->capture(gradient) : gradient);
  }
  rule.captures = recorder->captures;
  return rule;
} catch (const Cancelled&) {
  throw;
} catch (const ResourceExhausted&) {
  throw;
} catch (const Error&) {
  return std::nullopt;
}

bool may_capture(const Node& node) {
  const auto* own = node.attributes.get_if<OverrideAttributes>();
  return own != nullptr ? own->may_capture : node.primitive == &custom_gradient_op;
}

OverrideAttributes copied_rule(const Node& node, std::shared_ptr<const CopiedTensors> copies) {
  const auto follow = [primitive = node.primitive, attributes = node.attributes,
                       copies = std::move(copies)](Backward& b) {
    const auto is_copied = [&](const RecordedRule::Capture& capture) {
      return copies->contains(body(capture.outer).id);
    };
    const std::optional<RecordedRule> rule = record_rule(*primitive, attributes, b.inputs, 1);
    if (rule && std::ranges::any_of(rule->captures, is_copied))
      return replay_rule(*rule, *copies, b);
    b.attributes = attributes;
    primitive->gradient(b);
  };
  return {1, std::make_shared<BackwardRule>(follow), true};
}

}  // namespace reel::detail
