// Attention by cuDNN. A mask becomes a finite bias, so cuDNN never meets a row with nothing in it.
// A query that sees no key then gets zeros, and a log sum of 0, which makes its weights vanish in
// the gradient.
#include <algorithm>

#include "attention.hpp"
#include "dnn_choice.hpp"
#include "dnn_staging.hpp"
#include "gpu.hpp"
#include "kernels.hpp"
#include "status.hpp"

namespace reel::detail::gpu {
namespace {

struct Part {
  dnn::Role role;
  Array array;
  bool is_result = false;
};

// cuDNN reads through strides, if all rows are aligned and have no gaps.
dnn::Placed placed_for_attention(const Part& part) {
  const Array& array = part.array;
  Dims strides = array.strides;
  bool serves =
      part.role != dnn::log_sums && part.role != dnn::bias && strides[3] == 1 && is_aligned(array);
  std::int64_t span = array.shape[3];
  for (int axis = 0; axis < 3; ++axis) {
    if (array.shape[axis] > 1) {
      serves = serves && strides[axis] >= array.shape[3] && strides[axis] % 8 == 0;
      span = std::max(span, array.shape[axis] * strides[axis]);
    }
  }
  // It checks even the strides that are never used.
  for (int axis = 0; axis < 3; ++axis) {
    strides[axis] = array.shape[axis] > 1 ? strides[axis] : axis == 0 ? span : array.shape[3];
  }
  return {array.dtype, array.shape, serves ? strides : dense_strides(array.shape)};
}

// The first part is the query.
dnn::Problem attention_problem(std::span<const Part> parts, Scoring how, dnn::Operation operation,
                               bool repeats_bits) {
  dnn::Problem problem{.operation = operation,
                       .repeats_bits = repeats_bits,
                       .scale = static_cast<float>(how.scale),
                       .causal = how.causal};
  for (const Part& part : parts) {
    problem.arrays[part.role] = placed_for_attention(part);
  }
  // The bias may cover more keys than there are. Those are zeros in a copy.
  const dnn::Placed& bias = problem.arrays[dnn::bias];
  for (const dnn::Role role : {dnn::key, dnn::value, dnn::d_key, dnn::d_value}) {
    dnn::Placed& array = problem.arrays[role];
    if (bias.is_present() && array.is_present() && array.shape[2] != bias.shape[3]) {
      array.shape.set(2, bias.shape[3]);
      array.strides = dense_strides(array.shape);
    }
  }
  return problem;
}

bool solve_attention(const dnn::Problem& problem, std::span<const Part> parts) {
  dnn::Operands operands(problem);
  for (const auto& [role, array, is_result] : parts) {
    is_result ? operands.write(role, array) : operands.read(role, array);
  }
  if (!dnn::solve(problem, operands.addresses(), dnn::Choose::first)) {
    return false;
  }
  operands.deliver();
  return true;
}

// To repeat its bits, the gradient keeps a 16-bit number for each score in its workspace.
bool solve_in_pieces(std::vector<Part> parts, const AttentionCall& call) {
  const std::int64_t most = std::int64_t{Gpu::current().processors} << 20;
  std::vector<Array> arrays(parts.size());
  std::ranges::transform(parts, arrays.begin(), &Part::array);
  bool solved = true;
  const auto solve_piece = [&](std::span<const Array> piece) {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      parts[i].array = piece[i];
    }
    solved = solved && solve_attention(attention_problem(parts, call.how,
                                                         dnn::Operation::attention_gradients, true),
                                       parts);
  };
  for_each_piece(arrays, call.query.shape[2] * call.key.shape[2], most, solve_piece);
  return solved;
}

// Calls `solve` with the mask added to `parts`, and with what each row of it sees first. The
// mask gets `more_keys` that are hidden.
bool with_mask(const AttentionCall& call, std::vector<Part> parts, std::int64_t more_keys,
               FunctionRef<bool(std::span<const Part>, const Array*)> solve) {
  if (!call.mask) {
    return solve(parts, nullptr);
  }
  const auto solve_as = [&](const Shape& shape) {
    const Temporary bias(call.query.dtype, {shape[0], shape[1], shape[2], shape[3] + more_keys});
    const Temporary first_seen(int64, {shape[0], shape[1], shape[2], 1});
    bias_from_mask(view_of(*call.mask, shape, {call.mask->strides}), bias, first_seen);
    std::vector<Part> all = parts;
    all.push_back({dnn::bias, bias});
    return solve(all, &first_seen);
  };
  Shape shape = call.mask->shape;
  for (int axis = 0; axis < 3; ++axis) {
    shape.set(axis, call.mask->strides[axis] == 0 ? 1 : shape[axis]);
  }
  if (solve_as(shape)) {
    return true;
  }
  // Not every engine takes one row for all queries.
  const bool has_one_row = shape[2] == 1;
  shape.set(2, call.query.shape[2]);
  return has_one_row && solve_as(shape);
}

bool warn_unless(bool solved, const AttentionCall& call, std::string_view what) {
  if (!solved) {
    // Without the lengths, which may be others at each call.
    dnn::warn_of_refusal(fmt::format(
        "{} in {}, of depth {} and width {}{}{}", what, call.query.dtype, call.query.shape[3],
        call.value.shape[3], call.how.causal ? ", causal" : "", call.mask ? ", masked" : ""));
  }
  return solved;
}

}  // namespace

bool attend_by_cudnn(const AttentionCall& call) {
  const auto solve = [&](std::span<const Part> parts, const Array* first_seen) {
    if (!solve_attention(attention_problem(parts, call.how, dnn::Operation::attend, true), parts)) {
      return false;
    }
    mend_attention(call);
    if (first_seen != nullptr) {
      clear_blind_queries(call, *first_seen);
    }
    return true;
  };
  const std::vector<Part> parts{{dnn::query, call.query},
                                {dnn::key, call.key},
                                {dnn::value, call.value},
                                {dnn::y, call.y, true},
                                {dnn::log_sums, call.log_sums, true}};
  return warn_unless(with_mask(call, parts, 0, solve), call, "attention");
}

bool attention_gradients_by_cudnn(const AttentionCall& call) {
  const auto solve = [&](std::span<const Part> parts, const Array* /*first_seen*/) {
    const auto in_order = [&] { return solve_in_pieces({parts.begin(), parts.end()}, call); };
    if (!allowances().nondeterminism) {
      return in_order();
    }
    // Atomics are not always the faster method.
    const dnn::Problem problem =
        attention_problem(parts, call.how, dnn::Operation::attention_gradients, false);
    const auto run = [&](int method) {
      return method == 0 ? solve_attention(problem, parts) : in_order();
    };
    return dnn::run_one_method(problem, 2, dnn::Choose::fastest, run).has_value();
  };
  const std::vector<Part> parts{{dnn::query, call.query},           {dnn::key, call.key},
                                {dnn::value, call.value},           {dnn::y, call.y},
                                {dnn::log_sums, call.log_sums},     {dnn::dy, call.dy},
                                {dnn::d_query, call.d_query, true}, {dnn::d_key, call.d_key, true},
                                {dnn::d_value, call.d_value, true}};
  // With a bias, cuDNN scores the missing half of a last tile of keys as 0. That overflows if all
  // true scores are far below it.
  constexpr std::int64_t tile = 128;
  const std::int64_t more_keys = call.key.shape[2] % tile == tile / 2 ? tile / 2 : 0;
  return warn_unless(with_mask(call, parts, more_keys, solve), call, "the gradient of attention");
}

}  // namespace reel::detail::gpu
