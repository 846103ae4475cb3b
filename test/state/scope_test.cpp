// Names and scopes, with TensorFlow's results.
#include "trace/in_graph.hpp"

namespace reel::test {

namespace {

std::string constant_name(std::string_view name = "Const") {
  return constant(tensor(1.F), name).name();
}

}  // namespace

TEST_CASE_METHOD(InGraph, "nodes are numbered, ignoring case, and bad names are refused") {
  CHECK(Names{constant_name(), constant_name()} == Names{"Const:0", "Const_1:0"});
  CHECK(Names{constant_name("a"), constant_name("a"), constant_name("a_1"), constant_name("A")} ==
        Names{"a:0", "a_1:0", "a_1_1:0", "A_2:0"});
  CHECK(names_of({Variable(ones({})), Variable(ones({}))}) == Names{"Variable:0", "Variable_1:0"});
  const BatchNormResult outputs = batch_norm(placeholder(float32, {2, 1}), ones({1}), ones({1}));
  CHECK(Names{outputs.output.name(), outputs.mean.name()} ==
        Names{"FusedBatchNorm:0", "FusedBatchNorm:1"});
  CHECK(constant_name("a/b") == "a/b:0");
  for (const char* bad : {"a b", "a:0", "", "_x"}) {
    CHECK(refuses([&] { constant_name(bad); }, "is not a valid name"));
  }
}

TEST_CASE_METHOD(InGraph, "a name scope is numbered, entered again by its prefix, or left") {
  {
    const NameScope first("s");
    CHECK(constant_name("c") == "s/c:0");
  }
  const NameScope second("s");
  CHECK(second.name() == "s_1/");
  CHECK(Variable(ones({}), {.name = "v"}).name() == "s_1/v:0");
  CHECK(get_variable("g", {}).name() == "g:0");
  const NameScope again("s/");
  CHECK(constant_name("c") == "s/c_1:0");
  const NameScope root("");
  CHECK(constant_name("c") == "c:0");
}

TEST_CASE_METHOD(InGraph, "a variable scope keeps its prefix when it is opened or entered again") {
  const CapturedScope captured = [] {
    const VariableScope first("v");
    return current_variable_scope();
  }();
  {
    const VariableScope second("v");
    CHECK(get_variable("w2", {}).name() == "v/w2:0");
    CHECK(constant_name("c") == "v_1/c:0");
    CHECK(Variable(ones({}), {.name = "d"}).name() == "v_1/d:0");
    CHECK(current_variable_scope().name == "v");
    CHECK(current_variable_scope().name_scope == "v_1/");
  }
  const VariableScope outer("outer");
  {
    const VariableScope again(captured);
    CHECK(get_variable("w3", {}).name() == "v/w3:0");
    CHECK(constant_name("c") == "outer/v/c:0");
  }
  const VariableScope quietly(captured, {.names_ops = false});
  CHECK(constant_name("c") == "outer/c:0");
}

TEST_CASE_METHOD(InGraph, "default scope names count up, and a second pass meets them again") {
  const auto pass = [](Reuse reuse) {
    const VariableScope core("core", {.reuse = reuse});
    std::vector<Variable> made;
    for (int i = 0; i < 3; ++i) {
      const VariableScope layer("L", {.unique = true});
      made.push_back(get_variable("w", {}));
    }
    return made;
  };
  const std::vector<Variable> first = pass(Reuse::inherit);
  CHECK(names_of(first) == Names{"core/L/w:0", "core/L_1/w:0", "core/L_2/w:0"});
  CHECK(pass(Reuse::yes)[1].is(first[1]));
  CHECK(refuses([] { const VariableScope scope("L", {.reuse = Reuse::yes, .unique = true}); },
                "nothing to reuse"));
}

TEST_CASE_METHOD(InGraph, "reuse finds only what get_variable made, of the same type and shape") {
  const Variable direct(ones({}), {.name = "dup"});
  CHECK(refuses([] { get_variable("s"); }, "needs a fully known shape"));
  CHECK(refuses([] { get_variable("s", {unknown, 2}); }, "needs a fully known shape"));
  const Variable w = get_variable("w", {2});
  CHECK(refuses([] { get_variable("w", {2}); }, "scope_test.cpp:"));
  {
    const VariableScope reusing(current_variable_scope(), {.reuse = Reuse::yes});
    CHECK(get_variable("w").is(w));
    CHECK(refuses([] { get_variable("w", {3}); }, "is float32[2], but float32[3] was asked for"));
    CHECK(refuses([] { get_variable("w", {2}, {.dtype = int32}); }, "but int32[2] was asked for"));
    CHECK(refuses([] { get_variable("dup", {}); }, "no variable \"dup\""));
  }
  CHECK(get_variable("dup", {}).name() == "dup_1:0");
  const VariableScope loss("loss");
  const VariableScope prior("prior");
  CHECK(get_variable("enc/w", {}).name() == "loss/prior/enc/w:0");
}

TEST_CASE_METHOD(InGraph, "reuse_variables lasts until its scope ends, and optimizers ignore it") {
  {
    const VariableScope scope("s");
    const Variable w = get_variable("w", {});
    {
      const NameScope names("inner");
      reuse_variables();
    }
    CHECK(get_variable("w").is(w));
    const VariableScope child("child");
    CHECK(refuses([] { get_variable("new", {}); }, "to reuse"));
  }
  {
    const VariableScope reopened("s");
    CHECK(get_variable("new", {}).name() == "s/new:0");
  }
  reuse_variables();
  const Scope again = graph.as_default();
  CHECK(refuses([] { get_variable("new", {}); }, "to reuse"));
  optim::Adam().minimize(square(get_variable("s/w")));
  CHECK(global_variables("s/w/Adam").size() == 1);
}

TEST_CASE("a scope's regularizer and getter reach nested scopes, eagerly and in a graph") {
  const auto check = [] {
    Names asked;
    const auto doubling = [&](const Getter& next, const VariableRequest& request) {
      asked.push_back(request.name);
      return Variable::computed([held = next(request)] { return held * 2; });
    };
    const VariableScope outer("cg", {.reuse = Reuse::automatic,
                                     .initializer = init::constant(3),
                                     .dtype = float64,
                                     .regularizer = [](const Tensor& w) { return sum(square(w)); },
                                     .custom_getter = doubling});
    const Variable x = get_variable("x", {2});
    get_variable("x");
    const VariableScope inner("in", {.custom_getter = doubling});
    const Variable y = get_variable("y", {});
    eval(global_variables_initializer());
    CHECK(asked == Names{"cg/x", "cg/x", "cg/in/y", "cg/in/y"});
    CHECK(same(eval(x), full({2}, 6, float64)));
    CHECK(number(eval(y + 0)) == 12);
    CHECK(get_collection<Tensor>(keys::regularization_losses).size() == 2);
    eval(global_variables()[1].assign(1));
    CHECK(number(eval(regularization_loss())) == 19);
    CHECK(number(eval(regularization_loss("cg/in"))) == 1);
    CHECK(refuses([&] { y.assign(1); }, "has no state of its own"));
  };
  {
    const InStore eager;
    check();
  }
  const InteractiveSession session;
  check();
}

TEST_CASE_METHOD(InGraph, "a template makes its variables once, under a scope of its own") {
  const auto shift = [](const Tensor& x) {
    return identity(x + get_variable("var", {2}, {.initializer = init::ones()}), "out");
  };
  const auto first = make_template("tpl", shift);
  const Tensors calls{first(tensor({1.F, 2.F})), first(tensor({5.F, 5.F}))};
  make_template("tpl", shift)(calls[0]);
  CHECK(Names{calls[0].name(), calls[1].name()} == Names{"tpl/out:0", "tpl_1/out:0"});
  CHECK(names_of(global_variables()) == Names{"tpl/var:0", "tpl_1/var:0"});

  const auto function = trace(shift);
  const Tensors traced{function(tensor({1.F, 2.F})), function(tensor({5.F, 5.F}))};
  session.initialize_remaining();
  CHECK(global_variables().size() == 3);
  CHECK(
      near(session.run(stack({calls[1], traced[0], traced[1]})), tensor({{6, 6}, {2, 3}, {6, 6}})));
  CHECK(near(session.run(gradients(traced[0], {global_variables()[2]})[0]), ones({2})));

  const auto careless = make_template("careless", [] { return Variable(ones({})); });
  careless();
  CHECK(refuses(careless, "would make a second variable"));
}

TEST_CASE_METHOD(InGraph, "collections are live lists, selected by scope or by pattern") {
  for (const char* name : {"net/w", "net2/w", "network/a/w", "x/net/w"}) {
    get_variable(name, {});
  }
  const auto matching = [](const char* pattern) {
    return names_of(global_variables(Pattern{pattern}));
  };
  CHECK(names_of(global_variables("net")) == Names{"net/w:0"});
  CHECK(matching("net") == Names{"net/w:0", "net2/w:0", "network/a/w:0"});
  CHECK(matching("net/.*") == Names{"net/w:0"});
  CHECK(matching(".*/w:0$").size() == 4);
  CHECK(matching("w").empty());
  CHECK(matching(".*net/w$").empty());
  CHECK(refuses([&] { matching("("); }, "is not a regular expression"));

  add_to_collection("mixed", 7);
  get_collection<std::any>("mixed").clear();
  get_collection_ref("mixed").emplace_back(7);
  CHECK(get_collection<int>("mixed") == std::vector{7, 7});
  CHECK(get_collection<std::any>("mixed", Pattern{".*"}).empty());
  CHECK(get_collection<int>("unknown").empty());
  CHECK(collection_keys() == Names{"mixed", "trainable_variables", "variables"});
  CHECK(Names{keys::model_variables, keys::metric_variables, keys::moving_average_variables,
              keys::update_ops, keys::regularization_losses, keys::losses, keys::summaries,
              keys::queue_runners, keys::global_step, keys::train_op, keys::savers} ==
        Names{"model_variables", "metric_variables", "moving_average_variables", "update_ops",
              "regularization_losses", "losses", "summaries", "queue_runners", "global_step",
              "train_op", "savers"});

  const Variable both = get_variable("both", {}, {.collections = {{keys::local_variables}}});
  get_variable("net/a", {});
  CHECK(local_variables()[0].is(both));
  CHECK(trainable_variables("both").size() == 1);
  CHECK(names_of(global_variables("net")) == Names{"net/w:0", "net/a:0"});
  CHECK(global_variables("both").empty());
  CHECK(matching("net/") == Names{"net/w:0", "net/a:0"});
  CHECK(std::string(keys::local_variables) == "local_variables");
}

TEST_CASE_METHOD(InGraph, "device scopes merge by field, and an absent device stops every run") {
  const Tensor unrelated = constant(tensor(1.F));
  CHECK(number(session.run(unrelated)) == 1);
  const DeviceScope job("/job:w");
  const DeviceScope gpu("/gpu:99");
  {
    const DeviceScope second_cpu("/cpu:1");
    CHECK(Operation(constant(unrelated)).device() == "/job:w/device:CPU:1");
    CHECK(number(Session(graph, {.cpus = 2, .max_gpus = 99}).run(unrelated)) == 1);
    CHECK(Session(graph, {.cpus = 2, .max_gpus = 0}).devices() ==
          Names{"/device:CPU:0", "/device:CPU:1"});
    const DeviceScope cleared(std::nullopt);
    CHECK(Operation(constant(unrelated)).device().empty());
  }
  for (const char* bad : {"/foo", "/task:x", "/cpu:-1", "/job:"}) {
    CHECK(refuses([&] { const DeviceScope scope(bad); }, "is not a device"));
  }
  const Tensor there = unrelated + 1;
  CHECK(refuses([&] { session.run(unrelated); }, "the devices are /device:CPU:0"));
  CHECK(number(Session(graph, {.soft_placement = true}).run(there)) == 2);
  const InStore eager;
  CHECK(refuses([] { const DeviceScope scope("cuda:99"); }, "there is no device /device:GPU:99"));
  CHECK(refuses([] { ones({2}).to(cuda(99)); },
                gpu_count() == 0 ? "there is no device cuda:99: " : "the driver shows"));
}

TEST_CASE("a store shares by the rules of a graph, lists by name, and can be cloned") {
  const Store store;
  const Scope opened = store.as_default();
  CHECK(executing_eagerly());
  CHECK(refuses<FailedPrecondition>([] { placeholder(float32); }, "needs a default graph"));
  CHECK(refuses<FailedPrecondition>([] { gradients(ones({}), {ones({})}); }, "use a Tape"));
  const auto layer = [] {
    return nn::dense(tensor({{2.F}}), 1, {.kernel_initializer = init::ones(), .name = "my_dense"});
  };
  CHECK(number(layer()) == 2);
  CHECK(refuses(layer, "already exists"));
  const VariableScope sharing(current_variable_scope(), {.reuse = Reuse::automatic});
  CHECK(number(layer()) == 2);
  nn::dense(ones({1, 1}), 1, {.use_bias = false});
  nn::dense(ones({1, 1}), 1, {.use_bias = false, .trainable = false});
  CHECK(names_of(store.variables()) ==
        Names{"dense/kernel:0", "dense_1/kernel:0", "my_dense/bias:0", "my_dense/kernel:0"});
  CHECK(store.trainable_variables().size() == 3);
  CHECK(names_of(store.non_trainable_variables()) == Names{"dense_1/kernel:0"});

  const Store twin = store.clone();
  const Tensor next = random::normal({2});
  store.variables()[3].assign(tensor({{5.F}}));
  const Scope in_twin = twin.as_default();
  const VariableScope finding(current_variable_scope(), {.reuse = Reuse::yes});
  CHECK(number(layer()) == 2);
  CHECK(same(random::normal({2}), next));
}

TEST_CASE_METHOD(InGraph, "scopes tell their names, and devices can be named at will") {
  const VariableScope outer("outer");
  CHECK(VariableScope("inner").name() == "outer/inner");
  const ReplicaDeviceScope devices(
      {.ps_tasks = 1, .ps_device = "/job:store", .worker_device = "/job:compute"});
  const Variable w = get_variable("w", {2});
  const Tensor y = exp(w);
  CHECK_FALSE(y.has_value());
  CHECK(w.initializer().device() == "/job:store/task:0");
  CHECK(Operation(y).device() == "/job:compute");
}

}  // namespace reel::test
