#include "trace/graph/late.hpp"

#include "autodiff/history.hpp"
#include "core/apply.hpp"
#include "core/list.hpp"
#include "ops/all.hpp"
#include "ops/lists.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel::detail {
namespace {

// A plan knows more than the file did, so a trial recording may now tell the shapes.
void infer_late(Inputs in, Attributes attributes, Specs& out) {
  const LateOp& op = *attributes.as<LateAttributes>().op;
  out = op.outputs;
  const auto has_value = [](const Input& input) { return input.tensor->has_value(); };
  if (listeners.recorder != nullptr || std::ranges::all_of(in, has_value)) return;
  if (const std::optional<Trial> trial = try_late(op, in)) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i].shape = trial->results[i].shape();
  }
}

Tensors run_late(Inputs in, Attributes attributes) {
  const LateOp& op = *attributes.as<LateAttributes>().op;
  const Unobserved unobserved;
  Tensors results = op.compute(in);
  if (results.size() < op.outputs.size()) {
    fail("it has {} outputs, not {}", results.size(), op.outputs.size());
  }
  results.resize(op.outputs.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].dtype() != op.outputs[i].dtype) {
      fail("it gives {}, but its attributes say {}", describe(results[i]), op.outputs[i].dtype);
    }
    results[i] = retained(results[i]);
  }
  return results;
}

// Another late op, which takes the inputs and then the gradients that arrive.
void late_gradient(Backward& b) {
  std::vector<Tensor> inputs(b.inputs.begin(), b.inputs.end());
  SmallVector<bool, 8> arrives;
  for (const Tensor& upstream : b.upstream) {
    if (arrives.emplace_back(upstream.defined())) inputs.push_back(upstream);
  }
  LateOp gradient;
  for (std::size_t i = 0; i < b.inputs.size(); ++i) {
    if (b.wanted[i]) gradient.outputs.push_back({b.in(i).dtype(), b.in(i).shape()});
  }
  gradient.compute = [forward = b.attributes.as<LateAttributes>().op, arrives,
                      wanted = b.wanted](Inputs in) {
    Tensors given;
    for (std::size_t i = 0; i < wanted.size(); ++i) given.push_back(in[i]);
    Backward inner{given, {}, {}, {}, wanted, Tensors(wanted.size())};
    std::size_t next = wanted.size();
    for (const bool present : arrives) inner.upstream.push_back(present ? in[next++] : Tensor());
    History::differentiate(inner, [&](Inputs arguments) {
      Tensors outputs = forward->compute(arguments);
      outputs.resize(arrives.size());
      return outputs;
    });
    Tensors results;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i]) {
        results.push_back(inner.results[i].defined() ? inner.results[i] : zero_gradient_for(in[i]));
      }
    }
    return results;
  };
  const Tensors results = apply_late(std::move(gradient), inputs, false);
  const Tensor* next = results.begin();
  for (std::size_t i = 0; i < b.inputs.size(); ++i) b.give(i, [&] { return *next++; });
}

REEL_PRIMITIVE(late_op){.name = "Imported",
                        .function = "",
                        .infer = infer_late,
                        .gradient = late_gradient,
                        .run = run_late,
                        .deferred = true};

REEL_PRIMITIVE(late_update_op){
    .name = "ImportedUpdate",
    .function = "",
    .infer = [](Inputs, Attributes attributes,
                Specs& out) { out = attributes.as<LateAttributes>().op->outputs; },
    .run = run_late,
    .effect = Effect::writes,
};

}  // namespace

std::optional<Trial> try_late(const LateOp& op, Inputs inputs) try {
  const Unobserved unobserved;
  Trial trial{std::static_pointer_cast<GraphState>(make_recorder())};
  const RecordingTo recording(trial.graph.get());
  for (const Input& input : inputs) {
    const Tensor& given = *input.tensor;
    const Tensor& stand_in = trial.stand_ins.emplace_back(
        given.has_value() ? alias(given) : symbol({given.dtype(), given.shape()}));
    if (!given.has_value()) trial.graph->record({placeholder_op, InputList()}, {&stand_in, 1});
  }
  const Tensors results = op.compute(InputList(trial.stand_ins.begin(), trial.stand_ins.end()));
  for (const Spec& spec : op.outputs) {
    const std::size_t i = trial.results.size();
    if (i == results.size() || results[i].dtype() != spec.dtype) return std::nullopt;
    trial.results.push_back(trial.graph->capture(results[i]));
  }
  return trial;
} catch (const Cancelled&) {
  throw;
} catch (const Error&) {
  return std::nullopt;  // the run will meet a real error
}

Tensors apply_late(LateOp op, const std::vector<Tensor>& inputs, bool updates) {
  return apply_all({updates ? late_update_op : late_op, InputList(inputs.begin(), inputs.end()),
                    LateAttributes{std::make_shared<LateOp>(std::move(op))}});
}

}  // namespace reel::detail
