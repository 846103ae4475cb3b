// A primitive: all that the library knows about one op, but for its kernels.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

#include "core/attributes.hpp"
#include "core/backend.hpp"
#include "core/body.hpp"

namespace reel::detail {

using Tensors = SmallVector<Tensor, 3>;
using Specs = SmallVector<Spec, 3>;

// An argument of a call, borrowed for its length.
struct Input {
  Input() = default;
  Input(const Tensor& borrowed, bool is_expiring = false)
      : tensor(&borrowed), expiring(is_expiring) {}

  const Tensor* tensor = nullptr;
  bool expiring = false;  // the caller will not read it again
};

using InputList = SmallVector<Input, 8>;

class Inputs {
 public:
  Inputs(const Input* items, std::size_t count) : items_(items), count_(count) {}
  Inputs(std::initializer_list<Input> items) : Inputs(items.begin(), items.size()) {}
  Inputs(const InputList& items) : Inputs(items.data(), items.size()) {}

  std::size_t size() const { return count_; }
  const Tensor& operator[](std::size_t i) const { return *items_[i].tensor; }
  const Input* begin() const { return items_; }
  const Input* end() const { return items_ + count_; }

 private:
  const Input* items_;
  std::size_t count_;
};

// What a gradient rule is given and fills in.
struct Backward {
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  Attributes attributes;
  Tensors upstream;  // per output; of several, some may be undefined
  SmallVector<bool, 8> wanted;
  Tensors results;

  const Tensor& in(std::size_t i = 0) const { return inputs[i]; }
  const Tensor& out(std::size_t i = 0) const { return outputs[i]; }
  const Tensor& grad(std::size_t i = 0) const { return upstream[i]; }

  // Computes the gradient of input `i`, if anything needs it.
  template <class Compute>
  void give(std::size_t i, Compute&& compute) {
    if (wanted[i]) {
      results[i] = compute();
    }
  }
};

// The values that a gradient rule reads. Of the rest a tape keeps only the shapes.
enum class Keeps : std::uint8_t {
  shapes = 0,
  inputs = 1,
  later_outputs = 2,
  all_but_first_output = 3,
  outputs = 6,
  everything = 7,
  // The op is linear in this input. If a tape follows no other, the rule reads neither that input
  // nor the output. So a frozen layer does not keep its activations.
  linear_in_first = 8,
  linear_in_second = 16,
  factors = inputs | linear_in_first | linear_in_second,
  quotient = everything | linear_in_first,
};

constexpr bool includes(Keeps keeps, Keeps part) {
  return (static_cast<int>(keeps) & static_cast<int>(part)) == static_cast<int>(part);
}

// Which input's buffer a kernel can write its output over.
enum class Overwrites : std::uint8_t {
  nothing,
  any_input,       // output 0, over any input of its size and type
  matching_input,  // output i, over input i
};

constexpr bool may_overwrite(Overwrites overwrites, std::size_t output, std::size_t input) {
  return overwrites == Overwrites::any_input
             ? output == 0
             : overwrites == Overwrites::matching_input && output == input;
}

// What a primitive does besides giving its outputs.
enum class Effect : std::uint8_t {
  none,
  checks,  // it may throw, and that is its purpose
  reads,   // the slots behind the handles among its inputs
  writes,
};

// Whether a function, branch or loop body runs it even if nothing uses its result.
constexpr bool always_runs(Effect effect) {
  return effect == Effect::checks || effect == Effect::writes;
}

// What a PrecisionScope does with an op's inputs.
enum class Precision : std::uint8_t {
  unify,   // if they differ, one type wins
  narrow,  // they become bfloat16
  widen,   // they become float32, since it would lose too much in 8 bits
  keep,    // it takes both types
};

// Code knows one by its address.
struct Primitive {
  std::string_view name;         // what users see as the type of its nodes; no code decides by it
  std::string_view function;     // the public function, for messages
  Opcode opcode = Opcode::none;  // under which backends list its kernels

  // Checks the inputs, whose shapes may be partly unknown, and gives a spec per output.
  void (*infer)(Inputs, Attributes, Specs&) = nullptr;
  // Written in ops. Without one, the decomposition is differentiated; without that, nothing flows.
  void (*gradient)(Backward&) = nullptr;
  Keeps keeps = Keeps::everything;
  // The rule finds the gradient that input 0 has so far in `results[0]`, and adds to that. An op
  // that reads a small part of a large tensor then costs by the part on the way back too.
  bool accumulates = false;

  // The ways to get the outputs, tried in this order.
  // 1. Host code that works on whole tensors.
  Tensors (*run)(Inputs, Attributes) = nullptr;
  // 2. A view of input 0, if its strides allow one.
  std::optional<Placement> (*view)(Inputs, Attributes, const Shape& output) = nullptr;
  // 3. The backend's kernel for `opcode`.
  Overwrites overwrites = Overwrites::nothing;
  // 4. The same in simpler ops.
  Tensors (*decompose)(Inputs, Attributes) = nullptr;

  // For an update whose result is not wanted, with inputs that are known to fit: changes the state
  // where it lies, and makes no tensor. False, with nothing changed, if it cannot.
  bool (*update_in_place)(Inputs, Attributes) = nullptr;

  Effect effect = Effect::none;
  // Its effect is on other ranks and not on slots, so it gives the same if all ranks repeat it.
  bool is_collective = false;
  // The outputs follow from the inputs' shapes, whatever their values.
  bool reads_only_shapes = false;
  // Recording does not compute it even from constants, unless the recorder is live.
  bool deferred = false;
  // Each element of the result comes from the elements at its place in the broadcast inputs.
  bool is_elementwise = false;
  // Its result for weights is kept, also in eager code.
  bool is_cached = false;
  Precision precision = Precision::unify;

  mutable std::array<std::atomic<const Kernel*>, 2> kernels{};  // found on first use, by kind
};

inline bool is_one_of(const Primitive& primitive, std::initializer_list<const Primitive*> kinds) {
  return std::ranges::count(kinds, &primitive) != 0;
}

// Every primitive, once the program's static initializers have run.
class ListedPrimitive {
 public:
  explicit ListedPrimitive(const Primitive& listed) noexcept;
  static const ListedPrimitive* first();

  const Primitive& primitive;
  const ListedPrimitive* next;
};

// Defines a primitive: `REEL_PRIMITIVE(exp_op){.name = "Exp", ...};`. It is a constant, usable
// before main. Only the list, which no op depends on, is built at start-up.
#define REEL_PRIMITIVE(identifier)                       \
  extern const Primitive identifier;                     \
  const ListedPrimitive listed_##identifier(identifier); \
  constinit const Primitive identifier

}  // namespace reel::detail
