// Fused elementwise ops: each is translated to stages once, for the layouts that its plan fixes.
#include <algorithm>
#include <map>
#include <vector>

#include "core/immortal.hpp"
#include "core/walk.hpp"
#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

struct Links : std::map<std::string_view, const FloatLoops*> {
  Links() {
    for (const auto family : instructions().elementwise) {
      for (const FloatLoops& row : family()) {
        emplace(row.primitive, &row);
      }
    }
  }
};

// How the stages get at an array.
enum class Reach : std::uint8_t {
  adjacent,
  scalar,    // through a vector of copies
  repeated,  // an element for each row
};

struct ChainArray {
  Reach reach;
  bool holds_bools;
  bool is_copied;  // its elements were too far apart
};

// Streams are numbered as the kernel's inputs, its outputs, and then temporaries.
class StageWriter {
 public:
  StageWriter(const ChainAttributes& chain, std::span<const ChainArray> arrays)
      : arrays_(arrays),
        inputs_(static_cast<int>(arrays.size() - chain.outputs.size())),
        streams_(static_cast<int>(arrays.size())),
        homes_(inputs_ + chain.links.size(), nowhere),
        uses_left_(homes_.size()) {
    for (const auto& link : chain.links) {
      for (const int operand : link.operands) {
        ++uses_left_[operand];
      }
    }
    for (int i = 0; i < inputs_; ++i) {
      const bool direct = arrays[i].reach == Reach::scalar ||
                          (arrays[i].reach == Reach::adjacent && !arrays[i].holds_bools);
      if (direct) {
        homes_[i] = i;
      }
    }
    for (int value = inputs_; value < std::ssize(homes_); ++value) {
      compute(chain.links[value - inputs_], value);
      const auto output = std::ranges::find(chain.outputs, value);
      if (output == chain.outputs.end()) {
        continue;
      }
      const int stream = inputs_ + static_cast<int>(output - chain.outputs.begin());
      stages.push_back({code_.store[arrays[stream].holds_bools], {stream}});
      if (!arrays[stream].holds_bools) {
        homes_[value] = stream;
      }
    }
    stages.push_back({code_.finish});
  }

  int streams() const { return streams_; }

  std::vector<Stage> stages;

 private:
  static constexpr int nowhere = -1;

  // Stores the running values, if more than `spent` uses of them are to come.
  void keep_running(int spent) {
    if (running_ == nowhere || homes_[running_] != nowhere || uses_left_[running_] <= spent) {
      return;
    }
    if (free_.empty()) {
      free_.push_back(streams_++);
    }
    homes_[running_] = free_.back();
    free_.pop_back();
    stages.push_back({code_.store[0], {homes_[running_]}});
  }

  void load(int value) {
    keep_running(0);
    running_ = value;
    if (homes_[value] != nowhere) {
      return stages.push_back({code_.load[0], {homes_[value]}});
    }
    const auto& by_type =
        arrays_[value].reach == Reach::repeated ? code_.load_repeated : code_.load;
    stages.push_back({by_type[arrays_[value].holds_bools], {value}});
  }

  void compute(const ChainAttributes::Link& link, int value) {
    const auto& operands = link.operands;
    for (const int operand : operands) {
      if (homes_[operand] == nowhere && operand != running_) {
        load(operand);
      }
    }
    if (std::ranges::count(operands, running_) == 0) {
      load(operands[0]);
    }
    keep_running(1);

    const std::size_t position = std::ranges::find(operands, running_) - operands.begin();
    const FloatLoops& loops = *immortal<Links>().at(link.primitive);
    Stage stage{loops.stages[position], {}, loops.for_float32};
    if (stage.code.for_batch == nullptr) {
      stage.code = operands.size() == 1 ? code_.unary_loop : code_.binary_loop[position];
    }
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const int home = homes_[operands[i]];
      if (i != position) {
        stage.streams[i < position ? i : i - 1] = home;
      }
      if (--uses_left_[operands[i]] == 0 && home >= std::ssize(arrays_)) {
        free_.push_back(home);
      }
    }
    stages.push_back(stage);
    running_ = value;
  }

  ChainLoops code_ = instructions().chain();
  std::span<const ChainArray> arrays_;
  int inputs_;
  int streams_;
  std::vector<int> homes_;  // the stream that holds each operand as floats
  std::vector<int> uses_left_;
  std::vector<int> free_;  // temporaries
  int running_ = nowhere;
};

// Makes plain loads and stores parts of the stages beside them, for an array that is shorter than
// a batch. There the jumps cost more than the work, while in a batch the tests would.
std::vector<Stage> without_moves(std::span<const Stage> stages) {
  const ChainLoops code = instructions().chain();
  std::vector<Stage> fewer;
  int source = Stage::none;
  for (const Stage& stage : stages) {
    if (stage.code.for_vector == code.load[0].for_vector) {
      source = stage.streams[0];
    } else if (stage.code.for_vector == code.store[0].for_vector && source == Stage::none &&
               fewer.back().target == Stage::none) {
      fewer.back().target = stage.streams[0];
    } else {
      fewer.emplace_back(stage).source = std::exchange(source, Stage::none);
    }
  }
  return fewer;
}

class Chain {
 public:
  explicit Chain(const KernelCall& call)
      : walk_(call.out().shape, strides_in(call)), run_(instructions().chain().run) {
    const int64_t columns = walk_.columns().extent;
    downwards_ =
        walk_.rows().extent >= batch_vectors && columns % batch_ != 0 && columns < 8 * batch_;
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      const int64_t along = walk_.columns().strides[i];
      const int64_t down = walk_.rows().strides[i];
      if (i < call.inputs.size() && arrays_[i].reach != Reach::scalar && along == 0) {
        arrays_[i].reach = Reach::repeated;
      }
      // A single element has no axis to take a stride from.
      const int64_t stride = arrays_[i].reach == Reach::adjacent ? 1 : 0;
      streams_.push_back({nullptr, down, stride, downwards_ ? down : stride * width_});
    }
    StageWriter writer(call.attributes.as<ChainAttributes>(), arrays_);
    const bool has_batch = downwards_ || columns >= batch_;
    stages_ = has_batch ? std::move(writer.stages) : without_moves(writer.stages);
    streams_.resize(writer.streams(), {nullptr, 0, 0, width_});
  }

  void run(const KernelCall& call) const {
    SmallVector<Buffer, 2> copies;
    SmallVector<char*, 32> starts;
    for (const Array* input : call.inputs) {
      if (arrays_[starts.size()].is_copied) {
        copies.push_back(Temporary(input->dtype, *input).buffer());
      }
      starts.push_back(
          static_cast<char*>(arrays_[starts.size()].is_copied ? copies.back()->data : input->data));
    }
    for (const Array* output : call.outputs) {
      starts.push_back(output->as<char>());
    }
    const int64_t size = call.out().size;
    parallel_for(ceil_div(size, batch_), grain_for(batch_ * std::ssize(stages_)),
                 [&](int64_t begin, int64_t end) {
                   run_part(starts.data(), begin * batch_, std::min(end * batch_, size));
                 });
  }

 private:
  // Also notes what the arrays are like.
  std::vector<Dims> strides_in(const KernelCall& call) {
    const Array& out = call.out();
    int innermost = out.rank() - 1;
    while (innermost > 0 && out.shape[innermost] == 1) {
      --innermost;
    }
    std::vector<Dims> all;
    for (const Array* input : call.inputs) {
      Dims strides = broadcast_strides(*input, out.shape);
      const bool is_scalar = std::ranges::count(strides, 0) == std::ssize(strides);
      const bool is_copied = !is_scalar && strides[innermost] != 0 && strides[innermost] != 1;
      if (is_copied) {
        strides = broadcast_strides(view_of(*input, input->shape, {dense_strides(input->shape)}),
                                    out.shape);
      }
      all.push_back(strides);
      arrays_.push_back(
          {is_scalar ? Reach::scalar : Reach::adjacent, input->dtype == boolean, is_copied});
    }
    for (const Array* output : call.outputs) {
      all.push_back(output->strides);
      arrays_.push_back({Reach::adjacent, output->dtype == boolean, false});
    }
    return all;
  }

  void run_part(char* const* starts, int64_t begin, int64_t end) const {
    const Scratch<Stream> streams(streams_.size());
    const Scratch<float> memory(arrays_.size() * width_ +
                                (streams_.size() - arrays_.size()) * batch_);
    std::ranges::copy(streams_, streams.data());
    float* next = memory.data();
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      if (i < arrays_.size() && arrays_[i].reach != Reach::scalar) {
        continue;
      }
      streams[i].data = next;
      next = i >= arrays_.size()
                 ? next + batch_
                 : std::fill_n(next, width_,
                               arrays_[i].holds_bools ? static_cast<float>(*starts[i])
                                                      : *reinterpret_cast<const float*>(starts[i]));
    }
    walk_.run(begin, end, [&](const auto& offsets, int64_t rows, int64_t columns) {
      for (std::size_t i = 0; i < arrays_.size(); ++i) {
        if (arrays_[i].reach == Reach::scalar) {
          continue;
        }
        streams[i].data = starts[i] + offsets[i] * (arrays_[i].holds_bools ? 1 : 4);
      }
      run_(stages_.data(), streams.data(), rows, columns, downwards_);
    });
  }

  int64_t width_ = loops<float>().vector_width;
  int64_t batch_ = batch_vectors * width_;
  std::vector<ChainArray> arrays_;
  Walk<std::dynamic_extent> walk_;
  decltype(ChainLoops::run) run_;
  bool downwards_;
  std::vector<Stream> streams_;  // without their data
  std::vector<Stage> stages_;
};

void run_chain(const KernelCall& call) {
  if (!*call.prepared) {
    *call.prepared = std::make_shared<Chain>(call);
  }
  static_cast<const Chain*>(call.prepared->get())->run(call);
}

constexpr Kernel chain_table[] = {{"FusedElementwise", run_chain}};

}  // namespace

bool can_chain(std::string_view primitive, std::span<const DType> inputs, DType output) {
  const auto is_carried = [](DType dtype) { return dtype == float32 || dtype == boolean; };
  const auto found = immortal<Links>().find(primitive);
  if (found == immortal<Links>().end() || !is_carried(output) ||
      !std::ranges::all_of(inputs, is_carried)) {
    return false;
  }
  const FloatLoops& loops = *found->second;
  if (loops.for_float32 == nullptr) {
    return inputs[0] == boolean;
  }
  return inputs.size() <= 2 || loops.stages[0].for_batch != nullptr;
}

std::span<const Kernel> chain_kernels() { return chain_table; }

}  // namespace reel::detail::host
