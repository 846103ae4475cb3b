// The bijectors that have a network in them.
#include <reel/bijectors.hpp>
#include <reel/control_flow.hpp>
#include <reel/layers.hpp>
#include <reel/template.hpp>

#include "base/settings.hpp"
#include "nn/channels.hpp"

namespace reel::prob {

using namespace detail;

namespace {

Mapped moved(const Tensor& point, const ShiftAndLogScale& by, bool is_forward) {
  if (!by.log_scale.defined()) {
    return {is_forward ? point + by.shift : point - by.shift, zeros({}, point.dtype())};
  }
  const Tensor log_det = sum(broadcast_to(by.log_scale, shape_of(point)), -1);
  if (is_forward) return {point * exp(by.log_scale) + by.shift, log_det};
  return {(point - by.shift) * exp(-by.log_scale), -log_det};
}

// Each side is `entries` equal blocks of units. A block of outputs sees the blocks of inputs before
// it, and unless it is `strict` its own too.
Tensor masked_dense(const Tensor& x, std::int64_t units, std::int64_t entries, bool strict) {
  const std::int64_t inputs = channels_of(x, "autoregressive_network");
  if (units < entries) {
    fail("autoregressive_network: a layer of {} units is too narrow for {} entries", units,
         entries);
  }
  const Tensor block = expand_dims(floor_divide(arange(inputs), inputs / entries), 1);
  const Tensor mask =
      (block < entries) & (arange(units) >= (block + (strict ? 1 : 0)) * (units / entries));
  const auto masked = [mask](const Tensor& kernel) { return where(mask, kernel, 0); };
  return nn::dense(x, units,
                   {.activation = {},
                    .use_bias = true,
                    .kernel_initializer =
                        [masked](const Shape& shape, DType dtype) {
                          return masked(init::glorot_normal()(shape, dtype));
                        },
                    .kernel_constraint = masked});
}

}  // namespace

CouplingNetwork coupling_network(const std::vector<std::int64_t>& hidden,
                                 const FlowNetworkOptions& options) {
  return make_template(
      "real_nvp_default_template", [=](const Tensor& kept, std::int64_t count) -> ShiftAndLogScale {
        Tensor x = kept;
        for (const std::int64_t units : hidden) {
          x = relu(nn::dense(x, units, {.activation = {}}));
        }
        x = nn::dense(x, options.shift_only ? count : 2 * count, {.activation = {}});
        if (options.shift_only) return {x};
        const std::vector<Tensor> halves = split(x, 2, -1);
        return {halves[0], halves[1]};
      });
}

RealNVP::RealNVP(std::int64_t kept, CouplingNetwork network)
    : Bijector(1),
      kept_(positive_count(kept, "RealNVP: the entries that are kept")),
      network_(std::move(network)) {}

Mapped RealNVP::coupled(const Tensor& point, bool is_forward) const {
  const std::int64_t others = channels_of(point, "RealNVP") - kept_;
  if (others < 1) {
    fail("RealNVP: it keeps {} entries, which leaves none of {}", kept_, describe(point));
  }
  const std::vector<Tensor> parts = split_sizes(point, {kept_, others}, -1);
  const Mapped rest = moved(parts[1], network_(parts[0], others), is_forward);
  return {concat({parts[0], rest.value}, -1), rest.log_det};
}

Mapped RealNVP::map_forward(const Tensor& x) const { return coupled(x, true); }
Mapped RealNVP::map_inverse(const Tensor& y) const { return coupled(y, false); }

AutoregressiveNetwork autoregressive_network(const std::vector<std::int64_t>& hidden,
                                             const FlowNetworkOptions& options) {
  return make_template(
      "masked_autoregressive_default_template", [=](const Tensor& y) -> ShiftAndLogScale {
        const std::int64_t entries =
            positive_count(channels_of(y, "autoregressive_network"), "the entries");
        Tensor x = y;
        for (std::size_t i = 0; i < hidden.size(); ++i) {
          x = relu(masked_dense(x, hidden[i], entries, i == 0));
        }
        x = masked_dense(x, options.shift_only ? entries : 2 * entries, entries, hidden.empty());
        if (options.shift_only) return {x};
        const Tensor log_scale = x(ellipsis, Slice{1, {}, 2});
        return {x(ellipsis, Slice{0, {}, 2}),
                stop_gradient(clip(log_scale, -5, 3)) + (log_scale - stop_gradient(log_scale))};
      });
}

MaskedAutoregressiveFlow::MaskedAutoregressiveFlow(AutoregressiveNetwork network)
    : Bijector(1), network_(std::move(network)) {}

// Each pass gets one more entry right, and the last needs only those before it.
Mapped MaskedAutoregressiveFlow::map_forward(const Tensor& x) const {
  const std::int64_t entries = channels_of(x, "MaskedAutoregressiveFlow");
  const Tensor all_but_last =
      while_loop([](const Tensor&) { return tensor(true); },
                 [&](const Tensor& y) { return moved(x, network_(y), true).value; }, zeros_like(x),
                 {.max_iterations = std::max<std::int64_t>(entries - 1, 0), .shapes = {x.shape()}});
  return moved(x, network_(all_but_last), true);
}

Mapped MaskedAutoregressiveFlow::map_inverse(const Tensor& y) const {
  return moved(y, network_(y), false);
}

}  // namespace reel::prob
