#include "trace/rewrite/rewriter.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/element.hpp"
#include "ops/state.hpp"

namespace reel::detail {
namespace {

// Ops on larger constants go into the program, so that plans share their results as weights.
class FoldingOnlySmall {
 public:
  FoldingOnlySmall() = default;
  FoldingOnlySmall(const FoldingOnlySmall&) = delete;
  FoldingOnlySmall& operator=(const FoldingOnlySmall&) = delete;
  ~FoldingOnlySmall() { listeners.most_folded = before_; }

 private:
  std::int64_t before_ = std::exchange(listeners.most_folded, 1024);
};

}  // namespace

void Rewriter::run(Program& program, Placer& placer, std::initializer_list<RewriteStage> stages) {
  Rewriter rewriter(program, placer);
  const RecordingTo recording(&rewriter);
  const FoldingOnlySmall folding;
  for (const RewriteStage stage : stages) rewriter.run_pass(stage);
  for (Entry& entry : rewriter.entries_) {
    if (!entry.is_dead) program.instructions.push_back(std::move(entry));
  }
}

Rewriter::Rewriter(Program& program, Placer& placer)
    : program_(program),
      placer_(placer),
      written_(program.written_slots()),
      cursor_(entries_.end()),
      first_new_(cursor_) {
  values_.reserve(program.values.size());
  for (Instruction& instruction : program.instructions) insert(std::move(instruction));
  program.instructions.clear();
  index_new_values();
  for (const int fetch : program.fetches) {
    if (fetch == Program::no_value) continue;
    ++values_[fetch].uses;
    values_[fetch].is_fetched = true;
  }
}

void Rewriter::run_pass(RewriteStage stage) {
  ++pass_;
  SmallVector<const RewriteRule*, 16> rules;
  for (const RewriteRule& rule : rewrite_rules()) {
    if (rule.stage == stage) rules.push_back(&rule);
  }
  for (cursor_ = entries_.begin(); cursor_ != entries_.end();) {
    if (!cursor_->is_dead && cursor_->has_fixed_sizes &&
        std::ranges::any_of(rules, [&](const RewriteRule* rule) { return offer(*rule); })) {
      cursor_ = first_new_;
    } else {
      (cursor_++)->passed_in = pass_;
    }
  }
}

bool Rewriter::offer(const RewriteRule& rule) {
  if (!rule.anchors.empty() && std::ranges::count(rule.anchors, cursor_->primitive) == 0) {
    return false;
  }
  first_new_ = cursor_;
  node_ = cursor_->node;
  const bool changed = rule.rewrite(*this, *cursor_);
  if (changed) ++program_.rewrites[rule.name];
  for (auto added = first_new_; added != cursor_; ++added) maybe_unused_.push_back(&*added);
  drop_unused();
  return changed;
}

void Rewriter::index_new_values() {
  for (std::size_t i = values_.size(); i < program_.values.size(); ++i) {
    const Body& value = body(program_.values[i]);
    values_.emplace_back().is_weight = value.has_value && !value.slot;
  }
}

void Rewriter::insert(Instruction instruction) {
  index_new_values();
  const auto position = entries_.insert(cursor_, Entry{std::move(instruction)});
  Entry& entry = *(position->position = position);
  entry.has_fixed_sizes = program_.has_fixed_sizes(entry);
  if (first_new_ == cursor_) first_new_ = position;
  for (const int input : entry.inputs) add_use(input, entry);
  const bool gives_weights =
      entry.primitive == &read_variable_op
          ? !written_.contains(layout(entry.inputs[0]).slot.get())
          : entry.primitive->run == nullptr && entry.primitive->effect == Effect::none &&
                std::ranges::all_of(entry.inputs, [&](int input) { return is_weight(input); });
  for (const int output : entry.outputs) {
    values_[output].maker = &entry;
    values_[output].is_weight = gives_weights;
  }
}

void Rewriter::add_use(int value, Entry& user) {
  Value& used = values_[value];
  ++used.uses;
  if (used.users.empty() || used.users.back() != &user) used.users.push_back(&user);
}

const Instruction* Rewriter::maker(int value) const {
  const Entry* found = values_[value].maker;
  return found != nullptr && found->has_fixed_sizes ? found : nullptr;
}

const Instruction* Rewriter::maker(int value, const Primitive& primitive) const {
  const Entry* found = values_[value].maker;
  return found != nullptr && found->primitive == &primitive ? maker(value) : nullptr;
}

const Instruction* Rewriter::sole_maker(int value, const Primitive& primitive) const {
  return uses(value) == 1 ? maker(value, primitive) : nullptr;
}

std::vector<const Instruction*> Rewriter::users(int value) const {
  std::vector<const Instruction*> found;
  for (const Entry* user : values_[value].users) {
    if (!user->is_dead && std::ranges::count(user->inputs, value) != 0) found.push_back(user);
  }
  return found;
}

const Instruction* Rewriter::sole_user(int value, const Primitive& primitive) const {
  if (uses(value) != 1 || is_fetched(value)) return nullptr;
  const Instruction* user = users(value).front();
  return user->primitive == &primitive && program_.has_fixed_sizes(*user) ? user : nullptr;
}

bool Rewriter::is_earlier(const Instruction& instruction) const {
  return static_cast<const Entry&>(instruction).passed_in == pass_;
}

bool Rewriter::is_available(int value) const {
  return values_[value].maker == nullptr || is_earlier(*values_[value].maker);
}

const Instruction* Rewriter::find_earlier(int most,
                                          FunctionRef<bool(const Instruction&)> test) const {
  for (auto at = cursor_; at != entries_.begin() && most > 0; --most) {
    --at;
    if (!at->is_dead && test(*at)) return &*at;
  }
  return nullptr;
}

void Rewriter::hoist(int weight) {
  for (std::vector<int> pending{weight}; !pending.empty();) {
    if (is_available(pending.back())) {
      pending.pop_back();
      continue;
    }
    Entry& entry = *values_[pending.back()].maker;
    const auto is_ready = [&](int input) { return is_available(input); };
    if (const int* input = std::ranges::find_if_not(entry.inputs, is_ready);
        input != entry.inputs.end()) {
      pending.push_back(*input);
    } else {
      entries_.splice(first_new_, entries_, entry.position);
      entry.passed_in = pass_;
    }
  }
}

std::optional<double> Rewriter::number(int value) const {
  const Tensor& constant = program_.values[program_.original_of(value)];
  const Body& all = body(constant);
  if (!all.has_value || all.slot || all.size < 1 || !is_floating(all.dtype) ||
      all.device != cpu()) {
    return std::nullopt;
  }
  const std::size_t item = item_size(all.dtype);
  const bool repeats = all.contiguous
                           ? std::memcmp(all.data, all.as<char>() + item, all.bytes() - item) == 0
                           : std::ranges::count(all.strides, 0) == all.rank();
  if (!repeats) return std::nullopt;
  return with_element_type(all.dtype, [&]<class T>() { return convert<double>(*all.as<T>()); });
}

std::optional<Dims> Rewriter::integers_in(int value) const {
  const Body& constant = layout(program_.original_of(value));
  return constant.has_value && constant.device == cpu() ? std::optional(integers_of(constant))
                                                        : std::nullopt;
}

Tensor Rewriter::operator[](int value) {
  // A constant is given from the host, where ops on it fold, and without its node in the graph.
  const int original = program_.original_of(value);
  const Tensor& known = program_.values[original];
  const Tensor given = known.has_value() ? alias(known) : known;
  values_by_id_[body(given).id] = original;
  return given;
}

Tensors Rewriter::inputs_of(const Instruction& instruction) {
  Tensors inputs;
  for (const int input : instruction.inputs) inputs.push_back((*this)[input]);
  return inputs;
}

int Rewriter::value_of(const Tensor& tensor) {
  const auto [entry, is_new] = values_by_id_.try_emplace(body(tensor).id);
  if (is_new) entry->second = program_.add_value(tensor);
  return entry->second;
}

NodeRef Rewriter::record(const Call& call, std::span<const Tensor> outputs) {
  Instruction instruction{&call.primitive, KeptAttributes(call.attributes), {}, {}, node_,
                          cursor_->scope};
  for (const Input& input : call.inputs) instruction.inputs.push_back(value_of(*input.tensor));
  for (const Tensor& output : outputs) instruction.outputs.push_back(value_of(output));
  for (Instruction& copy : placer_.place_new(instruction)) insert(std::move(copy));
  insert(std::move(instruction));
  return {};
}

Tensors Rewriter::emit(const Primitive& primitive, std::span<const Tensor> inputs,
                       Attributes attributes, const Specs& outputs) {
  Tensors results;
  for (const Spec& spec : outputs) results.push_back(symbol(spec));
  record({primitive, InputList(inputs.begin(), inputs.end()), attributes}, results);
  return results;
}

Specs Rewriter::specs_of(const ValueList& values) const {
  Specs specs;
  for (const int value : values) specs.push_back({layout(value).dtype, layout(value).shape});
  return specs;
}

bool Rewriter::fits(int value, const Tensor& by) const {
  return by.dtype() == layout(value).dtype && by.shape() == layout(value).shape;
}

bool Rewriter::replace(int value, const Tensor& by) {
  if (!fits(value, by)) return false;
  redirect(value, by);
  return true;
}

bool Rewriter::replace(const Instruction& instruction, std::span<const Tensor> by) {
  if (!std::ranges::equal(instruction.outputs, by,
                          [&](int value, const Tensor& other) { return fits(value, other); })) {
    return false;
  }
  for (std::size_t i = 0; i < by.size(); ++i) redirect(instruction.outputs[i], by[i]);
  drop(*static_cast<const Entry&>(instruction).position);
  return true;
}

void Rewriter::redirect(int value, const Tensor& by) {
  int other = value_of(by);
  for (Instruction& copy : placer_.bring_to(layout(value).device, other, node_)) {
    insert(std::move(copy));
  }
  index_new_values();
  for (Entry* user : std::exchange(values_[value].users, {})) {
    for (int& input : user->inputs) {
      if (input == value && !user->is_dead) add_use(input = other, *user);
    }
  }
  if (std::exchange(values_[value].is_fetched, false)) {
    values_[other].is_fetched = true;
    values_[other].uses += static_cast<int>(std::ranges::count(program_.fetches, value));
    std::ranges::replace(program_.fetches, value, other);
  }
  values_[value].uses = 0;
  maybe_unused_.push_back(values_[value].maker);
}

void Rewriter::set_input(const Instruction& instruction, std::size_t index, const Tensor& to,
                         std::optional<Attributes> attributes) {
  Entry& entry = *static_cast<const Entry&>(instruction).position;
  const int old = std::exchange(entry.inputs[index], value_of(to));
  for (Instruction& copy : placer_.bring_to(layout(old).device, entry.inputs[index], node_)) {
    insert(std::move(copy));
  }
  index_new_values();
  add_use(entry.inputs[index], entry);
  --values_[old].uses;
  maybe_unused_.push_back(values_[old].maker);
  if (attributes) entry.attributes = KeptAttributes(*attributes);
}

void Rewriter::drop(Entry& entry) {
  entry.is_dead = true;
  for (const int input : entry.inputs) {
    if (--values_[input].uses == 0) maybe_unused_.push_back(values_[input].maker);
  }
}

void Rewriter::drop_unused() {
  while (!maybe_unused_.empty()) {
    Entry* entry = maybe_unused_.back();
    maybe_unused_.pop_back();
    if (entry != nullptr && !entry->is_dead && !always_runs(entry->primitive->effect) &&
        std::ranges::all_of(entry->outputs, [&](int output) { return uses(output) == 0; })) {
      drop(*entry);
    }
  }
}

}  // namespace reel::detail
