// cuDNN, at the plugin's seam: plain sums through any strides. As on a real card, float32 is
// rounded to TF32 where that is allowed, some problems have no engine, and not every engine that is
// ranked can be built, or fits in memory, or runs, or lets NaN through its ReLU.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "cuda/dnn_graph.hpp"
#include "simulator.hpp"

namespace reel::detail::gpu::dnn {
namespace {

using Index = std::array<std::int64_t, 5>;

// Calls `visit` with each index of `shape`.
void for_each_index(const Shape& shape, const auto& visit) {
  Index index{};
  for (std::int64_t left = shape.size(); left > 0; --left) {
    visit(index);
    for (int axis = shape.rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

// An array's elements as doubles, in row-major order. Axes of extent 1 are repeated.
struct Values {
  double& operator[](const Index& index) {
    std::int64_t at = 0;
    int axis = 0;
    for (const std::int64_t extent : shape) {
      at = at * extent + (extent == 1 ? 0 : index[axis]);
      ++axis;
    }
    return all[at];
  }

  Shape shape;
  std::vector<double> all;
};

class Solution {
 public:
  Solution(Problem problem, const Addresses& addresses, bool drops_nan)
      : problem_(std::move(problem)), addresses_(addresses), drops_nan_(drops_nan) {}

  bool has_valid_addresses() const {
    for (int role = 0; role < roles; ++role) {
      const Placed& array = problem_.arrays[role];
      if (!array.is_present()) {
        continue;
      }
      Index last{};
      std::ranges::transform(array.shape, last.begin(),
                             [](std::int64_t extent) { return extent - 1; });
      if (reinterpret_cast<std::uintptr_t>(addresses_[role]) % alignment != 0 ||
          !numbers(role).is_on_device(offset(role, last) + 1)) {
        return false;
      }
    }
    return true;
  }

  void compute() const {
    switch (problem_.operation) {
      case Operation::convolve: return convolve(y);
      case Operation::input_gradient: return convolve(x);
      case Operation::filter_gradient: return convolve(filter);
      default: return attend();
    }
  }

 private:
  simulator::Numbers numbers(int role) const {
    const DType dtype = problem_.arrays[role].dtype;
    return {addresses_[role],
            dtype == float32   ? CUDA_R_32F
            : dtype == float16 ? CUDA_R_16F
                               : CUDA_R_16BF,
            problem_.allows_tf32};
  }

  std::int64_t offset(int role, const Index& index) const {
    const Dims& strides = problem_.arrays[role].strides;
    return std::inner_product(strides.begin(), strides.end(), index.begin(), std::int64_t{0});
  }

  // Also for an array that is absent.
  Values zeros(Role role) const {
    const Shape& shape = problem_.arrays[role].shape;
    return {shape, std::vector<double>(shape.size())};
  }

  Values load(Role role) const {
    Values values = zeros(role);
    if (problem_.arrays[role].is_present()) {
      for_each_index(values.shape,
                     [&](const Index& at) { values[at] = numbers(role)[offset(role, at)]; });
    }
    return values;
  }

  void store(Role role, Values& values) const {
    for_each_index(values.shape,
                   [&](const Index& at) { numbers(role).set(offset(role, at), values[at]); });
  }

  void convolve(Role result) const {
    std::array<Values, 3> arrays;
    for (const Role role : {x, filter, y}) {
      arrays[role] = role == result ? zeros(role) : load(role);
    }
    const Shape& images = arrays[x].shape;
    Shape taps = arrays[filter].shape;
    const std::int64_t channels = taps[1];
    const std::int64_t outputs_per_group = taps[0] / (images[1] / channels);
    taps.set(0, 1);
    taps.set(1, 1);
    const std::array<std::int64_t, 3> steps{images.size() / images[0] / images[1], taps.size(), 0};
    for_each_index(arrays[y].shape, [&](const Index& out) {
      for_each_index(taps, [&](Index tap) {
        Index in{out[0], out[1] / outputs_per_group * channels};
        for (int k = 2; k < images.rank(); ++k) {
          in[k] = out[k] * problem_.strides[k - 2] - problem_.pads_before[k - 2] +
                  tap[k] * problem_.dilations[k - 2];
          if (in[k] < 0 || in[k] >= images[k]) {
            return;
          }
        }
        tap[0] = out[1];
        const std::array terms{&arrays[x][in], &arrays[filter][tap], &arrays[y][out]};
        const int a = (result + 1) % 3;
        const int b = (result + 2) % 3;
        for (std::int64_t c = 0; c < channels; ++c) {
          terms[result][c * steps[result]] += terms[a][c * steps[a]] * terms[b][c * steps[b]];
        }
      });
    });
    Values biases = load(bias);
    Values addends = load(addend);
    for_each_index(arrays[result].shape, [&](const Index& at) {
      double& sum = arrays[result][at];
      sum += biases[at] + addends[at];
      sum = problem_.relu != Relu::none && (drops_nan_ ? !(sum > 0) : sum < 0) ? 0 : sum;
    });
    store(result, arrays[result]);
  }

  // The gradient trusts the results and log sums that it is given.
  void attend() const {
    const bool forward = problem_.operation == Operation::attend;
    std::array<Values, roles> all;
    for (const Role role : {query, key, value, bias, dy, y, log_sums, d_query, d_key, d_value}) {
      const bool is_result = role >= d_query || (forward && (role == y || role == log_sums));
      all[role] = is_result ? zeros(role) : load(role);
    }
    for_each_index(all[log_sums].shape, [&](const Index& row) {
      const std::vector<double> scores = scores_of(row, all);
      if (forward) {
        const double largest = std::ranges::max(scores);
        const auto add = [&](double sum, double score) { return sum + std::exp(score - largest); };
        all[log_sums][row] =
            largest + std::log(std::accumulate(scores.begin(), scores.end(), 0.0, add));
      }
      const double mean = forward ? 0 : dot(all[dy], row, all[y], row);
      for (Index other{row[0], row[1]}; other[2] < std::ssize(scores); ++other[2]) {
        const double weight = std::exp(scores[other[2]] - all[log_sums][row]);
        if (forward) {
          add_row(all[y], row, weight, all[value], other);
          continue;
        }
        const double slope = weight * (dot(all[dy], row, all[value], other) - mean);
        add_row(all[d_query], row, slope * problem_.scale, all[key], other);
        add_row(all[d_key], other, slope * problem_.scale, all[query], row);
        add_row(all[d_value], other, weight, all[dy], row);
      }
    });
    for (const Role role :
         forward ? std::vector{y, log_sums} : std::vector{d_query, d_key, d_value}) {
      store(role, all[role]);
    }
  }

  std::vector<double> scores_of(const Index& row, std::array<Values, roles>& all) const {
    const std::int64_t keys = all[key].shape[2];
    std::vector<double> scores(problem_.causal ? std::min(keys, row[2] + 1) : keys);
    for (std::int64_t k = 0; k < std::ssize(scores); ++k) {
      scores[k] = dot(all[query], row, all[key], {row[0], row[1], k}) * problem_.scale +
                  all[bias][{row[0], row[1], row[2], k}];
    }
    return scores;
  }

  static double dot(Values& a, const Index& i, Values& b, const Index& j) {
    return std::inner_product(&a[i], &a[i] + a.shape[3], &b[j], 0.0);
  }

  static void add_row(Values& to, const Index& i, double factor, Values& from, const Index& j) {
    double* row = &to[i];
    std::transform(row, row + to.shape[3], &from[j], row,
                   [&](double sum, double term) { return sum + factor * term; });
  }

  Problem problem_;
  Addresses addresses_;
  bool drops_nan_;  // in its ReLU
};

const char* objection_to_convolution(const Problem& problem) {
  const Shape& in = problem.arrays[x].shape;
  const Shape& taps = problem.arrays[filter].shape;
  const Shape& out = problem.arrays[y].shape;
  for (int k = 0; k < in.rank() - 2; ++k) {
    const std::int64_t room = problem.pads_before[k] + in[k + 2] + problem.pads_after[k] -
                              (taps[k + 2] - 1) * problem.dilations[k] - 1;
    if (room < 0 || out[k + 2] != room / problem.strides[k] + 1) {
      simulator::violation("cuDNN was given a convolution whose shapes do not agree");
    }
  }
  if (in.rank() < 4 || problem.arrays[filter].dtype != problem.arrays[x].dtype) {
    simulator::violation("cuDNN was given one spatial axis, or two types");
  }
  // These make the plugin try each of its other ways.
  const bool is_dilated = problem.dilations.back() > 1;
  return is_dilated && problem.strides.back() > 1                  ? "a dilation with a stride"
         : is_dilated && problem.pads_before != problem.pads_after ? "uneven padding"
         : problem.arrays[x].dtype == float32 && taps[-1] == 4 && problem.arrays[x].strides[1] == 1
             ? "four columns with the channels last"
             : nullptr;
}

const char* objection_to_attention(const Problem& problem) {
  if (problem.arrays[query].shape[3] % 8 != 0 || problem.arrays[value].shape[3] % 8 != 0) {
    return "a depth that is no multiple of 8";
  }
  for (const Role role : {query, key, value, y, dy, d_query, d_key, d_value, bias, log_sums}) {
    const Placed& array = problem.arrays[role];
    const auto is_bad = [](std::int64_t stride) { return stride <= 0 || stride % 8 != 0; };
    if (array.is_present() &&
        (role == bias || role == log_sums
             ? array.strides[2] != array.shape[3]
             : array.strides[3] != 1 ||
                   std::any_of(array.strides.begin(), array.strides.begin() + 3, is_bad))) {
      simulator::violation("cuDNN was given attention with strides that it cannot follow");
    }
  }
  const Placed& mask = problem.arrays[bias];
  if (mask.is_present() && problem.arrays[dy].is_present() && mask.shape[3] % 128 == 64) {
    simulator::violation("cuDNN's gradient of attention can overflow with a bias on half a tile");
  }
  return problem.causal && mask.is_present() && mask.shape[2] == 1 ? "a bias of one row" : nullptr;
}

class SimulatedEngines final : public Engines {
 public:
  explicit SimulatedEngines(const Problem& problem) : problem_(problem) {
    const bool convolves = problem.arrays[x].is_present();
    if (const char* objection =
            convolves ? objection_to_convolution(problem) : objection_to_attention(problem)) {
      refusal = objection;
      return;
    }
    count = 4;
    worth_timing = convolves ? count : 1;
  }

  std::optional<std::int64_t> prepare(int engine, cudaStream_t /*stream*/) override {
    if (engine == unbuildable) {
      return std::nullopt;
    }
    // In one type only, since running out of memory drops all captured graphs.
    return engine == greedy && problem_.arrays[y].dtype == float16 ? std::int64_t{1} << 50 : bytes;
  }

  bool run(int engine, const Addresses& addresses, void* workspace, cudaStream_t stream) override {
    const auto held = simulator::lock();
    const Solution solution(problem_, addresses,
                            problem_.relu == Relu::built_in && engine != count - 1);
    if (!solution.has_valid_addresses() ||
        simulator::owner_of(workspace, bytes) != simulator::current_device()) {
      simulator::violation("cuDNN was given memory that is misaligned, too small, or elsewhere");
    }
    if (engine == unwilling) {
      return false;
    }
    simulator::reel_counts.convolutions += problem_.arrays[x].is_present() ? 1 : 0;
    simulator::reel_counts.attentions += problem_.arrays[x].is_present() ? 0 : 1;
    std::vector<const void*> touched(addresses.begin(), addresses.end());
    touched.push_back(workspace);
    return simulator::enqueue(stream, touched, [=] {
             std::memset(workspace, 0xFF, bytes);
             solution.compute();
           }) == cudaSuccess;
  }

 private:
  static constexpr int unbuildable = 0;
  static constexpr int unwilling = 1;
  static constexpr int greedy = 2;
  static constexpr std::int64_t bytes = 1000;

  Problem problem_;
};

class SimulatedLibrary final : public Library {
 public:
  std::size_t version() const override { return 0; }

  std::unique_ptr<Engines> engines_for(const Problem& problem, cudaStream_t /*stream*/) override {
    return std::make_unique<SimulatedEngines>(problem);
  }
};

}  // namespace

std::unique_ptr<Library> open_library() { return std::make_unique<SimulatedLibrary>(); }

}  // namespace reel::detail::gpu::dnn
