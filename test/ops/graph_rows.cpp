// Rows for the primitives of summaries, files and plans, which are no functions of numbers.
#include "ops/lists.hpp"
#include "ops/table.hpp"
#include "trace/plan/plan.hpp"
#include "trace/tools/view/listing.hpp"

namespace reel::test {
namespace {

Names summaries_hold_their_tags(const InGraph& in) {
  const Tensor x = placeholder(float32, {1, 2, 2, 1});
  const Tensor merged =
      summary::merge({summary::scalar("first", sum(x)), summary::histogram("second", x),
                      summary::image("third", x),
                      summary::text("fourth", identity(string_tensor("words"), "words"))});
  const std::string bytes = strings_of(in.session.run(merged, {{x, ones({1, 2, 2, 1})}}))[0];
  for (const char* part : {"first", "second", "third", "fourth", "words"}) {
    CHECK(mentions(bytes, part));
  }
  return {};
}

Names a_warm_start_reads_the_checkpoint(const InGraph& in) {
  const Folder folder;
  const Variable saved(tensor({1.F, 2.F}), {.name = "v"});
  in.session.initialize_remaining();
  Saver().save(in.session, folder / "model");
  const Variable started(zeros({2}), {.name = "w"});
  init_from_checkpoint(folder / "model", {{"v", "w"}});
  in.session.run(started.initializer());
  CHECK(same(in.session.run(started), tensor({1.F, 2.F})));
  return {};
}

Names imported_nodes_run_late_or_say_what_is_missing(const InGraph& in) {
  import_graph(GraphFile::parse(R"(
    node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
    node { name: "both" op: "IdentityN" input: ["x", "x"] input: "^x"
           attr { key: "T" value { list { type: [DT_FLOAT, DT_FLOAT] } } } }
    node { name: "text" op: "StringFormat" input: "both:1"
           attr { key: "template" value { s: "x is %s" } } }
    node { name: "print" op: "PrintV2" input: "text" }
    node { name: "odd" op: "NoSuchOp" input: "x" attr { key: "T" value { type: DT_FLOAT } } })"),
               {.prefix = ""});
  const Feeds feeds{{"x:0", tensor(2.F)}};
  CHECK(strings_of(in.session.run(in.graph.tensor("text:0"), feeds))[0] == "x is 2");
  CHECK(refuses<Unimplemented>([&] { in.session.run(in.graph.operation("odd"), feeds); },
                               "NoSuchOp"));
  return {"Foreign"};  // its node shows the file's name for the op
}

Names a_recomputed_value_that_is_stored_has_a_gradient(const InGraph& /*in*/) {
  const Tensor x = tensor(3.F);
  Tape tape;
  tape.watch(x);
  Tensor stored;
  const Tensor y = recompute([&] { return (stored = x * x) + 1; });
  CHECK(near(tape.gradient(y + stored, x), 12));
  return {};
}

Names a_guess_is_checked(const InGraph& in) {
  const Tensor x = placeholder(float32, {2, 3});
  const Tensor item =
      detail::list_item(detail::list_of_rows(x), tensor(1, int64), {float32, {unknown}});
  detail::Request request{
      {detail::endpoint_of(exp(item))}, {{detail::endpoint_of(x), x.shape()}}, true, {}};
  const detail::GraphState& state = *detail::Access::state(in.graph);
  request.guesses[&state.node(detail::endpoint_of(item).node)] = detail::symbol({float32, {3}});
  const detail::Plan plan(state, request);
  const detail::Unobserved eagerly;
  CHECK(same(plan.run(std::array{zeros({2, 3})})[0], ones({3})));
  return steps_in(detail::listing_of(plan.schedule()));
}

Names weights_are_split_off(const InGraph& in) {
  const Tensor x = placeholder(float32, {1, 8});
  const Variable w(ones({8, 4}));
  const Tensor y = matmul(x, w * 2);
  in.session.initialize_remaining();
  CHECK(same(in.session.run(y, {{x, ones({1, 8})}}), full({1, 4}, 16.F)));
  return mentions(in.session.explain({y}, {{x, ones({1, 8})}}), "Weights[Mul]") ? Names{"Weights"}
                                                                                : Names{};
}

}  // namespace

std::vector<GraphRow> graph_rows() {
  return {summaries_hold_their_tags,
          a_warm_start_reads_the_checkpoint,
          imported_nodes_run_late_or_say_what_is_missing,
          a_recomputed_value_that_is_stored_has_a_gradient,
          a_guess_is_checked,
          weights_are_split_off};
}

}  // namespace reel::test
