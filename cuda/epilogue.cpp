#include "epilogue.hpp"

#include "chain.hpp"

namespace reel::detail::gpu {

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
  const auto add_link = [&](std::string_view primitive, SmallVector<int, 3> operands) {
    chain.outputs[0] = count + static_cast<int>(chain.links.size());
    chain.links.push_back({primitive, std::move(operands), out.dtype});
  };
  for (int term = 1; term < count; ++term) {
    add_link("AddV2", {chain.outputs[0], term});
  }
  if (activation != Epilogue::Activation::none) {
    add_link(activation == Epilogue::Activation::relu ? "Relu" : "GeluTanh", {chain.outputs[0]});
  }
  run_chain(chain, inputs, {inputs.data(), 1});
}

}  // namespace reel::detail::gpu
