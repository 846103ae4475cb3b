// The rewriter offers each instruction of a program to the rules, in order. It is a Recorder, so a
// rule writes its replacement in ordinary ops, which go in just before the instruction at hand.
#pragma once

#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "trace/plan/placer.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {

class Rewriter;

// In the order in which they run.
enum class RewriteStage : std::uint8_t {
  raise,      // spelled-out forms become fused primitives
  decompose,  // what the device has no kernel for becomes simpler ops
  sink,       // transposes move down until they cancel
  join,       // products that share an input become one
  fuse,       // kernels take in the ops around them
  finish,     // the same for whole chains, once those are known
};

struct RewriteRule {
  std::string_view name;  // `explain` shows it
  RewriteStage stage;
  SmallVector<const Primitive*, 2> anchors;  // the ops that it is offered; none means all
  // True if it changed the program. What it adds is offered to the rules too, so it must not match
  // its own result forever.
  bool (*rewrite)(Rewriter&, const Instruction&);
};

// Every rule, subject by subject.
std::span<const RewriteRule> rewrite_rules();

class Rewriter final : public Recorder {
 public:
  // One pass over the program for each stage. Only instructions of fixed sizes are offered.
  static void run(Program& program, Placer& placer, std::initializer_list<RewriteStage> stages);

  const Program& program() const { return program_; }
  const Body& layout(int value) const { return program_.layout(value); }

  // Null for a feed, a constant, or an instruction whose sizes are not fixed.
  const Instruction* maker(int value) const;
  // Null too if it is another op.
  const Instruction* maker(int value, const Primitive& primitive) const;
  // Null too unless the value has just one use.
  const Instruction* sole_maker(int value, const Primitive& primitive) const;
  std::vector<const Instruction*> users(int value) const;
  // Null unless the value has just one use, and that is by this op, with fixed sizes.
  const Instruction* sole_user(int value, const Primitive& primitive) const;
  // How often it is an input or a fetch.
  int uses(int value) const { return values_[value].uses; }
  bool is_fetched(int value) const { return values_[value].is_fetched; }

  // Whether it comes before the instruction at hand.
  bool is_earlier(const Instruction& instruction) const;
  bool is_available(int value) const;
  // The nearest of the last `most` instructions for which `test` holds, or null.
  const Instruction* find_earlier(int most, FunctionRef<bool(const Instruction&)> test) const;
  // Whether it follows from constants, and from variables that the program does not write.
  bool is_weight(int value) const { return values_[value].is_weight; }
  // Makes a weight available.
  void hoist(int weight);

  // The number that a floating-point constant holds in all its elements.
  std::optional<double> number(int value) const;
  // The elements of constant sizes or axes.
  std::optional<Dims> integers_in(int value) const;

  // The value, to pass to ops.
  Tensor operator[](int value);
  Tensors inputs_of(const Instruction& instruction);
  // Adds an op that only plans have, and which so has no shape rule.
  Tensors emit(const Primitive& primitive, std::span<const Tensor> inputs, Attributes attributes,
               const Specs& outputs);
  Specs specs_of(const ValueList& values) const;
  // What is added from now on counts as the work of this instruction's node, in errors and
  // profiles.
  void act_for(const Instruction& instruction) { node_ = instruction.node; }

  // Redirects all uses of `value`, and drops what is then unused. False, with nothing done, if the
  // type or the shape differs.
  bool replace(int value, const Tensor& by);
  // The same for all its outputs. It is dropped even if it has an effect.
  bool replace(const Instruction& instruction, std::span<const Tensor> by);
  // Changes an input, and perhaps the attributes, of an instruction that is not earlier.
  void set_input(const Instruction& instruction, std::size_t index, const Tensor& to,
                 std::optional<Attributes> attributes = {});

 private:
  struct Entry : Instruction {
    std::list<Entry>::iterator position{};
    bool has_fixed_sizes = false;
    bool is_dead = false;
    int passed_in = -1;  // the latest pass that has left it behind
  };

  struct Value {
    Entry* maker = nullptr;
    SmallVector<Entry*, 2> users;  // it may list former ones too
    int uses = 0;
    bool is_fetched = false;
    bool is_weight = false;
  };

  Rewriter(Program& program, Placer& placer);
  void run_pass(RewriteStage stage);
  bool offer(const RewriteRule& rule);
  void insert(Instruction instruction);
  void add_use(int value, Entry& user);
  void index_new_values();
  int value_of(const Tensor& tensor);
  bool fits(int value, const Tensor& by) const;
  void redirect(int value, const Tensor& by);
  void drop_unused();
  void drop(Entry& entry);

  bool is_live() const override { return false; }
  bool is_nested() const override { return false; }
  bool has_control_inputs() const override { return false; }
  bool made(const Tensor& tensor) const override { return !tensor.has_value(); }
  bool borrows(const Tensor& /*tensor*/) const override { return false; }
  NodeRef record(const Call& call, std::span<const Tensor> outputs) override;

  Program& program_;
  Placer& placer_;
  std::unordered_set<const Slot*> written_;
  std::list<Entry> entries_;
  std::vector<Value> values_;
  std::unordered_map<std::uint64_t, int> values_by_id_;  // of the tensors that rules have seen
  int pass_ = 0;
  std::list<Entry>::iterator cursor_;     // the instruction at hand
  std::list<Entry>::iterator first_new_;  // of those that the rule has added, or else the cursor
  const Node* node_ = nullptr;
  std::vector<Entry*> maybe_unused_;
};

}  // namespace reel::detail
