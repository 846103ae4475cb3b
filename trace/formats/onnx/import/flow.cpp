// The ops that own subgraphs.
#include "core/list.hpp"
#include "trace/formats/choices_and_loops.hpp"
#include "trace/formats/onnx/import/rules/shared.hpp"
#include "trace/formats/onnx/import/translator.hpp"

namespace reel::detail::onnx {
namespace {

const GraphProto& subgraph(const Op& op, std::string_view name) {
  return op.attribute(name, AttributeProto::GRAPH).g();
}

detail::Values passed(const Values& values) {
  detail::Values plain;
  for (const Value& value : values) {
    if (!value.tensor.defined()) fail<BadGraph>("a value that it carries is left out");
    plain.emplace_back(value.tensor).item_shape = value.item_shape;
  }
  return plain;
}

// `kinds`, as they come out of a branch or into a pass.
Values received(Values kinds, const detail::Values& plain) {
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    kinds[i].tensor = plain[i].tensor;
    kinds[i].item_shape = plain[i].item_shape;
    kinds[i].items = nullptr;
  }
  return kinds;
}

// A node that owns a subgraph cannot wait for the run, so the order is computed there.
Tensor moved_at_any_rank(const Tensor& x, int from, int to) {
  if (x.rank() != unknown) return moved_axis(x, from, to);
  if (from == to) return x;
  const Tensor rank = size_of(shape_of(x));
  const Tensor source = in_range(tensor(from), rank, Negatives::from_the_end);
  const Tensor target = in_range(tensor(to), rank, Negatives::from_the_end);
  const Tensor axes = arange(rank);
  const Tensor others = axes - cast(axes > target, int64);
  return transpose(x, where(axes == target, source, others + cast(others >= source, int64)));
}

// With no items, only the file tells the extents that the body would have given them.
Tensor stacked_as(const Value& sequence, const ValueInfoProto& item) {
  Tensor all = stacked(sequence);
  const Shape declared = with_first(unknown, shape_in(item.type().tensor_type()));
  if (!declared.compatible_with(all.shape()) || merged(declared, all.shape()) == all.shape())
    return all;
  const Tensor extents = Sizes(declared).tensor();
  const Tensor own = concat({shape_of(all), filled_like(extents, 0)})(Slice{0, declared.rank()});
  return assumed(reshape(all, where((own(0) == 0) & (extents >= 0), extents, own)), all.shape());
}

struct Repetition {
  Tensor limit;    // undefined for none
  Tensor goes_on;  // likewise
  Values initial;
  int collected;
  // Gives whether to go on, the next state, and the tensors to collect.
  std::function<Values(const Tensor& pass, const Tensor& goes_on, const Values& state)> body;
};

// The last state, and a sequence for each collected tensor.
Values repeated(const Repetition& loop) {
  if (loop.collected < 0) fail<BadGraph>("its body gives too few outputs");
  const auto carried = std::ssize(loop.initial);
  Values kinds{tensor(0, int64), loop.goes_on.defined() ? loop.goes_on : tensor(true)};
  kinds.insert(kinds.end(), loop.initial.begin(), loop.initial.end());
  kinds.resize(kinds.size() + loop.collected, sequence_of({}, float32));
  std::vector<Spec> items(loop.collected);

  ImportedLoop passes{passed(kinds)};
  passes.condition = [&](const detail::Values& now) {
    return loop.limit.defined() ? now[1].tensor & (now[0].tensor < loop.limit) : now[1].tensor;
  };
  passes.body = [&](const detail::Values& now) {
    const Values given = received(kinds, now);
    const Tensor& pass = given[0].tensor;
    Values next =
        loop.body(pass, given[1].tensor, Values(given.begin() + 2, given.begin() + 2 + carried));
    if (next.size() + 1 != kinds.size()) {
      fail<BadGraph>("its body gives {} outputs, not {}", next.size(), kinds.size() - 1);
    }
    next[0] = loop.goes_on.defined() ? as_scalar(next[0].tensor) : given[1].tensor;
    next.insert(next.begin(), pass + 1);
    for (std::ptrdiff_t i = 2; i < 2 + carried; ++i) {
      if (given[i].is_optional && !next[i].is_optional) next[i] = optional_of(next[i]);
    }
    for (std::size_t i = 2 + carried; i < next.size(); ++i) {
      const Tensor item = next[i].tensor;
      items[i - 2 - carried] = {item.dtype(), item.shape()};
      next[i] = list_with(given[i].tensor, pass, item, {Growth::grows});
    }
    return passed(next);
  };
  Values last = received(kinds, record_passes(std::move(passes)));
  last.erase(last.begin(), last.begin() + 2);
  for (int i = 0; i < loop.collected; ++i) {
    last[carried + i].item_type = items[i].dtype;
    last[carried + i].item_shape = items[i].shape;
  }
  return last;
}

// The same for a number of passes, with a body that gives no verdict.
Values counted(const Tensor& count, const Values& initial, int collected,
               const std::function<Values(const Tensor& pass, const Values& state)>& body) {
  return repeated({count,
                   {},
                   initial,
                   collected,
                   [&](const Tensor& pass, const Tensor& goes_on, const Values& state) {
                     Values next = body(pass, state);
                     next.insert(next.begin(), goes_on);
                     return next;
                   }});
}

}  // namespace

Values Translator::translate_flow(const Op& op) const {
  if (op.is("If")) return translate_if(op);
  if (op.is("Loop")) return translate_loop(op);
  if (op.is("SequenceMap")) return translate_map(op);
  return op.opset() < 9 ? translate_batched_scan(op) : translate_scan(op, op.values());
}

Values Translator::translate_if(const Op& op) const {
  const auto branch = [&](bool side) {
    return inline_graph(subgraph(op, side ? "then_branch" : "else_branch"), {});
  };
  const Tensor condition = op.folded(0);
  if (condition.has_value()) return branch(condition.item<bool>());
  Values kinds;
  const RecordedChoice choice = record_choice(
      as_scalar(condition), [&](bool side) { return passed(kinds = branch(side)); },
      Effects::on_demand);
  return received(kinds, choice.results);
}

Values Translator::translate_loop(const Op& op) const {
  const GraphProto& body = subgraph(op, "body");
  if (op.size() < 2) fail<BadGraph>("it lacks input {}", op.size());
  const int carried = op.size() - 2;
  Values results = repeated({op.has(0) ? as_scalar(op[0]) : Tensor(),
                             op.has(1)   ? as_scalar(op[1])
                             : op.has(0) ? Tensor()
                                         : tensor(true),
                             Values(op.values().begin() + 2, op.values().end()),
                             body.output_size() - 1 - carried,
                             [&](const Tensor& pass, const Tensor& goes_on, Values state) {
                               state.insert(state.begin(), {pass, goes_on});
                               return inline_graph(body, state);
                             }});
  for (int i = 0; i < std::ssize(results); ++i) {
    if (i >= carried) {
      results[i] = stacked_as(results[i], body.output(i + 1));
    } else if (results[i].is_optional && !body.output(i + 1).type().has_optional_type()) {
      results[i] = held_by(results[i]);
    }
  }
  return results;
}

Values Translator::translate_scan(const Op& op, const Values& inputs) const {
  const GraphProto& body = subgraph(op, "body");
  const std::int64_t scanned = op.integer("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(inputs))
    fail<BadGraph>("it cannot scan {} inputs", scanned);
  const int carried = static_cast<int>(std::ssize(inputs) - scanned);
  const auto entry = [&](std::string_view name, int i) {
    const Dims list = op.integers(name, Dims());
    return i < std::ssize(list) ? small_integer(list[i]) : 0;
  };
  std::vector<Tensor> rows;
  for (int i = 0; i < scanned; ++i) {
    rows.push_back(moved_at_any_rank(inputs[carried + i].tensor, entry("scan_input_axes", i), 0));
    if (entry(op.opset() < 9 ? "directions" : "scan_input_directions", i) != 0) {
      rows.back() = flip(rows.back(), 0);
    }
  }
  const Tensor count = extent_of(rows[0], 0);
  std::vector<Value> lists;
  lists.reserve(rows.size());
  for (const Tensor& x : rows) {
    lists.push_back(
        sequence_of_rows(checked(x, extent_of(x, 0) == count, "its inputs differ in length")));
  }
  Values results = counted(count, Values(inputs.begin(), inputs.begin() + carried),
                           body.output_size() - carried, [&](const Tensor& pass, Values state) {
                             for (const Value& list : lists) state.push_back(item_of(list, pass));
                             return inline_graph(body, state);
                           });
  for (int i = 0; carried + i < std::ssize(results); ++i) {
    Tensor all = stacked_as(results[carried + i], body.output(carried + i));
    if (entry("scan_output_directions", i) != 0) all = flip(all, 0);
    results[carried + i] = moved_at_any_rank(all, 0, entry("scan_output_axes", i));
  }
  return results;
}

// In opset 8 every input has a batch axis first, and each item of the batch a length of its own.
Values Translator::translate_batched_scan(const Op& op) const {
  const std::int64_t first_scanned =
      op.size() - std::clamp<std::int64_t>(op.integer("num_scan_inputs"), 0, op.size());
  const auto step = [&](const Tensor& item, const Values& /*state*/) {
    Values inputs;
    for (int i = 1; i < op.size(); ++i) {
      const Tensor x = gather(op[i], item);
      inputs.push_back(op.has(0) && i >= first_scanned ? gather(x, arange(gather(op[0], item)))
                                                       : x);
    }
    Values results = translate_scan(op, inputs);
    for (std::int64_t i = first_scanned - 1; op.has(0) && i < std::ssize(results); ++i) {
      const Tensor& x = results[i].tensor;
      const Tensor lacking = extent_of(op[op.size() - 1], 1) - extent_of(x, 0);
      results[i] = concat({x, zeros(joined({lacking, extents_of(x, 1)}), x.dtype())});
    }
    return results;
  };
  Values results = counted(extent_of(op[1], 0), {}, subgraph(op, "body").output_size(), step);
  std::ranges::transform(results, results.begin(), stacked);
  return results;
}

Values Translator::translate_map(const Op& op) const {
  const GraphProto& body = subgraph(op, "body");
  return counted(
      length_of(op.value(0)), {}, body.output_size(), [&](const Tensor& pass, Values items) {
        for (int i = 0; i < op.size(); ++i) {
          items.push_back(op.value(i).is_sequence ? item_of(op.value(i), pass) : op.value(i));
        }
        return inline_graph(body, items);
      });
}

}  // namespace reel::detail::onnx
