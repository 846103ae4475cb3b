#include "ops/checks.hpp"

#include "ops/all.hpp"

namespace reel::detail {
namespace {

// (x, a bool scalar, values to show...) -> x
constexpr Primitive checking(std::string_view name, Effect effect) {
  return {.name = name,
          .function = "",
          .infer = like_input<Accepts::anything>,
          .gradient = pass_gradient,
          .keeps = Keeps::shapes,
          .run = [](Inputs in, Attributes attributes) -> Tensors {
            if (in[1].item<bool>()) return {alias(in[0])};
            auto [text, labels] = attributes.as<MessageAttributes>();
            for (std::size_t i = 0; i < labels.size(); ++i) {
              text += labels[i].empty() ? fmt::format(" {}", in[i + 2])
                                        : fmt::format("; {} is {}", labels[i], in[i + 2]);
            }
            throw InvalidArgument(text);
          },
          .effect = effect};
}

}  // namespace

REEL_PRIMITIVE(assert_op) = checking("Assert", Effect::checks);
// It runs only if its result is used.
REEL_PRIMITIVE(check_op) = checking("Check", Effect::none);

// (x, sizes) -> x
REEL_PRIMITIVE(ensure_shape_op){
    .name = "EnsureShape",
    .function = "",
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          const Shape wanted = shape_from(in[1]);
          require_shape(in[0], wanted, attributes.as<MessageAttributes>().text);
          out.push_back({in[0].dtype(), merged(in[0].shape(), wanted)});
        },
    .gradient = pass_gradient,
    .keeps = Keeps::shapes,
    .view = same_view,
};

// A plan that does not feed it uses its input in its place.
REEL_PRIMITIVE(with_default_op){
    .name = "PlaceholderWithDefault",
    .function = "placeholder_with_default",
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          out.push_back({in[0].dtype(), attributes.as<ShapeAttributes>().shape});
          require_shape(in[0], out[0].shape, "the default");
        },
    .gradient = pass_gradient,
    .keeps = Keeps::shapes,
    .run = [](Inputs in, Attributes) -> Tensors { return {alias(in[0])}; },
    .deferred = true,
};

// (indices, extent) -> positions
REEL_PRIMITIVE(in_range_op){
    .name = "IndexInRange",
    .function = "",
    .opcode = Opcode::in_range,
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          require(in[0], Accepts::integers);
          out.push_back({int64, in[0].shape()});
        },
};

Tensor checked(const Tensor& x, const Tensor& condition, std::string_view message) {
  return apply(check_op, {x, all(condition)}, MessageAttributes{std::string(message)});
}

Tensor with_shape(const Tensor& x, const Sizes& shape, std::string_view what) {
  if (has_lasting_shape(x) && shape.tensor().has_value() &&
      x.shape() == shape_from(shape.tensor())) {
    return x;
  }
  return apply(ensure_shape_op, {x, shape.tensor()}, MessageAttributes{std::string(what)});
}

Tensor feedable(const Tensor& x, const Shape& shape, std::string_view name) {
  return apply(with_default_op, {x}, ShapeAttributes{shape}, name);
}

Tensor in_range(const Tensor& indices, const Tensor& extent, Negatives negatives) {
  return apply(in_range_op, {indices, extent},
               RangeAttributes{negatives == Negatives::from_the_end});
}

}  // namespace reel::detail
