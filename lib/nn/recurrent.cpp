// Running cells along sequences.
#include <reel/assertions.hpp>
#include <reel/control_flow.hpp>
#include <reel/recurrent.hpp>
#include <reel/tensor_array.hpp>

#include "nn/channels.hpp"

namespace reel::nn {

using namespace detail;

namespace {

// [time, batch, 1], true within each row's length.
Tensor within_lengths(const Tensor& inputs, const Tensor& lengths) {
  require(lengths, Accepts::integers);
  const Tensor each = cast(with_shape(lengths, extents_of(inputs, 0, 1), "the lengths"), int64);
  const Tensor time = extent_of(inputs, 1);
  const ControlDependencies after({assert_that(
      (each >= 0) & (each <= time), "the lengths must be from 0 to the number of steps")});
  return expand_dims(expand_dims(arange(time), 1) < identity(each), 2);
}

}  // namespace

CellResult dynamic_rnn(Cell& cell, const Tensor& inputs, const RNNOptions& options) {
  channels_of(inputs, "dynamic_rnn");
  require_shape(inputs, {unknown, unknown, unknown}, "dynamic_rnn: the inputs");
  const VariableScope scope(options.name);
  const Tensor active =
      options.lengths.defined() ? within_lengths(inputs, options.lengths) : Tensor();
  const auto unless_past = [&](const Tensor& mask, const Tensor& value, Operand otherwise) {
    return active.defined() ? where(mask, value, otherwise) : value;
  };
  const Tensor by_time = unless_past(active, transpose(inputs, {1, 0, 2}), 0);
  const Tensor time = extent_of(inputs, 1);

  using Carried = std::pair<TensorArray, CellState>;
  const Carried first{TensorArray(inputs.dtype(), time,
                                  {.item_shape = {lasting_shape(inputs)[0], cell.output_size()}}),
                      options.initial_state.empty()
                          ? cell.zero_state(extent_of(inputs, 0), inputs.dtype())
                          : options.initial_state};
  const auto step = [&](const Carried& carried, const std::vector<Tensor>& row) {
    CellResult next = cell(row[1], carried.second);
    for (std::size_t i = 0; i < next.state.size(); ++i) {
      next.state[i] = unless_past(row.back(), next.state[i], carried.second.at(i));
    }
    return Carried{carried.first.write(row[0], next.output), next.state};
  };
  std::vector rows{arange(time), by_time};
  if (active.defined()) rows.push_back(active);
  const auto [outputs, state] = foldl(step, rows, first);
  const Tensor stacked =
      reshape(outputs.stack(), joined({time, extent_of(inputs, 0), cell.output_size()}));
  return {transpose(unless_past(active, stacked, 0), {1, 0, 2}), state};
}

BidirectionalResult bidirectional_rnn(Cell& forward, Cell& backward, const Tensor& inputs,
                                      const BidirectionalOptions& options) {
  const VariableScope scope(options.name);
  const auto reversed = [&](const Tensor& x) {
    return options.lengths.defined() ? reverse_sequence(x, options.lengths) : flip(x, 1);
  };
  const CellResult there =
      dynamic_rnn(forward, inputs, {options.lengths, options.forward_state, "fw"});
  const CellResult back =
      dynamic_rnn(backward, reversed(inputs), {options.lengths, options.backward_state, "bw"});
  return {concat({there.output, reversed(back.output)}, 2), there.state, back.state};
}

}  // namespace reel::nn
