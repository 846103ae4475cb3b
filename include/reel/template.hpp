#pragma once

#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include <reel/scope.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {

class FirstRuns;

std::shared_ptr<FirstRuns> runs_of_template(std::string_view name);
Scope scope_of_call(FirstRuns& runs);

}  // namespace detail

/// `function`, with a variable scope of its own: `name`, numbered if that is taken. Its first call
/// makes its variables there, and later calls reuse them from any scope. Copies share them.
///
///     auto shift = make_template("shift", [](Tensor x) { return x + get_variable("b", {}); });
template <class Function>
auto make_template(std::string_view name, Function function) {
  return [runs = detail::runs_of_template(name),
          kept = std::make_shared<Function>(std::move(function))]<class... Arguments>(
             Arguments&&... arguments) -> std::invoke_result_t<Function&, Arguments...> {
    const Scope scope = detail::scope_of_call(*runs);
    return (*kept)(std::forward<Arguments>(arguments)...);
  };
}

}  // namespace reel
#pragma GCC visibility pop
