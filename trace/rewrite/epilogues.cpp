// Rules that move elementwise ops into the product or convolution before them. The backend says
// which chains it can run there.
#include <algorithm>
#include <numeric>

#include "trace/rewrite/passes.hpp"
#include "trace/rewrite/rules.hpp"

namespace reel::detail {
namespace {

// The plain op's two inputs, and then the other inputs of the epilogue.
REEL_PRIMITIVE(fused_matmul_op){
    .name = "FusedMatMul", .function = "matmul", .opcode = Opcode::fused_matmul};
REEL_PRIMITIVE(fused_conv_op){
    .name = "FusedConv", .function = "conv", .opcode = Opcode::fused_conv};

bool is_convolution(const Instruction& op) {
  return op.primitive == &conv_op || op.primitive == &fused_conv_op;
}

bool is_producer(const Instruction& op) {
  return is_convolution(op) || op.primitive == &matmul_op || op.primitive == &fused_matmul_op;
}

template <class Plain>
WithEpilogue<Plain> attributes_of(const Instruction& producer) {
  const auto* fused = producer.attributes.get_if<WithEpilogue<Plain>>();
  return fused != nullptr ? *fused
                          : WithEpilogue<Plain>{producer.attributes.as<Plain>(), {{}, {0}}};
}

// The producer is put off until its follower. Past another producer its input would go cold, and
// past an update a variable would have to be copied.
const Instruction* latest_producer(const Rewriter& rewriter) {
  constexpr int farthest = 64;
  const Instruction* found = rewriter.find_earlier(farthest, [&](const Instruction& op) {
    return is_producer(op) || (op.primitive->effect == Effect::writes &&
                               std::ranges::any_of(op.inputs, [&](int input) {
                                 const Body& x = rewriter.layout(input);
                                 return x.slot && is_floating(x.dtype);
                               }));
  });
  const bool fits = found != nullptr && is_producer(*found) && found->outputs.size() == 1 &&
                    rewriter.program().has_fixed_sizes(*found);
  return fits ? found : nullptr;
}

// The input of `follower` that is the result of `producer`, as it is or with its rows regrouped.
std::optional<int> input_from(const Rewriter& rewriter, const Instruction& producer,
                              const Instruction& follower) {
  const auto rank_of = [&](int value) { return rewriter.layout(value).rank(); };
  int value = producer.outputs[0];
  if (!is_convolution(producer)) {
    if (rank_of(producer.inputs[0]) != 2 || rank_of(producer.inputs[1]) != 2) return std::nullopt;
    const Instruction* view = rewriter.sole_user(value, reshape_op);
    if (view != nullptr && rank_of(view->outputs[0]) > 0 &&
        rewriter.layout(view->outputs[0]).shape[-1] == rewriter.layout(value).shape[-1] &&
        std::all_of(producer.inputs.begin() + 2, producer.inputs.end(),
                    [&](int term) { return rank_of(term) <= 1; })) {
      value = view->outputs[0];
    }
  }
  const bool fits = std::ranges::count(follower.inputs, value) != 0 &&
                    rewriter.layout(value).shape == rewriter.layout(follower.outputs[0]).shape;
  return fits ? std::optional(value) : std::nullopt;
}

// `first` and then `second`, whose inputs are `given`. The result of `first` is called `between`.
// `terms` are the inputs of `first` after operand 0, and get the new ones.
ChainAttributes concatenated(ChainAttributes first, ValueList& terms, int between,
                             ChainAttributes second, const ValueList& given, bool keeps_between) {
  const auto old_inputs = static_cast<int>(1 + terms.size());
  for (const int input : given) {
    if (input != between && std::ranges::count(terms, input) == 0) terms.push_back(input);
  }
  const auto inputs = static_cast<int>(1 + terms.size());
  const auto in_first = [&](int& operand) {
    operand += operand < old_inputs ? 0 : inputs - old_inputs;
  };
  in_first(first.outputs[0]);
  const auto in_second = [&](int& operand) {
    if (operand >= std::ssize(given)) {
      operand += inputs + static_cast<int>(first.links.size()) - static_cast<int>(given.size());
    } else {
      operand =
          given[operand] == between
              ? first.outputs[0]
              : 1 + static_cast<int>(std::ranges::find(terms, given[operand]) - terms.begin());
    }
  };
  for (ChainAttributes::Link& link : first.links) std::ranges::for_each(link.operands, in_first);
  for (ChainAttributes::Link& link : second.links) std::ranges::for_each(link.operands, in_second);
  std::ranges::for_each(second.outputs, in_second);
  if (keeps_between) second.outputs.push_back(first.outputs[0]);
  second.links.insert(second.links.begin(), first.links.begin(), first.links.end());
  return second;
}

template <class Plain>
bool absorb(Rewriter& rewriter, const Instruction& producer, int between,
            const Instruction& follower, const ChainAttributes& chain) {
  WithEpilogue<Plain> attributes = attributes_of<Plain>(producer);
  // Others can still have the value, if a link gives it and they come later.
  const bool is_shared = rewriter.uses(between) != std::ranges::count(follower.inputs, between);
  if (is_shared && (attributes.epilogue.links.empty() || follower.primitive->is_elementwise ||
                    std::ranges::any_of(rewriter.users(between), [&](const Instruction* user) {
                      return rewriter.is_earlier(*user);
                    }))) {
    return false;
  }
  ValueList terms(producer.inputs.begin() + 2, producer.inputs.end());
  attributes.epilogue =
      concatenated(attributes.epilogue, terms, between, chain, follower.inputs, is_shared);
  ValueList outputs = follower.outputs;
  if (is_shared) outputs.push_back(between);

  // Op by op, a long sum would keep all its terms alive.
  constexpr std::ptrdiff_t most_whole_terms = 2;
  constexpr std::size_t most_links = 32;
  const Body& result = rewriter.layout(between);
  const auto is_whole = [&](int term) { return rewriter.layout(term).size == result.size; };
  ArrayList arrays{&result};
  for (const int term : terms) arrays.push_back(&rewriter.layout(term));
  if (attributes.epilogue.links.size() > most_links ||
      (follower.primitive->is_elementwise &&
       std::ranges::count_if(terms, is_whole) > most_whole_terms) ||
      !backend_for(result.device)
           .takes_epilogue(is_convolution(producer), attributes.epilogue, arrays,
                           rewriter.program().layouts(outputs))) {
    return false;
  }

  Tensors inputs{rewriter[producer.inputs[0]], rewriter[producer.inputs[1]]};
  for (const int term : terms) inputs.push_back(rewriter[term]);
  rewriter.act_for(producer);
  const Tensors results = rewriter.emit(is_convolution(producer) ? fused_conv_op : fused_matmul_op,
                                        inputs, attributes, rewriter.specs_of(outputs));
  for (std::size_t i = 0; i < outputs.size(); ++i) rewriter.replace(outputs[i], results[i]);
  return true;
}

bool move_into_epilogue(Rewriter& rewriter, const Instruction& follower,
                        FunctionRef<ChainAttributes()> chain) {
  const auto may_be_product = [&](int input) {
    const Instruction* maker = rewriter.maker(input);
    return maker != nullptr && (is_producer(*maker) || maker->primitive == &reshape_op);
  };
  if (std::ranges::none_of(follower.inputs, may_be_product)) return false;
  const Instruction* producer = latest_producer(rewriter);
  const std::optional<int> between =
      producer != nullptr ? input_from(rewriter, *producer, follower) : std::nullopt;
  return between &&
         (is_convolution(*producer)
              ? absorb<WindowAttributes>
              : absorb<MatmulAttributes>)(rewriter, *producer, *between, follower, chain());
}

// Before chains are formed, since a chain may grow into one that no epilogue can run.
bool fuse_op(Rewriter& rewriter, const Instruction& op) {
  const auto as_chain = [&] {
    ChainAttributes::Link link{op.primitive->opcode, SmallVector<int, 3>(op.inputs.size()),
                               rewriter.layout(op.outputs[0]).dtype};
    std::iota(link.operands.begin(), link.operands.end(), 0);
    return ChainAttributes{{link}, {static_cast<int>(op.inputs.size())}};
  };
  // A product can add in types that have no chains.
  return op.primitive->is_elementwise &&
         (op.primitive == &add_op || rewriter.program().can_fuse(op)) &&
         move_into_epilogue(rewriter, op, as_chain);
}

bool fuse_chain(Rewriter& rewriter, const Instruction& chain) {
  return move_into_epilogue(rewriter, chain,
                            [&] { return chain.attributes.as<ChainAttributes>(); });
}

}  // namespace

const ChainAttributes* epilogue_of(const Instruction& instruction) {
  const Attributes attributes = instruction.attributes;
  if (const auto* product = attributes.get_if<WithEpilogue<MatmulAttributes>>()) {
    return &product->epilogue;
  }
  const auto* convolution = attributes.get_if<WithEpilogue<WindowAttributes>>();
  return convolution != nullptr ? &convolution->epilogue : nullptr;
}

RewriteRules epilogue_rewrites() {
  using enum RewriteStage;
  return {
      {"move op into epilogue", fuse, {}, fuse_op},
      {"move chain into epilogue", finish, {&fused_elementwise_op}, fuse_chain},
  };
}

}  // namespace reel::detail
