#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <reel/detail/flat.hpp>
#include <reel/error.hpp>
#include <reel/joining.hpp>
#include <reel/operation.hpp>
#include <reel/reduction.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Branches and loops that are plain C++ when eager, and nodes when recorded, so that a replay
// follows its own values. They nest, and can be differentiated to any order.
//
// The values that they pass are tensors and tensor arrays, alone or in tuples, pairs, arrays,
// vectors and string maps. Their functions may use anything from around them. Updates and
// assertions inside run with them, and variables are made once, outside. Tensors made inside cannot
// be used outside.

namespace detail {

struct Chosen {
  Flat values;
  Operation operation;
};

Chosen choose(const Tensor& condition, const std::function<Flat()>& if_true,
              const std::function<Flat()>& if_false);

// `condition`, after a check that at most one of `all` holds.
Tensor exclusive_among(const Tensor& condition, const std::vector<Tensor>& all);

}  // namespace detail

/// `if_true()` if the bool scalar `condition` holds, and else `if_false()`. Both give the same
/// structure and types. If they return nothing or an Operation, the result is the Operation to run.
///
///     cond(x > 0, [&] { return log(x); }, [&] { return x; });
template <class IfTrue, class IfFalse>
auto cond(const Tensor& condition, IfTrue if_true, IfFalse if_false) {
  using Result = decltype(if_true());
  if constexpr (std::is_void_v<Result> || std::is_same_v<Result, Operation>) {
    const auto for_effect = [](auto& branch) {
      return [&branch] {
        if constexpr (std::is_void_v<decltype(branch())>) {
          branch();
        } else {
          group({branch()});
        }
        return detail::Flat();
      };
    };
    return detail::choose(condition, for_effect(if_true), for_effect(if_false)).operation;
  } else {
    using Passed = detail::Passed<Result>;
    std::unique_ptr<Passed> shaped;
    const auto flattened = [&](auto& branch) {
      return [&] {
        shaped = std::make_unique<Passed>(detail::passed(branch()));
        return detail::flatten_values(*shaped);
      };
    };
    const detail::Chosen chosen =
        detail::choose(condition, flattened(if_true), flattened(if_false));
    return detail::with_values(*shaped, chosen.values.tensors, chosen.values.arrays);
  }
}

/// One choice of `cases`.
template <class Result>
struct Case {
  Tensor condition;                ///< A bool scalar.
  std::function<Result()> branch;  ///< What to do if it is the first that holds.
};

/// Options of `cases`.
struct CaseOptions {
  bool exclusive = false;  ///< It is an error if more than one condition holds.
};

/// The branch of the first of `choices` whose condition holds, or else `otherwise()`.
///
///     cases({{x < 0, negated}, {x > 1, clipped}}, [&] { return x; });
template <class Otherwise, class Result = std::invoke_result_t<Otherwise&>>
auto cases(const std::vector<Case<std::type_identity_t<Result>>>& choices, Otherwise otherwise,
           const CaseOptions& options = {}) {
  using Joined = decltype(cond({}, otherwise, otherwise));
  std::vector<Tensor> conditions;
  conditions.reserve(choices.size());
  for (const auto& choice : choices) conditions.push_back(choice.condition);
  if (choices.empty()) throw InvalidArgument("cases: needs at least one choice");
  if (options.exclusive) conditions[0] = detail::exclusive_among(conditions[0], conditions);
  // Chooses among those from `first` to `last`, which is taken if no other holds. A long list is
  // halved, so that its branches do not nest as deep as it is long.
  using Position = std::ptrdiff_t;
  std::function<Joined(Position, Position)> among = [&](Position first, Position last) -> Joined {
    constexpr Position longest_chain = 8;
    if (last - first > longest_chain) {
      const Position middle = (first + last) / 2;
      const std::vector earlier(conditions.begin() + first, conditions.begin() + middle);
      return cond(
          any(stack(earlier)), [&] { return among(first, middle - 1); },
          [&] { return among(middle, last); });
    }
    const auto& branch = choices[first].branch;
    if (first + 1 < last) {
      return cond(conditions[first], branch, [&] { return among(first + 1, last); });
    }
    if (last < std::ssize(choices)) return cond(conditions[first], branch, choices[last].branch);
    return cond(conditions[first], branch, std::ref(otherwise));
  };
  return among(0, std::ssize(choices));
}

/// Options of `while_loop`.
struct WhileOptions {
  /// The most passes to make.
  std::optional<std::int64_t> max_iterations{};
  /// For each tensor and array of the state, in order, the shape that it keeps, with `unknown`
  /// where it may change. By default each keeps the shape that it starts with.
  std::vector<Shape> shapes{};
};

namespace detail {

using Step = std::function<Flat(const std::vector<Tensor>&)>;

std::vector<Tensor> repeat_while(const std::function<Tensor(const std::vector<Tensor>&)>& condition,
                                 const Step& body, const Flat& initial,
                                 const WhileOptions& options);

// What a pass over rows gives: the next state, and values to stack.
using Sweep = std::function<std::pair<Flat, Flat>(const std::vector<Tensor>& state,
                                                  const std::vector<Tensor>& row)>;

// Gives the last state, and the stacked values.
std::pair<std::vector<Tensor>, std::vector<Tensor>> sweep_rows(std::string_view function,
                                                               const Sweep& step, const Flat& rows,
                                                               const Flat& initial, bool reverse);

// The first or last row, and the others; and the way back.
std::pair<std::vector<Tensor>, std::vector<Tensor>> peel_row(std::string_view function,
                                                             const Flat& rows, bool last);
std::vector<Tensor> put_row_back(const std::vector<Tensor>& row, const Flat& others, bool last);

template <class Function, class Rows, class State>
auto accumulate(std::string_view name, Function& function, const Rows& rows, const State& initial,
                bool reverse, bool stacks) {
  const auto row_like = passed(rows);
  std::optional<Passed<State>> state = passed(initial);
  const auto step = [&](const std::vector<Tensor>& carried, const std::vector<Tensor>& row) {
    const Flat next = flatten_values(state.emplace(
        Passed<State>(passed(function(with_values(*state, carried), with_values(row_like, row))))));
    return std::pair(next, stacks ? next : Flat());
  };
  const auto [last, stacked] =
      sweep_rows(name, step, flatten_values(row_like), flatten_values(*state), reverse);
  return with_values(*state, stacks ? stacked : last);
}

template <class Function, class Rows>
auto accumulate_from_first(std::string_view name, Function& function, const Rows& rows,
                           bool reverse, bool stacks) {
  const auto like = passed(rows);
  const auto [first, others] = peel_row(name, flatten_values(like), reverse);
  const auto result = accumulate(name, function, with_values(like, others),
                                 with_values(like, first), reverse, stacks);
  return stacks ? with_values(like, put_row_back(first, flatten_values(result), reverse)) : result;
}

}  // namespace detail

/// Replaces `initial` by `body(state)` while `condition(state)` holds, and gives the last state.
/// The functions may take a tuple or pair as separate arguments. Recording calls `condition` twice.
///
///     auto [i, power] = while_loop([&](Tensor i, Tensor) { return i < n; },
///                                  [&](Tensor i, Tensor p) { return std::pair(i + 1, p * x); },
///                                  std::pair(tensor(0), tensor(1.F)));
template <class Condition, class Body, class State>
auto while_loop(Condition condition, Body body, const State& initial,
                const WhileOptions& options = {}) {
  using Passed = detail::Passed<State>;
  std::optional<Passed> state = detail::passed(initial);
  const auto last = detail::repeat_while(
      [&](const std::vector<Tensor>& values) -> Tensor {
        return detail::call_with(condition, detail::with_values(*state, values));
      },
      [&](const std::vector<Tensor>& values) {
        return detail::flatten_values(state.emplace(
            Passed(detail::passed(detail::call_with(body, detail::with_values(*state, values))))));
      },
      detail::flatten_values(*state), options);
  return detail::with_values(*state, last);
}

/// Options of `scan`.
struct ScanOptions {
  bool reverse = false;  ///< Take the rows from the last to the first.
};

/// For each row, replaces the state by `function(state, row)`, and gives all the new states,
/// stacked in the order of their rows. The tensors of `rows` have one first extent.
template <class Function, class Rows, class State>
auto scan(Function function, const Rows& rows, const State& initial,
          const ScanOptions& options = {}) {
  return detail::accumulate("scan", function, rows, initial, options.reverse, true);
}

/// The same, with the first row that is taken as the first state. There must be one.
template <class Function, class Rows>
auto scan(Function function, const Rows& rows, const ScanOptions& options = {}) {
  return detail::accumulate_from_first("scan", function, rows, options.reverse, true);
}

/// The last state of `scan`.
template <class Function, class Rows, class State>
auto foldl(Function function, const Rows& rows, const State& initial) {
  return detail::accumulate("foldl", function, rows, initial, false, false);
}

/// The same, starting from the first row.
template <class Function, class Rows>
auto foldl(Function function, const Rows& rows) {
  return detail::accumulate_from_first("foldl", function, rows, false, false);
}

/// The last state of a `scan` in reverse.
template <class Function, class Rows, class State>
auto foldr(Function function, const Rows& rows, const State& initial) {
  return detail::accumulate("foldr", function, rows, initial, true, false);
}

/// The same, starting from the last row.
template <class Function, class Rows>
auto foldr(Function function, const Rows& rows) {
  return detail::accumulate_from_first("foldr", function, rows, true, false);
}

/// `function(row)` for each row, stacked. With no rows, extents that a graph does not know are 0.
/// It may take a tuple or pair as separate arguments.
template <class Function, class Rows>
auto map_fn(Function function, const Rows& rows) {
  const auto like = detail::passed(rows);
  using Passed = detail::Passed<decltype(detail::call_with(function, like))>;
  std::unique_ptr<Passed> shaped;
  const auto step = [&](const std::vector<Tensor>&, const std::vector<Tensor>& row) {
    shaped = std::make_unique<Passed>(
        detail::passed(detail::call_with(function, detail::with_values(like, row))));
    return std::pair(detail::Flat(), detail::flatten_values(*shaped));
  };
  const auto stacked =
      detail::sweep_rows("map_fn", step, detail::flatten_values(like), {}, false).second;
  return detail::with_values(*shaped, stacked);
}

}  // namespace reel
#pragma GCC visibility pop
