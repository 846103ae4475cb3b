#include "data/host_op.hpp"

#include "core/apply.hpp"
#include "core/list.hpp"
#include "ops/all.hpp"
#include "state/context.hpp"
#include "state/variable.hpp"

namespace reel::detail {
namespace {

struct HostAction {
  std::vector<Spec> outputs;
  std::function<data::Element(Slot&, const data::Element&)> run;
};

struct HostAttributes {
  std::shared_ptr<const HostAction> action;
  bool operator==(const HostAttributes&) const = default;
};

Tensors run_on_host(Inputs in, Attributes attributes) {
  const Unobserved unobserved;
  const HostAction& action = *attributes.as<HostAttributes>().action;
  data::Element given;
  for (std::size_t i = 1; i < in.size(); ++i) given.push_back(retained(in[i]));
  const data::Element made = action.run(*body(in[0]).slot, given);
  if (made.size() != action.outputs.size()) {
    fail("an element has {} parts, not {}", made.size(), action.outputs.size());
  }
  Tensors results;
  for (std::size_t i = 0; i < made.size(); ++i) {
    const auto& [dtype, shape] = action.outputs[i];
    if (made[i].dtype() != dtype || !made[i].shape().compatible_with(shape)) {
      fail("part {} of an element is {}, not {}", i, describe(made[i]), describe(dtype, shape));
    }
    results.push_back(alias(made[i]));
  }
  return results;
}

// (handle, inputs...) -> what the action gives
REEL_PRIMITIVE(host_input_op){
    .name = "HostInput",
    .function = "",
    .infer =
        [](Inputs, Attributes attributes, Specs& out) {
          for (const Spec& spec : attributes.as<HostAttributes>().action->outputs) {
            out.push_back(spec);
          }
        },
    .run = run_on_host,
    .effect = Effect::writes,
};

}  // namespace

Variable make_resource(const std::string& name, const std::function<Tensor()>& first, bool saved,
                       const Initializer& initializer) {
  const Tensor value = first();
  Variable made = make_variable(
      {.name = current_context().name_scope + name,
       .spec = {value.dtype(), value.shape()},
       .initializer = initializer ? initializer : init::constant(value),
       .trainable = false,
       .collections = saved ? std::nullopt : std::optional(std::vector<std::string>())});
  finish_making(made, [&] {
    VariableSlot& slot = state_of(made);
    const std::lock_guard lock(slot.mutex);
    slot.fresh_value = first;
  });
  return made;
}

data::Element apply_on_host(const char* function, const Variable& resource,
                            const data::Element& inputs, std::vector<Spec> outputs,
                            std::function<data::Element(Slot&, const data::Element&)> action) {
  return composed(function, [&] {
    const HiddenFromTapes hidden;
    InputList all{handle_of(resource)};
    for (const Tensor& input : inputs) all.emplace_back(input);
    const Tensors results = apply_all({host_input_op, all,
                                       HostAttributes{std::make_shared<HostAction>(
                                           HostAction{std::move(outputs), std::move(action)})}});
    return data::Element(results.begin(), results.end());
  });
}

data::Element stacked(const std::vector<data::Element>& elements) {
  data::Element batch(elements[0].size());
  data::Element rows(elements.size());
  for (std::size_t part = 0; part < batch.size(); ++part) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (elements[i].size() != batch.size()) {
        fail("elements of {} and of {} parts cannot be batched", batch.size(), elements[i].size());
      }
      rows[i] = elements[i][part];
    }
    batch[part] = stack(rows);
  }
  return batch;
}

std::int64_t common_rows(const data::Element& parts) {
  if (parts.empty()) fail("needs at least one tensor");
  Shape rows{unknown};
  for (const Tensor& part : parts) {
    const Shape own{part.rank() > 0 ? part.shape()[0] : unknown};
    if (part.rank() == 0 || !own.compatible_with(rows)) {
      fail("{} and {} do not have the same number of rows", describe(parts[0]), describe(part));
    }
    rows = merged(rows, own);
  }
  return rows[0];
}

data::Element row_of(const data::Element& parts, std::int64_t row) {
  data::Element element(parts.size());
  for (std::size_t i = 0; i < parts.size(); ++i) element[i] = parts[i](row);
  return element;
}

}  // namespace reel::detail
