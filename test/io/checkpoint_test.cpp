#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <csignal>
#include <set>
#include <thread>

#include "io/crc32c.hpp"
#include "io/killing.hpp"
#include "io/table.hpp"
#include "support/support.hpp"

namespace reel::test {

namespace {

namespace fs = std::filesystem;
fs::path save_number(const fs::path& prefix, int number, const CheckpointOptions& options = {}) {
  return save_checkpoint(prefix, {{"a", full({1000}, number)}, {"b", tensor(number)}}, options);
}

// The number of a whole checkpoint.
int saved_number(const fs::path& path) {
  const CheckpointReader reader(path);
  const int number = reader.read("b").item<int>();
  CHECK(same(reader.read("a"), full({1000}, number)));
  return number;
}

Names checkpoints_in(const Folder& folder) {
  Names names;
  for (const fs::path file : folder.files()) {
    if (file.extension() == ".index") {
      names.push_back(file.stem());
    }
  }
  return names;
}

}  // namespace

TEST_CASE("the checksum is CRC-32C, masked") {
  // 0xE3069283 is the standard check value.
  CHECK(detail::masked_crc32c("123456789") == std::rotr(0xE3069283U, 15) + 0xA282EAD8);
}

TEST_CASE("the checksum is the same however the bytes are divided") {
  const Tensor values = noise({25'001});
  const std::string_view bytes(reinterpret_cast<const char*>(values.data<double>().data()),
                               200'003);
  std::uint32_t bytewise = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    bytewise = detail::crc32c(bytes.substr(at, 1), bytewise);
  }
  for (const std::size_t cut : {0, 5, 49'152, 200'003}) {
    const std::uint32_t first = detail::crc32c(bytes.substr(0, cut));
    CHECK(detail::crc32c(bytes.substr(cut), first) == bytewise);
    CHECK(detail::joined_crc32c(first, detail::crc32c(bytes.substr(cut)), bytes.size() - cut) ==
          bytewise);
  }
}

TEST_CASE("a restore too large to hold twice is still all or nothing", "[threads]") {
  const Folder folder;
  const InStore opened;
  const Threads threads(3);
  const Tensor values = arange(5'000'001);
  const Variable first(values + 0, {.name = "first"});
  const Variable second(values + 1, {.name = "second"});
  Saver().save(folder / "m");
  first.assign(values * 0);
  Saver().restore(folder.path());
  CHECK(all(first == values).item<bool>());

  first.assign(values * 0);
  std::string data = read_file(folder / "m.data-00000-of-00001");
  data[data.size() - 9'000'000] ^= 1;
  write_file(folder / "m.data-00000-of-00001", data);
  CHECK(refuses<DataLoss>([&] { Saver().restore(folder.path()); }, "\"second\""));
  CHECK(near(max(first), 0));
}

TEST_CASE("a table of many blocks reads back") {
  detail::Table table;
  const Folder folder;
  const auto read_back = [&] {
    write_file(folder / "table", detail::encode_table(table));
    return detail::TableReader(detail::File::open(folder / "table"));
  };
  CHECK(read_back().all().empty());
  for (int i = 0; i < 3000; ++i) {
    table.emplace("key" + std::to_string(i), std::string(i % 500, 'v'));
  }
  CHECK((read_back().all() == table));
  CHECK(read_back().at("key2999") == table["key2999"]);
}

TEST_CASE("every type and layout survives a checkpoint") {
  const Folder folder;
  std::map<std::string, Tensor> tensors = {{"scalar", tensor(-0.F)},
                                           {"empty", zeros({2, 0})},
                                           {"a view", transpose(noise({3, 4}))},
                                           {"odd", tensor({nan, inf, 1e-39F})}};
  for (int type = 0; type <= static_cast<int>(float64); ++type) {
    tensors.emplace(to_string(static_cast<DType>(type)),
                    noise({2, 3}, 0, 100, static_cast<DType>(type)));
  }
  const fs::path prefix = save_checkpoint(folder / "new/m", tensors, {.step = 20});
  CHECK(prefix == folder / "new/m-20");
  CHECK(read_file(folder / "new/checkpoint")
            .starts_with("model_checkpoint_path: \"m-20\"\nall_model_checkpoint_paths: \"m-20\"\n"
                         "all_model_checkpoint_timestamps: "));
  for (const char* path : {"new", "new/", "new/m-20", "new/m-20.index",
                           "new/m-20.data-00000-of-00001", "new/checkpoint"}) {
    const CheckpointReader reader(folder / path);
    CHECK(reader.keys().size() == tensors.size());
    for (const auto& [key, value] : tensors) {
      CHECK(same(reader.read(key), value));
    }
  }
  CHECK(
      refuses<NotFound>([&] { CheckpointReader(prefix).read("scalar:0"); }, "no key \"scalar:0\""));
  CHECK(refuses<NotFound>([&] { CheckpointReader(folder / "new/m"); }, "m.index does not exist"));
  CHECK(refuses<NotFound>([&] { CheckpointReader{folder.path()}; }, "no checkpoint in"));
  CHECK(refuses([&] { save_checkpoint(folder / "new/", tensors); }, "must end in a name"));
}

TEST_CASE("any flipped bit or cut end is an error that names the file, or changes nothing") {
  const Folder folder;
  const Tensor value = tensor({1, 2, 3});
  save_checkpoint(folder / "m", {{"x", value}});
  for (const std::string name : {"m.index", "m.data-00000-of-00001"}) {
    const std::string whole = read_file(folder / name);
    for (std::size_t at = 0; at < whole.size(); ++at) {
      write_file(folder / name, whole.substr(0, at));
      CHECK(refuses<DataLoss>([&] { CheckpointReader(folder / "m").read("x"); }, name));
      std::string flipped = whole;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
      write_file(folder / name, flipped);
      Tensor read;
      const Verdict refused =
          refuses<DataLoss>([&] { read = CheckpointReader(folder / "m").read("x"); }, name);
      CHECK((read.defined() ? same(read, value) : refused));
    }
    write_file(folder / name, whole);
  }
}

TEST_CASE("only the latest steps of the same prefix are kept") {
  const Folder folder;
  save_number(folder / "other", 0, {.step = 1});
  save_number(folder / "model-best", 0);
  for (const int step : {8, 9, 10, 10}) {
    save_number(folder / "model", step, {step, {2}});
  }
  CHECK(checkpoints_in(folder) == Names{"model-10", "model-9", "model-best", "other-1"});
  write_file(folder / "model-9.meta", "");
  write_file(folder / "model-9.notes", "");
  save_number(folder / "model", 11, {11, {2}});
  CHECK(checkpoints_in(folder) == Names{"model-10", "model-11", "model-best", "other-1"});
  CHECK(folder.files().size() == 10);
  CHECK(fs::exists(folder / "model-9.notes"));
  save_number(folder / "model", 12, {12, {0}});
  CHECK(checkpoints_in(folder).size() == 5);
}

TEST_CASE("a copied folder restores from, and prunes, only the copy") {
  const Folder original;
  const Folder parent;
  const fs::path copy = parent / "run [1] ü//x";
  const std::string first = save_number(original / "m", 1, {.step = 1});
  write_file(original / "checkpoint", "model_checkpoint_path: \"" + first +
                                          "\"\nall_model_checkpoint_paths: \"" + first + "\"\n");
  fs::create_directories(copy);
  fs::copy(original.path(), copy);
  CHECK(latest_checkpoint(copy) == copy / "m-1");
  save_number(copy / "m", 2, {2, {1}});
  CHECK_FALSE(fs::exists(copy / "m-1.index"));
  CHECK(saved_number(copy) == 2);
  CHECK(saved_number(original.path()) == 1);
  CHECK_FALSE(latest_checkpoint(parent / "nowhere").has_value());
}

TEST_CASE("the list of checkpoints reads however an editor saved it") {
  const Folder folder;
  save_number(folder / "mé", 1);
  const std::u16string wide = u"\uFEFFmodel_checkpoint_path: \"mé\"\r\n";
  const std::string little(reinterpret_cast<const char*>(wide.data()), 2 * wide.size());
  std::string big = little;
  for (std::size_t at = 0; at < big.size(); at += 2) {
    std::swap(big[at], big[at + 1]);
  }
  for (const std::string& text :
       Names{"\xEF\xBB\xBFmodel_checkpoint_path: \"mé\"\r\n",
             "# best\nmodel_checkpoint_path:'C:\\\\runs\\\\mé'", little, big}) {
    write_file(folder / "checkpoint", text);
    CHECK(latest_checkpoint(folder.path()) == folder / "mé");
  }
  write_file(folder / "checkpoint", "\nmodel_checkpoint_path: 3");
  CHECK(refuses<DataLoss>([&] { latest_checkpoint(folder.path()); }, "checkpoint: line 2"));
}

TEST_CASE("a save that is killed at any system call leaves a whole checkpoint") {
  for (const bool same_prefix : {true, false}) {
    std::set<int> seen;
    for (int stops = 1, killed = 1; killed != 0; stops += 2) {
      INFO("stopped at " << stops);
      const Folder folder;
      const auto save = [&](int number) {
        save_number(folder / "m", number, {same_prefix ? 0 : number, {1}});
      };
      save(1);
      killed = killed_after(stops, [&] { save(2); }) ? 1 : 0;
      const int survivor = saved_number(folder.path());
      seen.insert(survivor);
      if (same_prefix) {
        CHECK(saved_number(folder / "m-0") <= survivor);
      }
      // The next save may be interrupted too.
      killed_after(stops / 2, [&] { save(3); });
      CHECK(saved_number(folder.path()) >= survivor);
      save_number(folder / "other", 0);
      if (same_prefix) {
        CHECK(saved_number(folder / "m-0") >= survivor);
      }
      save(4);
      CHECK(saved_number(folder.path()) == 4);
      if (same_prefix) {
        CHECK(checkpoints_in(folder) == Names{"m-0", "other"});
      }
    }
    CHECK(seen == std::set{1, 2});
  }
}

TEST_CASE("a full disk is an error that leaves the old checkpoint") {
  const Folder folder;
  save_number(folder / "m", 1);
  const Names before = folder.files();
  CHECK(holds_in_child([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    return static_cast<bool>(
        refuses<ResourceExhausted>([&] { save_number(folder / "m", 2); }, "cannot write"));
  }));
  CHECK(folder.files() == before);
  CHECK(saved_number(folder.path()) == 1);
}

TEST_CASE("threads that save to one folder take turns", "[threads]") {
  const Folder folder;
  const auto saving = [&](const char* name) {
    return std::jthread([&folder, name] {
      for (int step = 0; step < 10; ++step) {
        save_number(folder / name, step, {step, {1}});
      }
    });
  };
  std::ignore = std::array{saving("a"), saving("b")};
  CHECK(checkpoints_in(folder) == Names{"a-9", "b-9"});
}

TEST_CASE("an open reader keeps its checkpoint when the prefix is saved again") {
  const Folder folder;
  const CheckpointReader reader(save_number(folder / "m", 1));
  save_number(folder / "m", 2);
  CHECK(near(reader.read("b"), 1));
}

TEST_CASE("a damaged list of checkpoints does not stop a save") {
  const Folder folder;
  write_file(folder / "checkpoint", "\x01 damaged");
  std::string warning;
  WarningHandler usual = set_warning_handler([&](std::string_view text) { warning = text; });
  save_number(folder / "m", 1);
  set_warning_handler(std::move(usual));
  CHECK(warning.starts_with("starting a new list"));
  CHECK(saved_number(folder.path()) == 1);
}

TEST_CASE("a link to a prefix opens its checkpoint, and an empty prefix opens none") {
  const Folder folder;
  save_number(folder / "m", 1, {.step = 20});
  fs::create_symlink("m-20", folder / "relative");
  fs::create_symlink(folder / "m-20", folder / "absolute");
  fs::create_symlink("m-30", folder / "dangling");
  CHECK(saved_number(folder / "relative") == 1);
  CHECK(saved_number(folder / "absolute") == 1);
  CHECK(refuses<NotFound>([&] { CheckpointReader(folder / "dangling"); }, "m-30.index"));
  CHECK(refuses<NotFound>([] { CheckpointReader{fs::path()}; }, "there is no checkpoint"));
}

TEST_CASE("a disk that fills at any file of a save leaves a whole checkpoint") {
  // With so long a name, the data, the index and the list each outgrow the one before.
  const std::string name(150, 'm');
  for (const int step : {1, 2}) {
    std::set<int> seen;
    for (rlim_t room = 0; room < 700; room += 25) {
      INFO("step " << step << ", with room for " << room);
      const Folder folder;
      const auto save = [&](int at, int value) {
        save_checkpoint(folder / name, {{"b", tensor(value)}}, {at, {1}});
      };
      save(1, 1);
      const bool failed = holds_in_child([&] {
        std::signal(SIGXFSZ, SIG_IGN);
        const rlimit limit{room, room};
        setrlimit(RLIMIT_FSIZE, &limit);
        return static_cast<bool>(
            refuses<ResourceExhausted>([&] { save(step, 2); }, "cannot write"));
      });
      const int survivor = CheckpointReader(folder.path()).read("b").item<int>();
      CHECK(survivor == (failed ? 1 : 2));
      seen.insert(survivor);
    }
    CHECK(seen == std::set{1, 2});
  }
}

TEST_CASE("a failed sync or close is an error that leaves the old checkpoint") {
  for (const long call : {SYS_fsync, SYS_close}) {
    // In the child, this one system call gives an input/output error.
    sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<std::uint32_t>(call), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EIO),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog filter{4, rules};
    const Folder folder;
    save_number(folder / "m", 1, {1, {1}});
    const auto save = [&] { save_number(folder / "m", 2, {2, {1}}); };
    CHECK(holds_in_child([&] {
      return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
             prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0 &&
             static_cast<bool>(refuses<DataLoss>(save, "cannot write"));
    }));
    CHECK(saved_number(folder.path()) == 1);
  }
}

TEST_CASE("pruning a step spares those whose names start alike, in a renamed folder too") {
  const Folder parent;
  for (const int step : {10, 100}) {
    save_number(parent / "old/model", step, {step, {2}});
  }
  fs::rename(parent / "old", parent / "new");
  CHECK(saved_number(parent / "new") == 100);
  save_number(parent / "new/model", 101, {101, {2}});
  CHECK_FALSE(checkpoint_exists(parent / "new/model-10"));
  CHECK(saved_number(parent / "new/model-100") == 100);
}

}  // namespace reel::test
