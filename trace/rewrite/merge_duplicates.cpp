#include <bit>
#include <numeric>
#include <string>
#include <unordered_map>

#include "base/id_table.hpp"
#include "core/slot.hpp"
#include "trace/rewrite/passes.hpp"

namespace reel::detail {
namespace {

// The instructions that are kept, searchable by what they compute.
class Kept {
 public:
  // `writes` counts those so far to the slots that it uses: two reads are the same only if none
  // comes between them. Gives an earlier instruction that computes the same, or else keeps this
  // one.
  const Instruction* twin_or_keep(Instruction& instruction, int writes) {
    std::uint64_t hash = reinterpret_cast<std::uintptr_t>(instruction.primitive) + writes;
    for (const int input : instruction.inputs) {
      hash = std::rotl(hash * 0x9E3779B97F4A7C15, 29) + input;
    }
    const int number = hashes_.find_or_add(hash);
    latest_.resize(hashes_.size(), -1);
    for (int at = latest_[number]; at >= 0; at = links_[at].earlier) {
      const Instruction& other = instructions[at];
      if (other.primitive == instruction.primitive && other.inputs == instruction.inputs &&
          links_[at].writes == writes && other.attributes == instruction.attributes) {
        return &other;
      }
    }
    links_.push_back(
        {std::exchange(latest_[number], static_cast<int>(instructions.size())), writes});
    instructions.push_back(std::move(instruction));
    return nullptr;
  }

  std::vector<Instruction> instructions;

 private:
  struct Link {
    int earlier;  // with the same hash
    int writes;
  };

  IdTable hashes_;
  std::vector<int> latest_;
  std::vector<Link> links_;
};

// Maps each value to itself, or a small constant to the first with the same bits.
std::vector<int> first_equal_constants(const Program& program) {
  constexpr std::size_t largest_compared = 256;
  std::vector<int> first(program.values.size());
  std::iota(first.begin(), first.end(), 0);
  std::unordered_map<std::string, int> seen;
  for (int& value : first) {
    const Body& constant = body(program.values[value]);
    if (!constant.has_value || constant.slot || is_opaque(constant.dtype) || !constant.contiguous ||
        constant.device != cpu() || constant.bytes() > largest_compared) {
      continue;
    }
    std::string key = describe(constant.dtype, constant.shape);
    key.append(constant.as<char>(), constant.bytes());
    value = seen.try_emplace(std::move(key), value).first->second;
  }
  return first;
}

}  // namespace

void merge_duplicates(Program& program) {
  std::vector<int> same_as = first_equal_constants(program);
  std::unordered_map<const Slot*, int> writes;
  int collectives = 0;
  Kept kept;
  kept.instructions.reserve(program.instructions.size());
  for (Instruction& instruction : program.instructions) {
    const int written = instruction.primitive->effect == Effect::writes ? 1 : 0;
    int writes_so_far = 0;
    for (int& input : instruction.inputs) {
      input = same_as[input];
      if (const Slot* slot = body(program.values[input]).slot.get()) {
        writes_so_far += writes[slot] += written;
      }
    }
    const ValueList outputs = instruction.outputs;
    // Another rank's inputs may not be equal.
    writes_so_far += instruction.primitive->is_collective ? ++collectives : 0;
    const Instruction* twin = kept.twin_or_keep(instruction, writes_so_far);
    for (std::size_t i = 0; twin != nullptr && i < outputs.size(); ++i) {
      same_as[outputs[i]] = twin->outputs[i];
    }
  }
  program.instructions = std::move(kept.instructions);
  for (int& fetch : program.fetches) {
    if (fetch != Program::no_value) {
      fetch = same_as[fetch];
    }
  }
}

}  // namespace reel::detail
