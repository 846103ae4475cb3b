#include "epilogue.hpp"

#include <algorithm>

#include "chain.hpp"
#include "core/element.hpp"

namespace reel::detail::gpu {

std::optional<Epilogue> Epilogue::of(const ChainAttributes& chain, Arrays terms,
                                     const Array& result) {
  Epilogue found;
  int running = 0;
  int value = static_cast<int>(terms.size());
  std::size_t added = 0;
  for (const ChainAttributes::Link& link : chain.links) {
    const bool adds = link.opcode == Opcode::add;
    if (found.activation != Activation::none || std::ranges::count(link.operands, running) != 1 ||
        (adds && (found.has_addend || added == terms.size() ||
                  std::ranges::count(link.operands, static_cast<int>(added) + 1) != 1))) {
      return std::nullopt;
    }
    if (adds && terms[added]->size == result.size) {
      found.has_addend = true;
    } else if (adds && !found.has_bias && terms[added]->rank() > 0 &&
               terms[added]->size == result.shape[-1] &&
               terms[added]->shape[-1] == result.shape[-1]) {
      found.has_bias = true;
    } else if (link.opcode == Opcode::relu || link.opcode == Opcode::gelu_tanh) {
      found.activation = link.opcode == Opcode::relu ? Activation::relu : Activation::gelu_tanh;
    } else {
      return std::nullopt;
    }
    added += adds ? 1 : 0;
    running = ++value;
  }
  return chain.outputs == std::vector{running} && chain.joined == 0 ? std::optional(found)
                                                                    : std::nullopt;
}

bool takes_epilogue(bool is_convolution, const ChainAttributes& chain, Arrays inputs,
                    Arrays outputs) {
  const std::optional<Epilogue> found = Epilogue::of(chain, inputs.subspan(1), *outputs[0]);
  const DType dtype = inputs[0]->dtype;
  if (!found || !is_floating(dtype)) {
    return false;
  }
  // The libraries have few fused kernels for wider types, and their GELU is good only for 16 bits.
  return is_half_type(dtype)
             ? !is_convolution || found->activation != Activation::gelu_tanh
             : !is_convolution && chain.links.size() == 1 && found->activation == Activation::none;
}

void Finish::apply_to(const Array& out) const {
  if (is_empty()) {
    return;
  }
  // The terms have the result's size or its last extent, whatever their shapes.
  const auto as_rows = [&](Array array) {
    array.lay_out({array.size / out.shape[-1], out.shape[-1]});
    return array;
  };
  SmallVector<Array, 3> arrays{as_rows(out)};
  for (const Array* term : {bias, addend}) {
    if (term != nullptr) {
      arrays.push_back(as_rows(*term));
    }
  }
  SmallVector<const Array*, 3> inputs;
  for (const Array& array : arrays) {
    inputs.push_back(&array);
  }
  const auto count = static_cast<int>(inputs.size());
  ChainAttributes chain{{}, {0}};
  const auto add_link = [&](Opcode opcode, SmallVector<int, 3> operands) {
    chain.outputs[0] = count + static_cast<int>(chain.links.size());
    chain.links.push_back({opcode, std::move(operands), out.dtype});
  };
  for (int term = 1; term < count; ++term) {
    add_link(Opcode::add, {chain.outputs[0], term});
  }
  if (activation != Activation::none) {
    add_link(activation == Activation::relu ? Opcode::relu : Opcode::gelu_tanh, {chain.outputs[0]});
  }
  run_chain(chain, inputs, {inputs.data(), 1});
}

}  // namespace reel::detail::gpu
