#include "families.hpp"

#include <cmath>

namespace bench {
namespace {

using namespace reel;
using X = const Tensor&;

Tensor positive(X x) { return abs(x) + cast(tensor(0.01), x.dtype()); }
Tensor subnormal(X x) { return cast(tensor(std::vector(x.size(), 1e-39F), x.shape()), x.dtype()); }
Tensor images(X x) { return reshape(x, {1, x.shape()[0] / 4, x.shape()[1] / 16, 64}); }
Tensor sequences(X x) { return reshape(x, {4, -1, 64}); }

Tensor definite(X x) {
  return matmul(x, x, {.transpose_b = true}) + eye(x.shape()[0], x.dtype()) * x.shape()[0];
}

// Of both signs, as a network's is. One of a single sign would not go to Winograd's method.
Tensor filter_for(X x) {
  static const Tensor filter = random::normal({3, 3, 64, 64}, {.seed = 1});
  return cast(filter, x.dtype());
}

Tensor ones_for_rows(X x) { return ones({x.shape()[-1]}, x.dtype()); }
Tensor spread_rows(X x) { return mod(arange(x.shape()[0]) * 7, x.shape()[0]); }
double count(const Shape& shape) { return static_cast<double>(shape.size()); }

}  // namespace

const std::vector<Op>& all_ops() {
  static const std::vector<Op> ops = {
      {"arithmetic", "add", nullptr, [](X x) { return x + 1; }},
      {"arithmetic", "multiply", nullptr, [](X x) { return x * 3; }},
      {"arithmetic", "multiply_subnormals", subnormal, [](X x) { return x * 0.75; }},
      {"arithmetic", "divide", nullptr, [](X x) { return 3 / x; }},
      {"arithmetic", "compare", nullptr, [](X x) { return x > 0; }},
      {"arithmetic", "relu", nullptr, [](X x) { return relu(x); }},
      {"arithmetic", "round", nullptr, [](X x) { return round(x); }},
      {"functions", "sqrt", positive, [](X x) { return sqrt(x); }},
      {"functions", "exp", nullptr, [](X x) { return exp(x); }},
      {"functions", "log", positive, [](X x) { return log(x); }},
      {"functions", "tanh", nullptr, [](X x) { return tanh(x); }},
      {"functions", "sin", nullptr, [](X x) { return sin(x); }},
      {"functions", "erf", nullptr, [](X x) { return erf(x); }},
      {"functions", "pow", positive, [](X x) { return pow(x, 0.75); }},
      {"functions", "lgamma", positive, [](X x) { return lgamma(x); }},
      {"casts", "to_int32", nullptr, [](X x) { return cast(x, int32); }},
      {"casts", "to_float16", nullptr, [](X x) { return cast(x, float16); }},
      {"casts", "from_float16", [](X x) { return cast(x, float16); },
       [](X x) { return cast(x, float32); }},
      {"casts", "from_uint8", [](X x) { return cast(x, uint8); },
       [](X x) { return cast(x, float32); }},
      {"reductions", "sum_of_rows", nullptr, [](X x) { return sum(x, 1); }},
      {"reductions", "sum_of_columns", nullptr, [](X x) { return sum(x, 0); }},
      {"reductions", "max_of_all", nullptr, [](X x) { return max(x); }},
      {"reductions", "argmax_of_rows", nullptr, [](X x) { return argmax(x, 1); }},
      {"reductions", "argmax_of_columns", nullptr, [](X x) { return argmax(x, 0); }},
      {"scans", "cumsum_of_columns", nullptr, [](X x) { return cumsum(x, 0); }},
      {"sorting", "sort_rows", nullptr, [](X x) { return sort(x); }},
      {"layout", "transposed_copy", nullptr, [](X x) { return contiguous(transpose(x)); }},
      {"layout", "roll", nullptr, [](X x) { return roll(x, 5, 1); }},
      {"gathering", "gather_rows", nullptr, [](X x) { return gather(x, spread_rows(x)); }},
      {"norms", "softmax_of_rows", nullptr, [](X x) { return softmax(x); }},
      {"norms", "layer_norm", nullptr,
       [](X x) { return layer_norm(x, ones_for_rows(x), ones_for_rows(x)); }},
      {"norms", "batch_norm", images,
       [](X x) { return batch_norm(x, ones_for_rows(x), ones_for_rows(x)).output; }},
      {"pooling", "max_pool", images,
       [](X x) { return max_pool(x, 2, {.padding = Padding::same}); }},
      {"pooling", "avg_pool", images,
       [](X x) { return avg_pool(x, 2, {.padding = Padding::same}); }},
      {"pooling", "avg_pool_and_back", images,
       [](X x) {
         return grad([](X image) { return avg_pool(image, 2, {.padding = Padding::same}); })(x);
       }},
      {"images", "resize", images,
       [](X x) { return image::resize(x, {x.shape()[1] + 1, x.shape()[2] + 1}); }},
      {"random", "uniform", nullptr,
       [](X x) { return random::uniform(x.shape(), {.dtype = x.dtype()}); }},
      {"random", "normal", nullptr,
       [](X x) { return random::normal(x.shape(), {.dtype = x.dtype()}); }},
      {"products", "matmul", nullptr, [](X x) { return matmul(x, x, {.transpose_b = true}); },
       [](const Shape& x) { return 2 * count(x) * static_cast<double>(x[0]); }},
      {"products", "conv", images,
       [](X x) { return conv(x, filter_for(x), {.padding = Padding::same}); },
       [](const Shape& x) { return 2 * count(x) * 9 * 64; }},
      {"products", "attention", sequences, [](X x) { return attention(x, x, x); },
       [](const Shape& x) { return 4 * count(x) * static_cast<double>(x[1]); }},
      {"factorizations", "cholesky", definite, [](X x) { return cholesky(x); },
       [](const Shape& x) { return count(x) * static_cast<double>(x[0]) / 3; }},
  };
  return ops;
}

Tensor matrix_of(std::int64_t elements, DType dtype) {
  const auto sixteens = [](double length) {
    return 16 * std::max<std::int64_t>(std::llround(length / 16), 1);
  };
  const auto all = static_cast<double>(elements);
  const std::int64_t columns = sixteens(std::sqrt(all));
  return cast(DataSource(1).values({sixteens(all / static_cast<double>(columns)), columns}, 3),
              dtype);
}

}  // namespace bench
