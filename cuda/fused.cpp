// Fused elementwise ops: a kernel is written for the layouts that the plan fixes, and compiled
// once.
#include <algorithm>
#include <vector>

#include "compiler.hpp"
#include "core/fail.hpp"
#include "device/real_ops.hpp"
#include "gpu.hpp"
#include "kernels.hpp"

namespace reel::detail::gpu {
namespace {

std::string type_in_source(DType dtype) {
  return fmt::format("Type::{}", dtype == boolean ? "boolean" : to_string(dtype));
}

// The offset in `array` of position `i` of the result. Division by a constant is cheap.
std::string offset_in(const Array& array, const Array& out) {
  const Dims strides = broadcast_strides(array, out.shape);
  if (array.contiguous && array.size == out.size) {
    return "i";
  }
  std::string offset = "0";
  for (int axis = 0; axis < out.rank(); ++axis) {
    if (strides[axis] == 0 || out.shape[axis] == 1) {
      continue;
    }
    offset += fmt::format(" + Whole(i / {} % {}) * {}", out.strides[axis], out.shape[axis],
                          strides[axis]);
  }
  return offset;
}

std::string source_of(const KernelCall& call) {
  const auto& chain = call.attributes.as<ChainAttributes>();
  const Array& out = call.out();
  const auto elements = [](std::size_t number, DType dtype) {
    return fmt::format("Elements{{arrays.data[{}], {}}}", number, type_in_source(dtype));
  };
  std::string lines;
  std::vector<bool> is_wide;
  for (const Array* input : call.inputs) {
    lines += fmt::format("const auto v{} = {}.get<{}>({});\n", is_wide.size(),
                         elements(is_wide.size(), input->dtype),
                         input->dtype == float64 ? "double" : "float", offset_in(*input, out));
    is_wide.push_back(input->dtype == float64);
  }
  for (const auto& [primitive, operands, dtype, results, epsilon] : chain.links) {
    std::string arguments;
    for (const int operand : operands) {
      arguments += fmt::format("{}v{}", arguments.empty() ? "" : ", ", operand);
    }
    lines += fmt::format("const auto v{} = as_stored<{}>(op::{}::of<{}>({}));\n", is_wide.size(),
                         type_in_source(dtype), primitive,
                         is_wide[operands.back()] ? "double" : "float", arguments);
    is_wide.push_back(dtype == float64);
  }
  for (std::size_t k = 0; k < chain.outputs.size(); ++k) {
    lines += fmt::format("{}.set_real(i, v{});\n",
                         elements(call.inputs.size() + k, call.out(k).dtype), chain.outputs[k]);
  }
  return fmt::format(R"(#include "device/functions.hpp"
using namespace reel::detail::gpu;
struct Arrays {{ void* data[{}]; }};
extern "C" REEL_KERNEL void fused(const Arrays arrays) {{
for ({} i = first_item(); i < {}; i += item_step()) {{
{}}}
}}
)",
                     call.inputs.size() + call.outputs.size(),
                     out.size <= INT32_MAX ? "unsigned" : "Whole", out.size, lines);
}

void run_fused(const KernelCall& call) {
  if (!*call.prepared) {
    *call.prepared = compiled(source_of(call), "fused");
  }
  std::vector<void*> addresses;
  for (const auto arrays : {call.inputs, call.outputs}) {
    for (const Array* array : arrays) {
      addresses.push_back(array->data);
    }
  }
  constexpr std::int64_t threads = 256;
  launch_blocks(static_cast<const CompiledKernel*>(call.prepared->get())->entry(),
                (call.out().size + threads - 1) / threads,
                static_cast<const void*>(addresses.data()));
}

constexpr Kernel fused_table[] = {{"FusedElementwise", run_fused}};

}  // namespace

bool can_chain(std::string_view primitive, std::span<const Array* const> inputs,
               std::span<const Array* const> outputs) {
#define REEL_TEXT(name, count, result) #name,
  static constexpr std::string_view links[] = {REEL_REAL_OPS(REEL_TEXT) "Cast"};
#undef REEL_TEXT
  const auto is_carried = [](DType dtype) { return is_floating(dtype) || dtype == boolean; };
  return std::ranges::count(links, primitive) != 0 && is_carried(outputs[0]->dtype) &&
         std::ranges::all_of(inputs, is_carried, &Array::dtype);
}

std::span<const Kernel> fused_kernels() { return fused_table; }

}  // namespace reel::detail::gpu
