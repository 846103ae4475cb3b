// The source of a chain's kernel. Sizes and strides are its arguments, so it serves every shape.
#pragma once

#include <string>

#include "compiler.hpp"
#include "core/op_attributes.hpp"
#include "device/sizes.hpp"

namespace reel::detail::gpu {

// What sets a link that is not elementwise apart.
struct WideLink {
  Opcode opcode;
  std::string_view member;  // of Links in device/links.hpp
  bool joins_columns;       // so a block must hold whole rows
  int first_sum;            // its results from this one on are summed over the rows
};

// Null for an elementwise one.
const WideLink* wide_link(Opcode opcode);

bool is_elementwise_link(Opcode opcode);

// All that the source depends on, beside the links.
struct ChainForm {
  struct Input {
    DType dtype;
    Reach reach;
    bool varies;  // from row to row
  };

  struct Output {
    DType dtype;
    bool is_sum;
  };

  SmallVector<Input, 8> inputs;
  SmallVector<Output, 4> outputs;
  int width = 1;  // of a thread's pack
  int axes = 1;   // that the rows are numbered along
  bool has_large_block = false;
};

// Equal for equal sources, and far quicker to make.
std::string chain_key(const ChainAttributes& chain, const ChainForm& form);

// The kernel takes ChainArguments.
KernelSource chain_source(const ChainAttributes& chain, const ChainForm& form);

}  // namespace reel::detail::gpu
