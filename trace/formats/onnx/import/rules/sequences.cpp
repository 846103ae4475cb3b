// Sequences and optionals, as lists.
#include "core/list.hpp"
#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {
namespace {

// A longer sequence is only a list, so that no node costs by its length.
constexpr std::int64_t most_recorded_items = 256;

const Value& sequence_at(const Op& op, int i) {
  if (!op.value(i).is_sequence || op.value(i).is_optional)
    fail<BadGraph>("input {} must be a sequence", i);
  return op.value(i);
}

Spec item_spec(const Value& sequence) {
  return {sequence.item_type, sequence.item_shape.value_or(Shape::any())};
}

void admit(Value& sequence, const Tensor& item) {
  if (item.dtype() != sequence.item_type) {
    fail("a sequence of {} cannot hold {}", sequence.item_type, describe(item));
  }
  sequence.item_shape = common_shape(sequence.item_shape.value_or(item.shape()), item.shape());
}

std::vector<Tensor> items_of(const Value& sequence) {
  if (sequence.items) return *sequence.items;
  if (!sequence.tensor.has_value()) fail<NotKnownYet>("the sequence's length is not known");
  std::vector<Tensor> items;
  for (std::int64_t i = 0; i < List::in(sequence.tensor).size(); ++i) {
    items.push_back(list_item(sequence.tensor, tensor(i), item_spec(sequence)));
  }
  return items;
}

// Input `i` as a position among `count` items, which may be up to `past` beyond the last.
std::int64_t position_at(const Op& op, int i, std::int64_t count, int past) {
  const std::int64_t given = op.has(i) ? op.constant(i).item<std::int64_t>() : count - 1 + past;
  if (given < -count || given >= count + past)
    fail("position {} is not among {} items", given, count);
  return given < 0 ? given + count : given;
}

Values with_item(const Op& op) {
  Value sequence = sequence_at(op, 0);
  // Appending must not make the list anew.
  if (!op.has(2)) {
    admit(sequence, op[1]);
    sequence.tensor = list_with(op[0], length_of(sequence), op[1], {Growth::grows});
    if (!sequence.items || std::ssize(*sequence.items) == most_recorded_items) {
      sequence.items = nullptr;
      return sequence;
    }
    auto longer = std::make_shared<std::vector<Tensor>>(*sequence.items);
    longer->push_back(op[1]);
    sequence.items = std::move(longer);
    return sequence;
  }
  std::vector<Tensor> items = items_of(sequence);
  items.insert(items.begin() + position_at(op, 2, std::ssize(items), 1), op[1]);
  return sequence_of(items, sequence.item_type);
}

Values without_item(const Op& op) {
  std::vector<Tensor> items = items_of(sequence_at(op, 0));
  items.erase(items.begin() + position_at(op, 1, std::ssize(items), 0));
  return sequence_of(items, op.value(0).item_type);
}

Values item_at(const Op& op) {
  const Value& sequence = sequence_at(op, 0);
  if (sequence.items && op[1].has_value()) {
    return (*sequence.items)[position_at(op, 1, std::ssize(*sequence.items), 0)];
  }
  return item_of(sequence,
                 in_range(as_scalar(op[1]), length_of(sequence), Negatives::from_the_end));
}

Values joined_items(const Op& op) {
  const Value& sequence = sequence_at(op, 0);
  const bool stacks = op.flag("new_axis");
  if (stacks && !sequence.items && item_spec(sequence).shape.has_rank()) {
    return moved_axis(stacked(sequence), 0, op.axis());
  }
  return stacks ? stack(items_of(sequence), op.axis()) : concat(items_of(sequence), op.axis());
}

Values cut_into_items(const Op& op) {
  const Tensor x = op[0];
  const int axis = op.axis(0);
  if (op.has(1) && known_rank(op[1]) == 1) {
    record_at_most(most_recorded_items, known_extent(op[1], 0), "parts");
    return sequence_of(
        op[1].size() == 0 ? std::vector<Tensor>() : split_sizes(x, op.folded(1), axis), x.dtype());
  }
  const std::int64_t each = op.has(1) ? op.constant(1).item<std::int64_t>() : 1;
  if (each < 1) fail("cannot cut into parts of {}", each);
  // The specification heeds it only with no size, but PyTorch gives one for `unbind`.
  const bool drops_axis = !op.flag("keepdims", true) && each == 1;
  const std::int64_t whole = x.shape()[axis];
  if (each == 1 && (whole == unknown || whole > most_recorded_items)) {
    const Tensor rows = moved_axis(x, axis, 0);
    return sequence_of_rows(drops_axis ? rows
                                       : expand_dims(rows, checked_axis(axis, x.rank()) + 1));
  }
  if (known_extent(x, axis) == 0) return sequence_of({}, x.dtype());
  if (drops_axis) return sequence_of(unstack(x, axis), x.dtype());
  record_at_most(most_recorded_items, whole / each, "parts");
  Dims sizes(whole / each, each);
  if (whole % each != 0) sizes.push_back(whole % each);
  return sequence_of(split_sizes(x, integers(sizes), axis), x.dtype());
}

Values optional_for(const Op& op) {
  if (op.has(0)) return optional_of(op.value(0));
  auto [value, spec] = declared_value(op.attribute("type", AttributeProto::TYPE_PROTO).tp());
  if (!value.is_sequence) value.item_type = spec.dtype;
  value.item_shape.reset();
  value.is_optional = true;
  value.tensor = List().as_tensor();
  return value;
}

constexpr Rule sequence_table[] = {
    {"SequenceEmpty",
     [](const Op& op) { return sequence_of({}, op.type("dtype", float32).dtype); }},
    {"SequenceConstruct", [](const Op& op) { return sequence_of(op.all(), op[0].dtype()); },
     "sequence"},
    {"SequenceInsert", with_item, "sequence"},
    {"SequenceErase", without_item, "sequence"},
    {"SequenceAt", item_at},
    {"SequenceLength", [](const Op& op) { return length_of(sequence_at(op, 0)); }, "int64"},
    {"ConcatFromSequence", joined_items},
    {"SplitToSequence", cut_into_items, "sequence"},
    {"Optional", optional_for},
    {"OptionalGetElement", [](const Op& op) { return held_by(op.value(0)); }},
    {"OptionalHasElement",
     [](const Op& op) {
       return op.has(0) && op.value(0).is_optional ? list_length(op[0]) > 0 : tensor(op.has(0));
     },
     "bool"},
};

}  // namespace

Value sequence_of(const std::vector<Tensor>& items, DType dtype) {
  Value sequence = List().as_tensor();
  sequence.is_sequence = true;
  sequence.item_type = dtype;
  for (std::int64_t i = 0; i < std::ssize(items); ++i) {
    admit(sequence, items[i]);
    sequence.tensor = list_with(sequence.tensor, tensor(i), items[i], {Growth::grows});
  }
  sequence.items = std::make_shared<std::vector<Tensor>>(items);
  return sequence;
}

Value sequence_of_rows(const Tensor& x) {
  Value sequence = list_of_rows(x);
  sequence.is_sequence = true;
  sequence.item_type = x.dtype();
  sequence.item_shape = without_first(x.shape());
  return sequence;
}

Tensor length_of(const Value& sequence) {
  return sequence.items ? tensor(std::ssize(*sequence.items))
                        : cast(list_length(sequence.tensor), int64);
}

Tensor item_of(const Value& sequence, const Tensor& position) {
  return list_item(sequence.tensor, position, item_spec(sequence));
}

Tensor stacked(const Value& sequence) {
  return stack_list(sequence.tensor,
                    {sequence.item_type, with_first(unknown, item_spec(sequence).shape)});
}

Value optional_of(const Value& held) {
  Value optional = held.is_sequence ? held : sequence_of({held.tensor}, held.tensor.dtype());
  if (held.is_sequence) {
    optional.tensor = list_with(List().as_tensor(), tensor(0), held.tensor, {Growth::grows});
  }
  optional.is_optional = true;
  optional.is_sequence = held.is_sequence;
  optional.items = nullptr;
  return optional;
}

Value held_by(const Value& optional) {
  if (!optional.is_optional) return optional;
  if (!optional.is_sequence) return item_of(optional, tensor(0));
  Value sequence = optional;
  sequence.is_optional = false;
  sequence.tensor = list_item(optional.tensor, tensor(0), list_spec());
  return sequence;
}

std::span<const Rule> sequence_rules() { return sequence_table; }

}  // namespace reel::detail::onnx
