// reel-fuzz --target=NAME [libFuzzer's arguments]: fuzzes one parser.
// reel-fuzz --seeds=FOLDER: writes first inputs, in a folder for each target.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "target.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

namespace reel::fuzz {
namespace {

namespace fs = std::filesystem;

Target chosen{};

void write(const fs::path& path, std::string_view contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

std::vector<Target> all_targets() {
  std::vector<Target> all;
  for (const auto& some : {file_targets(), graph_targets(), onnx_targets(), text_targets()}) {
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

void write_seeds(const fs::path& folder) {
  for (const Target& target : all_targets()) {
    fs::create_directories(folder / target.name);
    int count = 0;
    for (const std::string& seed : target.seeds()) {
      write(folder / target.name / ("seed-" + std::to_string(++count)), seed);
    }
  }
}

}  // namespace

fs::path scratch(std::string_view name) {
  static const struct Folder {
    Folder() { fs::create_directories(path); }
    ~Folder() {
      std::error_code ignored;
      fs::remove_all(path, ignored);
    }
    fs::path path = fs::temp_directory_path() / ("reel-fuzz-" + std::to_string(getpid()));
  } folder;
  return folder.path / name;
}

fs::path scratch_file(std::string_view name, std::string_view contents) {
  fs::path path = scratch(name);
  write(path, contents);
  return path;
}

std::string contents_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw NotFound("cannot open " + path.string());
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string mutated(std::string text) {
  const std::size_t size = text.size();
  text.resize(size + 32);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(text.data()), size, text.size()));
  return text;
}

}  // namespace reel::fuzz

using namespace reel::fuzz;

// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer sets the signature
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  reel::set_warning_handler({});
  reel::set_thread_count(1);
  const std::string_view first = *argc > 1 ? (*argv)[1] : "";
  const std::string_view value = first.substr(first.find('=') + 1);
  if (first.starts_with("--seeds=")) {
    write_seeds(value);
    std::exit(0);
  }
  for (const Target& target : all_targets()) {
    if (first.starts_with("--target=") && value == target.name) chosen = target;
  }
  if (chosen.run == nullptr) {
    std::fputs("the first argument is --seeds=FOLDER, or --target= and the name of one\n", stderr);
    std::exit(2);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  attempt([&] { chosen.run({reinterpret_cast<const char*>(data), size}); });
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t room, unsigned seed) {
  std::string changed;
  if (chosen.mutate != nullptr && seed % 4 != 0) {
    attempt([&] { changed = chosen.mutate({reinterpret_cast<const char*>(data), size}, seed); });
  }
  if (changed.empty() || changed.size() > room) return LLVMFuzzerMutate(data, size, room);
  std::ranges::copy(changed, data);
  return changed.size();
}
