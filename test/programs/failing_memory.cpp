// Fails each allocation of a training step in turn, and checks that training can go on. It is a
// program of its own because it replaces the process's allocation functions.
#include <malloc.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <new>

#include <reel/reel.hpp>

namespace {

enum class Shortage : std::uint8_t {
  once,     // one allocation fails
  lasting,  // so do all later ones, until the step is over
};

std::atomic<bool> is_armed = false;
std::atomic<std::int64_t> allowed = 0;
Shortage shortage = Shortage::once;

void* allocate(std::size_t alignment, std::size_t size) {
  if (is_armed) {
    const std::int64_t left = allowed--;
    if (left == 0 || (left < 0 && shortage == Shortage::lasting)) return nullptr;
  }
  return memalign(alignment, size);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int posix_memalign(void** memory, std::size_t alignment, std::size_t size) noexcept {
  *memory = allocate(alignment, size);
  return *memory == nullptr ? ENOMEM : 0;
}

[[gnu::noinline]] void* operator new(std::size_t size) {
  if (void* memory = allocate(alignof(std::max_align_t), size)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace {

using namespace reel;

Tensor loss_of(const Tensor& images) {
  const VariableScope scope("net", {.reuse = Reuse::automatic});
  Tensor x = nn::conv(images, 16, 3, {.padding = Padding::same});
  x = flatten(max_pool(relu(nn::batch_norm(x, true)), 2));
  x = cond(sum(x) > 0, [&] { return x; }, [&] { return -x; });
  return mean(square(nn::dense(x, 4) - 1));
}

using Starts = std::vector<std::pair<Variable, Tensor>>;

// One way to train. Its variables exist when it has been made.
class Trainer {
 public:
  virtual ~Trainer() = default;

  // Drops plans, so that the next step makes them again.
  virtual void forget() = 0;
  virtual Tensor step(const Tensor& images) = 0;
  virtual void reset() = 0;
};

class EagerTrainer : public Trainer {
 public:
  explicit EagerTrainer(const Tensor& images) {
    eager_step(images);
    for (const Variable& variable : global_variables()) starts_.emplace_back(variable, variable);
  }

  void forget() override {}
  Tensor step(const Tensor& images) override { return eager_step(images); }
  void reset() override {
    for (const auto& [variable, start] : starts_) variable.assign(start);
  }

 protected:
  Tensor eager_step(const Tensor& images) {
    Tape tape;
    Tensor loss = loss_of(images);
    adam_.minimize(tape, loss);
    return loss;
  }

 private:
  optim::Adam adam_;
  Starts starts_;
};

class TracedTrainer : public EagerTrainer {
 public:
  using EagerTrainer::EagerTrainer;

  void forget() override {
    traced_ = trace([this](const Tensor& images) { return eager_step(images); });
  }
  Tensor step(const Tensor& images) override { return traced_(images); }

 private:
  TensorFunction traced_;
};

class SessionTrainer : public Trainer {
 public:
  explicit SessionTrainer(const Tensor& images) {
    const Scope recording = graph_.as_default();
    random::seed(1);
    input_ = placeholder(float32, images.shape());
    loss_ = loss_of(input_);
    train_ = optim::Adam().minimize(loss_);
    session_.initialize_remaining();
    for (const Variable& variable : global_variables()) {
      starts_.emplace_back(variable, session_.run(variable));
    }
  }

  void forget() override { session_ = Session(graph_); }
  Tensor step(const Tensor& images) override {
    return session_.run({loss_, train_}, {{input_, images}})[0];
  }
  void reset() override {
    for (const auto& [variable, start] : starts_) session_.assign(variable, start);
  }

 private:
  Graph graph_;
  Session session_{graph_};
  Tensor input_;
  Tensor loss_;
  Operation train_;
  Starts starts_;
};

double second_loss(Trainer& trainer, const Tensor& images) {
  trainer.reset();
  trainer.step(images);
  return trainer.step(images).item<double>();
}

// Whether the step came to the allocation that was to fail.
bool short_of_memory(std::int64_t allocations, const std::function<void()>& step) {
  release_cached_memory();
  allowed = allocations;
  is_armed = true;
  try {
    step();
  } catch (const std::bad_alloc&) {     // NOLINT(bugprone-empty-catch): either is right
  } catch (const ResourceExhausted&) {  // NOLINT(bugprone-empty-catch)
  }
  is_armed = false;
  return allowed < 0;
}

// Gives the number of failures.
std::int64_t fail_each(Trainer& trainer, const Tensor& images, bool is_first_step) {
  trainer.forget();
  const double wanted = second_loss(trainer, images);
  for (std::int64_t allocations = 0;; ++allocations) {
    if (is_first_step) trainer.forget();
    trainer.reset();
    if (!short_of_memory(allocations, [&] { trainer.step(images); })) return allocations;
    if (!isfinite(trainer.step(images)).item<bool>() || second_loss(trainer, images) != wanted) {
      throw std::logic_error("training went wrong after allocation " + std::to_string(allocations));
    }
  }
}

// The step that makes the variables and the optimizer's state must leave their names as they would
// have been, or checkpoints would not fit.
std::int64_t fail_each_while_building() {
  const Tensor images = ones({2, 4, 4, 8});
  std::vector<std::string> wanted;
  for (std::int64_t allocations = -1;; ++allocations) {
    const Store store;
    const Scope scope = store.as_default();
    nn::Sequential net(nn::Conv(8, 3), nn::BatchNorm(), nn::Dense(2, {.name = "head"}));
    optim::Adam adam;
    const std::function<void()> step = [&] {
      Tape tape;
      adam.minimize(tape, mean(square(net(images, true))));
    };
    if (allocations >= 0 && !short_of_memory(allocations, step)) return allocations;
    step();
    std::vector<std::string> names;
    for (const auto& list : {store.variables(), net.variables(), adam.variables()}) {
      for (const Variable& variable : list) names.push_back(variable.name());
    }
    if (allocations < 0) wanted = names;
    if (names != wanted) {
      throw std::logic_error("the variables differ after allocation " +
                             std::to_string(allocations));
    }
  }
}

// A step that fails has changed all the weights and state, or none.
std::int64_t fail_each_update(optim::Optimizer&& optimizer, bool is_traced) {
  const Store store;
  const Scope scope = store.as_default();
  const Variable table(ones({40, 8}));
  const Variable kernel(ones({8, 40}), {.constraint = [](const Tensor& x) { return relu(x); }});
  const Variable bias(ones({40}));
  const Variable narrow(ones({3}, bfloat16));
  const Variable steps(tensor(0));
  const std::function<void()> eager = [&] {
    Tape tape;
    const Tensor y = matmul(gather(table, tensor({3, 1, 3})), kernel) + bias;
    optimizer.minimize(tape, mean(square(y)) + sum(cast(narrow, float32)), {.global_step = steps});
  };
  const std::function<void()> step = is_traced ? trace(eager) : eager;
  // A whole round of accumulation makes all the state, and the fourth step ends another.
  for (int i = 0; i < 3; ++i) step();
  const std::vector<Variable> all = store.variables();
  const auto values = [&] {
    std::vector<std::vector<double>> lists;
    lists.reserve(all.size());
    for (const Variable& variable : all) lists.push_back(variable.read().to_vector<double>());
    return lists;
  };
  Starts starts;
  for (const Variable& variable : all) starts.emplace_back(variable, variable);
  const auto before = values();
  step();
  const auto after = values();
  for (std::int64_t allocations = 0;; ++allocations) {
    for (const auto& [variable, start] : starts) variable.assign(start * 1);
    if (!short_of_memory(allocations, step)) return allocations;
    if (values() != before && values() != after) {
      throw std::logic_error("half a step after allocation " + std::to_string(allocations));
    }
  }
}

void check_updates(bool is_traced) {
  using namespace optim;
  const std::int64_t failures =
      fail_each_update(SGD(), is_traced) + fail_each_update(Momentum(), is_traced) +
      fail_each_update(AdamW(), is_traced) + fail_each_update(LAMB(), is_traced) +
      fail_each_update(LossScaled(Accumulated(Adam(), 2)), is_traced);
  std::printf("updates: %lld failures\n", static_cast<long long>(failures));
}

template <class Kind>
void check(const char* name) {
  const Scope scope = Store().as_default();
  random::seed(1);
  const Tensor images = random::normal({8, 8, 8, 8});
  Kind trainer(images);
  for (const Shortage kind : {Shortage::once, Shortage::lasting}) {
    shortage = kind;
    const long long first = fail_each(trainer, images, true);
    const long long later = fail_each(trainer, images, false);
    std::printf("%s: %lld failures in a first step, %lld in a later one\n", name, first, later);
    if (later == 0) throw std::logic_error("no allocation was failed");
  }
}

}  // namespace

int main() try {
  set_thread_count(1);  // so that the allocations come in one order
  for (const Shortage kind : {Shortage::once, Shortage::lasting}) {
    shortage = kind;
    std::printf("building: %lld failures\n", static_cast<long long>(fail_each_while_building()));
    check_updates(false);
    check_updates(true);
  }
  check<EagerTrainer>("eager");
  check<TracedTrainer>("traced");
  check<SessionTrainer>("session");
} catch (const std::exception& error) {
  is_armed = false;
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
