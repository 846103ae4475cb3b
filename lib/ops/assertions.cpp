#include <reel/assertions.hpp>

#include "ops/all.hpp"
#include "ops/named_primitives.hpp"

namespace reel {
using namespace detail;

namespace {

std::string label_of(const Tensor& x, std::string_view otherwise) {
  return x.name().empty() ? std::string(otherwise) : '"' + x.name() + '"';
}

Operation asserted(const Tensor& condition, const MessageAttributes& text,
                   const std::vector<Tensor>& shown) {
  if (condition.dtype() != boolean) fail("the condition must be bool, got {}", describe(condition));
  const Tensor holds = all(condition);
  if (holds.has_value() && !body(holds).recorded() && holds.item<bool>()) {
    return group({}, "Assert");
  }
  InputList inputs{holds, holds};
  for (const Tensor& value : shown) inputs.emplace_back(value);
  return apply(assert_op, inputs, text);
}

std::string with_claim(std::string_view message, std::string_view claim) {
  return fmt::format("{}{}{}", message, message.empty() ? "" : ": ", claim);
}

Operation compared(std::string_view function, Tensor (*compare)(Operand, Operand),
                   std::string_view sign, const Operand& a, const Operand& b,
                   std::string_view message) {
  return composed(function, [&] {
    const std::vector<Tensor> sides{tensor_of(a), tensor_of(b)};
    const std::vector labels{label_of(sides[0], "a"), label_of(sides[1], "b")};
    return asserted(
        compare(a, b),
        {with_claim(message, fmt::format("{} {} {} does not hold", labels[0], sign, labels[1])),
         labels},
        sides);
  });
}

Operation ranked(std::string_view function, const Tensor& x, const Operand& rank, bool at_least,
                 std::string_view message) {
  return composed(function, [&] {
    const Tensor wanted = count_of(rank);
    const Tensor actual = x.rank() == unknown ? size_of(shape_of(x)) : tensor(x.rank(), int64);
    const Tensor holds = at_least ? actual >= wanted : actual == wanted;
    const std::string claim = fmt::format("{} has the wrong rank", label_of(x, "the tensor"));
    return asserted(holds,
                    {with_claim(message, claim),
                     {at_least ? "the least rank" : "the wanted rank", "its shape"}},
                    {wanted, shape_of(x)});
  });
}

}  // namespace

Operation assert_that(const Tensor& condition, std::string_view message,
                      const std::vector<Tensor>& shown) {
  MessageAttributes text{std::string(message), {}};
  for (const Tensor& value : shown) {
    text.labels.push_back(label_of(value, fmt::format("value {}", text.labels.size())));
  }
  return composed("assert_that", [&] { return asserted(condition, text, shown); });
}

Operation assert_equal(Operand a, Operand b, std::string_view message) {
  return compared("assert_equal", equal, "==", a, b, message);
}

Operation assert_less(Operand a, Operand b, std::string_view message) {
  return compared("assert_less", less, "<", a, b, message);
}

Operation assert_less_equal(Operand a, Operand b, std::string_view message) {
  return compared("assert_less_equal", less_equal, "<=", a, b, message);
}

Operation assert_positive(const Tensor& x, std::string_view message) {
  return composed("assert_positive", [&] {
    return asserted(x > 0, {with_claim(message, "an element is not positive"), {label_of(x, "x")}},
                    {x});
  });
}

Operation assert_rank(const Tensor& x, Operand rank, std::string_view message) {
  return ranked("assert_rank", x, rank, false, message);
}

Operation assert_rank_at_least(const Tensor& x, Operand rank, std::string_view message) {
  return ranked("assert_rank_at_least", x, rank, true, message);
}

Tensor check_finite(const Tensor& x, std::string_view message) {
  return apply(assert_op, {x, all(isfinite(x))},
               MessageAttributes{
                   fmt::format("{}: {} holds a NaN or an infinity", message, describe(x)), {}});
}

}  // namespace reel
