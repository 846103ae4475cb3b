// Solvers, factorizations and the other rare ops on a GPU, against the host's.
#include "core/apply.hpp"
#include "cuda/on_gpu.hpp"

namespace reel::test {
namespace {

using OfTensors = std::function<Tensors(const Tensors&)>;

Verdict all_near(const Tensors& got, const Tensors& wanted, double tolerance) {
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const Verdict verdict = got[i].device() != cuda(0) || got[i].dtype() != wanted[i].dtype()
                                ? Verdict{"it has the wrong device or type"}
                            : wanted[i].size() == 0 ? near(got[i], wanted[i])
                                                    : near_in_scale(got[i], wanted[i], tolerance);
    if (!verdict) {
      return {"result " + std::to_string(i) + ": " + verdict.complaint};
    }
  }
  return {};
}

Verdict agrees(const OfTensors& function, const Tensors& inputs, double tolerance = 1e-9) {
  return all_near(function(on_gpu(inputs)), function(inputs), tolerance);
}

// These take a general square matrix, a positive definite one, and a right-hand side.
Tensors all_solutions(const Tensors& in) {
  const auto [sign, log_abs] = slogdet(in[0]);
  return {solve(in[0], in[2]),
          inv(in[0]),
          solve_triangular(in[1], in[2], Triangle::lower),
          solve_triangular(in[1], in[2], Triangle::upper),
          sign,
          log_abs,
          cholesky(in[1])};
}

Tensors eigenpairs_of(const Tensors& in) {
  const auto [values, vectors] = eigh(in[0]);
  return {values, vectors};
}

Tensors qr_and_svd(const Tensors& in) {
  const auto [q, r] = qr(in[0]);
  const auto [u, s, vh] = svd(in[0]);
  return {q, r, u, s, vh};
}

// Well conditioned, but the first has its large elements off the diagonal, so rows must be swapped.
Tensors systems(std::int64_t count, std::int64_t side, std::int64_t columns) {
  const Tensor large = eye(side, float64) * static_cast<double>(side + 1);
  const Tensor small = noise({count, side, side}, -1, 1);
  return {small + roll(large, 1, 0), (small + matrix_transpose(small)) / 2 + large,
          noise({count, side, columns})};
}

// `usual`, and on a real card `large` too.
std::vector<Shape> sizes_to_try(std::vector<Shape> usual, const std::vector<Shape>& large) {
  if (!simulated_counts()) {
    usual.insert(usual.end(), large.begin(), large.end());
  }
  return usual;
}

}  // namespace

TEST_CASE("no primitive runs on the host alone", "[.gpu][solvers]") {
  int with_kernels = 0;
  for (const auto* listed = detail::ListedPrimitive::first(); listed != nullptr;
       listed = listed->next) {
    const detail::Primitive& primitive = listed->primitive;
    if (detail::kernel_for(primitive, cpu()) != nullptr && primitive.decompose == nullptr) {
      INFO(primitive.name);
      CHECK(detail::kernel_for(primitive, cuda(0)) != nullptr);
      ++with_kernels;
    }
  }
  CHECK(with_kernels > 100);
}

TEST_CASE("a GPU solves systems, one by one and in batches", "[.gpu][solvers]") {
  restart_noise();
  for (const Shape& size :
       sizes_to_try({{1, 1, 1}, {3, 1, 2}, {1, 7, 3}, {5, 4, 1}, {2, 37, 5}, {2, 3, 300}},
                    {{70'000, 3, 2}, {40, 200, 9}, {2, 300, 4}, {1, 3, 600'000}})) {
    INFO(size);
    CHECK(agrees(all_solutions, systems(size[0], size[1], size[2])));
  }
  // Either side may broadcast, and have any strides.
  const Tensors in = systems(6, 4, 3);
  CHECK(agrees(all_solutions, {in[0](0), in[1](0), in[2]}));
  CHECK(agrees(all_solutions, {in[0], in[1], in[2](0)}));
  CHECK(agrees(
      [](const Tensors& x) {
        return all_solutions({matrix_transpose(x[0])(Slice{.step = -2}),
                              matrix_transpose(x[1])(Slice{0, 3}), reshape(x[2], {6, 1, 4, 3})});
      },
      in));
}

TEST_CASE("a GPU's factors have the host's signs and order", "[.gpu][solvers]") {
  restart_noise();
  for (const Shape& shape :
       sizes_to_try({{1, 1, 1},
                     {3, 1, 4},
                     {3, 4, 1},
                     {1, 9, 5},
                     {1, 5, 9},
                     {4, 6, 6},
                     {3, 50, 3},
                     {2, 34, 41},
                     {1, 33, 33},
                     {2, 300, 2}},
                    {{20'000, 3, 3}, {300, 32, 32}, {50, 2000, 9}, {3, 100, 70}, {1, 300, 400}})) {
    INFO(shape);
    CHECK(agrees(qr_and_svd, {noise(shape)}, 1e-8));
  }
  for (const Shape& size : sizes_to_try({{1, 1}, {2, 1}, {1, 6}, {4, 5}, {2, 35}},
                                        {{20'000, 3}, {300, 32}, {300, 40}, {2, 300}})) {
    INFO(size);
    CHECK(agrees(eigenpairs_of, {noise({size[0], size[1], size[1]})}, 1e-8));
  }
}

TEST_CASE("a GPU factors matrices of low rank, and of extreme size", "[.gpu][solvers]") {
  restart_noise();
  for (const Shape& shape : {Shape{5, 5}, Shape{3, 6, 4}, Shape{2, 40, 35}}) {
    INFO(shape);
    const Tensor first_is_zero = cast(arange(shape[-1]) > 0, float64);
    for (const Tensor& x :
         {zeros(shape, float64), ones(shape, float64), noise(shape) * first_is_zero}) {
      const Tensors out = qr_and_svd(on_gpu({x}));
      const Tensor square = matmul(x, x, {.transpose_a = true});
      const Tensors pairs = eigenpairs_of(on_gpu({square}));
      CHECK(near(matmul(out[0], out[1]), x, 1e-10));
      CHECK(near(matmul(out[2] * expand_dims(out[3], -2), out[4]), x, 1e-10));
      CHECK(near(matmul(square, pairs[1]), pairs[1] * expand_dims(pairs[0], -2), 1e-9));
      const Tensor identity = broadcast_to(eye(shape[-1], float64), square.shape());
      for (const Tensor& basis : {out[0], out[2], out[4], pairs[1]}) {
        CHECK(near(matmul(basis, basis, {.transpose_a = true}), identity, 1e-10));
      }
    }
  }
  const Tensor a = noise({2, 3, 3}).to(cuda(0));
  for (const double scale : {1e-200, 1e200}) {
    CHECK(near(svd(a * scale).s / scale, svd(a).s, 1e-12));
    CHECK(near(eigh(a * scale).values / scale, eigh(a).values, 1e-12));
    const Tensor scales = tensor({scale, 1.0, 1 / scale}, float64);
    CHECK(near(qr(a * scales).r / scales, qr(a).r, 1e-12));
  }
}

TEST_CASE("a GPU factors every type, and empty matrices", "[.gpu][solvers]") {
  restart_noise();
  for (const DType dtype : {float32, float16, bfloat16}) {
    Tensors in = systems(3, 5, 2);
    for (Tensor& x : in) {
      x = cast(x, dtype);
    }
    const double tolerance = dtype == float32 ? 1e-6 : 1e-2;
    CHECK(agrees(all_solutions, in, tolerance));
    CHECK(agrees(qr_and_svd, {in[2]}, tolerance));
    CHECK(agrees(eigenpairs_of, in, tolerance));
  }
  for (const Shape& size : {Shape{0, 3, 2}, Shape{2, 0, 2}, Shape{2, 3, 0}}) {
    INFO(size);
    const Tensors in = systems(size[0], std::max<std::int64_t>(size[1], 1), size[2]);
    const Slice rows{0, size[1]};
    const Tensors empty{in[0](ellipsis, rows, rows), in[1](ellipsis, rows, rows),
                        in[2](ellipsis, rows, Slice{})};
    CHECK(agrees(all_solutions, empty));
    CHECK(agrees(qr_and_svd, {empty[2]}));
    CHECK(agrees(eigenpairs_of, empty));
  }
}

TEST_CASE("on a GPU, a matrix that is not finite spoils only its own results", "[.gpu][solvers]") {
  restart_noise();
  for (const float bad : {nan, inf}) {
    // Only some of the ops read the upper triangle.
    for (const int row : {0, 3}) {
      Tensors in = systems(3, 4, 2);
      in[0] = with_slice(in[0], {1, row, 2}, bad);
      in[1] = with_slice(in[1], {1, row, 2}, bad);
      CHECK(agrees(all_solutions, in));
      CHECK(agrees(all_solutions, {in[0](1), in[1](1), in[2]}));
      CHECK(agrees(qr_and_svd, {in[0](ellipsis, Slice{0, 3})}));
      CHECK(agrees(eigenpairs_of, in));
    }
  }
}

TEST_CASE("a GPU reports a singular or indefinite matrix at the next read", "[.gpu][solvers]") {
  const Tensor flat = ones({3, 3});
  for (const Tensor& given : {flat, stack({eye(3), flat, zeros({3, 3})})}) {
    const Tensor a = given.to(cuda(0));
    const auto read = [](const Tensor& x) { return x.to(cpu()); };
    CHECK(refuses([&] { read(inv(a)); }, "solve or inv: a matrix is singular"));
    CHECK(refuses([&] { read(solve_triangular(a - 1, flat, Triangle::upper)); },
                  "solve_triangular: a matrix is singular"));
    CHECK(refuses([&] { read(cholesky(a - eye(3) * 0.5)); },
                  "cholesky: a matrix is not positive definite"));
    CHECK(same(slogdet(a).sign, slogdet(given).sign));
    CHECK(same(slogdet(a).log_abs, slogdet(given).log_abs));
  }
}

TEST_CASE("a batch of small matrices takes as many launches as a pair, and no wait",
          "[.gpu][solvers][cached]") {
  const auto work_for = [](std::int64_t count) {
    const Tensors in = on_gpu(systems(count, 3, 2));
    const simulator::Counts before = simulated_counts().value_or(simulator::Counts());
    const Tensors out[] = {all_solutions(in), qr_and_svd({in[2]}), eigenpairs_of(in)};
    const simulator::Counts after = simulated_counts().value_or(simulator::Counts());
    CHECK(after.waits == before.waits);
    CHECK(near(matmul(in[0], out[0][0]), in[2], 1e-10));
    return after.kernels - before.kernels;
  };
  CHECK(work_for(200) == work_for(2));
}

TEST_CASE("a plan with solvers replays on a GPU, around them as graphs",
          "[.gpu][solvers][replays]") {
  const Warnings warnings;
  const OfTensors function = [](const Tensors& in) {
    Tensors out = all_solutions({in[0] + softmax(in[0]), in[1], softmax(in[2])});
    for (const Tensors& more : {qr_and_svd({in[2]}), eigenpairs_of(in)}) {
      out.insert(out.end(), more.begin(), more.end());
    }
    out.push_back(cumsum(softmax(out[0])));
    return out;
  };
  restart_noise();
  const auto traced = trace(function);
  const auto before = simulated_counts();
  for (int run = 0; run < 6; ++run) {
    const Tensors in = systems(run < 3 ? 1 : 4, 5, 3);
    CHECK(all_near(traced(on_gpu(in)), function(in), 1e-9));
  }
  CHECK(warnings.all.empty());
  if (before) {
    CHECK(simulated_counts().value_or(simulator::Counts()).graphs > before->graphs);
  }
}

TEST_CASE("digamma and its derivatives on a GPU match the host's", "[.gpu][solvers]") {
  restart_noise();
  const Tensor x = concat({noise({300}, -6, 9), tensor({0.0, -2.0, 1e-9, 1e12, 1.0}, float64),
                           cast(tensor({nan, inf, -inf}), float64)});
  for (const DType dtype : {float64, float32, bfloat16}) {
    std::function<Tensor(const Tensor&)> function = [](const Tensor& y) { return digamma(y); };
    for (int order = 0; order < 3; ++order, function = grad(function)) {
      INFO(to_string(dtype) << ", derivative " << order);
      const Tensor got = function(cast(x, dtype).to(cuda(0)));
      CHECK(got.device() == cuda(0));
      CHECK(near(got, function(cast(x, dtype)),
                 dtype == float64   ? 1e-9
                 : dtype == float32 ? 1e-5
                                    : 1e-2));
    }
  }
}

TEST_CASE("a GPU suppresses the same boxes as the host", "[.gpu][solvers][replays]") {
  restart_noise();
  const std::int64_t count = simulated_counts() ? 700 : 6000;
  // Whole numbers, so that overlaps are exact and scores tie.
  const Tensor corners = round(noise({count, 2}, 0, 60));
  const Tensor boxes = concat({corners, corners + round(noise({count, 2}, -9, 9))}, 1);
  const Tensor scores = with_slice(round(noise({count}, -20, 20)), {5}, nan);
  for (const DType dtype : {float64, float32, float16}) {
    for (const std::int64_t limit : {0, 7, 300, 100'000}) {
      const auto suppress = [&](const Tensor& these, const Tensor& their_scores) {
        return image::non_max_suppression(these, their_scores * 2, limit,
                                          {.max_overlap = 0.25, .min_score = -30});
      };
      const Tensors in = on_gpu({cast(boxes, dtype), cast(scores, dtype)});
      const Tensor wanted = suppress(cast(boxes, dtype), cast(scores, dtype));
      CHECK(same(suppress(in[0], in[1]), wanted));
      const auto traced = trace(suppress);
      for (int run = 0; run < 3 && dtype == float32; ++run) {
        CHECK(same(traced(in[0], in[1]), wanted));
      }
    }
  }
  CHECK(refuses([&] { image::non_max_suppression(boxes.to(cuda(0)), scores, -1); },
                "the limit cannot be -1"));
}

}  // namespace reel::test
