// Problems as graphs of NVIDIA's frontend.
#include "dnn_graph.hpp"

#include <cudnn_frontend.h>

#include <algorithm>
#include <stdexcept>
#include <unordered_map>
#include <vector>

#include "base/fail.hpp"

namespace reel::detail::gpu::dnn {
namespace {

namespace fe = cudnn_frontend;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;
using Numbers = std::vector<std::int64_t>;

void require(fe::error_t outcome) {
  if (outcome.is_bad()) {
    throw std::runtime_error(outcome.get_message());
  }
}

Numbers listed(const auto& numbers) { return Numbers(numbers.begin(), numbers.end()); }

// The frontend numbers its own tensors around these.
std::int64_t number_of(int role) { return role + 1; }

fe::DataType_t type_of(DType dtype) {
  return dtype == float32   ? fe::DataType_t::FLOAT
         : dtype == float16 ? fe::DataType_t::HALF
                            : fe::DataType_t::BFLOAT16;
}

bool is_attention(const Problem& problem) {
  return problem.operation == Operation::attend ||
         problem.operation == Operation::attention_gradients;
}

class ProblemGraph : public fe::graph::Graph {
 public:
  explicit ProblemGraph(const Problem& problem) : problem_(problem) {
    set_io_data_type(type_of(problem.arrays[y].dtype))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    switch (problem.operation) {
      case Operation::convolve: add_convolution(); break;
      case Operation::input_gradient:
        give(x, conv_dgrad(take(y), take(filter), windows<fe::graph::Conv_dgrad_attributes>()));
        break;
      case Operation::filter_gradient:
        give(filter, conv_wgrad(take(y), take(x), windows<fe::graph::Conv_wgrad_attributes>()));
        break;
      case Operation::attend: add_attention(); break;
      case Operation::attention_gradients: add_attention_gradients(); break;
    }
  }

  bool has(int role) const { return problem_.arrays[role].is_present(); }

  bool is_allowed(std::int64_t plan) const {
    using Note = fe::NumericalNote_t;
    const auto noted = [&](Note note) {
      return std::ranges::count(plans.numeric_notes[plan], note) != 0;
    };
    // There the graph itself says whether bits must repeat.
    if (is_attention(problem_)) {
      return true;
    }
    const bool is_exact = problem_.arrays[y].dtype == float32 && !problem_.allows_tf32;
    // TF32 counts as a use of tensor cores, and not as a conversion.
    return !noted(Note::REDUCED_PRECISION_REDUCTION) && !noted(Note::DOWN_CONVERT_INPUTS) &&
           !(is_exact && noted(Note::TENSOR_CORE)) &&
           !(problem_.repeats_bits && noted(Note::NONDETERMINISTIC));
  }

  // Lists the engines that the heuristics advise, and tells how many those are. The ones that cuDNN
  // falls back on follow, unless the caller has a better fallback: not to fuse.
  std::int64_t list_engines() {
    const fe::error_t advice = create_execution_plans({fe::HeurMode_t::A});
    const std::int64_t advised = get_execution_plan_count();
    const bool is_fused = problem_.operation == Operation::convolve &&
                          (has(bias) || has(addend) || problem_.relu != Relu::none);
    if (is_fused && problem_.relu != Relu::by_comparison) {
      require(advice);
      return advised;
    }
    // The frontend notes all its engines again, after the notes that it has.
    auto numeric = std::exchange(plans.numeric_notes, {});
    auto behavior = std::exchange(plans.behavior_notes, {});
    if (create_execution_plans({fe::HeurMode_t::FALLBACK}).is_bad()) {
      require(advice);
      plans.numeric_notes = std::move(numeric);
      plans.behavior_notes = std::move(behavior);
    }
    return advised;
  }

  bool needs_compiling(std::int64_t plan) const {
    return std::ranges::count(plans.behavior_notes[plan],
                              fe::BehaviorNote_t::RUNTIME_COMPILATION) != 0;
  }

 private:
  void place(fe::graph::Tensor_attributes& node, Role role) const {
    const Placed& array = problem_.arrays[role];
    node.set_name("array" + std::to_string(role))
        .set_uid(number_of(role))
        .set_data_type(type_of(array.dtype))
        .set_dim(listed(array.shape))
        .set_stride(listed(array.strides));
  }

  Node take(Role role) {
    fe::graph::Tensor_attributes node;
    place(node, role);
    return tensor(node);
  }

  void give(Role role, const Node& node) const { place(node->set_output(true), role); }

  Node shaped_as_y(const Node& node) const {
    node->set_dim(listed(problem_.arrays[y].shape)).set_stride(listed(problem_.arrays[y].strides));
    return node;
  }

  template <class Attributes>
  Attributes windows() const {
    Attributes attributes;
    attributes.set_pre_padding(listed(problem_.pads_before))
        .set_post_padding(listed(problem_.pads_after))
        .set_stride(listed(problem_.strides))
        .set_dilation(listed(problem_.dilations));
    return attributes;
  }

  static fe::graph::Pointwise_attributes doing(fe::PointwiseMode_t mode) {
    return fe::graph::Pointwise_attributes().set_mode(mode);
  }

  // In the order that the precompiled engines expect.
  void add_convolution() {
    Node sum =
        shaped_as_y(conv_fprop(take(x), take(filter), windows<fe::graph::Conv_fprop_attributes>()));
    for (const Role role : {addend, bias}) {
      if (has(role)) {
        sum = shaped_as_y(pointwise(sum, take(role), doing(fe::PointwiseMode_t::ADD)));
      }
    }
    give(y, problem_.relu == Relu::none ? sum : rectified(sum));
  }

  Node rectified(const Node& sum) {
    if (problem_.relu == Relu::built_in) {
      return pointwise(sum, doing(fe::PointwiseMode_t::RELU_FWD));
    }
    const Numbers ones(problem_.arrays[y].shape.rank(), 1);
    const auto zero = [&] {
      return tensor(fe::graph::Tensor_attributes(0.F).set_dim(ones).set_stride(ones));
    };
    const Node is_negative =
        shaped_as_y(pointwise(sum, zero(), doing(fe::PointwiseMode_t::CMP_LT)));
    is_negative->set_data_type(fe::DataType_t::BOOLEAN);
    return pointwise(zero(), sum, is_negative, doing(fe::PointwiseMode_t::BINARY_SELECT));
  }

  template <class Attributes>
  Attributes scoring() {
    Attributes attributes;
    attributes.set_name("attention").set_attn_scale(problem_.scale);
    attributes.set_causal_mask(problem_.causal);
    if (has(bias)) {
      attributes.set_bias(take(bias));
    }
    return attributes;
  }

  void add_attention() {
    const auto results = sdpa(take(query), take(dnn::key), take(value),
                              scoring<fe::graph::SDPA_attributes>().set_generate_stats(true));
    give(y, results[0]);
    give(log_sums, results[1]);
  }

  void add_attention_gradients() {
    const auto results =
        sdpa_backward(take(query), take(dnn::key), take(value), take(y), take(dy), take(log_sums),
                      scoring<fe::graph::SDPA_backward_attributes>().set_deterministic_algorithm(
                          problem_.repeats_bits));
    give(d_query, results[0]);
    give(d_key, results[1]);
    give(d_value, results[2]);
  }

  Problem problem_;
};

class RankedEngines final : public Engines {
 public:
  RankedEngines(cudnnHandle_t handle, const Problem& problem, cudaStream_t stream)
      : handle_(handle) {
    succeeds([&] {
      use(stream);
      rank(problem);
    });
  }

  std::optional<std::int64_t> prepare(int engine, cudaStream_t stream) override {
    Engine& own = engines_[engine];
    if (!std::exchange(own.was_tried, true)) {
      succeeds([&] {
        std::int64_t bytes = 0;
        use(stream);
        require(graph_->build_plan_at_index(own.plan));
        require(graph_->get_workspace_size_plan_at_index(own.plan, bytes));
        own.workspace = bytes;
      });
    }
    return own.workspace;
  }

  bool run(int engine, const Addresses& addresses, void* workspace, cudaStream_t stream) override {
    // Afresh, since the frontend adds addresses in the workspace and never replaces them.
    std::unordered_map<std::int64_t, void*> by_number;
    for (int role = 0; role < roles; ++role) {
      if (graph_->has(role)) {
        by_number[number_of(role)] = addresses[role];
      }
    }
    return succeeds([&] {
      use(stream);
      require(graph_->execute_plan_at_index(handle_, by_number, workspace, engines_[engine].plan));
    });
  }

 private:
  struct Engine {
    std::int64_t plan;
    std::string name;
    bool was_tried = false;
    std::optional<std::int64_t> workspace{};
  };

  // The handle's last stream may have been a capture's, and be gone.
  void use(cudaStream_t stream) const {
    if (const cudnnStatus_t status = cudnnSetStream(handle_, stream)) {
      throw std::runtime_error(cudnnGetErrorString(status));
    }
  }

  bool succeeds(const auto& work) {
    try {
      work();
      return true;
    } catch (const std::runtime_error& error) {
      static_cast<void>(cudaGetLastError());  // or the next launch would be blamed
      refusal = error.what();
      return false;
    }
  }

  void rank(const Problem& problem) {
    graph_ = std::make_shared<ProblemGraph>(problem);
    require(graph_->validate());
    require(graph_->build_operation_graph(handle_));
    const std::int64_t advised = graph_->list_engines();
    for (std::int64_t plan = 0; plan < graph_->get_execution_plan_count(); ++plan) {
      std::string name;
      require(graph_->get_plan_name_at_index(plan, name));
      if (graph_->is_allowed(plan) && std::ranges::count(engines_, name, &Engine::name) == 0) {
        engines_.push_back({plan, name});
      }
    }
    if (engines_.empty()) {
      throw std::runtime_error(fmt::format("none of its {} engines is repeatable and exact enough",
                                           graph_->get_execution_plan_count()));
    }
    count = static_cast<int>(engines_.size());
    worth_timing = is_attention(problem) ? 1 : put_quick_builds_first(advised);
    for (int i = 0; i < worth_timing; ++i) {
      names += engines_[i].name + " ";
    }
  }

  // Compiling an engine takes about a second. So such a one is timed only if it is cuDNN's
  // favourite, and even then it is not what an untimed problem gets.
  int put_quick_builds_first(std::int64_t advised) {
    constexpr int most = 12;
    // A fallback can be so slow that timing it would take seconds.
    const bool has_advice = engines_.front().plan < advised;
    const auto is_ready = [&](const Engine& engine) {
      return !graph_->needs_compiling(engine.plan) && (engine.plan < advised || !has_advice);
    };
    const bool compiles_favourite = !is_ready(engines_.front());
    std::ranges::sort(engines_, {}, [&](const Engine& engine) {
      return std::pair(!is_ready(engine), engine.plan);
    });
    const auto rest = std::ranges::partition_point(engines_, is_ready);
    const auto ready = static_cast<int>(rest - engines_.begin());
    if (compiles_favourite && ready > 0) {
      std::rotate(engines_.begin() + 1, rest, rest + 1);
    }
    return std::min(most, ready + (compiles_favourite ? 1 : 0));
  }

  cudnnHandle_t handle_;
  std::shared_ptr<ProblemGraph> graph_;
  std::vector<Engine> engines_;
};

// Like its GPU, it is never destroyed.
class Cudnn final : public Library {
 public:
  Cudnn() {
    const cudnnStatus_t status = cudnnCreate(&handle_);
    if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
        status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED) {
      fail<ResourceExhausted>("out of memory while starting cuDNN");
    }
    if (status != CUDNN_STATUS_SUCCESS) {
      fail<FailedPrecondition>("cuDNN failed while starting: {}", cudnnGetErrorString(status));
    }
  }

  std::size_t version() const override { return cudnnGetVersion(); }

  std::unique_ptr<Engines> engines_for(const Problem& problem, cudaStream_t stream) override {
    return std::make_unique<RankedEngines>(handle_, problem, stream);
  }

 private:
  cudnnHandle_t handle_ = nullptr;
};

}  // namespace

std::unique_ptr<Library> open_library() { return std::make_unique<Cudnn>(); }

}  // namespace reel::detail::gpu::dnn
