// Fused elementwise ops: each is translated to stages once, for the layouts that its plan fixes.
#include "cpu/chain.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "base/immortal.hpp"
#include "core/walk.hpp"
#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

struct Links : std::map<Opcode, const FloatLoops*> {
  Links() {
    for (const auto family : instructions().elementwise) {
      for (const FloatLoops& row : family()) {
        emplace(row.opcode, &row);
      }
    }
  }
};

// Streams are numbered as the kernel's inputs, its outputs, and then temporaries.
class StageWriter {
 public:
  StageWriter(const ChainAttributes& chain, std::span<const ChainArray> arrays)
      : arrays_(arrays),
        inputs_(static_cast<int>(arrays.size() - chain.outputs.size())),
        streams_(static_cast<int>(arrays.size())),
        streams_of_(inputs_ + chain.links.size(), nowhere),
        uses_left_(streams_of_.size()) {
    for (const auto& link : chain.links) {
      for (const int operand : link.operands) {
        ++uses_left_[operand];
      }
    }
    for (int i = 0; i < inputs_; ++i) {
      const bool direct =
          arrays[i].access == ChainArray::Access::scalar ||
          (arrays[i].access == ChainArray::Access::adjacent && !arrays[i].holds_bools);
      if (direct) {
        streams_of_[i] = i;
      }
    }
    for (int value = inputs_; value < std::ssize(streams_of_); ++value) {
      compute(chain.links[value - inputs_], value);
      const auto output = std::ranges::find(chain.outputs, value);
      if (output == chain.outputs.end()) {
        continue;
      }
      const int stream = inputs_ + static_cast<int>(output - chain.outputs.begin());
      stages.push_back({code_.store[arrays[stream].holds_bools], {stream}});
      if (!arrays[stream].holds_bools) {
        streams_of_[value] = stream;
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
    if (running_ == nowhere || streams_of_[running_] != nowhere || uses_left_[running_] <= spent) {
      return;
    }
    if (free_.empty()) {
      free_.push_back(streams_++);
    }
    streams_of_[running_] = free_.back();
    free_.pop_back();
    stages.push_back({code_.store[0], {streams_of_[running_]}});
  }

  void load(int value) {
    keep_running(0);
    running_ = value;
    if (streams_of_[value] != nowhere) {
      return stages.push_back({code_.load[0], {streams_of_[value]}});
    }
    const auto& by_type =
        arrays_[value].access == ChainArray::Access::repeated ? code_.load_repeated : code_.load;
    stages.push_back({by_type[arrays_[value].holds_bools], {value}});
  }

  void compute(const ChainAttributes::Link& link, int value) {
    const auto& operands = link.operands;
    for (const int operand : operands) {
      if (streams_of_[operand] == nowhere && operand != running_) {
        load(operand);
      }
    }
    if (std::ranges::count(operands, running_) == 0) {
      load(operands[0]);
    }
    keep_running(1);

    const std::size_t position = std::ranges::find(operands, running_) - operands.begin();
    const FloatLoops& loops = *immortal<Links>().at(link.opcode);
    Stage stage{loops.stages[position], {}, loops.for_float32};
    if (stage.code.for_batch == nullptr) {
      stage.code = operands.size() == 1 ? code_.unary_loop : code_.binary_loop[position];
    }
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const int stream = streams_of_[operands[i]];
      if (i != position) {
        stage.streams[i < position ? i : i - 1] = stream;
      }
      if (--uses_left_[operands[i]] == 0 && stream >= std::ssize(arrays_)) {
        free_.push_back(stream);
      }
    }
    stages.push_back(stage);
    running_ = value;
  }

  ChainLoops code_ = instructions().chain();
  std::span<const ChainArray> arrays_;
  int inputs_;
  int streams_;
  std::vector<int> streams_of_;  // the stream that holds each operand as floats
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

// A FusedElementwise, prepared.
class FusedPass {
 public:
  explicit FusedPass(const KernelCall& site)
      : walk_(site.out().shape, strides_in(site)),
        chain_(site.attributes.as<ChainAttributes>(), arrays_of(site)) {}

  void run(const KernelCall& call) const {
    SmallVector<Buffer, 2> copies;
    SmallVector<char*, 32> starts;
    for (const Array* input : call.inputs) {
      const bool is_copied = is_copied_[starts.size()];
      if (is_copied) {
        copies.push_back(Temporary(input->dtype, *input).buffer());
      }
      starts.push_back(static_cast<char*>(is_copied ? copies.back()->data : input->data));
    }
    for (const Array* output : call.outputs) {
      starts.push_back(output->as<char>());
    }
    const int64_t size = call.out().size;
    const int64_t batch = chain_.batch();
    parallel_for(ceil_div(size, batch), grain_for(batch * chain_.stages()),
                 [&](int64_t begin, int64_t end) {
                   const Chain::Runner runner(chain_, starts.data());
                   walk_.run(begin * batch, std::min(end * batch, size),
                             [&](const auto& offsets, int64_t rows, int64_t columns) {
                               runner.run(offsets.data(), rows, columns);
                             });
                 });
  }

 private:
  // An input whose elements are far apart along a row is copied first.
  std::vector<Dims> strides_in(const KernelCall& site) {
    const Array& out = site.out();
    int innermost = out.rank() - 1;
    while (innermost > 0 && out.shape[innermost] == 1) {
      --innermost;
    }
    std::vector<Dims> all;
    for (const Array* input : site.inputs) {
      Dims strides = broadcast_strides(*input, out.shape);
      is_scalar_.push_back(std::ranges::count(strides, 0) == std::ssize(strides));
      is_copied_.push_back(!is_scalar_.back() && strides[innermost] != 0 &&
                           strides[innermost] != 1);
      if (is_copied_.back()) {
        strides = broadcast_strides(view_of(*input, input->shape, {dense_strides(input->shape)}),
                                    out.shape);
      }
      all.push_back(strides);
    }
    for (const Array* output : site.outputs) {
      all.push_back(output->strides);
    }
    return all;
  }

  std::vector<ChainArray> arrays_of(const KernelCall& site) const {
    using enum ChainArray::Access;
    std::vector<ChainArray> arrays;
    for (const Array* input : site.inputs) {
      const std::size_t i = arrays.size();
      arrays.push_back({is_scalar_[i]                     ? scalar
                        : walk_.columns().strides[i] == 0 ? repeated
                                                          : adjacent,
                        input->dtype == boolean, walk_.rows().strides[i]});
    }
    for (const Array* output : site.outputs) {
      arrays.push_back({adjacent, output->dtype == boolean, walk_.rows().strides[arrays.size()]});
    }
    return arrays;
  }

  SmallVector<bool, 16> is_scalar_;  // by input
  SmallVector<bool, 16> is_copied_;
  Walk<std::dynamic_extent> walk_;
  Chain chain_;
};

constexpr Kernel chain_table[] = {
    {.opcode = Opcode::fused_elementwise,
     .run = [](const KernelCall& call) { static_cast<const FusedPass*>(call.prepared)->run(call); },
     .prepare = prepare_as<FusedPass>},
};

}  // namespace

Chain::Chain(const ChainAttributes& links, std::vector<ChainArray> arrays)
    : arrays_(std::move(arrays)), run_(instructions().chain().run) {
  StageWriter writer(links, arrays_);
  for_vectors_ = without_moves(writer.stages);
  for_batches_ = std::move(writer.stages);
  streams_ = writer.streams();
  if (links.links.size() == 1 && std::ranges::none_of(arrays_, &ChainArray::holds_bools)) {
    lone_loop_ = immortal<Links>().at(links.links[0].opcode)->for_float32;
    lone_arrays_.push_back(static_cast<int>(arrays_.size()) - 1);
    std::ranges::copy(links.links[0].operands, std::back_inserter(lone_arrays_));
  }
}

void Chain::run(char* const* starts, const int64_t* offsets, int64_t rows, int64_t columns) const {
  if (lone_loop_ == nullptr) {
    return Runner(*this, starts).run(offsets, rows, columns);
  }
  SmallVector<LoopOperand, 4> operands;
  for (const int i : lone_arrays_) {
    operands.push_back({reinterpret_cast<float*>(starts[i]) + offsets[i], arrays_[i].row_stride,
                        arrays_[i].access != ChainArray::Access::adjacent});
  }
  lone_loop_(operands.data(), rows, columns);
}

Chain::Runner::Runner(const Chain& chain, char* const* starts)
    : chain_(chain),
      starts_(starts),
      streams_(chain.streams_),
      memory_(chain.arrays_.size() * chain.width_ +
              (chain.streams_ - chain.arrays_.size()) * chain.batch()) {
  float* next = memory_.data();
  for (std::size_t i = 0; i < chain.streams_; ++i) {
    if (i >= chain.arrays_.size()) {
      streams_[i] = {std::exchange(next, next + chain.batch()), 0, 0, chain.width_};
    } else if (chain.arrays_[i].access == ChainArray::Access::scalar) {
      streams_[i] = {next, 0, 0, 0};
      next = std::fill_n(next, chain.width_,
                         chain.arrays_[i].holds_bools ? static_cast<float>(*starts[i])
                                                      : *reinterpret_cast<const float*>(starts[i]));
    }
  }
}

void Chain::Runner::run(const int64_t* offsets, int64_t rows, int64_t columns) const {
  // Rows that leave much over after their last whole batch are taken down the columns.
  const int64_t batch = chain_.batch();
  const bool downwards =
      rows >= batch_vectors && (columns & (batch - 1)) != 0 && columns < 8 * batch;
  for (std::size_t i = 0; i < chain_.arrays_.size(); ++i) {
    const ChainArray& array = chain_.arrays_[i];
    if (array.access != ChainArray::Access::scalar) {
      const int64_t along = array.access == ChainArray::Access::adjacent ? 1 : 0;
      streams_[i] = {starts_[i] + offsets[i] * (array.holds_bools ? 1 : 4), array.row_stride, along,
                     downwards ? array.row_stride : along * chain_.width_};
    }
  }
  const auto& stages = downwards || columns >= batch ? chain_.for_batches_ : chain_.for_vectors_;
  chain_.run_(stages.data(), streams_.data(), rows, columns, downwards);
}

bool can_chain(Opcode opcode, std::span<const DType> inputs, DType output) {
  const auto is_carried = [](DType dtype) { return dtype == float32 || dtype == boolean; };
  const auto found = immortal<Links>().find(opcode);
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
