#include <reel/cumulative.hpp>

#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

void infer_scan(Inputs in, Attributes attributes, Specs& out) {
  like_input<Accepts::numbers>(in, attributes, out);
  if (in[0].rank() != unknown) checked_axis(attributes.as<ScanAttributes>().axis, in[0].rank());
}

ScanAttributes backwards(Attributes attributes) {
  ScanAttributes scan = attributes.as<ScanAttributes>();
  scan.reverse = !scan.reverse;
  return scan;
}

}  // namespace

// (a, b) -> y, with y[0] = 0 and y[i + 1] = a[i] y[i] + b[i]. The gradient of a running product is
// such a recurrence, with no division, and so is the recurrence's own.
REEL_PRIMITIVE(recurrence_op){
    .name = "LinearRecurrence",
    .function = "cumprod",
    .opcode = Opcode::recurrence,
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          require_shape(in[1], in[0].shape(), "the gradient");
          infer_scan(in, attributes, out);
        },
    .gradient =
        [](Backward& b) {
          const Tensor later = apply(recurrence_op, {b.in(0), b.grad()}, backwards(b.attributes));
          b.give(0, [&] { return later * b.out(); });
          b.results[1] = later;
        },
};

REEL_PRIMITIVE(cumsum_op){
    .name = "Cumsum",
    .function = "cumsum",
    .opcode = Opcode::cumsum,
    .infer = infer_scan,
    .gradient =
        [](Backward& b) { b.results[0] = apply(cumsum_op, {b.grad()}, backwards(b.attributes)); },
    .keeps = Keeps::shapes,
    .precision = Precision::widen,
};

REEL_PRIMITIVE(cumprod_op){
    .name = "Cumprod",
    .function = "cumprod",
    .opcode = Opcode::cumprod,
    .infer = infer_scan,
    .gradient =
        [](Backward& b) {
          const auto [axis, exclusive, reverse] = b.attributes.as<ScanAttributes>();
          const ScanAttributes back{axis, true, !reverse};
          b.results[0] =
              exclusive ? b.out() * apply(recurrence_op, {b.in(), b.grad()}, back)
                        : cumprod(b.in(), axis, {true, reverse}) *
                              (b.grad() + apply(recurrence_op, {b.in(), b.grad() * b.in()}, back));
        },
    .precision = Precision::widen,
};

}  // namespace detail

using namespace detail;

Tensor cumsum(const Tensor& x, int axis, const CumulativeOptions& options) {
  return apply(cumsum_op, {x}, ScanAttributes{axis, options.exclusive, options.reverse});
}

Tensor cumprod(const Tensor& x, int axis, const CumulativeOptions& options) {
  return apply(cumprod_op, {x}, ScanAttributes{axis, options.exclusive, options.reverse});
}

}  // namespace reel
