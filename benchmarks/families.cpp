#include "families.hpp"

#include <fmt/format.h>

#include <cstring>

#include "workload.hpp"

namespace bench {
namespace {

using namespace reel;

struct Family {
  std::string name;
  Tensor input;
  Tensor (*op)(const Tensor&);
};

std::vector<Family> families(const Tensor& x) {
  const Tensor positive = abs(x) + 0.01;
  const Tensor images = reshape(x, {16, 64, 64, -1});
  return {
      {"add a number", x, [](const Tensor& v) { return v + 1; }},
      {"divide", x, [](const Tensor& v) { return 3 / v; }},
      {"multiply", x, [](const Tensor& v) { return v * 0.75; }},
      {"multiply subnormals", tensor(std::vector(x.size(), 1e-39F), x.shape()),
       [](const Tensor& v) { return v * 0.75; }},
      {"compare", x, [](const Tensor& v) { return v > 0; }},
      {"relu", x, [](const Tensor& v) { return relu(v); }},
      {"round", x, [](const Tensor& v) { return round(v); }},
      {"sqrt", positive, [](const Tensor& v) { return sqrt(v); }},
      {"exp", x, [](const Tensor& v) { return exp(v); }},
      {"log", positive, [](const Tensor& v) { return log(v); }},
      {"tanh", x, [](const Tensor& v) { return tanh(v); }},
      {"sin", x, [](const Tensor& v) { return sin(v); }},
      {"erf", x, [](const Tensor& v) { return erf(v); }},
      {"pow", positive, [](const Tensor& v) { return pow(v, 0.75); }},
      {"lgamma", positive, [](const Tensor& v) { return lgamma(v); }},
      {"cast to int32", x, [](const Tensor& v) { return cast(v, int32); }},
      {"cast to float16", x, [](const Tensor& v) { return cast(v, float16); }},
      {"cast from float16", cast(x, float16), [](const Tensor& v) { return cast(v, float32); }},
      {"cast from uint8", cast(x, uint8), [](const Tensor& v) { return cast(v, float32); }},
      {"sum of rows", x, [](const Tensor& v) { return sum(v, 1); }},
      {"sum of columns", x, [](const Tensor& v) { return sum(v, 0); }},
      {"max of all", x, [](const Tensor& v) { return max(v); }},
      {"argmax of rows", x, [](const Tensor& v) { return argmax(v, 1); }},
      {"argmax of columns", x, [](const Tensor& v) { return argmax(v, 0); }},
      {"softmax", x, [](const Tensor& v) { return softmax(v); }},
      {"max_pool", images, [](const Tensor& v) { return max_pool(v, 2); }},
      {"avg_pool", images, [](const Tensor& v) { return avg_pool(v, 2); }},
      {"avg_pool and back", reshape(x, {1, 256, 256, -1}),
       [](const Tensor& v) {
         return grad([](const Tensor& image) { return avg_pool(image, 2); })(v);
       }},
      {"transpose", x, [](const Tensor& v) { return contiguous(transpose(v)); }},
  };
}

double bytes_of(const Tensor& x) { return static_cast<double>(x.size() * item_size(x.dtype())); }

void copy_on_all_threads(std::span<const float> from, std::span<float> to) {
  const int threads = thread_count();
  const std::size_t share = from.size() / threads;
#pragma omp parallel for num_threads(threads)
  for (int i = 0; i < threads; ++i) {
    std::memcpy(&to[i * share], &from[i * share], share * sizeof(float));
  }
}

}  // namespace

void print_families(double seconds) {
  const Tensor x = DataSource(1).values({2048, 2048}, 3);
  std::vector<float> copied(x.size());
  fmt::print("Bytes read and written, on {} floats, in turns with memcpy on as many threads.\n\n",
             x.size());
  fmt::print("{:<20}{:>10}{:>14}{:>8}\n", "op", "GB/s", "memcpy GB/s", "ratio");
  for (const Family& family : families(x)) {
    const double traffic = bytes_of(family.input) + bytes_of(family.op(family.input));
    std::vector<double> op_times;
    std::vector<double> copy_times;
    for (double spent = 0; op_times.empty() || spent < seconds;
         spent += op_times.back() + copy_times.back()) {
      op_times.push_back(seconds_for([&] { family.op(family.input); }));
      copy_times.push_back(seconds_for([&] { copy_on_all_threads(x.data<float>(), copied); }));
    }
    const double speed = traffic / median(op_times) / 1e9;
    const double bandwidth = 2 * bytes_of(x) / median(copy_times) / 1e9;
    fmt::print("{:<20}{:>10.1f}{:>14.1f}{:>8.2f}\n", family.name, speed, bandwidth,
               speed / bandwidth);
    std::fflush(stdout);
  }
}

}  // namespace bench
