// The table of rules, and what they share. A rule writes one primitive in ONNX's ops, in reel's
// other ops, or in both. A primitive with no rule is written as its decomposition.
#pragma once

#include <functional>

#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "trace/formats/onnx/export/builder.hpp"

namespace reel::detail::onnx::exporting {

// With this bit flipped, uint64 values have the order of the int64 that ONNX Runtime sees.
inline constexpr std::uint64_t top_bit = std::uint64_t{1} << 63;

// One call, as its rule sees it.
struct Site {
  const Tensor& operator[](std::size_t i) const { return in[i]; }
  template <class T>
  const T& as() const {
    return attributes.as<T>();
  }
  InputList inputs() const { return {in.begin(), in.end()}; }
  const Spec& out() const { return outputs[0]; }
  Tensors decomposed() const { return primitive.decompose(inputs(), attributes); }

  const Primitive& primitive;
  Tensors in;
  Attributes attributes;
  Specs outputs;
  Nest nest{};  // of the list that it gives, if it does
};

struct Results : Tensors {
  Results(Tensor one) : Tensors{std::move(one)} {}
  Results(Tensors all) : Tensors(std::move(all)) {}
};

using WriteRule = std::function<Results(const Site&)>;

struct ExportRule {
  const Primitive& primitive;
  WriteRule write;
};

using ExportRules = std::vector<ExportRule>;

ExportRules arithmetic_exports();
ExportRules array_exports();
ExportRules draw_exports();
ExportRules indexing_exports();
ExportRules layer_exports();
ExportRules list_exports();
ExportRules matrix_exports();
ExportRules reduction_exports();
ExportRules special_exports();
ExportRules window_exports();

// By its rule. If that fails, the results stand for what has no form.
Tensors write_call(const Site& site);

// One node for a formula that ends in this call, or else undefined.
Tensor fused_form(const Site& site);

// The rule of a primitive that means the same as `op`.
WriteRule same_as(std::string_view op);

// The call that gave `x`, if it is of this primitive.
const Node* maker_of(const Tensor& x, const Primitive& primitive);

// A scalar or a vector as an int64 vector.
Tensor as_vector(const Tensor& list);

// How the file holds a tensor: axis i of the tensor is axis `order[i]` of `base`. A rule that works
// on `base` lets the transposes around channels-first ops cancel.
struct Layout {
  explicit Layout(const Tensor& x);

  bool is_plain() const { return order.empty(); }
  int axis(std::int64_t own) const;
  // For a tensor of the same rank: as it would be held in this layout, and the way back.
  Tensor to_base(const Tensor& x) const;
  Spec to_base(const Spec& spec) const;
  Tensor from_base(const Tensor& x) const;

  Tensor base;
  Dims order;
};

// `x`, held with its axes in their own order.
Tensor settled(const Tensor& x);

// These move the last axis to the second place, and back.
Tensor with_channels_first(const Tensor& x);
Spec with_channels_first(const Spec& spec);
Tensor with_channels_last(const Tensor& x);
// Adds an op whose result has its channels first. `output` and what is returned have them last.
Tensor emit_channels_first(std::string_view op, Tensors inputs, const Spec& output,
                           Settings settings);

// The results of `branch` for the value that `condition` has in a run.
Tensors emit_branches(const Tensor& condition, FunctionRef<Tensors(bool holds)> branch);

// What one pass of a loop gives.
struct Pass {
  Tensors carried;
  Tensors rows{};    // each is stacked with those of the other passes
  Tensor goes_on{};  // undefined if it always does
};

struct LoopOptions {
  std::vector<Shape> shapes{};  // of the carried values in every pass; by default, the first ones
  Tensor starts{};              // whether there is a first pass
};

// At most `count` passes. Gives the last carried values, and then the stacked rows.
Tensors emit_loop(const Tensor& count, const Tensors& initial,
                  FunctionRef<Pass(const Tensor& pass, const Tensors& carried)> body,
                  const LoopOptions& options = {});

// A key that differs from run to run, for a draw from a generator.
Tensor random_key(const Spec& spec);

}  // namespace reel::detail::onnx::exporting
