// An elementwise op is held back in a group, with the held ops of its shape that it uses. A group
// is let go when anything else needs it. So no held group depends on another, and no cycle forms.
// A GPU's norms, softmax and column sums count as elementwise; a sum is known once its group ends.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "core/apply.hpp"
#include "core/op_attributes.hpp"
#include "ops/named_primitives.hpp"
#include "trace/rewrite/passes.hpp"

namespace reel::detail {

REEL_PRIMITIVE(fused_elementwise_op){.name = "FusedElementwise",
                                     .function = "",
                                     .opcode = Opcode::fused_elementwise,
                                     .overwrites = Overwrites::any_input};

namespace {

class ElementwiseFuser {
 public:
  explicit ElementwiseFuser(Program& program)
      : program_(program),
        uses_(program.use_counts()),
        given_(std::exchange(program.instructions, {})),
        groups_of_(program.values.size(), none),
        numbers_(program.values.size(), none),
        sources_(program.values.size()) {}

  void run() {
    for (int i = 0; i < std::ssize(given_); ++i) {
      if (program_.can_fuse(given_[i])) {
        hold(i);
        continue;
      }
      if (ends_a_chain(given_[i])) {
        release(merged_groups(given_[i]), &given_[i]);
        continue;
      }
      note_snapshots(given_[i]);
      for (const int input : given_[i].inputs) {
        release(groups_of_[input]);
      }
      program_.instructions.push_back(std::move(given_[i]));
    }
    for (int group = 0; group < std::ssize(groups_); ++group) {
      release(group);
    }
  }

 private:
  static constexpr int none = -1;
  // This bounds a group's temporaries, so that they fit in the first cache.
  static constexpr std::size_t most_links = 256;

  // Whether a group keeps so many results alive that another pass over memory is the smaller cost,
  // as a long sum of large terms would.
  bool pins_too_much(int group) const {
    constexpr std::size_t most_pinned = 6;
    constexpr std::size_t negligible_bytes = 1 << 20;
    const std::vector<int>& members = groups_[group];
    if (members.size() < most_pinned / 2) {
      return false;
    }
    std::size_t pinned = 0;
    for (const int member : members) {
      pinned += std::ranges::count_if(given_[member].inputs, [&](int input) {
        return groups_of_[input] != group && uses_[input] == 1 && !program_.is_constant(input) &&
               program_.layout(input).bytes() > negligible_bytes;
      });
    }
    return pinned > most_pinned;
  }

  // A held op would keep a variable's snapshot alive, and an update would have to copy that.
  void note_snapshots(const Instruction& instruction) {
    for (const int input : instruction.inputs) {
      const Slot* slot = program_.layout(input).slot.get();
      if (slot != nullptr && instruction.primitive->effect == Effect::writes) {
        for (const int position : std::exchange(readers_[slot], {})) {
          release(groups_of_[given_[position].outputs[0]]);
        }
      }
      // What host code gives may be a view of a snapshot too.
      const bool shares =
          instruction.primitive->view != nullptr || instruction.primitive->run != nullptr;
      if (const Slot* source = slot != nullptr ? slot : sources_[input];
          shares && source != nullptr) {
        for (const int output : instruction.outputs) {
          sources_[output] = source;
        }
      }
    }
  }

  // That of its group: its result's, or for a sum its input's.
  const Shape& shape_of_link(const Instruction& link) const {
    const Body& input = program_.layout(link.inputs[0]);
    const Body& result = program_.layout(link.outputs[0]);
    return input.size > result.size ? input.shape : result.shape;
  }

  // Whether it puts held results of one shape side by side, as the gradient of a cell's gates does.
  bool ends_a_chain(const Instruction& concat) const {
    if (concat.primitive != &concat_op || concat.inputs.size() < 2 || !program_.is_on_gpu(concat)) {
      return false;
    }
    const Shape& part = program_.layout(concat.inputs[0]).shape;
    std::size_t links = 0;
    for (const int input : concat.inputs) {
      const int group = groups_of_[input];
      if (group == none || program_.layout(input).shape != part ||
          shape_of_link(given_[groups_[group][0]]) != part) {
        return false;
      }
      links += groups_[group].size();
    }
    return links < most_links && program_.layout(concat.outputs[0]).shape[-1] != part[-1];
  }

  // Makes one group of those that give its inputs.
  int merged_groups(const Instruction& user) {
    int joined = none;
    for (const int input : user.inputs) {
      const int group = groups_of_[input];
      if (group == none || group == joined) {
        continue;
      }
      const std::size_t size =
          groups_[group].size() + (joined == none ? 0 : groups_[joined].size());
      if (size >= most_links) {
        release(group);
      } else if (joined == none) {
        joined = group;
      } else {
        // The smaller one moves.
        const int moved =
            groups_[group].size() > groups_[joined].size() ? std::exchange(joined, group) : group;
        for (const int member : std::exchange(groups_[moved], {})) {
          add_to(joined, member);
        }
      }
    }
    return joined;
  }

  void hold(int position) {
    const Instruction& link = given_[position];
    const Shape& shape = shape_of_link(link);
    for (const int input : link.inputs) {
      if (sources_[input] != nullptr) {
        readers_[sources_[input]].push_back(position);
      }
      const int group = groups_of_[input];
      if (group != none && (program_.layout(input).shape != shape ||
                            shape_of_link(given_[groups_[group][0]]) != shape)) {
        release(group);
      }
    }
    int joined = merged_groups(link);
    if (joined == none) {
      joined = static_cast<int>(groups_.size());
      groups_.emplace_back();
    }
    add_to(joined, position);
    // Nothing can join a sum by itself, and holding it would keep its large input alive.
    if ((groups_[joined].size() == 1 && program_.layout(link.outputs[0]).shape != shape) ||
        pins_too_much(joined)) {
      release(joined);
    }
  }

  void add_to(int group, int position) {
    groups_[group].push_back(position);
    set_group(position, group);
  }

  void set_group(int position, int group) {
    for (const int output : given_[position].outputs) {
      groups_of_[output] = group;
    }
  }

  void release(int group, const Instruction* concat = nullptr) {
    if (group == none || groups_[group].empty()) {
      return;
    }
    std::vector<int> members = std::exchange(groups_[group], {});
    std::ranges::sort(members);
    const Instruction& first = given_[members[0]];
    const bool runs_alone =
        members.size() == 1 && concat == nullptr &&
        kernel_for(*first.primitive, program_.layout(first.outputs[0]).device) != nullptr;
    program_.instructions.push_back(runs_alone ? first : fused(members, group, concat));
    for (const int member : members) {
      set_group(member, none);
    }
  }

  Instruction fused(const std::vector<int>& members, int group, const Instruction* concat) {
    Instruction whole{&fused_elementwise_op, {}, {}, {}, given_[members.back()].node};
    for (const int member : members) {
      for (const int input : given_[member].inputs) {
        if (groups_of_[input] == group) {
          --uses_[input];
        } else if (std::ranges::count(whole.inputs, input) == 0) {
          numbers_[input] = static_cast<int>(whole.inputs.size());
          whole.inputs.push_back(input);
        }
      }
    }
    const ValueList parts = concat != nullptr ? concat->inputs : ValueList();
    for (const int part : parts) {
      --uses_[part];
    }
    ChainAttributes chain;
    auto next = static_cast<int>(whole.inputs.size());
    for (const int member : members) {
      const Instruction& link = given_[member];
      const auto* norm = link.attributes.get_if<NormAttributes>();
      chain.links.push_back({link.primitive->opcode,
                             {},
                             program_.layout(link.outputs[0]).dtype,
                             static_cast<int>(link.outputs.size()),
                             norm != nullptr ? norm->epsilon : 0});
      for (const int input : link.inputs) {
        chain.links.back().operands.push_back(numbers_[input]);
      }
      // Later results are sums, and the first of the chain's outputs should be one that can
      // overwrite an input.
      for (std::size_t i = link.outputs.size(); i-- > 0;) {
        const int result = link.outputs[i];
        numbers_[result] = next + static_cast<int>(i);
        if (uses_[result] != 0) {
          whole.outputs.push_back(result);
          chain.outputs.push_back(numbers_[result]);
        }
      }
      next += static_cast<int>(link.outputs.size());
    }
    std::ranges::reverse(whole.outputs);
    std::ranges::reverse(chain.outputs);
    for (const int part : parts) {
      chain.outputs.push_back(numbers_[part]);
      ++chain.joined;
    }
    if (concat != nullptr) {
      whole.outputs.push_back(concat->outputs[0]);
    }
    whole.attributes = KeptAttributes(chain);
    return whole;
  }

  Program& program_;
  std::vector<int> uses_;  // of a value; those inside its group are taken off when that is let go
  std::vector<Instruction> given_;
  std::vector<std::vector<int>> groups_;  // positions in `given_`
  std::vector<int> groups_of_;            // by value, while it is held
  std::vector<int> numbers_;              // by value, as an operand of the latest group
  std::vector<const Slot*> sources_;      // by value, the variable whose memory it may share
  std::unordered_map<const Slot*, std::vector<int>> readers_;  // links that use such values
};

}  // namespace

void fuse_elementwise(Program& program) { ElementwiseFuser(program).run(); }

}  // namespace reel::detail
