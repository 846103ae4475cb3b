// Rules for matrix products.
#include <algorithm>

#include "core/placement.hpp"
#include "core/weight_cache.hpp"
#include "ops/state.hpp"
#include "trace/rewrite/rules.hpp"

namespace reel::detail {
namespace {

MatmulAttributes transposes_of(const Instruction& product) {
  return product.attributes.as<MatmulAttributes>();
}

// A linear layer that was recorded for a batch of unknown size is one tall product too.
bool flatten_batch(Rewriter& rewriter, const Instruction& product) {
  const auto [transpose_a, transpose_b] = transposes_of(product);
  return !transpose_a && rewriter.layout(product.inputs[0]).rank() > 2 &&
         rewriter.layout(product.inputs[1]).rank() == 2 &&
         rewriter.replace(product.outputs[0],
                          matmul(rewriter[product.inputs[0]], rewriter[product.inputs[1]],
                                 {.transpose_b = transpose_b}));
}

// A product by weights, with the reshape and the bias that follow it.
struct LinearLayer {
  int weights;
  std::optional<int> bias;
  int result;
};

LinearLayer layer_of(const Rewriter& rewriter, const Instruction& product) {
  LinearLayer layer{product.inputs[1], std::nullopt, product.outputs[0]};
  const Body& matrix = rewriter.layout(layer.result);
  if (const Instruction* view = rewriter.sole_user(layer.result, reshape_op)) {
    const Body& viewed = rewriter.layout(view->outputs[0]);
    if (viewed.rank() > 0 && viewed.shape[-1] == matrix.shape[-1]) layer.result = view->outputs[0];
  }
  if (const Instruction* add = rewriter.sole_user(layer.result, add_op)) {
    const int term = add->inputs[add->inputs[0] == layer.result ? 1 : 0];
    if (rewriter.is_weight(term) && rewriter.layout(term).shape == Shape{matrix.shape[-1]}) {
      layer = {layer.weights, term, add->outputs[0]};
    }
  }
  return layer;
}

// On a GPU, small products cost by their launches. Larger ones would gain too little for a second
// copy of their weights, and so would all on a CPU.
bool join_products(Rewriter& rewriter, const Instruction& first) {
  constexpr std::size_t most_bytes = 16 << 20;
  const auto is_alike = [&](const Instruction& other) {
    return other.primitive == &matmul_op && other.inputs[0] == first.inputs[0] &&
           other.attributes == first.attributes && rewriter.program().has_fixed_sizes(other) &&
           rewriter.layout(other.outputs[0]).rank() == 2 && rewriter.is_weight(other.inputs[1]) &&
           !rewriter.is_earlier(other);
  };
  if (!rewriter.program().is_on_gpu(first) || !is_alike(first) ||
      rewriter.is_weight(first.inputs[0])) {
    return false;
  }
  const LinearLayer lead = layer_of(rewriter, first);
  const Shape rows = leading(rewriter.layout(lead.result).shape, -1);
  std::vector<LinearLayer> layers;
  std::size_t bytes = 0;
  for (const Instruction* user : rewriter.users(first.inputs[0])) {
    if (!is_alike(*user)) continue;
    const LinearLayer layer = layer_of(rewriter, *user);
    if (layer.bias.has_value() == lead.bias.has_value() && !rewriter.is_fetched(layer.result) &&
        leading(rewriter.layout(layer.result).shape, -1) == rows) {
      layers.push_back(layer);
      bytes += rewriter.layout(layer.weights).bytes();
    }
  }
  if (layers.size() < 2 || bytes > most_bytes) return false;

  std::vector<Tensor> weights;
  std::vector<Tensor> biases;
  for (const LinearLayer& layer : layers) {
    rewriter.hoist(layer.weights);
    weights.push_back(rewriter[layer.weights]);
    if (!layer.bias) continue;
    rewriter.hoist(*layer.bias);
    biases.push_back(rewriter[*layer.bias]);
  }
  const Tensor product =
      apply(matmul_op,
            {rewriter[first.inputs[0]], concat(weights, transposes_of(first).transpose_b ? 0 : 1)},
            first.attributes);
  Shape shape = rows;
  shape.push_back(product.shape()[1]);
  const Tensor all = lead.bias ? reshape(product, shape) + concat(biases) : reshape(product, shape);
  std::int64_t start = 0;
  for (const LinearLayer& layer : layers) {
    const std::int64_t stop = start + rewriter.layout(layer.result).shape[-1];
    rewriter.replace(layer.result, all(ellipsis, Slice{std::exchange(start, stop), stop}));
  }
  return true;
}

// Transposes a matrix once where several products would each do so. A product of one row or column
// reads it where it lies, and the packed form of a large variable is kept anyway.
bool share_transpose(Rewriter& rewriter, const Instruction& first) {
  const int matrix = first.inputs[1];
  const auto transposes_it = [&](const Instruction* user) {
    if (user->primitive != &matmul_op || !rewriter.program().has_fixed_sizes(*user)) return false;
    const Shape& shape = rewriter.layout(user->outputs[0]).shape;
    return user->inputs[1] == matrix && transposes_of(*user).transpose_b && shape[-2] > 1 &&
           shape[-1] > 1;
  };
  const Body& layout = rewriter.layout(matrix);
  const bool is_kept = rewriter.program().is_constant(matrix) ||
                       (rewriter.maker(matrix, read_variable_op) != nullptr &&
                        layout.size >= smallest_cached_variable);
  if (!transposes_it(&first) || is_kept || layout.rank() != 2 || is_gpu(layout.device))
    return false;
  std::vector<const Instruction*> products = rewriter.users(matrix);
  std::erase_if(products, std::not_fn(transposes_it));
  if (products.size() < 3) return false;
  const Tensor shared = contiguous(transpose(rewriter[matrix]));
  for (const Instruction* product : products) {
    rewriter.set_input(*product, 1, shared,
                       MatmulAttributes{transposes_of(*product).transpose_a, false});
  }
  return true;
}

}  // namespace

RewriteRules product_rewrites() {
  using enum RewriteStage;
  return {
      {"flatten batch of product", decompose, {&matmul_op}, flatten_batch},
      {"share transpose", sink, {&matmul_op}, share_transpose},
      {"join products", join, {&matmul_op}, join_products},
  };
}

}  // namespace reel::detail
