#include <algorithm>
#include <numeric>
#include <string>
#include <unordered_map>

#include "core/slot.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {
namespace {

template <class T>
void append(std::string& key, T value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// Maps each value to itself, or a small constant to the first with the same bits.
std::vector<int> first_equal_constants(const Program& program) {
  constexpr std::size_t largest_compared = 256;
  std::vector<int> first(program.values.size());
  std::iota(first.begin(), first.end(), 0);
  std::unordered_map<std::string, int> seen;
  for (int& value : first) {
    const Body& constant = body(program.values[value]);
    if (!constant.has_value || constant.slot || constant.dtype == DType::variant ||
        !constant.contiguous || constant.bytes() > largest_compared) {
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
  // Two reads are the same only if no write comes between them.
  std::unordered_map<const Slot*, int> writes;
  std::unordered_multimap<std::string, std::size_t> seen;
  std::vector<Instruction> kept;
  for (Instruction& instruction : program.instructions) {
    const bool is_write = instruction.primitive->effect == Effect::writes;
    std::string key;
    append<const void*>(key, instruction.primitive);
    for (int& input : instruction.inputs) {
      input = same_as[input];
      append(key, input);
      if (const Slot* slot = body(program.values[input]).slot.get()) {
        append(key, writes[slot] += is_write ? 1 : 0);
      }
    }
    const auto [begin, end] = seen.equal_range(key);
    const auto twin = std::find_if(begin, end, [&](const auto& candidate) {
      return kept[candidate.second].attributes == instruction.attributes;
    });
    if (twin == end) {
      if (!is_write) seen.emplace(std::move(key), kept.size());
      kept.push_back(std::move(instruction));
      continue;
    }
    for (std::size_t i = 0; i < instruction.outputs.size(); ++i) {
      same_as[instruction.outputs[i]] = kept[twin->second].outputs[i];
    }
  }
  program.instructions = std::move(kept);
  for (int& fetch : program.fetches) {
    if (fetch != Program::no_value) fetch = same_as[fetch];
  }
}

}  // namespace reel::detail
