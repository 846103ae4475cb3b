// What a save must leave alone, and what it must clear away.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <atomic>
#include <random>
#include <set>
#include <thread>

#include "io/killing.hpp"
#include "support/support.hpp"

namespace reel::test {
namespace {

namespace fs = std::filesystem;

// Each writes a number to a path, and names the file that then holds it.
struct NumberWriter {
  std::string name;
  std::string file;
  std::function<void(const fs::path&, int)> write;
};

std::vector<NumberWriter> number_writers() {
  const auto tensors = [](const fs::path& path, int n) {
    save_tensors(path, {{"x", full({300}, n)}});
  };
  return {{"x.npy", "x.npy", tensors},
          {"x.npz", "x.npz", tensors},
          {"x.safetensors", "x.safetensors", tensors},
          {"x", "x.data-00000-of-00001", tensors},
          {"x", "x.index",
           [](const fs::path& path, int n) { save_checkpoint(path, {{"x", full({300}, n)}}); }},
          {"x.records", "x.records",
           [](const fs::path& path, int n) { RecordWriter(path).write(std::to_string(n)); }},
          {"x.png", "x.png",
           [](const fs::path& path, int n) { save_png(path, full({2, 2}, n, uint8)); }},
          {"x.pb", "x.pb", [](const fs::path& path, int n) {
             GraphFile file;
             file.set_node({.name = "n" + std::to_string(n), .type = "NoOp"});
             file.save(path);
           }}};
}

int only_number(const fs::path& path) { return load_tensors(path).at("x")(0).item<int>(); }

// A saver of one number, as a program that has just started would make it.
struct CountingRun : InStore {
  explicit CountingRun(int most = 2) : saver({.max_to_keep = most}) {}

  void save(const fs::path& prefix, int step, int value) const {
    x.assign(full({1}, value, int32));
    saver.save(prefix, step);
  }

  Variable x{zeros({1}, int32), {.name = "x"}};
  Saver saver;
};

Names stems_ending_in(const Folder& folder, std::string_view ending) {
  Names stems;
  for (const fs::path file : folder.files()) {
    if (file.extension() == ending) stems.push_back(file.stem());
  }
  return stems;
}

// Two threads save and load one path, and count what went wrong.
int failures_in_a_race(const std::function<void(int)>& save_and_load) {
  std::atomic<int> failures = 0;
  const auto racing = [&](int number) {
    return std::jthread([&, number] {
      for (int i = 0; i < 25; ++i) {
        try {
          save_and_load(number);
        } catch (const Error&) {
          ++failures;
        }
      }
    });
  };
  std::ignore = std::array{racing(1), racing(2)};
  return failures;
}

bool break_flock() {
  sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_flock, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOLCK),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog filter{4, rules};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

}  // namespace

TEST_CASE("every writer keeps permissions, links and the files around its own") {
  for (const auto& [name, file, write] : number_writers()) {
    INFO(file);
    const Folder folder;
    const Folder elsewhere;
    const Names bystanders{file + ".tmp", name + ".staged.index", ".reel-mine.tmp"};
    for (const std::string& each : bystanders) write_file(folder / each, "mine");
    write(folder / name, 1);
    const std::string first = read_file(folder / file);
    fs::permissions(folder / file, fs::perms(0640));
    const bool is_labelled = setxattr((folder / file).c_str(), "user.label", "a", 1, 0) == 0;
    fs::create_hard_link(folder / file, folder / "backup");
    fs::rename(folder / file, elsewhere / "real");
    fs::create_symlink(elsewhere / "real", folder / file);

    write(folder / name, 2);
    CHECK(fs::is_symlink(folder / file));
    CHECK(elsewhere.files() == Names{"real"});
    CHECK(read_file(elsewhere / "real") != first);
    CHECK(read_file(folder / "backup") == first);
    CHECK(fs::status(folder / file).permissions() == fs::perms(0640));
    CHECK((getxattr((folder / file).c_str(), "user.label", nullptr, 0) == 1) == is_labelled);
    for (const std::string& each : bystanders) CHECK(read_file(folder / each) == "mine");
  }
}

TEST_CASE("a link that leads to nothing yet, or to a prefix, is written through") {
  const Folder folder;
  fs::create_symlink("store/real.npz", folder / "x.npz");
  fs::create_symlink("store/m", folder / "best");
  fs::create_symlink("loop.npz", folder / "loop.npz");
  for (const char* name : {"x.npz", "best"}) save_tensors(folder / name, {{"x", full({1}, 4)}});
  CHECK(only_number(folder / "store/real.npz") == 4);
  CHECK(only_number(folder / "store/m") == 4);
  CHECK(refuses<FailedPrecondition>([&] { save_tensors(folder / "loop.npz", {}); }, "loop.npz"));
}

TEST_CASE("writers of one path all succeed, and readers find it whole", "[threads]") {
  for (const NumberWriter& writer : number_writers()) {
    INFO(writer.file);
    const Folder folder;
    CHECK(failures_in_a_race([&](int number) {
            writer.write(folder / writer.name, number);
            if (!writer.name.ends_with("records") && !writer.name.starts_with("x.p")) {
              load_tensors(folder / writer.name);
            }
          }) == 0);
    CHECK(folder.files().size() <= 3);
  }
}

TEST_CASE("saves take turns where the file system has no locks") {
  const Folder folder;
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  fs::create_symlink(std::string(host.data()) + ":2000000000", folder / ".reel-lock");
  CHECK(holds_in_child([&] {
    std::atomic<int> step = 0;
    return break_flock() &&
           failures_in_a_race([&](int number) {
             save_checkpoint(folder / std::to_string(number), {{"x", ones({})}}, {++step, {0}});
           }) == 0;
  }));
  CHECK(all_checkpoints(folder.path()).size() == 50);
  CHECK(folder.files().size() == 101);
}

TEST_CASE("what a save leaves when it is killed at any system call goes with later ones") {
  for (const std::string ending : {"", ".npz"}) {
    for (int stops = 1, killed = 1; killed != 0; stops += 2) {
      INFO(ending << " stopped at " << stops);
      const Folder folder;
      const auto save = [&](int step) {
        save_checkpoint(folder / ("m" + ending), {{"x", full({9}, step)}},
                        {step, {1}, ending.empty() ? "graph" : ""});
      };
      save_tensors(folder / "m-3", {{"x", ones({1})}});
      save(10);
      killed = killed_after(stops, [&] { save(30); }) ? 1 : 0;
      const int next = only_number(folder.path()) + 1;
      save(next);
      const std::string name = "m-" + std::to_string(next);
      std::set<std::string> wanted{"checkpoint", "m-3.data-00000-of-00001", "m-3.index"};
      wanted.merge(ending.empty()
                       ? std::set{name + ".data-00000-of-00001", name + ".index", name + ".meta"}
                       : std::set{name + ending});
      CHECK(folder.files() == Names(wanted.begin(), wanted.end()));
    }
  }
}

TEST_CASE("tensors that are killed while they replace a checkpoint leave it whole") {
  for (int stops = 1, killed = 1; killed != 0; stops += 2) {
    INFO("stopped at " << stops);
    const Folder folder;
    const auto save = [&](int n) { save_tensors(folder / "m", {{"x", full({9}, n)}}); };
    save(1);
    killed = killed_after(stops, [&] { save(2); }) ? 1 : 0;
    const int survivor = only_number(folder.path());
    killed_after(stops / 2, [&] { save(3); });
    CHECK(only_number(folder / "m") >= survivor);
    save(4);
    CHECK(folder.files() == Names{"m.data-00000-of-00001", "m.index"});
  }
}

TEST_CASE("a file that is still being written is not taken for a killed save's") {
  const Folder folder;
  RecordWriter slow(folder / "slow");
  slow.write("kept");
  save_tensors(folder / "quick.npz", {});
  slow.close();
  CHECK(RecordReader(folder / "slow").next() == "kept");
}

TEST_CASE("a run that starts over keeps all of the earlier one, and prunes only its own") {
  const Folder folder;
  const fs::path prefix = folder / "m";
  const Warnings warnings;
  for (const int step : {20, 30, 40}) CountingRun().save(prefix, step, step);
  {
    const CountingRun again;
    for (const int step : {10, 20, 30}) again.save(prefix, step, -step);
  }
  CHECK(only_number(folder.path()) == -30);
  CHECK(only_number(folder / "m.earlier1-30") == 30);
  CHECK(warnings.all.size() == 1);

  const CountingRun resumed;
  resumed.saver.restore(folder.path());
  for (const int step : {50, 60, 70}) resumed.save(prefix, step, -step);
  CHECK(stems_ending_in(folder, ".index") == Names{"m-40", "m-60", "m-70", "m.earlier1-30"});
}

TEST_CASE("a run that goes back to a checkpoint prunes that, and not the later ones") {
  const Folder folder;
  for (const int step : {1, 2, 9}) CountingRun(3).save(folder / "m", step, step);
  const CountingRun branch;
  branch.saver.restore(folder / "m-2");
  for (const int step : {3, 4, 5}) branch.save(folder / "m", step, step);
  CHECK(stems_ending_in(folder, ".index") == Names{"m-4", "m-5", "m-9"});
}

TEST_CASE("no run loses the last checkpoint of an earlier one that went further") {
  std::mt19937 random(11);
  const Warnings quiet;
  for (int trial = 0; trial < 8; ++trial) {
    const Folder folder;
    std::set<int> finals;
    for (int run = 1; run <= 4; ++run) {
      const CountingRun counting(1 + static_cast<int>(random() % 3));
      const int last = 2 + static_cast<int>(random() % 5);
      for (int step = 1; step <= last; ++step) counting.save(folder / "m", step, 10 * run + step);
      finals.insert(10 * run + last);
    }
    for (const std::string& stem : stems_ending_in(folder, ".index")) {
      finals.erase(only_number(folder / stem));
    }
    CHECK(finals.empty());
  }
}

TEST_CASE_METHOD(InStore, "a new ObjectSaver counts from 1 without destroying the old count") {
  const Folder folder;
  const Warnings quiet;
  for (const int saves : {3, 4}) {
    ObjectSaver saver({.max_to_keep = 1});
    saver.track("x", Variable(tensor(saves)));
    for (int i = 0; i < saves; ++i) saver.save(folder / "c");
  }
  CHECK(stems_ending_in(folder, ".index") == Names{"c-4", "c.earlier1-3"});
}

TEST_CASE("only a run's checkpoints move the latest, or prune") {
  const Folder folder;
  const CountingRun run(0);
  for (const int step : {1, 2, 3}) run.save(folder / "m", step, step);
  const std::string state = read_file(folder / "checkpoint");
  save_tensors(folder / "m-8", {{"x", ones({1})}});
  convert_tensors(folder / "m-1", folder / "copy");
  run.saver.save(folder / "export.safetensors");
  CHECK(read_file(folder / "checkpoint") == state);

  Saver({.max_to_keep = 1}).save(folder / "m");
  CHECK(all_checkpoints(folder.path()).size() == 4);
  Saver({.max_to_keep = 1}).save(folder / "m", 4);
  CHECK(stems_ending_in(folder, ".index") == Names{"copy", "m-4", "m-8", "m"});
}

TEST_CASE("each listed checkpoint has a time, and keeps it") {
  const Folder folder;
  const CountingRun run(3);
  for (const int step : {1, 2}) run.save(folder / "m", step, step);
  write_file(folder / "checkpoint",
             "model_checkpoint_path: 'm-2' all_model_checkpoint_paths: ['m-0', 'm-1', 'm-2'] "
             "all_model_checkpoint_timestamps: [10.5, 11.5, 12.5]");
  run.save(folder / "m", 3, 3);
  CHECK(
      read_file(folder / "checkpoint")
          .find("\"m-3\"\nall_model_checkpoint_timestamps: 11.5\nall_model_checkpoint_timestamps: "
                "12.5\nall_model_checkpoint_timestamps: ") != std::string::npos);
}

TEST_CASE("another program's file called \"checkpoint\" is kept") {
  const Folder folder;
  const Warnings warnings;
  write_file(folder / "checkpoint", "\x80\x04weights.");
  CountingRun().save(folder / "m", 1, 1);
  CHECK(read_file(folder / "checkpoint.earlier1") == "\x80\x04weights.");
  CHECK(warnings.all.size() == 1);
}

TEST_CASE("a save replaces the same step only if its run wrote or restored that") {
  const std::string ending = GENERATE("", ".safetensors");
  const Folder folder;
  const fs::path prefix = folder / ("m" + ending);
  const Warnings warnings;
  CountingRun().save(prefix, 70, 1);
  CountingRun().save(prefix, 70, 1);
  CHECK(warnings.all.empty());
  {
    const CountingRun afresh;
    for (const int value : {2, 3}) afresh.save(prefix, 70, value);
    afresh.x.assign(full({1}, 4, int32));
    Saver().save(prefix, 70);
  }
  const CountingRun resumed;
  Saver().restore(folder.path());
  CHECK(near(resumed.x, tensor({4})));
  resumed.save(prefix, 70, 5);
  CHECK(only_number(folder.path()) == 5);
  CHECK(only_number(folder / ("m.earlier1-70" + ending)) == 1);
  CHECK(warnings.all.size() == 1);
}

TEST_CASE("a checkpoint stays until no state file lists it") {
  const std::string ending = GENERATE("", ".safetensors");
  const Folder folder;
  const fs::path prefix = folder / ("m" + ending);
  const auto stems = [&] { return stems_ending_in(folder, ending.empty() ? ".index" : ending); };
  const CountingRun run;
  const Saver best({.max_to_keep = 1, .state_file = "lowest loss"});
  for (int step = 1; step <= 6; ++step) {
    run.save(prefix, step, step);
    if (step == 2 || step == 3) best.save(prefix, step);
    if (step == 3) CHECK(stems() == Names{"m-2", "m-3"});
  }
  CHECK(stems() == Names{"m-3", "m-5", "m-6"});
  best.save(prefix, 6);
  CHECK(stems() == Names{"m-5", "m-6"});
}

TEST_CASE("a save with no step is not pruned, though its name ends in a number") {
  const Folder folder;
  const CountingRun run(1);
  run.saver.save(folder / "m-30");
  for (const int step : {40, 50}) run.save(folder / "m", step, step);
  CHECK(stems_ending_in(folder, ".index") == Names{"m-30", "m-50"});
}

TEST_CASE("no saver takes the ending of another format for a prefix") {
  const Folder folder;
  const CountingRun run;
  CHECK(refuses([&] { run.saver.save(folder / "m.keras"); }, ".keras"));
  CHECK(refuses([&] { ObjectSaver().save(folder / "m.pth"); }, ".pth"));
  CHECK(refuses([&] { save_checkpoint(folder / "m.H5", {}, {.step = 1}); }, ".h5"));
  CHECK(folder.files().empty());
  for (const char* name : {"m.ckpt", "m_lr0.01", "m.h5.ckpt"}) {
    CHECK(checkpoint_exists(run.saver.save(folder / name, 3)));
  }
}

}  // namespace reel::test
