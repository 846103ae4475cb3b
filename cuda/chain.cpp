#include "chain.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "capture.hpp"
#include "chain_source.hpp"
#include "compiler.hpp"
#include "kernels.hpp"
#include "tiling.hpp"

namespace reel::detail::gpu {
namespace {

bool is_carried(DType dtype) { return is_floating(dtype) || dtype == boolean; }

// The shape that all of a chain's operands broadcast to. Only a sum's is smaller.
Shape chain_shape(Arrays inputs, Arrays outputs) {
  Shape shape = outputs[0]->shape;
  for (const Array* input : inputs) {
    if (input->shape != shape) {
      shape = broadcast_shapes(shape, input->shape);
    }
  }
  return shape;
}

// A chain's arrays as rows and columns.
class Pass {
 public:
  Pass(const ChainAttributes& chain, Arrays inputs, Arrays outputs)
      : inputs_(inputs), outputs_(outputs) {
    bool is_wide = false;
    bool whole_rows = false;
    for (const ChainAttributes::Link& link : chain.links) {
      if (const WideLink* wide = wide_link(link.opcode)) {
        is_wide = true;
        whole_rows |= wide->joins_columns;
      }
    }
    const Shape shape = chain_shape(inputs, outputs);
    merge_axes(shape, is_wide || chain.joined != 0);
    const std::int64_t columns = axes_[0].extent;
    form.axes = static_cast<int>(axes_.size()) - 1;
    form.width = is_wide ? widest_pack(columns) : elementwise_width(chain, shape.size());
    for (const Array* output : outputs) {
      form.outputs.push_back({output->dtype, output->size != shape.size()});
    }
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      form.inputs.push_back(input_form(k));
    }
    tiling = tiling_for(shape.size() / columns, columns, form.width, whole_rows);
    form.has_large_block = threads_in(tiling) > block_threads;
  }

  // The words of a ChainArguments. Each sum has [parts, columns] of `partials`.
  SmallVector<std::int64_t, 64> arguments(float* partials) const {
    SmallVector<std::int64_t, 64> words(sizeof(Tiling) / sizeof(std::int64_t));
    std::memcpy(words.data(), &tiling, sizeof tiling);
    for (std::size_t axis = 1; axis < axes_.size(); ++axis) {
      words.push_back(axes_[axis].extent);
    }
    for (std::size_t k = 0; k < inputs_.size(); ++k) {
      const Array& input = *inputs_[k];
      words.push_back(input.device == cpu() ? std::bit_cast<std::int64_t>(number_in(input))
                                            : std::bit_cast<std::int64_t>(input.data));
      for (const Axis& axis : axes_) {
        words.push_back(axis.strides[k]);
      }
    }
    for (std::size_t k = 0; k < outputs_.size(); ++k) {
      words.push_back(std::bit_cast<std::int64_t>(
          form.outputs[k].is_sum ? std::exchange(partials, partials + tiling.parts * tiling.columns)
                                 : outputs_[k]->data));
      words.push_back(outputs_[k]->contiguous ? tiling.columns : row_stride(*outputs_[k]));
    }
    return words;
  }

  ChainForm form;
  Tiling tiling{};

 private:
  struct Axis {
    std::int64_t extent;
    Dims strides;  // by input
  };

  static std::int64_t row_stride(const Array& part) { return part.strides[part.rank() - 2]; }

  static double number_in(const Array& scalar) {
    return with_element_type(scalar.dtype,
                             [&]<class T>() { return convert<double>(*scalar.as<T>()); });
  }

  // Axes that all inputs cross evenly become one. A wide link needs the last by itself, and so
  // do results that lie side by side.
  void merge_axes(const Shape& shape, bool keeps_last) {
    SmallVector<Dims, 8> strides;
    for (const Array* input : inputs_) {
      strides.push_back(broadcast_strides(*input, shape));
    }
    for (int k = shape.rank() - 1; k >= 0; --k) {
      if (shape[k] == 1 && !(keeps_last && axes_.empty())) {
        continue;
      }
      Axis next{shape[k], {}};
      bool merges = axes_.size() > (keeps_last ? 1 : 0);
      for (std::size_t i = 0; i < inputs_.size(); ++i) {
        next.strides.push_back(inputs_[i]->size == 1 ? 0 : strides[i][k]);
        merges = merges && next.strides[i] == axes_.back().strides[i] * axes_.back().extent;
      }
      if (merges) {
        axes_.back().extent *= next.extent;
      } else {
        axes_.push_back(std::move(next));
      }
    }
    while (axes_.size() < 2) {
      axes_.push_back({1, Dims(inputs_.size())});
    }
  }

  // A small pass needs all the threads that it can get, and a long chain all its registers.
  int elementwise_width(const ChainAttributes& chain, std::int64_t size) const {
    constexpr std::size_t most_links = 64;
    constexpr std::size_t most_inputs = 10;
    if (size < least_tiled || chain.links.size() > most_links || inputs_.size() > 2 * most_inputs) {
      return 1;
    }
    const auto is_short = [](const Array* array) { return item_size(array->dtype) < 4; };
    const bool gains =
        std::ranges::any_of(inputs_, is_short) || std::ranges::any_of(outputs_, is_short);
    return std::min(widest_pack(axes_[0].extent), gains && inputs_.size() <= most_inputs ? 8 : 4);
  }

  ChainForm::Input input_form(std::size_t k) const {
    const Array& input = *inputs_[k];
    if (input.device == cpu()) {
      return {input.dtype, Reach::immediate, false};
    }
    const std::size_t pack_bytes = form.width * item_size(input.dtype);
    bool is_aligned = reinterpret_cast<std::uintptr_t>(input.data) %
                          std::min<std::size_t>(pack_bytes, widest_load) ==
                      0;
    bool varies = false;
    for (std::size_t axis = 1; axis < axes_.size(); ++axis) {
      varies |= axes_[axis].strides[k] != 0;
      is_aligned &= axes_[axis].strides[k] % form.width == 0;
    }
    const std::int64_t step = axes_[0].strides[k];
    return {input.dtype,
            step == 0                 ? Reach::repeated
            : step == 1 && is_aligned ? Reach::packed
                                      : Reach::strided,
            varies};
  }

  Arrays inputs_;
  Arrays outputs_;
  SmallVector<Axis, 4> axes_;  // the columns, and then the rows from the innermost on
};

// A chain's kernel, and what it was written for.
struct PreparedChain {
  PreparedChain(const ChainAttributes& chain, const ChainForm& form)
      : key(chain_key(chain, form)),
        kernel(compiled(key, [&] { return chain_source(chain, form); })) {}

  std::string key;
  std::shared_ptr<CompiledKernel> kernel;
};

void launch_chain(Pass& pass, const std::shared_ptr<CompiledKernel>& kernel, Arrays outputs) {
  if (Capture* capture = Capture::current()) {
    capture->keep(kernel);
  }
  SmallVector<const Array*, 4> sums;
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    if (pass.form.outputs[k].is_sum) {
      sums.push_back(outputs[k]);
    }
  }
  if (sums.empty()) {
    share_rows(pass.tiling);
    launch_tiles(kernel->entry(), pass.tiling, pass.arguments(nullptr).data());
    return;
  }
  share_rows_for_sums(pass.tiling, kernel->entry());
  const Temporary partials(float32, {std::ssize(sums), pass.tiling.parts, pass.tiling.columns});
  launch_tiles(kernel->entry(), pass.tiling, pass.arguments(partials.as<float>()).data());
  finish_sums(partials, sums);
}

// Calls `visit` with the outputs of a FusedElementwise, of which the last may be several.
template <class Visit>
auto with_outputs(const KernelCall& call, const Visit& visit) {
  const int joined = call.attributes.as<ChainAttributes>().joined;
  if (joined == 0) {
    return visit(call.outputs);
  }
  const Array& whole = *call.outputs.back();
  Shape shape = whole.shape;
  shape.set(-1, shape[-1] / joined);
  std::vector<Array> parts(joined);
  std::vector<const Array*> outputs(call.outputs.begin(), call.outputs.end() - 1);
  for (int i = 0; i < joined; ++i) {
    outputs.push_back(&(parts[i] = view_of(whole, shape, {whole.strides, i * shape[-1]})));
  }
  return visit(outputs);
}

std::shared_ptr<const void> prepare_chain(const KernelCall& site) {
  const auto& chain = site.attributes.as<ChainAttributes>();
  return with_outputs(site, [&](Arrays outputs) {
    return std::make_shared<const PreparedChain>(chain, Pass(chain, site.inputs, outputs).form);
  });
}

void fused_elementwise(const KernelCall& call) {
  const auto& chain = call.attributes.as<ChainAttributes>();
  const auto& prepared = *static_cast<const PreparedChain*>(call.prepared);
  with_outputs(call, [&](Arrays outputs) {
    Pass pass(chain, call.inputs, outputs);
    // A feed may be less aligned than the plan expects.
    const bool fits = chain_key(chain, pass.form) == prepared.key;
    launch_chain(pass, fits ? prepared.kernel : PreparedChain(chain, pass.form).kernel, outputs);
  });
}

constexpr Kernel fused_table[] = {
    {.opcode = Opcode::fused_elementwise, .run = fused_elementwise, .prepare = prepare_chain}};

}  // namespace

bool can_chain(Opcode opcode, Arrays inputs, Arrays outputs) {
  if (!std::ranges::all_of(inputs, is_carried, &Array::dtype) || !is_carried(outputs[0]->dtype)) {
    return false;
  }
  const WideLink* wide = wide_link(opcode);
  if (wide == nullptr) {
    return is_elementwise_link(opcode);
  }
  const Array& x = *inputs[0];
  // Sums take a second launch, and only their size tells them from other results.
  const bool has_sums = std::cmp_greater(outputs.size(), wide->first_sum) || !wide->joins_columns;
  if ((has_sums && (x.size < least_tiled || x.size == x.shape[-1])) || x.rank() == 0 ||
      x.dtype == float64 || x.dtype == boolean) {
    return false;
  }
  return !wide->joins_columns || x.shape[-1] / widest_pack(x.shape[-1]) <= most_block_threads;
}

void run_chain(const ChainAttributes& chain, Arrays inputs, Arrays outputs) {
  Pass pass(chain, inputs, outputs);
  launch_chain(pass, PreparedChain(chain, pass.form).kernel, outputs);
}

bool run_as_chain(Opcode opcode, Arrays inputs, Arrays outputs, double epsilon) {
  const auto takes_packs = [](const Array* output) {
    return output->contiguous && is_aligned(*output);
  };
  // A chain would not heed a fault.
  if (Updating::is_on() || std::max(inputs[0]->size, outputs[0]->size) < least_tiled ||
      !can_chain(opcode, inputs, outputs) || !std::ranges::all_of(outputs, takes_packs)) {
    return false;
  }
  ChainAttributes chain{{{opcode, SmallVector<int, 3>(inputs.size()), outputs[0]->dtype,
                          static_cast<int>(outputs.size()), epsilon}},
                        std::vector<int>(outputs.size())};
  std::iota(chain.links[0].operands.begin(), chain.links[0].operands.end(), 0);
  std::iota(chain.outputs.begin(), chain.outputs.end(), static_cast<int>(inputs.size()));
  run_chain(chain, inputs, outputs);
  return true;
}

std::span<const Kernel> fused_kernels() { return fused_table; }

}  // namespace reel::detail::gpu
