// The one kernel behind all elementwise primitives: it broadcasts, splits the work among threads,
// and calls the loop for the type.
#include <array>
#include <map>
#include <optional>
#include <vector>

#include "base/immortal.hpp"
#include "core/walk.hpp"
#include "cpu/integer_loops.hpp"
#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

constexpr std::size_t most_operands = 4;

void* element(const Array& array, int64_t offset) {
  return array.as<char>() + offset * static_cast<int64_t>(item_size(array.dtype));
}

// Operand 0 is the output.
template <std::size_t N>
void run_broadcast(ElementwiseLoop loop, const KernelCall& call) {
  const Array& out = call.out();
  std::array<const Array*, N> operands{&out};
  std::array<std::optional<Temporary>, N> copies;
  std::array<Dims, N> strides{out.strides};
  int innermost = out.rank() - 1;
  while (innermost > 0 && out.shape[innermost] == 1) {
    --innermost;
  }
  for (std::size_t i = 1; i < N; ++i) {
    operands[i] = &call.in(i - 1);
    strides[i] = broadcast_strides(*operands[i], out.shape);
    if (strides[i][innermost] != 0 && strides[i][innermost] != 1) {
      operands[i] = &copies[i].emplace(operands[i]->dtype, *operands[i]);
      strides[i] = broadcast_strides(*operands[i], out.shape);
    }
  }

  const Walk<N> walk(out.shape, strides);
  parallel_for(out.size, work_per_thread, [&](int64_t begin, int64_t end) {
    walk.run(begin, end, [&](const auto& offsets, int64_t rows, int64_t columns) {
      std::array<LoopOperand, N> loop_operands;
      for (std::size_t i = 0; i < N; ++i) {
        loop_operands[i] = {element(*operands[i], offsets[i]), walk.rows().strides[i],
                            walk.columns().strides[i] == 0};
      }
      loop(loop_operands.data(), rows, columns);
    });
  });
}

[[gnu::noinline]] void check_values(const Array& array, void (*check)(int64_t, DType)) {
  const Temporary values(int64, array);
  for (const int64_t value : std::span(values.as<int64_t>(), values.size)) {
    check(value, array.dtype);
  }
}

void run_elementwise(const KernelCall& call) {
  const DType dtype = call.inputs.back()->dtype;
  if (is_half_type(dtype) || is_half_type(call.out().dtype)) [[unlikely]] {
    return run_widened(call, run_elementwise);
  }
  const auto& op = *static_cast<const ElementwiseOp*>(call.context);
  if (op.check_second != nullptr && is_integer(dtype)) [[unlikely]] {
    check_values(call.in(1), op.check_second);
  }
  const ElementwiseLoop loop = op.by_type[static_cast<std::size_t>(dtype)];
  const Array& out = call.out();

  bool flat = true;
  for (const Array* in : call.inputs) {
    flat &= in->size == 1 || (in->contiguous && in->size == out.size);
  }
  if (!flat) {
    constexpr std::array by_inputs = {run_broadcast<2>, run_broadcast<3>,
                                      run_broadcast<most_operands>};
    return by_inputs[call.inputs.size() - 1](loop, call);
  }
  parallel_for(out.size, work_per_thread, [&](int64_t begin, int64_t end) {
    std::array<LoopOperand, most_operands> loop_operands;
    loop_operands[0] = {element(out, begin), 0, false};
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      const bool repeats = call.in(i).size == 1;
      loop_operands[i + 1] = {element(call.in(i), repeats ? 0 : begin), 0, repeats};
    }
    loop(loop_operands.data(), 1, end - begin);
  });
}

struct ElementwiseTable {
  ElementwiseTable() {
    for (const ElementwiseOp& row : integer_loops()) {
      by_opcode[row.opcode] = row;
    }
    for (const auto family : instructions().elementwise) {
      for (const FloatLoops& row : family()) {
        if (row.for_float32 == nullptr) {
          continue;
        }
        LoopsByType& by_type = by_opcode[row.opcode].by_type;
        by_type[static_cast<std::size_t>(float32)] = row.for_float32;
        by_type[static_cast<std::size_t>(float64)] = row.for_float64;
      }
    }
    for (const auto& [opcode, op] : by_opcode) {
      kernels.push_back({opcode,
                         run_elementwise,
                         &op,
                         {op.by_type[static_cast<std::size_t>(float32)],
                          op.by_type[static_cast<std::size_t>(float64)]}});
    }
  }

  std::map<Opcode, ElementwiseOp> by_opcode;
  std::vector<Kernel> kernels;
};

}  // namespace

std::span<const Kernel> elementwise_kernels() { return immortal<ElementwiseTable>().kernels; }

}  // namespace reel::detail::host
