#include "trace/formats/tensorflow/import/rule.hpp"

#include <reel/graph_file.hpp>

#include "base/immortal.hpp"
#include "ops/all.hpp"
#include "ops/state.hpp"
#include "trace/formats/words.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel {
namespace detail {
namespace {

struct KnownOps {
  KnownOps() {
    for (const auto family : {arithmetic_rules, array_rules, image_rules, indexing_rules,
                              list_rules, matrix_rules, network_rules, optimizer_rules,
                              random_rules, reduction_rules, update_rules, utility_rules}) {
      for (const Rule& rule : family()) {
        add(rule.types, &rule, family == optimizer_rules || family == update_rules);
      }
    }
    for (const std::string_view types :
         {variable_types, stack_types, passing_types, printing_types, calling_types}) {
      add(types, nullptr, false);
    }
  }

  void add(std::string_view types, const Rule* rule, bool updates) {
    for (const std::string_view type : words_of(types)) {
      by_type.emplace(type, KnownOp{type, rule, updates});
    }
  }

  std::unordered_map<std::string_view, KnownOp> by_type;
};

}  // namespace

bool Op::is(std::string_view types) const { return is_among(node().op(), types); }

const Value& Op::value(int i) const {
  if (i < -size() || i >= size()) fail<BadGraph>("it has {} inputs, which is too few", size());
  return inputs_[i < 0 ? i + size() : i];
}

Tensor Op::operator[](int i) const {
  const Tensor read = tensor_in(value(i));
  return inputs_[i < 0 ? i + size() : i].tensor = read;
}

std::vector<Tensor> Op::all(int first, int dropped_last) const {
  std::vector<Tensor> tensors;
  for (int i = first; i < size() - dropped_last; ++i) tensors.push_back((*this)[i]);
  return tensors;
}

Tensor Op::handle(int i) const {
  if (!value(i).variable.defined()) fail("input {} must be a variable", i);
  return value(i).variable;
}

Tensor Op::folded(int i) const { return folded_input((*this)[i]); }

Tensor Op::constant(int i) const {
  if (!(*this)[i].has_value()) fail("input {} is not known until the graph runs", i);
  if ((*this)[i].size() > most_constant_elements) {
    fail("input {} cannot be as large as {}", i, describe((*this)[i]));
  }
  return folded(i);
}

Dims Op::constants(int i) const {
  require((*this)[i], Accepts::bits);
  const auto values = constant(i).to_vector<std::int64_t>();
  return {values.data(), values.data() + values.size()};
}

int Op::constant_axis(int i) const {
  const Dims values = constants(i);
  if (values.size() != 1) fail("the axis must be one number, got {}", describe((*this)[i]));
  return small_integer(values[0]);
}

const KnownOp* known_op(std::string_view type) {
  const auto& by_type = immortal<KnownOps>().by_type;
  const auto found = by_type.find(type);
  return found == by_type.end() ? nullptr : &found->second;
}

bool is_update(std::string_view type) {
  const KnownOp* known = known_op(type);
  return known != nullptr && known->updates;
}

bool may_have_effect(std::string_view type) {
  const KnownOp* known = known_op(type);
  return known == nullptr || known->updates ||
         is_among(type, "Assert CheckNumerics CheckNumericsV2 EnsureShape Print PrintV2") ||
         is_among(type, calling_types);
}

}  // namespace detail

std::vector<std::string> importable_ops() {
  std::vector<std::string> types;
  for (const auto& [type, known] : detail::immortal<detail::KnownOps>().by_type) {
    types.emplace_back(type);
  }
  std::ranges::sort(types);
  return types;
}

}  // namespace reel
