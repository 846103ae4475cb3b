#include "chain_source.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "base/fail.hpp"
#include "device/real_ops.hpp"

namespace reel::detail::gpu {
namespace {

constexpr WideLink wide_links[] = {
    {Opcode::softmax, "softmax", true, 1},
    {Opcode::log_softmax, "log_softmax", true, 1},
    {Opcode::softmax_grad, "softmax_grad", true, 1},
    {Opcode::layer_norm, "layer_norm", true, 1},
    {Opcode::layer_norm_grad, "layer_norm_grad", true, 1},
    {Opcode::column_sum, "column_sum", false, 0},
    {Opcode::batch_norm_sums, "batch_norm_sums", false, 0},
    {Opcode::batch_norm_input_grad, "batch_norm_input_grad", false, 1},
};

// As the source spells it. Empty if the op is not elementwise.
std::string_view elementwise_name(Opcode opcode) {
  switch (opcode) {
#define REEL_CASE(name, count, result) \
  case Opcode::name: return #name;
    REEL_REAL_OPS(REEL_CASE)
#undef REEL_CASE
    case Opcode::cast: return "cast";
    default: return {};
  }
}

std::string_view name_of(const ChainAttributes::Link& link) {
  const WideLink* wide = wide_link(link.opcode);
  return wide != nullptr ? wide->member : elementwise_name(link.opcode);
}

std::string type_in_source(DType dtype) {
  return fmt::format("Type::{}", dtype == boolean ? "boolean" : to_string(dtype));
}

// Value k is called vk. The kernel has three parts: before the loop over rows, in it, and after it.
class SourceWriter {
 public:
  explicit SourceWriter(const ChainForm& form) : form_(form) {}

  void add_input(const ChainForm::Input& input) {
    const std::size_t k = is_double_.size();
    const std::string type = type_in_source(input.dtype);
    const auto fetch = [&](std::string_view row) {
      return fmt::format("chain.fetch<{}, Reach({})>({}, tile, {})", type,
                         static_cast<int>(input.reach), k, row);
    };
    if (input.reach == Reach::immediate) {
      before_ += fmt::format("const auto v{0} = chain.immediate<{1}, width>({0});\n", k, type);
    } else if (!input.varies) {
      before_ += fmt::format("const auto v{} = spread<width>({});\n", k, fetch("0"));
    } else {
      // The next row is on its way while this one is worked on.
      before_ += fmt::format("auto next{} = {};\n", k, fetch("tile.first_row()"));
      inside_ += fmt::format("const auto v{0} = spread<width>(next{0});\n", k);
      ahead_ += fmt::format("next{} = {};\n", k, fetch("row + tile.row_step()"));
    }
    is_double_.push_back(input.dtype == float64);
  }

  void add_link(const ChainAttributes::Link& link) {
    inside_ += std::exchange(ahead_, {});
    std::string operands;
    for (const int operand : link.operands) {
      operands += fmt::format("{}v{}", operands.empty() ? "" : ", ", operand);
    }
    const std::size_t first = is_double_.size();
    const std::string type = type_in_source(link.dtype);
    const WideLink* wide = wide_link(link.opcode);
    if (wide == nullptr) {
      inside_ += fmt::format("const auto v{} = rounded<{}>(each<op::{}_fn, {}>({}));\n", first,
                             type, name_of(link),
                             is_double_[link.operands.back()] ? "double" : "float", operands);
      return is_double_.push_back(link.dtype == float64);
    }
    cooperates_ = true;
    inside_ += fmt::format("const auto r{} = Links<width>{{tile, {:#}F}}.{}({});\n", first,
                           static_cast<float>(link.epsilon), name_of(link), operands);
    for (int i = 0; i < link.results; ++i) {
      inside_ += fmt::format("const auto v{} = rounded<{}>(r{}[{}]);\n", first + i,
                             i < wide->first_sum ? type : "Type::float32", first, i);
      is_double_.push_back(false);
    }
  }

  void add_output(std::size_t k, int value) {
    if (!form_.outputs[k].is_sum) {
      inside_ += fmt::format("chain.store<{}>({}, tile, row, v{});\n",
                             type_in_source(form_.outputs[k].dtype), k, value);
      return;
    }
    before_ += fmt::format("Lanes<float, width> sums{}{{}};\n", k);
    inside_ += fmt::format("accumulate(sums{}, tile.has(row), v{});\n", k, value);
    after_ += fmt::format("chain.store_sums({0}, tile, sums{0});\n", k);
  }

  std::string source(std::string_view name) const {
    return fmt::format(R"(#include "device/links.hpp"
using namespace reel::detail::gpu;
[[maybe_unused]] constexpr bool cooperates = {};
constexpr int width = {};
extern "C" {} void {}(const ChainArguments<{}, {}, {}> chain) {{
let_next_kernel_start();
Tile<width> tile(chain.tiling);
await_earlier_kernels();
{}REEL_ROLLED
for (Whole row = tile.first_row(); tile.{}(row); row += tile.row_step()) {{
{}}}
{}}}
)",
                       cooperates_, form_.width,
                       form_.has_large_block ? "REEL_LARGE_KERNEL" : "REEL_KERNEL", name,
                       form_.inputs.size(), form_.outputs.size(), form_.axes, before_,
                       cooperates_ ? "block_has" : "has", inside_, after_);
  }

 private:
  const ChainForm& form_;
  std::vector<bool> is_double_;  // by value
  bool cooperates_ = false;
  std::string before_;
  std::string ahead_;
  std::string inside_;
  std::string after_;
};

// What a profiler shows, as fused_add_layer_norm.
std::string name_of(const ChainAttributes& chain) {
  constexpr std::size_t most_named = 8;
  std::vector<std::string_view> words;
  for (const ChainAttributes::Link& link : chain.links) {
    if (words.size() < most_named && std::ranges::count(words, name_of(link)) == 0) {
      words.push_back(name_of(link));
    }
  }
  return fmt::format("fused_{}", fmt::join(words, "_"));
}

}  // namespace

const WideLink* wide_link(Opcode opcode) {
  const auto* found = std::ranges::find(wide_links, opcode, &WideLink::opcode);
  return found == std::end(wide_links) ? nullptr : found;
}

bool is_elementwise_link(Opcode opcode) { return !elementwise_name(opcode).empty(); }

std::string chain_key(const ChainAttributes& chain, const ChainForm& form) {
  std::string key;
  const auto add = [&](auto... values) {
    (key.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  };
  add(form.width, form.axes, form.has_large_block, form.inputs.size(), form.outputs.size());
  for (const ChainForm::Input& input : form.inputs) {
    add(input.dtype, input.reach, input.varies);
  }
  for (std::size_t k = 0; k < form.outputs.size(); ++k) {
    add(form.outputs[k].dtype, chain.outputs[k]);
  }
  for (const ChainAttributes::Link& link : chain.links) {
    add(link.opcode, link.dtype, link.epsilon, link.operands.size());
    for (const int operand : link.operands) {
      add(operand);
    }
  }
  return key;
}

KernelSource chain_source(const ChainAttributes& chain, const ChainForm& form) {
  SourceWriter writer(form);
  for (const ChainForm::Input& input : form.inputs) {
    writer.add_input(input);
  }
  for (const ChainAttributes::Link& link : chain.links) {
    writer.add_link(link);
  }
  for (std::size_t k = 0; k < chain.outputs.size(); ++k) {
    writer.add_output(k, chain.outputs[k]);
  }
  const std::string name = name_of(chain);
  return {name, writer.source(name)};
}

}  // namespace reel::detail::gpu
