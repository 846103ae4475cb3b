#include "trace/in_graph.hpp"

namespace reel::test {

using distributed::average_towers;

TEST_CASE("towers share a variable on the first one's device, and average their gradients") {
  const Graph graph;
  const Scope recording = graph.as_default();
  std::vector<std::vector<optim::Gradient>> towers;
  Tensors losses;
  for (int i = 0; i < 2; ++i) {
    const DeviceScope device("/cpu:" + std::to_string(i));
    const VariableScope sharing("m", {.reuse = Reuse::automatic});
    const NameScope names("tower" + std::to_string(i));
    const Variable w = get_variable("w", {}, {.initializer = init::ones()});
    losses.push_back(mean(square(w * constant(tensor({1.F, 2.F}) + 2 * i))));
    towers.push_back(optim::SGD().compute_gradients(losses.back()));
  }
  const auto [average, w] = average_towers(towers).at(0);
  CHECK(w.name() == "m/w:0");
  CHECK(w.initializer().device() == "/device:CPU:0");
  CHECK(losses[0].name().starts_with("m/tower0/"));
  CHECK(losses[1].name().starts_with("m_1/tower1/"));
  CHECK(Operation(losses[1]).device() == "/device:CPU:1");
  const Session session(graph, {.cpus = 2});
  session.initialize_remaining();
  CHECK(same(session.run(stack({towers[0][0].gradient, towers[1][0].gradient, average})),
             tensor({5.F, 25.F, 15.F})));
}

TEST_CASE_METHOD(InStore, "towers' gradients may be sparse or missing") {
  const Variable table(zeros({3}), {.name = "table"});
  Tape tape;
  const Tensor rows = tape.gradient(sum(gather(table, tensor({2, 2}))), table);
  const Tensor sparse =
      average_towers({{{rows, table}}, {{rows, table}}, {{{}, table}}, {{{}, table}}})[0].gradient;
  CHECK(sparse_rows(sparse));
  CHECK(same(sparse, tensor({0.F, 0.F, 1.F})));
  CHECK(same(average_towers({{{rows, table}}, {{ones({3}), table}}})[0].gradient,
             tensor({0.5F, 0.5F, 1.5F})));
  CHECK_FALSE(average_towers({{{{}, table}}})[0].gradient.defined());
  CHECK(refuses([] { average_towers({}); }, "at least one"));
  CHECK(refuses([&] { average_towers({{{rows, table}}, {}}); }, "lists 1 variables"));
  CHECK(refuses([&] { average_towers({{{rows, table}}, {{ones({2}), table}}}); }, "float32[2]"));
}

TEST_CASE_METHOD(InGraph, "variables are dealt to parameter tasks, and exported so") {
  const auto made = [](const char* name) { return get_variable(name, {2}); };
  {
    const ReplicaDeviceScope none({.ps_tasks = 0});
    CHECK(made("free").initializer().device().empty());
  }
  const ReplicaDeviceScope replicas({.ps_tasks = 2});
  const std::vector variables{made("a"), made("b"), made("c")};
  const Tensor loss = identity(sum(variables[0] * variables[1] * variables[2]), "loss");
  const Operation step = optim::Adam().minimize(loss);
  optim::MovingAverage().apply(variables);
  {
    const DeviceScope chosen("/job:ps/task:7/cpu:0");
    made("d");
  }
  {
    const DeviceScope other("/job:local");
    made("e");
    const DeviceScope cleared(std::nullopt);
    made("f");
  }
  session.initialize_remaining();
  session.run(step);

  const Folder folder;
  export_graph(graph).save(folder / "model.meta");
  const Model model = load_model(folder / "model.meta", {.clear_devices = false});
  const std::map<std::string, std::string> devices{{"a", "/job:ps/task:0"},
                                                   {"b", "/job:ps/task:1"},
                                                   {"c", "/job:ps/task:0"},
                                                   {"b/Adam", "/job:ps/task:1"},
                                                   {"b/Adam_1", "/job:ps/task:1"},
                                                   {"c/Adam", "/job:ps/task:0"},
                                                   {"b/ExponentialMovingAverage", "/job:ps/task:1"},
                                                   {"d", "/job:ps/task:7/device:CPU:0"},
                                                   {"e", "/job:local"},
                                                   {"f", ""},
                                                   {"loss", "/job:worker"}};
  for (const auto& [name, device] : devices) {
    INFO(name);
    CHECK(graph.operation(name).device() == device);
    CHECK(model.graph.operation(name).device() == device);
  }
  CHECK(refuses([] { ReplicaDeviceScope({.ps_tasks = -1}); }, "-1 tasks"));
}

TEST_CASE_METHOD(InGraph,
                 "local copies follow a shared variable, and are saved without its prefix") {
  const std::vector<std::string> local{keys::local_variables};
  const Variable shared =
      get_variable("ps_var/v0/w", Shape::any(), {.initial_value = tensor({1.F, 2.F})});
  const std::vector copies{get_variable("v0/w", {2}, {.collections = local}),
                           get_variable("v1/w", {2}, {.collections = local})};
  const Variable moving =
      get_variable("v0/moving_mean", {2}, {.trainable = false, .collections = local});
  session.initialize_remaining();
  session.run(group({copies[0].assign(shared), copies[1].assign(shared)}));
  for (const Variable& copy : copies) {
    CHECK(same(session.run(copy), tensor({1.F, 2.F})));
  }
  const Folder folder;
  const Saver saver({.renamed = {{"v0/w", shared}, {"v0/moving_mean", moving}}});
  CHECK(CheckpointReader(saver.save(session, folder / "model")).keys() ==
        Names{"v0/moving_mean", "v0/w"});
}

}  // namespace reel::test
