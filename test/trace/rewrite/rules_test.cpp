// The table of rewrite rules. A rule has at least one row in which it must be used.
#include <cmath>
#include <numbers>
#include <sstream>

#include "core/apply.hpp"
#include "core/op_attributes.hpp"
#include "cuda/on_gpu.hpp"
#include "ops/named_primitives.hpp"
#include "ops/table.hpp"
#include "trace/rewrite/rewriter.hpp"

namespace reel::test {
namespace {

struct RuleRow {
  std::string rule;
  std::vector<Shape> inputs;
  Function program;
  Names steps;           // of the plan. A name with no brackets stands for any of that op
  bool is_used = true;   // false for a program that only looks like the rule's pattern
  double tolerance = 0;  // if the rule may change roundings; then both must be near to float64
  bool needs_gpu = false;
  DType dtype = float32;
};

using RuleRows = std::vector<RuleRow>;

// The same in each recording and in each type.
Tensor fixed_like(const Tensor& x, const Shape& shape, double centre = 0) {
  return cast(reshape(sin(cast(arange(shape.size()), float32)) * 0.5 + centre, shape), x.dtype());
}

Tensor row_mean(const Tensor& x) { return mean(x, -1, true); }

RuleRows raising_rows() {
  constexpr double close = 1e-5;
  const double slope = std::sqrt(2 / std::numbers::pi);
  const auto scores = [](const Tensors& in) { return matmul(in[0], matrix_transpose(in[1])) / 4; };
  const auto swapped = [](const Tensor& x) {
    return concat({-x(ellipsis, Slice{4, {}}), x(ellipsis, Slice{0, 4})}, -1);
  };
  const std::vector<Shape> norm{{3, 20}, {20}, {20}};
  const std::vector<Shape> heads{{2, 3, 5, 8}, {2, 3, 33, 8}, {2, 3, 33, 4}, {2, 1, 5, 33}};
  return {
      {"drop identity", {{3}}, [](const Tensors& in) { return exp(identity(in[0])); }, {"Exp"}},
      {"raise layer norm",
       norm,
       [](const Tensors& in) {
         const Tensor centred = in[0] - row_mean(in[0]);
         return centred / sqrt(row_mean(pow(centred, 2)) + 1e-5) * in[1] + in[2];
       },
       {"LayerNorm"},
       true,
       close},
      {"raise layer norm",
       norm,
       [](const Tensors& in) {
         const Tensor centre = row_mean(in[0]);
         const Tensor factor =
             rsqrt(row_mean(square(in[0] - centre)) + 1e-3) * fixed_like(centre, {20});
         return in[0] * factor + (in[2] - centre * factor);
       },
       {"LayerNorm"},
       true,
       close},
      {"raise layer norm",
       {{4, 4}},
       [](const Tensors& in) {
         const Tensor centred = in[0] - mean(in[0], 0, true);
         return centred * rsqrt(mean(square(centred), 0, true) + 1e-5);
       },
       {"Mean", "Fused", "Mean", "Fused", "Mul"},
       false},
      {"raise RMS norm",
       norm,
       [](const Tensors& in) { return in[1] * (in[0] * rsqrt(row_mean(in[0] * in[0]) + 1e-6)); },
       {"RmsNorm"},
       true,
       close},
      {"raise RMS norm",
       norm,
       [](const Tensors& in) {
         const Tensor inverse = rsqrt(row_mean(square(in[0])) + 1e-6);
         return in[0] * inverse + inverse;
       },
       {"Square", "Mean", "Fused", "Fused"},
       false},
      {"raise RMS norm",
       {{3, 20}},
       [](const Tensors& in) {
         return in[0] * rsqrt(row_mean(pow(in[0], std::nextafter(2.F, 3.F))) + 1e-6);
       },
       {"Pow", "Mean", "Fused", "Mul"},
       false},
      {"move scale or offset into norm",
       norm,
       [](const Tensors& in) {
         const Tensor centred = in[0] - row_mean(in[0]);
         return (centred * rsqrt(row_mean(square(centred)) + 1e-5) + in[2]) * in[1];
       },
       {"LayerNorm", "Mul"},
       true,
       close},
      {"raise GELU",
       {{40}},
       [](const Tensors& in) { return in[0] * 0.5 * (1 + erf(in[0] / std::numbers::sqrt2)); },
       {"Gelu"},
       true,
       close},
      {"raise GELU",
       {{40}},
       [](const Tensors& in) {
         return in[0] * 0.5 * (1 + erf(in[0] / (std::numbers::sqrt2 - 2e-4)));
       },
       {"Fused"},
       false},
      {"raise GELU by tanh",
       {{40}},
       [=](const Tensors& in) {
         return in[0] * (0.5 * (1 + tanh(slope * (in[0] + 0.044715 * pow(in[0], 3)))));
       },
       {"GeluTanh"},
       true,
       close},
      {"raise attention",
       heads,
       [=](const Tensors& in) { return matmul(softmax(scores(in) + in[3]), in[2]); },
       {"Attention", "Snapshot"},
       true,
       close},
      {"raise attention",
       heads,
       [](const Tensors& in) {
         return matmul(softmax(matmul(in[0], matrix_transpose(in[1])) * 2), in[2]);
       },
       {"MatMul", "Mul", "Softmax", "MatMul"},
       false},
      // Some queries see no key, and so get the mean of the values, or NaN.
      {"raise attention",
       heads,
       [=](const Tensors& in) {
         return matmul(softmax(where(in[3] > 0.94, scores(in), -1e9)), in[2]);
       },
       {"Greater", "Attention", "Snapshot"},
       true,
       close},
      {"raise attention",
       heads,
       [=](const Tensors& in) {
         return matmul(softmax(where(in[3] < 0.94, -inf, scores(in))), in[2]);
       },
       {"Less", "BitwiseXor", "Attention", "Snapshot"},
       true,
       close},
      {"raise rotary positions",
       {{2, 5, 8}, {5, 4}},
       [=](const Tensors& in) {
         const Tensor angles = concat({in[1], in[1]}, -1);
         return in[0] * cos(angles) + swapped(in[0]) * sin(angles);
       },
       {"ConcatV2", "Cos", "Sin", "Rotary"},
       true,
       close},
      {"raise rotary positions",
       {{2, 5, 8}, {5, 4}, {5, 4}},
       [](const Tensors& in) {
         const Tensors x = split(in[0], 2, -1);
         return concat({x[0] * in[1] - x[1] * in[2], x[1] * in[1] + x[0] * in[2]}, -1);
       },
       {"Rotary"},
       true,
       close},
      {"raise rotary positions",
       {{2, 5, 8}, {5, 8}, {5, 8}},
       [=](const Tensors& in) { return in[0] * in[1] + swapped(in[0]) * in[2]; },
       {"Neg", "ConcatV2", "Fused"},
       false},
  };
}

Tensor channels_first(const Tensor& x) { return transpose(x, {0, 3, 1, 2}); }

// A convolution as a channels-first model has it.
Tensor conv_first(const Tensor& x) {
  return channels_first(conv(transpose(x, {0, 2, 3, 1}), fixed_like(x, {2, 2, x.shape()[1], 16})));
}

Tensor gradient_at(const Tensor& x, const std::function<Tensor()>& loss) {
  Tape tape;
  tape.watch(x);
  return tape.gradient(loss(), x);
}

RuleRows host_rows() {
  const Shape image{2, 3, 6, 5};
  return {
      {"split into slices",
       {{4, 6}},
       [](const Tensors& in) {
         const Tensors parts = split_sizes(in[0], {1, 4, 1}, 1);
         return parts[1] * parts[2];
       },
       {"Mul"}},
      {"split batch norm",
       {{6, 4}, {4}, {4}},
       [](const Tensors& in) { return relu(batch_norm(in[0], in[1], in[2]).output); },
       {"BatchStatistics", "Fused[Sub, Mul, AddV2, Relu]"}},
      {"flatten batch of product",
       {{2, 3, 4}, {4, 16}},
       [](const Tensors& in) {
         return relu(detail::apply(detail::matmul_op, {in[0], in[1]}, detail::MatmulAttributes{}));
       },
       {"FusedMatMul[Relu]"},
       true,
       1e-5},
      {"merge transposes",
       {{2, 3, 4}},
       [](const Tensors& in) {
         return exp(transpose(contiguous(transpose(in[0], {1, 2, 0})), {2, 0, -2}));
       },
       {"Exp"}},
      {"sink transpose through elementwise op",
       {image, {16, 1, 1}},
       [](const Tensors& in) {
         const Tensor scaled = conv_first(in[0]) * in[1];
         return conv_first(relu(scaled + conv_first(-in[0])));
       },
       {"FusedConv[Mul]", "Neg", "FusedConv[AddV2, Relu]", "Conv"}},
      {"sink transpose through concat",
       {image},
       [](const Tensors& in) {
         return conv_first(concat({conv_first(in[0]), conv_first(-in[0])}, 1));
       },
       {"Conv", "Neg", "Conv", "ConcatV2", "Conv"}},
      {"sink transpose through padding",
       {image},
       [](const Tensors& in) {
         return conv_first(pad(conv_first(in[0]), {{0, 0}, {0, 1}, {2, 0}, {1, 3}}));
       },
       {"Conv", "TensorStridedSliceUpdate", "Conv"}},
      {"share transpose",
       {{5, 5}},
       [](const Tensors& in) {
         Tensor x = in[0];
         for (int i = 0; i < 3; ++i) x = matmul(x, in[0], {.transpose_b = true});
         return x;
       },
       {"Snapshot", "MatMul", "MatMul", "MatMul"}},
      {"mask before unpooling",
       {{2, 4, 4, 3}},
       [](const Tensors& in) {
         return gradient_at(in[0], [&] { return sum(square(max_pool(relu(in[0]), 2))); });
       },
       {"Relu", "MaxPool", "Fused", "MaxPoolGrad"}},
      {"move op into epilogue",
       {{2, 3, 5}, {5, 20}, {20}, {2, 3, 20}},
       [](const Tensors& in) { return gelu(matmul(in[0], in[1]) + in[2]) + in[3]; },
       {"FusedMatMul[AddV2, Gelu, AddV2]"}},
      {"move op into epilogue",
       {{3, 5}, {5, 20}, {2, 3, 20}},
       [](const Tensors& in) { return matmul(in[0], in[1]) + in[2]; },
       {"MatMul", "AddV2"},
       false},
      {"move chain into epilogue",
       {{3, 5}, {5, 20}},
       [](const Tensors& in) { return silu(matmul(in[0], in[1])); },
       {"FusedMatMul[Sigmoid, Mul]"}},
      {"move chain into epilogue",
       {{3, 5}, {5, 20}, {20}},
       [](const Tensors& in) {
         const Tensor y = matmul(in[0], in[1]) + in[2];
         return concat({silu(y), y});
       },
       {"FusedMatMul[AddV2, Sigmoid, Mul]", "ConcatV2"}},
  };
}

RuleRows gpu_rows() {
  const auto norm_gradient = [](const Tensors& in) {
    Tape tape;
    tape.watch(in[0]);
    const Tensor y = relu(batch_norm(in[0], in[1], in[2]).output);
    const Tensor dy = matmul(matmul(y, transpose(in[3])), in[3]);
    return tape.gradient(y, in[0], {.upstream = dy});
  };
  const std::vector<Shape> batch{{1024, 64}, {64}, {64}, {1, 64}};
  const Names norm_steps{"BatchStatistics",
                         "Fused[Sub, Mul, AddV2, Relu]",
                         "MatMul",
                         "MatMul",
                         "Fused[Sub, Mul, AddV2, Relu, ReluGrad, BatchNormSums]",
                         "Fused[Sub, Mul, AddV2, Relu, ReluGrad, BatchNormInputGrad]"};
  RuleRows rows{
      {"decompose op without kernel",
       {{2, 5, 8}, {5}},
       [](const Tensors& in) { return rotary(in[0], in[1]); },
       {"Cast", "Fused", "Fused[Mul, Mul, Sub, Mul, Mul, AddV2]"}},
      {"join products",
       {{2, 3, 8}},
       [](const Tensors& in) {
         const auto layer = [&](int centre) {
           return matmul(in[0], fixed_like(in[0], {8, 16}, centre)) +
                  fixed_like(in[0], {16}, centre);
         };
         const Tensor first = layer(0);
         return first * layer(1);
       },
       {"FusedMatMul[AddV2]", "Mul"}},
      {.rule = "fold batch norm into filter",
       .inputs = {{2, 5, 5, 8}},
       .program =
           [](const Tensors& in) {
             const Tensor k =
                 fixed_like(tensor(0, in[0].dtype() == float64 ? float64 : float32), {8}, 1);
             return relu(batch_norm(conv(in[0], fixed_like(in[0], {1, 1, 8, 8})), k, k, k, k));
           },
       .steps = {"FusedConv[AddV2, Relu]"},
       .dtype = bfloat16},
      {"scale cross entropy",
       {{6, 5}},
       [](const Tensors& in) {
         return gradient_at(
             in[0], [&] { return mean(sparse_softmax_cross_entropy(in[0], mod(arange(6), 5))); });
       },
       {"ScaledCrossEntropy"}},
      {"pack attention gradients",
       {{1, 4, 48}},
       [](const Tensors& in) {
         return gradient_at(in[0], [&] {
           Tensors x = split(in[0], 3, -1);
           for (Tensor& part : x) part = transpose(reshape(part, {1, 4, 2, 8}), {0, 2, 1, 3});
           return sum(attention(x[0], x[1], x[2]));
         });
       },
       {"PackedAttentionGrad"}},
      {"link column sum",
       {{1024, 64}},
       [](const Tensors& in) { return sum(exp(in[0]), 0); },
       {"Fused[Exp, ColumnSum]"}},
      {"link batch norm gradient", batch, norm_gradient, norm_steps},
      {"recompute ReLU mask", batch, norm_gradient, norm_steps},
      {"absorb cast into Adam",
       {{4, 8}},
       [](const Tensors& in) {
         const Variable w(zeros({4, 8}));
         w.assign(cast(in[0], float32));
         optim::Adam().apply_gradients({{cast(cast(in[0], bfloat16), float32), w}});
         return w.read();
       },
       {"AssignVariableOp", "Fused", "CopyToDevice", "Mul", "Cast", "ResourceApplyAdam",
        "AssignVariableOp", "Mul", "AssignVariableOp"}},
      {"read after update",
       {{4, 8}, {1, 8}},
       [](const Tensors& in) {
         const Variable cache(zeros({4, 8}, in[0].dtype()));
         cache.assign(in[0]);
         return exp(cache.scatter(tensor({2}), in[1]));
       },
       {"AssignVariableOp", "ResourceScatterUpdate", "Exp"}},
  };
  for (RuleRow& row : rows) {
    row.needs_gpu = true;
    row.tolerance = row.dtype == float32 ? 1e-4 : 3e-2;
  }
  return rows;
}

RuleRows rule_rows() {
  RuleRows rows;
  for (const auto family : {raising_rows, host_rows, gpu_rows}) {
    std::ranges::move(family(), std::back_inserter(rows));
  }
  return rows;
}

void check_rule(const RuleRow& row) {
  INFO(row.rule);
  restart_noise();
  const InStore store;
  const Device device = row.needs_gpu ? cuda(0) : cpu();
  Tensors sound;
  for (const Shape& shape : row.inputs) sound.push_back(noise(shape, -1, 1, row.dtype));
  const auto converted = [](Tensors in, DType dtype, Device to) {
    for (Tensor& x : in) x = cast(x, dtype).to(to);
    return in;
  };
  const auto traced = trace(row.program);
  const std::string listing = traced.explain(converted(sound, row.dtype, device));
  INFO(listing);
  CHECK(mentions(listing, ' ' + row.rule + " (") == row.is_used);
  Names steps = steps_in(listing);
  for (std::size_t i = 0; i < std::min(steps.size(), row.steps.size()); ++i) {
    if (steps[i].starts_with(row.steps[i] + '[')) steps[i] = row.steps[i];
  }
  CHECK(steps == row.steps);

  std::vector<Tensors> cases{sound};
  for (std::size_t i = 0; i < sound.size(); ++i) {
    for (const float poison : {nan, inf, -inf}) {
      const Tensor& x = sound[i];
      cases.emplace_back(sound)[i] = reshape(with_slice(flatten(x, 0), {1}, poison), x.shape());
    }
  }
  for (const Tensors& in : cases) {
    INFO("case " << &in - cases.data());
    const InStore for_variables;
    const Tensors given = converted(in, row.dtype, device);
    const Tensor eager = row.program(given).to(cpu());
    const Tensor replayed = trace(row.program)(given).to(cpu());
    if (row.tolerance == 0) {
      CHECK(same(replayed, eager));
      continue;
    }
    CHECK(near_in_scale(replayed, eager, 2 * row.tolerance));
    if (&in == cases.data()) {
      CHECK(near_in_scale(replayed, row.program(converted(in, float64, cpu())), row.tolerance));
    }
  }
}

}  // namespace

Names steps_of_rule_rows() {
  Names names;
  for (const RuleRow& row : rule_rows()) {
    for (std::string step : row.steps) {
      std::ranges::replace_if(step, [](char c) { return c == '[' || c == ']' || c == ','; }, ' ');
      std::istringstream words(step);
      for (std::string word; words >> word;)
        names.push_back(word == "Fused" ? "FusedElementwise" : word);
    }
  }
  return names;
}

TEST_CASE("each rewrite rule gives its plan, and keeps the results, NaN and infinities too",
          "[kernels][rules]") {
  for (const RuleRow& row : rule_rows()) {
    if (!row.needs_gpu) check_rule(row);
  }
}

TEST_CASE("so does each rewrite rule for a GPU", "[.gpu][plans][rules]") {
  for (const RuleRow& row : rule_rows()) {
    if (row.needs_gpu) check_rule(row);
  }
}

TEST_CASE("RMS norm keeps the sign of a zero, also where it is raised", "[kernels][rules]") {
  const auto spelled = trace([](const Tensor& x) { return x * rsqrt(row_mean(x * x) + 1e-6); });
  const Tensor x = tensor({-0.F, 0.F, 1.F});
  for (const Tensor& y : {spelled(x), rms_norm(x, ones({3}))}) {
    CHECK(same(1 / y(Slice{0, 2}), tensor({-inf, inf})));
  }
}

TEST_CASE("every rewrite rule has a row", "[rules]") {
  const RuleRows rows = rule_rows();
  REQUIRE_FALSE(detail::rewrite_rules().empty());
  for (const detail::RewriteRule& rule : detail::rewrite_rules()) {
    INFO(rule.name);
    CHECK(std::ranges::any_of(
        rows, [&](const RuleRow& row) { return row.is_used && row.rule == rule.name; }));
  }
}

}  // namespace reel::test
