#include "trace/plan/guesser.hpp"

#include <algorithm>
#include <utility>

#include "core/apply.hpp"
#include "trace/plan/plan.hpp"

namespace reel::detail {
namespace {

// TensorFlow's loops keep the shapes that their gradients need in lists too.
bool may_be_sizes(const Body& x) {
  return is_integer(x.dtype) && x.rank() == 1 && x.size > 0 && x.size <= 8 && x.device == cpu();
}

struct GuessAttributes {
  const Node* node;
  Shape shape;
  bool operator==(const GuessAttributes&) const = default;
};

// (x, optionally its guessed elements) -> x
REEL_PRIMITIVE(check_guess_op){
    .name = "CheckGuess",
    .function = "",
    .infer = [](Inputs, Attributes, Specs&) {},
    .run = [](Inputs in, Attributes attributes) -> Tensors {
      const auto& [node, shape] = attributes.as<GuessAttributes>();
      if (body(in[0]).shape != shape ||
          (in.size() == 2 && integers_of(body(in[0])) != integers_of(body(in[1])))) {
        throw WrongGuess{node};
      }
      return {alias(in[0])};
    },
    .effect = Effect::checks,
    .deferred = true};

}  // namespace

bool is_worth_guessing(const Instruction& instruction, const Body& first_input,
                       const Body& output) {
  return instruction.outputs.size() == 1 && first_input.dtype == DType::variant &&
         !is_opaque(output.dtype) && (!output.shape.is_known() || may_be_sizes(output));
}

Tensor guess_from(const Tensor& result) {
  return may_be_sizes(body(result)) ? dense_copy(result) : symbol({result.dtype(), result.shape()});
}

int with_guess(Program& program, int value, const Tensor& guess, const Node& node) {
  const int checked = program.add_value(symbol({guess.dtype(), guess.shape()}));
  Instruction& check = program.instructions.emplace_back(
      Instruction{&check_guess_op,
                  KeptAttributes(GuessAttributes{&node, guess.shape()}),
                  {value},
                  {checked},
                  &node});
  return guess.has_value() ? check.inputs.emplace_back(program.add_value(guess)) : checked;
}

std::shared_ptr<const Plan> Guesser::plan_for(const GraphState& graph, const Request& request) {
  auto lock = locked();
  if (seen_.empty()) {
    return plan_;
  }
  Request guessing = request;
  guessing.guesses = std::exchange(seen_, {});
  lock.unlock();  // planning locks the graph
  std::shared_ptr<const Plan> plan;
  try {
    plan = std::make_shared<Plan>(graph, guessing);
  } catch (const InvalidArgument&) {
    // An imported graph may state shapes that its values do not have.
    lock.lock();
    tries_left_ = 0;
    return nullptr;
  }
  lock.lock();
  return plan_ = std::move(plan);
}

bool Guesser::is_learning() {
  const auto lock = locked();
  return tries_left_ > 0;
}

void Guesser::note(Guesses seen) {
  const auto lock = locked();
  if (plan_ || tries_left_ == 0 || !seen_.empty()) {
    return;
  }
  --tries_left_;
  std::erase_if(seen, [&](const auto& guess) { return erratic_.contains(guess.first); });
  seen_ = std::move(seen);
}

void Guesser::note(const WrongGuess& wrong) {
  const auto lock = locked();
  erratic_.insert(wrong.node);
  plan_ = nullptr;
}

}  // namespace reel::detail
