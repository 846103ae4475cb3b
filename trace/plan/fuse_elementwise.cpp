// An elementwise op is held back in a group, with the held ops of its shape that it uses. A group
// is let go when anything else needs it. So no held group depends on another, and no cycle forms.
#include <algorithm>
#include <utility>

#include "core/op_attributes.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {
namespace {

constinit const Primitive fused_elementwise_op{
    .name = "FusedElementwise", .function = "", .overwrites = Overwrites::any_input};

class ElementwiseFuser {
 public:
  explicit ElementwiseFuser(Program& program)
      : program_(program),
        uses_(program.use_counts()),
        given_(std::exchange(program.instructions, {})),
        groups_of_(program.values.size(), none),
        numbers_(program.values.size(), none) {}

  void run() {
    for (int i = 0; i < std::ssize(given_); ++i) {
      if (is_link(given_[i])) {
        hold(i);
        continue;
      }
      // A held op might keep a variable's snapshot alive, and the update would have to copy it.
      if (given_[i].primitive->effect == Effect::writes) {
        release_all();
      }
      for (const int input : given_[i].inputs) {
        release(groups_of_[input]);
      }
      program_.instructions.push_back(std::move(given_[i]));
    }
    release_all();
  }

 private:
  static constexpr int none = -1;
  // This bounds a group's temporaries, so that they fit in the first cache.
  static constexpr std::size_t most_links = 256;

  bool is_link(const Instruction& instruction) const {
    if (instruction.outputs.empty() || !program_.has_fixed_sizes(instruction)) {
      return false;
    }
    const auto layouts = [&](const ValueList& values) {
      SmallVector<const Array*, 8> arrays;
      for (const int value : values) {
        arrays.push_back(&program_.layout(value));
      }
      return arrays;
    };
    return backend_for(program_.layout(instruction.outputs[0]).device)
        .can_fuse(instruction.primitive->name, layouts(instruction.inputs),
                  layouts(instruction.outputs));
  }

  void hold(int position) {
    const Instruction& link = given_[position];
    const Shape& shape = program_.layout(link.outputs[0]).shape;
    int joined = none;
    for (const int input : link.inputs) {
      const int group = groups_of_[input];
      if (group == none || group == joined) {
        continue;
      }
      const std::size_t size =
          groups_[group].size() + (joined == none ? 0 : groups_[joined].size());
      if (program_.layout(input).shape != shape || size >= most_links) {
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
    if (joined == none) {
      joined = static_cast<int>(groups_.size());
      groups_.emplace_back();
    }
    add_to(joined, position);
  }

  void add_to(int group, int position) {
    groups_[group].push_back(position);
    groups_of_[given_[position].outputs[0]] = group;
  }

  void release_all() {
    for (int group = 0; group < std::ssize(groups_); ++group) {
      release(group);
    }
    groups_.clear();
  }

  void release(int group) {
    if (group == none || groups_[group].empty()) {
      return;
    }
    std::vector<int> members = std::exchange(groups_[group], {});
    std::ranges::sort(members);
    program_.instructions.push_back(members.size() == 1 ? given_[members[0]]
                                                        : fused(members, group));
    for (const int member : members) {
      groups_of_[given_[member].outputs[0]] = none;
    }
  }

  Instruction fused(const std::vector<int>& members, int group) {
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
    ChainAttributes chain;
    for (const int member : members) {
      const Instruction& link = given_[member];
      const int result = link.outputs[0];
      numbers_[result] = static_cast<int>(whole.inputs.size() + chain.links.size());
      auto& operands = chain.links
                           .emplace_back(ChainAttributes::Link{
                               link.primitive->name, {}, program_.layout(result).dtype})
                           .operands;
      for (const int input : link.inputs) {
        operands.push_back(numbers_[input]);
      }
      if (uses_[result] == 0) {
        continue;
      }
      whole.outputs.push_back(result);
      chain.outputs.push_back(numbers_[result]);
    }
    std::ranges::reverse(whole.outputs);
    std::ranges::reverse(chain.outputs);
    whole.attributes = KeptAttributes(chain);
    return whole;
  }

  Program& program_;
  std::vector<int> uses_;  // of a value; those inside its group are taken off when that is let go
  std::vector<Instruction> given_;
  std::vector<std::vector<int>> groups_;  // positions in `given_`
  std::vector<int> groups_of_;            // by value, while it is held
  std::vector<int> numbers_;              // by value, as an operand of the latest group
};

}  // namespace

void fuse_elementwise(Program& program) { ElementwiseFuser(program).run(); }

}  // namespace reel::detail
