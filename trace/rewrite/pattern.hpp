// Patterns of ops, written as the formulas that they match:
//
//     const Pattern x;
//     const Pattern softsign = x / (Pattern(abs_op, {x}) + 1);
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "trace/rewrite/rewriter.hpp"

namespace reel::detail {

// One that stands in several places matches the same value in all of them.
class Pattern {
 public:
  using Condition = std::function<bool(const Rewriter&, int value)>;

  // Any value.
  Pattern();
  // A constant of one element that is this number, but for rounding.
  Pattern(double number);
  // The result of an op, by its first inputs. Those of a sum or a product match in either order.
  Pattern(const Primitive& primitive, std::vector<Pattern> operands);

  // A floating-point constant of one element.
  static Pattern scalar();
  Pattern such_that(Condition condition) const;

  // Either. The first is tried first.
  friend Pattern operator|(const Pattern& a, const Pattern& b);
  friend Pattern operator+(const Pattern& a, const Pattern& b);
  friend Pattern operator-(const Pattern& a, const Pattern& b);
  friend Pattern operator*(const Pattern& a, const Pattern& b);
  friend Pattern operator/(const Pattern& a, const Pattern& b);

 private:
  friend class Match;

  struct Term {
    const Primitive* primitive = nullptr;
    std::vector<Pattern> parts{};  // the operands, or with no primitive the alternatives
    Condition condition{};
  };

  explicit Pattern(Term term) : term_(std::make_shared<const Term>(std::move(term))) {}

  std::shared_ptr<const Term> term_;
};

// x squared, in any of its spellings.
Pattern squared(const Pattern& x);

// a b c, grouped in any way.
Pattern product_of(const Pattern& a, const Pattern& b, const Pattern& c);

// The values that the parts of a pattern have matched.
class Match {
 public:
  // It fails if anything else uses a value inside the pattern, since that would be computed twice.
  static std::optional<Match> of(Rewriter& rewriter, const Pattern& pattern, int value);

  // False for a part of an alternative that was not taken.
  bool has(const Pattern& part) const { return find(*part.term_) != nullptr; }
  int value(const Pattern& part) const { return find(*part.term_)->value; }
  Tensor operator[](const Pattern& part) const { return (*rewriter_)[value(part)]; }
  double number(const Pattern& part) const;
  const Instruction& maker(const Pattern& part) const { return *rewriter_->maker(value(part)); }

 private:
  struct Binding {
    const Pattern::Term* term;
    int value;
  };

  // What is still to be matched, as a list on the stack.
  struct Goal {
    Binding binding;
    const Goal* next;
  };

  explicit Match(Rewriter& rewriter) : rewriter_(&rewriter) {}
  const Binding* find(const Pattern::Term& term) const;
  bool solve(const Goal* goal);
  bool solve_parts(const Pattern::Term& term, int value, const Goal* next);
  bool is_closed() const;

  Rewriter* rewriter_;
  SmallVector<Binding, 24> bindings_;  // the whole pattern's comes first
};

}  // namespace reel::detail
