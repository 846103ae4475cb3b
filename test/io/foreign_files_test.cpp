// Files as other programs write them: sharded, 8-bit, compressed, or of a kind that reel lacks.
#include <zip.h>
#include <zlib.h>

#include <cmath>
#include <numeric>

#include "io/bundle.hpp"
#include "io/record_frame.hpp"
#include "io/schema/reel_checkpoint.pb.h"
#include "io/table.hpp"
#include "support/support.hpp"

namespace reel::test {
namespace {

namespace fs = std::filesystem;
using Texts = std::map<std::string, std::string>;

void write_raw_safetensors(const fs::path& path, const std::string& entries,
                           const std::string& data) {
  std::string file;
  detail::put_fixed<std::uint64_t>(file, entries.size() + 2);
  write_file(path, file + '{' + entries + '}' + data);
}

void write_zip(const fs::path& path, const Texts& members) {
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  for (const auto& [name, bytes] : members) {
    zip_file_add(archive, name.c_str(), zip_source_buffer(archive, bytes.data(), bytes.size(), 0),
                 0);
  }
  REQUIRE(zip_close(archive) == 0);
}

std::string one_element_npy(const std::string& type, const std::string& data) {
  const std::string header = "{'descr': " + type + ", 'fortran_order': False, 'shape': (1,)}\n";
  return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string zlib_packed(const std::string& bytes, int level) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  compress2(reinterpret_cast<Bytef*>(packed.data()), &size,
            reinterpret_cast<const Bytef*>(bytes.data()), bytes.size(), level);
  return packed.substr(0, size);
}

}  // namespace

TEST_CASE("every reader names a sound file of another kind") {
  const Folder folder;
  const std::string rest(700, '\1');
  const fs::path zip = folder / "zip";
  const auto zipped = [&](const Texts& members) {
    write_zip(zip, members);
    return read_file(zip);
  };
  for (const auto& [kind, contents] :
       Texts{{"HDF5", std::string(512, 0) + "\x89HDF\r\n\x1A\n" + rest},
             {"GGUF", "GGUF" + rest},
             {"TFLite", std::string("\x1C\0\0\0TFL3", 8) + rest},
             {"Parquet", "PAR1" + rest + "PAR1"},
             {"xz", std::string("\3757zXZ\0", 6) + rest},
             {"zstd", "\x28\xB5\x2F\xFD" + rest},
             {"pickle", "\x80\x04" + rest + '.'},
             {"PyTorch", zipped({{"archive/data.pkl", "."}, {"archive/data/0", "1234"}})},
             {"Keras", zipped({{"config.json", "{}"}, {"model.weights.h5", rest}})},
             {"zip archive", zipped({{"notes.txt", "hello"}})}}) {
    for (const char* name : {"w.bin", "w.npz", "w.safetensors", "w.pb"}) {
      INFO(name);
      const fs::path path = folder / name;
      write_file(path, contents);
      CHECK(refuses<Unimplemented>([&] { load_tensors(path); }, kind));
      CHECK(refuses<Unimplemented>([&] { GraphFile::load(path); }, kind));
      CHECK(refuses<Unimplemented>([&] { RecordReader(path).next(); }, kind));
      CHECK(refuses<Unimplemented>([&] { load_idx(path); }, kind));
    }
  }
}

TEST_CASE("a file that another of reel's readers takes is named too") {
  const Folder folder;
  RecordWriter(folder / "records").write("a");
  save_tensors(folder / "x.safetensors", {{"x", ones({2})}});
  write_gzipped(folder / "x.npy.gz", "packed");
  write_file(folder / "config.json", R"({"layers": 2})");
  write_file(folder / "model.bin", "\x08\x07\x12\x04test");
  CHECK(refuses([&] { load_tensors(folder / "model.bin"); }, "an ONNX model; load_model reads it"));
  CHECK(refuses([&] { load_tensors(folder / "records"); }, "RecordReader"));
  CHECK(refuses([&] { RecordReader(folder / "x.safetensors").next(); }, "load_tensors"));
  CHECK(refuses<Unimplemented>([&] { load_tensors(folder / "x.npy.gz"); }, "gzip"));
  CHECK(refuses<Unimplemented>([&] { load_tensors(folder / "config.json"); }, "JSON"));
  CHECK(refuses([&] { save_tensors(folder / "x.H5", {}); }, ".h5"));

  const Folder model;
  write_zip(model / "pytorch_model.bin", {{"archive/data.pkl", "."}});
  CHECK(refuses<NotFound>([&] { load_tensors(model.path()); }, "PyTorch"));
}

TEST_CASE("the shards of a model read as one file") {
  const Folder folder;
  const fs::path index = folder / "net.safetensors.index.json";
  const fs::path second = folder / "net-00002-of-00002.safetensors";
  save_tensors(folder / "net-00001-of-00002.safetensors",
               {{"a", tensor(7.F)}, {"extra", ones({})}});
  save_tensors(second, {{"b", tensor(8.F)}});
  const auto check_whole = [](const fs::path& path) {
    const auto tensors = load_tensors(path);
    CHECK(tensors.size() == 3);
    CHECK(near(tensors.at("a") * tensors.at("b"), 56));
  };
  check_whole(folder.path());
  const auto write_index = [&](const std::string& place_of_b) {
    write_file(
        index,
        "\xEF\xBB\xBF{\"weight_map\":\r\n{\"a\": \"net-00001-of-00002.safetensors\", \"b\": \"" +
            place_of_b + "\"}}");
  };
  write_index(second.filename());
  check_whole(folder.path());
  check_whole(index);
  CHECK(refuses([&] { convert_tensors(index, second); }, "is a shard"));

  fs::remove(second);
  CHECK(refuses<NotFound>([&] { load_tensors(index); }, second.filename().string()));
  write_index("net-00001-of-00002.safetensors");
  CHECK(refuses<DataLoss>([&] { load_tensors(index); }, "lacks \"b\""));
  write_index("../other.safetensors");
  CHECK(refuses<DataLoss>([&] { load_tensors(index); }, "not a file in its folder"));
  fs::remove(index);
  CHECK(refuses<NotFound>([&] { load_tensors(folder.path()); }, second.filename().string()));
}

TEST_CASE_METHOD(InStore, "each 8-bit floating-point type reads exactly") {
  struct Facts {
    const char* type;
    float least;
    float greatest;
    int nans;
    int code_of_one;
  };
  const Folder folder;
  const fs::path path = folder / "w.safetensors";
  std::string codes(256, 0);
  std::iota(codes.begin(), codes.end(), 0);
  const Variable narrow(zeros({256}, bfloat16), {.name = "w"});
  for (const auto& [type, least, greatest, nans, one] :
       {Facts{"F8_E4M3", 0x1p-9F, 448, 2, 0x38}, Facts{"F8_E5M2", 0x1p-16F, 57344, 6, 0x3C},
        Facts{"F8_E4M3FNUZ", 0x1p-10F, 240, 1, 0x40},
        Facts{"F8_E5M2FNUZ", 0x1p-17F, 57344, 1, 0x40},
        Facts{"F8_E8M0", 0x1p-127F, 0x1p127F, 1, 127}}) {
    INFO(type);
    write_raw_safetensors(
        path, R"("w":{"shape":[256],"data_offsets":[0,256],"dtype":")" + std::string(type) + "\"}",
        codes);
    const Tensor read = load_tensors(path).at("w");
    auto values = read.to_vector<float>();
    CHECK(values[one] == 1);
    CHECK(std::ranges::count_if(values, [](float x) { return std::isnan(x); }) == nans);
    std::erase_if(values, [](float x) { return x <= 0 || !std::isfinite(x); });
    CHECK(std::ranges::is_sorted(values));
    CHECK(std::pair(values.front(), values.back()) == std::pair(least, greatest));
    Saver().restore(path);
    CHECK(near(cast(narrow, float32), read, 1e-30));
  }
}

TEST_CASE("TensorFlow's 8-bit tensors read too") {
  const Folder folder;
  save_tensors(folder / "m", {{"w", tensor({0x3C, 0xC2}, uint8)}});
  detail::Table table = detail::TableReader(detail::File::open(folder / "m.index")).all();
  detail::schema::BundleEntry entry;
  REQUIRE(entry.ParseFromString(table["w"]));
  entry.set_dtype(detail::schema::DT_FLOAT8_E5M2);
  table["w"] = entry.SerializeAsString();
  write_file(folder / "m.index", detail::encode_table(table));
  CHECK(same(load_tensors(folder / "m").at("w"), tensor({1.F, -3.F})));
}

TEST_CASE("a conversion keeps metadata and unknown types, or says what it loses") {
  const Folder folder;
  const fs::path path = folder / "m.safetensors";
  write_raw_safetensors(path,
                        R"("__metadata__":{"author":"me"},)"
                        R"("e":{"dtype":"F8_E5M2","shape":[2],"data_offsets":[0,2]},)"
                        R"("q":{"dtype":"F4","shape":[6],"data_offsets":[2,5]})",
                        "<=xyz");
  for (const fs::path& to : {folder / "copy.safetensors", path}) {
    convert_tensors(path, to);
    CHECK(read_file(to).ends_with("<=xyz"));
    CHECK(CheckpointReader(to).metadata() == Texts{{"author", "me"}});
  }
  const Warnings warnings;
  convert_tensors(path, folder / "m.npz");
  CHECK(warnings.all.size() == 2);
  fs::create_symlink(path, folder / "link.npz");
  CHECK(refuses([&] { convert_tensors(path, folder / "link.npz"); }, "would be lost"));

  save_tensors(path, {{"e", ones({2})}});
  CHECK(CheckpointReader(path).metadata() == Texts{{"author", "me"}});
}

TEST_CASE("an archive gives its plain arrays beside those that reel cannot hold") {
  const Folder folder;
  const fs::path path = folder / "x.npz";
  Texts members{{"when.npy", one_element_npy("'<m8[s]'", "12345678")},
                {"row.npy", one_element_npy("[('a', '<i1')]", "1")}};
  write_zip(path, members);
  CHECK(refuses<Unimplemented>([&] { load_tensors(path); }, "records"));

  members["n.npy"] = one_element_npy("'|u1'", "\5");
  write_zip(path, members);
  const Warnings warnings;
  CHECK(near(load_tensors(path).at("n"), tensor({5})));
  CHECK(warnings.all.size() == 2);
  CHECK(refuses([&] { convert_tensors(path, path); }, "would be lost"));

  write_zip(path, {{"n.npy", members["n.npy"]}, {"notes.txt", "mine"}});
  CHECK(refuses([&] { convert_tensors(path, path); }, "notes.txt"));
  write_zip(path, {{"n.npy", members["n.npy"]}, {"all.npy", one_element_npy("'|O'", ".")}});
  CHECK(load_tensors(path).size() == 1);
  CHECK(refuses<Unimplemented>([&] { convert_tensors(path, folder / "y.npz"); }, "pickled"));
}

TEST_CASE("records read from zlib streams of any level, and plain ones that look like them") {
  const Folder folder;
  const std::string lookalike(0x9C78, 'x');
  const std::string plain = detail::framed(lookalike) + detail::framed("");
  for (const int level : {0, 1, 6, 9}) {
    const std::string packed = zlib_packed(plain, level);
    for (const std::string& contents : {plain + plain, packed + packed}) {
      write_file(folder / "r", contents);
      RecordReader reader(folder / "r");
      for (int i = 0; i < 4; ++i) CHECK((reader.next() == (i % 2 == 0 ? lookalike : "")));
      CHECK_FALSE(reader.next().has_value());
    }
    write_file(folder / "r", packed.substr(0, packed.size() - 1));
    RecordReader cut(folder / "r");
    CHECK(refuses<DataLoss>(
        [&] {
          while (cut.next()) {
          }
        },
        "cut short"));
  }
}

}  // namespace reel::test
