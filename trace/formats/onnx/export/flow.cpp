// Branches and loops. ONNX's subgraphs see the tensors around them, so a capture needs no argument.
#include "core/list.hpp"
#include "trace/formats/onnx/export/lists.hpp"
#include "trace/formats/onnx/export/walk.hpp"

namespace reel::detail::onnx::exporting {
namespace {

void add_result(const Tensor& x, const Shape& shape = Shape::any()) {
  builder().add_output(builder().reserve(builder().origin + "/result"), x, shape);
}

// `made`, which is a list like `model` if that is one.
Tensor like(const Tensor& made, const Tensor& model) {
  return model.dtype() == DType::variant ? list_in(made, builder().written(model).nest) : made;
}

class FlowWriter {
 public:
  FlowWriter(const Walk& outer, const Node& node, const Needs::OfFlow& needs)
      : outer_(outer), node_(node), flow_(*flow_in(node.attributes)), needs_(needs) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (needs.outputs[i]) (is_stacked(i) ? stacked_ : wanted_).push_back(i);
    }
  }

  Tensors branches() const {
    const Tensor condition = outer_[node_.inputs[0]];
    if (condition.has_value()) return in_places(branch(condition.item<bool>() ? 0 : 1));
    return in_places(emit_branches(condition, [&](bool holds) { return branch(holds ? 0 : 1); }));
  }

  Tensors loop() const {
    const Tensor limit = cast(outer_[node_.inputs[0]], int64);
    Tensors initial;
    LoopOptions options;
    for (const std::size_t i : wanted_) {
      initial.push_back(i < taken()    ? outer_[node_.inputs[i + 1]]
                        : i == taken() ? tensor(0, int64)
                                       : no_items(i));
      options.shapes.push_back(i < taken() ? flow_.results[i].shape : initial.back().shape());
    }
    if (flow_.stops_early) options.starts = initial[0];
    Tensors made = emit_loop(
        limit, initial,
        [&](const Tensor& pass, const Tensors& carried) {
          return pass_of(pass, flow_.reverse ? limit - 1 - pass : pass, carried);
        },
        options);
    Tensors all = in_places(made);
    for (std::size_t k = 0; k < stacked_.size(); ++k) {
      const Tensor& rows = made[wanted_.size() + k];
      all[stacked_[k]] = list_with_rows(flow_.reverse ? flip(rows, 0) : rows);
    }
    return all;
  }

 private:
  // The output that tells which branch was taken, or how many passes were made.
  std::size_t taken() const { return flow_.results.size(); }

  // Whether it is a list that a loop can stack as it goes, which is far quicker than a sequence.
  bool is_stacked(std::size_t output) const {
    if (!flow_.is_loop || output <= taken()) return false;
    const Tensor& item = flow_.blocks[0].collected[output - flow_.blocks[0].first_list];
    return item.dtype() != DType::variant &&
           (lasting_shape(item).is_known() || outer_.is_stacked(node_.outputs[output]));
  }

  Tensor no_items(std::size_t output) const {
    return empty_list(outer_.around().lists.nest_of(node_.outputs[output]));
  }

  Walk walk_through(const Flow::Block& block, const Tensor& position,
                    const Tensors& carried) const {
    Walk inside(graph_of(block), outer_.around());
    const Tensor* next = carried.begin();
    for (std::size_t i = 1; i < node_.inputs.size(); ++i) {
      const Tensor& argument = block.arguments[i];
      if (!needs_.inputs[i] || !argument.defined()) continue;
      const Tensor given = flow_.is_carried(i) ? *next++ : outer_[node_.inputs[i]];
      inside.give(endpoint_of(argument),
                  flow_.by_element[i] ? item_of(given, position, lasting_shape(argument)) : given);
    }
    inside.run(roots_of(block, needs_.outputs));
    return inside;
  }

  Tensors branch(std::size_t k) const {
    const Flow::Block& block = flow_.blocks[k];
    const Walk inside = walk_through(block, tensor(0, int64), {});
    Tensors results;
    for (const std::size_t i : wanted_) {
      const bool is_own = i >= block.first_list && i < block.first_list + block.collected.size();
      results.push_back(
          i < taken()    ? inside[block.results[i]]
          : i == taken() ? tensor(k, int64)
          : is_own       ? with_inserted(no_items(i), inside[block.collected[i - block.first_list]])
                         : no_items(i));
    }
    return results;
  }

  Pass pass_of(const Tensor& pass, const Tensor& position, const Tensors& carried) const {
    const Flow::Block& block = flow_.blocks[0];
    const Walk inside = walk_through(block, position, carried);
    const auto item_for = [&](std::size_t i) {
      return inside[block.collected[i - block.first_list]];
    };
    Pass next;
    for (const std::size_t i : wanted_) {
      const Tensor& before = carried[next.carried.size()];
      next.carried.push_back(i < taken()    ? inside[block.results[i]]
                             : i == taken() ? pass + 1
                                            : with_inserted(before, item_for(i),
                                                            flow_.reverse ? tensor(0) : Tensor()));
    }
    for (const std::size_t i : stacked_) next.rows.push_back(item_for(i));
    if (flow_.stops_early) next.goes_on = next.carried[0];
    return next;
  }

  Tensors in_places(const Tensors& made) const {
    Tensors all(node_.outputs.size());
    for (std::size_t k = 0; k < wanted_.size(); ++k) all[wanted_[k]] = made[k];
    return all;
  }

  const Walk& outer_;
  const Node& node_;
  const Flow& flow_;
  const Needs::OfFlow& needs_;
  std::vector<std::size_t> wanted_;  // the outputs that are needed, but for the next
  std::vector<std::size_t> stacked_;
};

}  // namespace

Tensors emit_branches(const Tensor& condition, FunctionRef<Tensors(bool)> branch) {
  Tensors yes;
  Tensors no;
  const auto graph_for = [&](bool holds, Tensors& results) {
    return builder().subgraph([&] {
      for (const Tensor& result : results = branch(holds)) add_result(result);
    });
  };
  Settings graphs{{"then_branch", graph_for(true, yes)}, {"else_branch", graph_for(false, no)}};
  Specs specs;
  for (std::size_t k = 0; k < yes.size(); ++k) {
    specs.push_back({yes[k].dtype(), common_shape(yes[k].shape(), no[k].shape())});
  }
  Tensors made = specs.empty() ? Tensors() : emit_all("If", {condition}, specs, std::move(graphs));
  for (std::size_t k = 0; k < made.size(); ++k) made[k] = like(made[k], yes[k]);
  return made;
}

Tensors emit_loop(const Tensor& count, const Tensors& initial,
                  FunctionRef<Pass(const Tensor&, const Tensors&)> body,
                  const LoopOptions& options) {
  Builder& b = builder();
  Specs specs;
  for (std::size_t i = 0; i < initial.size(); ++i) {
    specs.push_back(
        {initial[i].dtype(), options.shapes.empty() ? initial[i].shape() : options.shapes[i]});
  }
  GraphProto graph = b.subgraph([&] {
    const auto argument = [&](const Spec& spec, const Nest& nest = {}) {
      return b.add_input(b.reserve(b.origin + "/argument"), spec, nest);
    };
    const Tensor pass = argument({int64, {}});
    const Tensor goes_on = argument({boolean, {}});
    Tensors carried;
    for (std::size_t i = 0; i < initial.size(); ++i)
      carried.push_back(argument(specs[i], b.written(initial[i]).nest));
    const Pass next = body(pass, carried);
    add_result(next.goes_on.defined() ? next.goes_on : goes_on, {});
    for (const Tensor& value : next.carried) add_result(value);
    for (const Tensor& row : next.rows) {
      // With no pass, the declared shape is all that tells that of the result.
      add_result(row, row.shape());
      specs.push_back({row.dtype(), with_first(unknown, row.shape())});
    }
  });
  if (specs.empty()) return {};
  Tensors inputs{count, options.starts.defined() ? options.starts : tensor(true)};
  for (const Tensor& value : initial) inputs.push_back(value);
  Tensors made = emit_all("Loop", inputs, specs, {{"body", std::move(graph)}});
  for (std::size_t i = 0; i < initial.size(); ++i) made[i] = like(made[i], initial[i]);
  return made;
}

Tensors write_flow(const Walk& outer, const Node& node, const Needs::OfFlow& needs) {
  const FlowWriter writer(outer, node, needs);
  return flow_in(node.attributes)->is_loop ? writer.loop() : writer.branches();
}

}  // namespace reel::detail::onnx::exporting
