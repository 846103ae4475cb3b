// Files of tensors that others wrote, and NumPy's and safetensors' formats.
#include <snappy.h>

#include "io/crc32c.hpp"
#include "io/table.hpp"
#include "trace/formats/tensorflow/fixtures.hpp"

namespace reel::test {
namespace {

std::string little_endian(std::uint64_t value, std::size_t bytes) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

std::string npy_with_header(const std::string& header) {
  return std::string("\x93NUMPY\2\0", 8) + little_endian(header.size(), 4) + header;
}

std::string npy_of_shape(const std::string& shape) {
  return npy_with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (" + shape + ")}\n");
}

std::string safetensors_with_header(const std::string& header) {
  return little_endian(header.size(), 8) + header;
}

}  // namespace

TEST_CASE("TensorFlow's sharded checkpoints read, V1 and V2, with partitions joined") {
  for (const char* path : {"v1", "v2", "v2/model", "v2/model.data-00001-of-00002"}) {
    INFO(path);
    const CheckpointReader reader(fixture(path));
    CHECK(reader.keys() == Names{"half", "step", "table", "wave", "words"});
    CHECK(reader.shape("table") == Shape{200, 3});
    CHECK(reader.dtype("step") == int64);
    for (const auto& [key, value] : load_tensors(fixture("tensors.npz"))) {
      // As files, since complex numbers cannot be compared.
      const Folder folder;
      save_tensors(folder / "got.npy", {{key, reader.read(key)}});
      save_tensors(folder / "wanted.npy", {{key, value}});
      CHECK((read_file(folder / "got.npy") == read_file(folder / "wanted.npy")));
    }
    CHECK(strings_of(reader.read("words")) == Names{"a", "", std::string("é\0z", 4)});
  }
}

TEST_CASE("a table's blocks may be compressed with snappy") {
  std::string file;
  const auto add_block = [&](const std::string& key, const std::string& value) {
    const std::string entry =
        std::string{0, static_cast<char>(key.size()), static_cast<char>(value.size())} + key +
        value;
    const std::string block = entry + little_endian(0, 4) + little_endian(1, 4);
    std::string packed;
    snappy::Compress(block.data(), block.size(), &packed);
    const std::string place{static_cast<char>(file.size()), static_cast<char>(packed.size())};
    packed += '\1';
    file += packed + little_endian(detail::masked_crc32c(packed), 4);
    return place;
  };
  const std::string index = add_block("z", add_block("key", std::string(100, 'v')));
  file += index + index + std::string(36, 0) + little_endian(0xdb4775248b80fb57, 8);
  const Folder folder;
  write_file(folder / "table", file);
  CHECK(detail::TableReader(detail::File::open(folder / "table")).at("key") ==
        std::string(100, 'v'));
}

TEST_CASE("NumPy's arrays read in any order of axes and bytes") {
  const NamedTensors arrays = load_tensors(fixture("layouts.npz"));
  CHECK(same(arrays.at("columns"), tensor({{0, 1, 2}, {3, 4, 5}}, int16)));
  CHECK(strings_of(arrays.at("names")) == Names{"a", "é"});
  CHECK(strings_of(arrays.at("raw")) == Names{"xy", ""});
}

TEST_CASE("every type and shape survives each format") {
  const Folder folder;
  for (const std::string name : {"x.npy", "x.npz", "x.safetensors"}) {
    for (int type = 0; type <= static_cast<int>(float64); ++type) {
      for (const Shape& shape : {Shape{}, Shape{0, 2}, Shape{3}, Shape{2, 3, 4}}) {
        const Tensor x = transpose(noise(shape, 0, 100, static_cast<DType>(type)));
        INFO(name << " " << x);
        save_tensors(folder / name, {{"x", x}});
        const bool widens = x.dtype() == bfloat16 && name != "x.safetensors";
        CHECK(same(load_tensors(folder / name).at("x"), widens ? cast(x, float32) : x));
      }
    }
  }
}

TEST_CASE("keys stay text, and strings are left out with a warning where they do not fit") {
  const Folder folder;
  const Names keys{"../up", "a/b:0", "quote\"\\\n", "é"};
  NamedTensors tensors{{"words", string_tensor({"a", std::string(300, 0)}, {2, 1})}};
  for (const std::string& key : keys) tensors[key] = ones({2});
  for (const char* name : {"x.npz", "x.safetensors"}) {
    const Warnings warnings;
    save_tensors(folder / name, tensors);
    CHECK(CheckpointReader(folder / name).keys() == keys);
    CHECK(warnings.all.at(0).find("words") != std::string::npos);
  }
  CHECK(refuses([&] { save_tensors(folder / "x.npy", {{"a", ones({})}, {"b", ones({})}}); },
                "can hold one tensor"));
  CHECK(folder.files() == Names{"x.npz", "x.safetensors"});
  save_tensors(folder / "m", tensors);
  CHECK(strings_of(load_tensors(folder / "m").at("words")) == strings_of(tensors["words"]));
}

TEST_CASE("a file that is cut anywhere is refused by name") {
  const Folder folder;
  for (const std::string name : {"x.npy", "x.npz", "x.safetensors"}) {
    save_tensors(folder / name, {{"x", ones({3})}});
    const std::string whole = read_file(folder / name);
    for (std::size_t size = 0; size < whole.size(); ++size) {
      write_file(folder / name, whole.substr(0, size));
      CHECK(refuses<DataLoss>([&] { load_tensors(folder / name); }, name));
    }
  }
}

TEST_CASE("what a header claims is checked against the file and the limits") {
  const Folder folder;
  const auto refused = [&](const char* name, const std::string& contents, std::string_view text) {
    write_file(folder / name, contents);
    return refuses<Error>([&] { load_tensors(folder / name); }, text);
  };
  std::string axes;
  for (int axis = 0; axis < 255; ++axis) axes += "1,";
  CHECK(refused("x.npy", npy_of_shape("1000000, 1000000"), "cut short"));
  CHECK(refused("x.npy", npy_of_shape("4294967296, 4294967296"), "x.npy"));
  CHECK(refused("x.npy", npy_of_shape(axes), "the limit is 254"));
  CHECK(refused("x.npy", npy_with_header("{'descr': '|O', 'fortran_order': False, 'shape': ()}"),
                "pickled"));
  CHECK(refused("x.safetensors", little_endian(1ULL << 40, 8) + "{}", "limit"));
  CHECK(refused("x.safetensors", safetensors_with_header(std::string(5000, '[')), "nests deeper"));
  CHECK(refused(
      "x.safetensors",
      safetensors_with_header(R"({"x":{"dtype":"F32","shape":[9],"data_offsets":[0,4]}})") + "1234",
      "but 4 bytes"));
}

TEST_CASE("a Git LFS pointer or a web page is called what it is") {
  const Folder folder;
  for (const auto& [contents, cause] : std::map<std::string, std::string>{
           {"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS"},
           {"\n<!DOCTYPE html><html><body>Not found</body></html>", "HTML"}}) {
    for (const char* name : {"x.npy", "x.npz", "x.safetensors", "x.index", "x.ckpt"}) {
      const std::filesystem::path path = folder / name;
      write_file(path, contents);
      CHECK(refuses<DataLoss>([&] { load_tensors(path); }, cause));
      CHECK(refuses<DataLoss>([&] { GraphFile::load(path); }, cause));
      CHECK(refuses<DataLoss>([&] { RecordReader(path).next(); }, cause));
    }
  }
}

TEST_CASE("strings pass through the ops that move elements") {
  const Tensor words = string_tensor({"a", "bb", "", "d"}, {2, unknown});
  const auto moved = [](const Tensor& x) {
    return gather(concat({transpose(x), x}), tensor({0, 3}));
  };
  CHECK(strings_of(moved(words)) == Names{"a", "", "", "d"});
  CHECK(strings_of(trace(moved)(words)) == Names{"a", "", "", "d"});
  CHECK(refuses([&] { exp(words); }, "string"));
}

}  // namespace reel::test
