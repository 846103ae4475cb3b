// A program as it was written against release 0.1, and the reader of the files that it saved then.
// Later releases must build and pass it as it is, so neither it nor saved/ may change.
//
//   program FOLDER           checks the API, and the files there
//   program FOLDER --write   made them
#include <cmath>
#include <cstdio>
#include <source_location>
#include <stdexcept>

#include <reel/reel.hpp>

using namespace reel;
using std::filesystem::path;

namespace {

void expect(bool holds, std::source_location place = std::source_location::current()) {
  if (!holds) throw std::logic_error("line " + std::to_string(place.line()) + " does not hold");
}

bool near(const Tensor& got, const Tensor& wanted) {
  return got.shape() == wanted.shape() &&
         all(abs(cast(got, float64) - cast(wanted, float64)) < 1e-4).item<bool>();
}

bool near(const Tensor& got, double wanted) { return near(got, tensor(wanted)); }

template <class Kind>
bool throws(const std::function<void()>& action) try {
  action();
  return false;
} catch (const Kind&) {
  return true;
}

void arrays() {
  const Tensor x = tensor({{1.F, 2.F}, {3.F, 4.F}});
  expect(x.shape() == Shape{2, 2} && x.dtype() == float32 && x.device() == cpu());
  expect(x(Slice{.step = -1}, 0).to_vector<int>() == std::vector{3, 1});
  expect(x(ellipsis, newaxis).rank() == 3 && near(x(x > 2), tensor({3, 4})));
  expect(near(sum(x * 2 - 1, 0, true), tensor({{6, 10}})));
  expect(near(matmul(x, inv(x), {.transpose_a = false}), eye(2)));
  expect(near(einsum("ii", {x}), 5) && near(det(x), -2) && near(svd(x).s(0), 5.464986));
  expect(near(cumsum(flatten(x, 0), 0, {.reverse = true}), tensor({10, 9, 7, 4})));
  expect(near(top_k(x, 1).indices, tensor({{1}, {1}})) &&
         near(sort(x, Order::descending)(0, 0), 2));
  expect(near(scatter(x, tensor({0}), ones({1, 2}), Combine::add)(0), tensor({2, 3})));
  expect(near(pad(x, {{0, 0}, {1, 0}}, {.mode = PadMode::reflect})(0), tensor({2, 1, 2})));
  expect(near(where(x > 2, concat(split(x, 2)), 0)(1), gather(x, tensor(1))));

  const Tensor picture = reshape(x, {1, 2, 2, 1});
  expect(near(max(conv(picture, ones({2, 2, 1, 1}), {.padding = Padding::same})), 10));
  expect(near(squeeze(max_pool(picture, 2)), 4));
  expect(near(sum(image::resize(picture, {4, 4}, {.method = image::Method::nearest})), 40));
  expect(near(softmax(x)(0, 1), 0.731059) && near(attention(x * 0, x, x)(0), mean(x, 0)));
  expect(throws<InvalidArgument>([&] { x + ones({3}); }));

  // A seed gives the same numbers in every release.
  expect(near(random::uniform({2}, {.seed = 7}), tensor({0.460375, 0.928518})));
}

void derivatives() {
  const Variable w(tensor(3.F), {.name = "w"});
  Tape outer({.persistent = true});
  expect(near(outer.gradient(outer.gradient(w * w * w, w), w), 18));
  const auto cube = [](const Tensor& x) { return pow(x, 3); };
  expect(near(grad(cube)(tensor(2.F)), 12) && near(hessian(cube, tensor(2.F)), 12));

  const CustomOp twice{
      .name = "twice",
      .kernel = [](const std::vector<Tensor>& in) { return in[0] * 2; },
      .gradient = [](auto&, auto&, const Tensor& g) { return std::vector{g * 2}; }};
  expect(near(grad([&](const Tensor& x) { return twice({x}); })(tensor(1.F)), 2));
}

void recording() {
  const auto traced = trace([](const Tensor& x) {
    const Tensor large = while_loop([](const Tensor& t) { return sum(t) < 10; },
                                    [](const Tensor& t) { return t * 2; }, x);
    return cond(
        x(0) > 0, [&] { return scan(std::plus(), large, {.reverse = true}); }, [&] { return x; });
  });
  expect(near(traced(tensor({1.F, 2.F})), tensor({12, 8})));

  const Tracer tracer;
  const Tensor x = tracer.input("x", tensor({1.F, 2.F}));
  tracer.name("y", sum(x * x));
  expect(near(tracer.session().run("y:0", {{x, tensor({3.F, 4.F})}}), 25));
}

class SignDescent : public optim::Optimizer {
 public:
  SignDescent() : Optimizer("Sign") {}

 private:
  std::vector<Operation> update(const std::vector<optim::Gradient>& gradients) override {
    for (const auto& [gradient, variable] : gradients) make_slot(variable, "last");
    return update_by(gradients, {"last"}, [](std::vector<Tensor>& state, const Tensor& gradient) {
      state = {state[0] - sign(gradient), gradient};
    });
  }
};

struct Gain : nn::Layer {
  Tensor operator()(const Tensor& x) {
    const Building building(*this, "", "gain", Builds::on_first_call);
    if (building) gain = get_variable("g", {}, {.initializer = init::constant(3)});
    return x * gain;
  }
  Variable gain;
};

struct Ratio : metrics::Metric {
  Ratio() : Metric("ratio", {{"above", {}}, {"below", {}}}) {}
  using Metric::add;
};

struct Doubling : prob::Bijector {
  Doubling() : Bijector(0) {}
  prob::Mapped map_forward(const Tensor& x) const override { return {x * 2, log(tensor(2.F))}; }
  prob::Mapped map_inverse(const Tensor& y) const override { return {y / 2, -log(tensor(2.F))}; }
};

void training() {
  nn::Sequential net(Gain(), relu, nn::Dropout(0.5));
  SignDescent descent;
  metrics::Mean loss;
  for (const data::Element& batch : data::Dataset::slices({ones({4})}).batch(2)) {
    Tape tape;
    const Tensor error = losses::mean_squared_error(net(batch[0]), zeros({2}));
    descent.minimize(tape, error);
    loss.update(distributed::all_reduce(error, {.reduce = distributed::Reduce::mean}));
  }
  expect(near(loss.result(), 6.5) && near(descent.slot(net.variables()[0], "last"), 4));
  expect(net.variables()[0].name() == "sequential/gain/g:0");

  expect(near(Ratio().add({tensor(1., float64), tensor(4., float64)}), 0.25));
  const prob::Transformed wide(prob::Normal(0., 1.), Doubling());
  expect(near(wide.log_prob(tensor(1.F)), prob::Normal(0., 2.).log_prob(tensor(1.F))));
}

// A session that trains, with all the kinds of state that a checkpoint holds.
struct Training {
  Training() {
    random::seed(1);
    const data::Iterator batches(
        data::Dataset::slices({reshape(arange(16.), {8, 2}) / 8}).shuffle(8).repeat().batch(4),
        {.saved = true});
    const Tensor x = placeholder_with_default(batches.get_next()[0], {unknown, 2}, "x");
    loss = mean(square(nn::dropout(nn::batch_norm(nn::dense(x, 3), true), 0.25, true) - 1));
    train =
        optim::Adam({.learning_rate = 0.1}).minimize(loss, {.global_step = create_global_step()});
  }

  Tensor next_losses() const {
    return stack({session.run({loss, train})[0], session.run({loss, train})[0]});
  }

  InteractiveSession session;
  Tensor loss;
  Operation train;
};

struct Objects {
  Objects() {
    saver.track("layer", layer);
    saver.track("optimizer", momentum);
  }

  Tensor step() {
    Tape tape;
    Tensor loss = sum(square(layer(ones({1, 2})) - 1));
    momentum.minimize(tape, loss);
    return loss;
  }

  Scope scope = Store().as_default();
  nn::Dense layer{2};
  optim::Momentum momentum;
  ObjectSaver saver;
};

std::map<std::string, Tensor> one_of_each_type() {
  std::map<std::string, Tensor> tensors;
  for (const DType dtype : {boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
                            float16, bfloat16, float32, float64}) {
    tensors[std::string(to_string(dtype))] = cast(tensor({{0, 1, 2}}), dtype);
  }
  return tensors;
}

constexpr std::array tensor_files{"tensors", "tensors.npz", "tensors.safetensors"};

void write_graphs(const path& folder) {
  const InteractiveSession session;
  const Tensor x = placeholder(float32, {unknown}, "x");
  const Variable w(tensor(2.F), {.name = "w"});
  const Tensor y = identity(
      foldl([&](const Tensor& total, const Tensor& row) { return total * w + row; }, x), "y");
  identity(gradients(y, {w})[0], "slope");
  session.run(global_variables_initializer());
  Saver({.with_graph = true}).save(session, folder / "graph/g");
  save_model(folder / "model", session,
             {.signatures = {{"serving_default", {{{"x", "x:0"}}, {{"y", "y:0"}}}}}});
  export_graph(freeze(session, {y})).save(folder / "frozen.pb");
  export_graph(freeze(session, {y})).save(folder / "frozen.pbtxt");
}

void read_graphs(const path& folder) {
  const Feeds feeds{{"x:0", tensor({1.F, 2.F, 3.F})}};
  for (const char* name : {"model", "frozen.pb", "frozen.pbtxt"}) {
    expect(near(load_model(folder / name).session.run("y:0", feeds), 11));
  }
  expect(load_model(folder / "model").signatures.at("serving_default").outputs.at("y") == "y:0");
  const Model model = load_model(folder / "graph/g.meta", {.checkpoint = folder / "graph"});
  expect(near(model.session.run("slope:0", feeds), 6));
}

void write_files(const path& folder) {
  for (const char* name : tensor_files) save_tensors(folder / name, one_of_each_type());
  RecordWriter(folder / "records").write("first");
  write_graphs(folder);
  {
    const Training run;
    run.session.initialize_remaining();
    run.next_losses();
    Saver({.with_random_state = true}).save(run.session, folder / "run/m", 2);
    save_tensors(folder / "next_losses.npy", {{"losses", run.next_losses()}});
  }
  Objects objects;
  objects.step();
  objects.saver.save(folder / "objects/c");
  objects.step();
  save_tensors(folder / "objects_loss.npy", {{"loss", objects.step()}});
}

void read_files(const path& folder) {
  for (const char* name : tensor_files) {
    const CheckpointReader reader(folder / name);
    for (const auto& [key, wanted] : one_of_each_type()) {
      expect(near(reader.read(key), wanted));
      expect(reader.dtype(key) == wanted.dtype() || path(name).extension() == ".npz");
    }
  }
  expect(RecordReader(folder / "records").next() == "first");
  read_graphs(folder);
  {
    const Training run;
    expect(checkpoint_step(latest_checkpoint(folder / "run").value_or("")) == 2);
    Saver({.with_random_state = true}).restore(run.session, folder / "run");
    expect(near(run.next_losses(), load_tensors(folder / "next_losses.npy").at("next_losses")));
  }
  Objects objects;
  const RestoreStatus status = objects.saver.restore(folder / "objects");
  objects.step();
  status.require_consumed();
  expect(near(objects.step(), load_tensors(folder / "objects_loss.npy").at("objects_loss")));
}

}  // namespace

int main(int argc, char** argv) try {
  expect(argc > 1);
  if (argc > 2) write_files(argv[1]);
  for (const auto part : {arrays, derivatives, recording, training}) {
    const Scope scope = Store().as_default();
    part();
  }
  read_files(argv[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
