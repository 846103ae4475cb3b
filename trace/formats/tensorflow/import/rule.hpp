// The rules that turn TensorFlow's ops into reel's.
#pragma once

#include <span>

#include "trace/formats/importing.hpp"
#include "trace/formats/tensorflow/attrs.hpp"
#include "trace/formats/value.hpp"

namespace reel::detail {

// What the handle of a TensorFlow 1 tensor array stands for. Its items travel as a list, in place
// of the number that TensorFlow passes along to order its uses.
struct ArrayInfo {
  Spec item;
  bool grows = false;
  bool is_gradient = false;
  Tensor size{};  // of the oldest kind, whose list does not start with it
};

// A node that is being translated. A rule that needs a rank or a value that is not known yet
// throws, and is then followed as the graph runs.
class Op : public Attrs {
 public:
  Op(const schema::NodeDef& node, Values inputs, int producer)
      : Attrs(node), inputs_(std::move(inputs)), producer_(producer) {}

  bool is(std::string_view types) const;
  int size() const { return static_cast<int>(inputs_.size()); }
  // The version of the format that the file was written in.
  int producer() const { return producer_; }

  // Negative positions count from the end.
  const Value& value(int i) const;
  Tensor operator[](int i) const;
  std::vector<Tensor> all(int first = 0, int dropped_last = 0) const;
  Tensor handle(int i) const;

  // The input as host data if it has a value, which can then no longer be fed; else as it is.
  Tensor folded(int i) const;
  // These need that value.
  Tensor constant(int i) const;
  Dims constants(int i) const;
  int constant_axis(int i) const;

 private:
  mutable Values inputs_;
  int producer_;
};

struct Rule {
  // The op types are words.
  constexpr Rule(std::string_view its_types, Values (*its_translation)(const Op&))
      : types(its_types), translate(its_translation) {}

  template <class Lambda>
    requires std::is_class_v<Lambda>
  constexpr Rule(std::string_view its_types, Lambda /*translation*/)
      : Rule(its_types, +[](const Op& op) { return Values(Lambda()(op)); }) {}

  std::string_view types;
  Values (*translate)(const Op&);
};

std::span<const Rule> arithmetic_rules();
std::span<const Rule> array_rules();
std::span<const Rule> image_rules();
std::span<const Rule> indexing_rules();
std::span<const Rule> list_rules();
std::span<const Rule> matrix_rules();
std::span<const Rule> network_rules();
std::span<const Rule> optimizer_rules();
std::span<const Rule> random_rules();
std::span<const Rule> reduction_rules();
std::span<const Rule> update_rules();
std::span<const Rule> utility_rules();

// The ops that the translator handles itself, since they concern more than one node or keep
// their definition.
inline constexpr std::string_view variable_types = "Variable VariableV2 VarHandleOp";
inline constexpr std::string_view stack_types =
    "Stack StackV2 StackPush StackPushV2 StackPop StackPopV2";
inline constexpr std::string_view passing_types =
    "Identity RefIdentity Enter RefEnter Exit RefExit Switch RefSwitch Merge RefMerge "
    "NextIteration RefNextIteration LoopCond";
inline constexpr std::string_view printing_types = "Print PrintV2 StringFormat";
inline constexpr std::string_view calling_types =
    "PartitionedCall StatefulPartitionedCall If StatelessIf Case StatelessCase While "
    "StatelessWhile";

// How a type is imported. The rule is null for those above.
struct KnownOp {
  std::string_view type;  // lives for ever
  const Rule* rule;
  bool updates;
};

// Null for an op that reel lacks.
const KnownOp* known_op(std::string_view type);

bool is_update(std::string_view type);

// Updates, checks, prints, calls, and ops that are not known.
bool may_have_effect(std::string_view type);

}  // namespace reel::detail
