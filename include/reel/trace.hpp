#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <reel/detail/structure.hpp>
#include <reel/graph.hpp>
#include <reel/scope.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {

// A call's tensors, and everything about its arguments that a recording depends on.
struct Signature {
  void add(const Tensor& tensor);
  void add(const Variable& variable);
  void add(const std::string& text);
  template <class T>
    requires(Number<T> || std::is_enum_v<T>)
  void add(T number) {
    if constexpr (std::is_floating_point_v<T>) {
      key.push_back(std::bit_cast<std::int64_t>(static_cast<double>(number)));
    } else {
      key.push_back(static_cast<std::int64_t>(number));
    }
  }

  SmallVector<Tensor, 8> tensors;
  SmallVector<std::int64_t, 32> key;
};

// A function's result: its tensors, and the structure that they came in.
struct Results {
  SmallVector<Tensor, 8> tensors;
  std::shared_ptr<const void> structure;
};

// The recordings of one function.
class Recordings {
 public:
  Recordings();

  // Whether a tape or recorder has to see the function's ops one by one.
  static bool must_run_inline(const Signature& call);
  // Makes the function find the variables of its first run again.
  Scope scope_of_run() const;

  Results replay(const Signature& call,
                 const std::function<Results(std::span<const Tensor> inputs)>& record) const;

  Graph graph(const Signature& call,
              const std::function<Results(std::span<const Tensor> inputs)>& record) const;

  std::string explain(const Signature& call,
                      const std::function<Results(std::span<const Tensor> inputs)>& record) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

template <class T>
T with_tensors(const T& structure, std::span<const Tensor> tensors) {
  auto next = tensors.begin();
  return map_leaves(structure, [&]<class Leaf>(const Leaf& leaf) -> Leaf {
    if constexpr (std::is_same_v<Leaf, Tensor>) {
      return *next++;
    } else {
      return leaf;
    }
  });
}

}  // namespace detail

/// What `trace` returns. Copies share their recordings, and any thread may call it.
template <class Function>
class Traced {
 public:
  /// Nothing is recorded until the first call.
  explicit Traced(Function function) : function_(std::move(function)) {}

  /// Replays the recording for arguments like these, making it first if there is none.
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) const {
    using Result = ResultFor<Arguments...>;
    const detail::Signature call = signature_of(arguments...);
    if (detail::Recordings::must_run_inline(call)) {
      const Scope scope = recordings_.scope_of_run();
      return static_cast<Result>(function_(arguments...));
    }
    const auto record = recorder_for(arguments...);
    const detail::Results results = recordings_.replay(call, std::ref(record));
    if constexpr (!std::is_void_v<Result>) {
      return detail::with_tensors(*static_cast<const Result*>(results.structure.get()),
                                  results.tensors);
    }
  }

  /// The recording for arguments like these as a graph of its own, to export or freeze. It has the
  /// placeholders "input_0", ..., the tensors "output_0", ..., and the operation "effects"; each
  /// output runs the effects. Its variables are copies, which start from the present values.
  template <class... Arguments>
  Graph graph(const Arguments&... arguments) const {
    return recordings_.graph(signature_of(arguments...), recorder_for(arguments...));
  }

  /// The steps of a replay for arguments like these, with what was fused, as text.
  template <class... Arguments>
  std::string explain(const Arguments&... arguments) const {
    return recordings_.explain(signature_of(arguments...), recorder_for(arguments...));
  }

 private:
  template <class... Arguments>
  using ResultFor = std::decay_t<std::invoke_result_t<Function&, const Arguments&...>>;

  template <class... Arguments>
  static detail::Signature signature_of(const Arguments&... arguments) {
    // Other C++ types may give other results, in another structure.
    static char these_types;
    detail::Signature call;
    call.add(reinterpret_cast<std::uintptr_t>(&these_types));
    [[maybe_unused]] const auto add = [&](const auto& item) { call.add(item); };
    (detail::visit_leaves(arguments, add, add), ...);
    return call;
  }

  template <class... Arguments>
  auto recorder_for(const Arguments&... arguments) const {
    return [&](std::span<const Tensor> inputs) {
      using Result = ResultFor<Arguments...>;
      const auto stand_ins = detail::with_tensors(std::tuple<Arguments...>(arguments...), inputs);
      detail::Results results;
      if constexpr (std::is_void_v<Result>) {
        std::apply(function_, stand_ins);
      } else {
        const auto result = std::make_shared<const Result>(std::apply(function_, stand_ins));
        detail::visit_leaves(*result, [&]<class Leaf>(const Leaf& leaf) {
          static_assert(std::is_same_v<Leaf, Tensor>, "a traced function can return only tensors");
          results.tensors.push_back(leaf);
        });
        results.structure = result;
      }
      return results;
    };
  }

  mutable Function function_;
  detail::Recordings recordings_;
};

/// Makes eager code fast: the result records `function` once and then replays it.
///
/// - Arguments are tensors, variables, numbers and strings, alone or in tuples, pairs, arrays,
///   vectors and string maps. It records again when anything but the tensors' values differs. The
///   function returns nothing, or tensors in such a structure.
/// - Each replay reads and updates the variables that the function uses, in the recorded order, and
///   draws new random numbers from the store that is open. Captured tensors and numbers are fixed
///   as they were.
/// - Its tensor arguments have no values while it is recorded, so reading them throws.
/// - Under an open tape, recorder or ValueScope it runs as plain code, so that they see its ops.
template <class Function>
Traced<std::decay_t<Function>> trace(Function&& function) {
  return Traced<std::decay_t<Function>>(std::forward<Function>(function));
}

}  // namespace reel
#pragma GCC visibility pop
