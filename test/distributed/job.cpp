// job FOLDER [FAULT]: trains for 12 steps from the folder's latest checkpoint, and prints the
// weights. At step 8, rank 1 has the fault.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include <reel/reel.hpp>

using namespace reel;

namespace {

// False if the program is to end.
bool survives(const std::string& fault) {
  if (fault == "dies") {
    std::raise(SIGKILL);
  } else if (fault == "stalls") {
    std::raise(SIGSTOP);
  } else if (fault == "throws") {
    throw std::runtime_error("its own error");
  } else if (fault == "differs") {
    distributed::all_reduce(ones({7}));
  }
  return fault != "ends";
}

void train(const std::filesystem::path& folder, const std::string& fault) {
  const Store store;
  const Scope scope = store.as_default();
  const Variable w = get_variable("w", {3, 1}, {.dtype = float64, .initializer = init::zeros()});
  const Variable steps = get_or_create_global_step();
  distributed::DataParallel adam(optim::Adam({.learning_rate = 0.1}));
  adam.build({w});
  const Saver saver;
  if (const auto latest = latest_checkpoint(folder)) {
    saver.restore(*latest);
  }
  const auto step = trace([&](const Tensor& x) {
    Tape tape;
    adam.minimize(tape, mean(square(matmul(x, w) - sum(x, 1, true))), {.global_step = steps});
  });

  const auto first = steps.read().item<int>() + 1;
  for (int i = first; i <= 12; ++i) {
    if (i == 8 && fault == "stalls") {
      distributed::set_timeout(std::chrono::seconds(1));
    }
    if (i == 8 && distributed::rank() == 1 && !survives(fault)) {
      return;
    }
    const Tensor batch = cast(random::normal({8, 3}, {.seed = random::key(i)}), float64);
    step(split(batch, distributed::size())[distributed::rank()]);
    if (i % 3 == 0) {
      distributed::on_first_rank([&] { saver.save(folder / "model", i); });
    }
  }
  distributed::on_first_rank([&] {
    const auto weights = w.read().to_vector<double>();
    std::printf("%d ranks from step %d: %.8f %.8f %.8f\n", distributed::size(), first, weights[0],
                weights[1], weights[2]);
  });
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string fault = argc > 2 ? argv[2] : "";
  if (fault == "late") {
    distributed::set_timeout(std::chrono::seconds(1));
    // NOLINTNEXTLINE(concurrency-mt-unsafe)
    if (const char* rank = std::getenv("OMPI_COMM_WORLD_RANK"); rank != nullptr && *rank == '1') {
      pause();
    }
  }
  train(argv[1], fault);
} catch (const std::exception& error) {
  std::fprintf(stderr, "job: %s\n", error.what());
  return 1;
}
