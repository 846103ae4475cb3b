#include "trace/rewrite/pattern.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "ops/named_primitives.hpp"

namespace reel::detail {

Pattern::Pattern() : Pattern(Term{}) {}

Pattern::Pattern(double number)
    : Pattern(scalar().such_that([number](const Rewriter& rewriter, int value) {
        // Only a number that has to be rounded, such as a root, may have been rounded otherwise.
        const double ulp = static_cast<float>(number) == number      ? 0
                           : rewriter.layout(value).dtype == float64 ? DBL_EPSILON
                                                                     : FLT_EPSILON;
        const std::optional<double> found = rewriter.number(value);
        return found && std::abs(*found - number) <= ulp * std::abs(number);
      })) {}

Pattern::Pattern(const Primitive& primitive, std::vector<Pattern> operands)
    : Pattern(Term{&primitive, std::move(operands)}) {}

Pattern Pattern::scalar() {
  return Pattern(Term{.condition = [](const Rewriter& rewriter, int value) {
    return rewriter.layout(value).size == 1 && rewriter.number(value).has_value();
  }});
}

Pattern Pattern::such_that(Condition condition) const {
  return Pattern(Term{nullptr, {*this}, std::move(condition)});
}

Pattern operator|(const Pattern& a, const Pattern& b) {
  return Pattern(Pattern::Term{nullptr, {a, b}});
}
Pattern operator+(const Pattern& a, const Pattern& b) { return {add_op, {a, b}}; }
Pattern operator-(const Pattern& a, const Pattern& b) { return {subtract_op, {a, b}}; }
Pattern operator*(const Pattern& a, const Pattern& b) { return {multiply_op, {a, b}}; }
Pattern operator/(const Pattern& a, const Pattern& b) { return {divide_op, {a, b}}; }

Pattern squared(const Pattern& x) {
  return Pattern(square_op, {x}) | (x * x) | Pattern(pow_op, {x, 2});
}

Pattern product_of(const Pattern& a, const Pattern& b, const Pattern& c) {
  return (a * b * c) | (a * c * b) | (b * c * a);
}

std::optional<Match> Match::of(Rewriter& rewriter, const Pattern& pattern, int value) {
  Match match(rewriter);
  const Goal whole{{pattern.term_.get(), value}, nullptr};
  return match.solve(&whole) ? std::optional(std::move(match)) : std::nullopt;
}

double Match::number(const Pattern& part) const {
  const std::optional<double> found = rewriter_->number(value(part));
  if (!found) throw Error("a rule took a tensor for a number; this is a fault in reel");
  return *found;
}

const Match::Binding* Match::find(const Pattern::Term& term) const {
  const Binding* found = std::ranges::find(bindings_, &term, &Binding::term);
  return found == bindings_.end() ? nullptr : found;
}

bool Match::solve(const Goal* goal) {
  if (goal == nullptr) return is_closed();
  const auto [term, value] = goal->binding;
  if (const Binding* bound = find(*term)) return bound->value == value && solve(goal->next);
  if (term->condition && !term->condition(*rewriter_, value)) return false;
  bindings_.push_back(goal->binding);
  if (solve_parts(*term, value, goal->next)) return true;
  bindings_.pop_back();
  return false;
}

bool Match::solve_parts(const Pattern::Term& term, int value, const Goal* next) {
  if (term.parts.empty()) return solve(next);
  if (term.primitive == nullptr) {
    return std::ranges::any_of(term.parts, [&](const Pattern& alternative) {
      const Goal goal{{alternative.term_.get(), value}, next};
      return solve(&goal);
    });
  }
  const Instruction* maker = rewriter_->maker(value, *term.primitive);
  const std::size_t count = term.parts.size();
  if (maker == nullptr || maker->outputs[0] != value || maker->inputs.size() < count) return false;
  SmallVector<Goal, 3> goals(count);
  for (std::size_t i = 0; i < count; ++i) {
    goals[i] = {{term.parts[i].term_.get(), maker->inputs[i]},
                i + 1 < count ? &goals[i + 1] : next};
  }
  if (solve(goals.data())) return true;
  if (term.primitive != &add_op && term.primitive != &multiply_op) return false;
  std::swap(goals[0].binding.value, goals[1].binding.value);
  return solve(goals.data());
}

bool Match::is_closed() const {
  SmallVector<int, 24> inside;
  for (const auto& [term, value] : bindings_) {
    if (term->primitive != nullptr && std::ranges::count(inside, value) == 0) {
      inside.push_back(value);
    }
  }
  return std::ranges::all_of(inside, [&](int value) {
    std::ptrdiff_t uses = 0;
    for (const int user : inside) uses += std::ranges::count(rewriter_->maker(user)->inputs, value);
    return value == bindings_[0].value || uses == rewriter_->uses(value);
  });
}

}  // namespace reel::detail
