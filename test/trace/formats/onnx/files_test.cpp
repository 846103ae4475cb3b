// Where an ONNX file keeps its tensors, and what is said of a damaged one.
#include <unistd.h>

#include <fstream>
#include <random>

#include "io/file.hpp"
#include "trace/formats/onnx/fixtures.hpp"

namespace reel::test {
namespace {

namespace fs = std::filesystem;

std::string raw_bytes(const Tensor& x) {
  const auto values = x.data<float>();
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// y = x w
ModelProto product_model(const Shape& shape, const std::string& data = "") {
  return model_of(input_text("x", {unknown, shape[0]}) + floats_text("w", shape, data) +
                  node_text("MatMul", {"x", "w"}, "y") + output_text("y"));
}

std::string external_text(const std::string& location, const std::string& offset = "0") {
  return fmt::format(
      "data_location: 1 external_data {{ key: 'location' value: '{}' }} external_data {{ key: "
      "'offset' value: '{}' }}",
      location, offset);
}

Tensor weights_in(const fs::path& path) { return load_model(path).session.run("w:0"); }

// Of its pages, those that count as this process's memory.
double share_in_memory(const Tensor& x) {
  const auto values = x.data<float>();
  const auto page = static_cast<std::size_t>(getpagesize());
  std::vector<std::uint64_t> entries(values.size_bytes() / page);
  detail::File::open("/proc/self/pagemap")
      .read(reinterpret_cast<std::uintptr_t>(values.data()) / page * 8, entries.data(),
            entries.size() * 8);
  const auto is_present = [](std::uint64_t entry) { return entry >> 63 != 0; };
  return static_cast<double>(std::ranges::count_if(entries, is_present)) /
         static_cast<double>(entries.size());
}

Verdict refuses_model(const ModelProto& model, std::string_view text) {
  return refuses<Error>([&] { onnx_imported(model); }, text);
}

}  // namespace

TEST_CASE("an ONNX tensor reads the same from each place that it can lie in", "[onnx]") {
  const Folder folder;
  const fs::path path = folder / "model.onnx";
  restart_noise();
  // The largest is mapped, where it is aligned.
  for (const std::int64_t side : {3, 40, 1100}) {
    const Tensor w = noise({side, side}, -1, 1, float32);
    for (std::size_t shift = 0; shift < 4; ++shift) {
      ModelProto model = product_model(w.shape());
      model.set_producer_name(std::string(shift, 'p'));
      auto& stored = *model.mutable_graph()->mutable_initializer(0);
      if (shift == 0) {
        stored.mutable_float_data()->Add(w.data<float>().begin(), w.data<float>().end());
      } else {
        stored.set_raw_data(raw_bytes(w));
      }
      write_file(path, model.SerializeAsString());
      CHECK(same(weights_in(path), w));

      fs::create_directories(folder / "data");
      write_file(folder / "data/w", std::string(shift, 0) + raw_bytes(w));
      const std::string location = shift == 0 ? "./data/w" : "data\\\\w";
      write_file(path, product_model(w.shape(), external_text(location, std::to_string(shift)))
                           .SerializeAsString());
      CHECK(same(weights_in(path), w));
    }
  }
}

TEST_CASE("narrow and sparse ONNX tensors have their values", "[onnx]") {
  const auto value_of = [](const std::string& tensor_text) {
    return onnx_imported(model_of(tensor_text)).session.run("t:0");
  };
  CHECK(same(value_of(R"(initializer { name: 't' data_type: 22 dims: 3 raw_data: '\x8F\x07' })"),
             tensor({-1, -8, 7}, int8)));
  CHECK(same(value_of("initializer { name: 't' data_type: 25 dims: 5 int32_data: [228, 2] }"),
             tensor({0, 1, 2, 3, 2}, uint8)));
  CHECK(same(value_of(R"(initializer { name: 't' data_type: 23 dims: 2 raw_data: '\xF1' })"),
             tensor({0.5F, -6.F})));
  CHECK(same(value_of(R"(initializer { name: 't' data_type: 27 dims: 2 raw_data: '\xC8\x0F' })"),
             tensor({1.F, -7.5F})));
  CHECK(same(value_of("initializer { name: 't' data_type: 16 int32_data: 16320 }"),
             tensor(1.5, bfloat16)));
  CHECK(same(
      value_of(
          R"(sparse_initializer { dims: [2, 2] values { name: 't' data_type: 1 dims: 1 float_data: 5 }
                                              indices { data_type: 7 dims: 1 int64_data: 2 } })"),
      tensor({{0.F, 0.F}, {5.F, 0.F}})));
}

TEST_CASE("a model in use keeps its weights when its file is overwritten", "[onnx]") {
  const Folder folder;
  const Tensor w = noise({1100, 1100}, -1, 1, float32);
  write_file(folder / "w", raw_bytes(w));
  write_file(folder / "model.onnx",
             product_model(w.shape(), external_text("w")).SerializeAsString());
  const Model model = load_model(folder / "model.onnx");
  const Feeds feeds{{"x:0", ones({8, 1100})}};
  const Tensor y = model.session.run("y:0", feeds);
  for (int run = 0; run < 3; ++run) CHECK(same(model.session.run("y:0", feeds), y));

  std::ofstream(folder / "w") << "short";
  CHECK(same(model.session.run("w:0"), w));
  release_cached_memory();
  CHECK(same(model.session.run("y:0", feeds), y));
  const Scope recording = model.graph.as_default();
  model.session.run(trainable_variables()[0].assign_add(ones({1100, 1100})));
  CHECK(same(model.session.run("w:0"), w + 1));
  CHECK(read_file(folder / "w") == "short");
}

TEST_CASE("ONNX weights leave memory once they are packed, aligned or not", "[onnx]") {
  const std::size_t shift = GENERATE(0, 1);
  const Folder folder;
  const Tensor w = noise({1100, 1100}, -1, 1, float32);
  write_file(folder / "w", std::string(shift, 0) + raw_bytes(w));
  write_file(
      folder / "model.onnx",
      product_model(w.shape(), external_text("w", std::to_string(shift))).SerializeAsString());
  const Model model = load_model(GraphFile::load(folder / "model.onnx"));
  const Feeds feeds{{"x:0", ones({128, 1100})}};
  const Tensor y = model.session.run("y:0", feeds);
  const Tensor original = model.session.run("w:0");
  CHECK(share_in_memory(original) == 1);
  for (int run = 0; run < 2; ++run) CHECK(same(model.session.run("y:0", feeds), y));
  CHECK(share_in_memory(original) < 0.01);

  CHECK(same(original, w));
  const Scope recording = model.graph.as_default();
  model.session.run(trainable_variables()[0].assign_add(ones({1100, 1100})));
  CHECK(same(model.session.run("w:0"), w + 1));
  CHECK(same(original, w));
}

TEST_CASE("external data must lie in the model's folder", "[onnx]") {
  const Folder folder;
  const Tensor w = ones({2, 2});
  for (const char* inner : {"blobs", "snapshot", "other"}) fs::create_directories(folder / inner);
  write_file(folder / "other/secret", raw_bytes(w));
  fs::create_symlink("../other/secret", folder / "snapshot/link");
  fs::create_directory_symlink("../other", folder / "snapshot/way");
  const auto load_from = [&](const std::string& location, const std::string& offset = "0") {
    write_file(folder / "snapshot/model.onnx",
               product_model({2, 2}, external_text(location, offset)).SerializeAsString());
    return weights_in(folder / "snapshot/model.onnx");
  };
  for (const std::string& location :
       Names{"../other/secret", "a/../../other/secret", "..\\\\other\\\\secret",
             folder / "other/secret", "link", "way/secret"}) {
    INFO(location);
    CHECK(refuses<DataLoss>([&] { load_from(location); }, "outside the model's folder"));
  }
  CHECK(refuses<NotFound>([&] { load_from("absent"); },
                          R"(the tensor "w": its data, "absent", is not beside)"));
  write_file(folder / "snapshot/w", raw_bytes(w));
  CHECK(refuses<DataLoss>([&] { load_from("w", "1"); }, "past the end of w"));
  CHECK(refuses<DataLoss>([&] { load_from("w", "-1"); }, "not a number"));
  CHECK(refuses_model(product_model({2, 2}, external_text("w")), "load the model by its path"));

  // The Hugging Face cache keeps each file as a link into one folder.
  load_from("w");
  for (const auto& [name, blob] : {std::pair("model.onnx", "1a"), {"w", "2b"}}) {
    fs::rename(folder / "snapshot" / name, folder / "blobs" / blob);
    fs::create_symlink(fs::path("../blobs") / blob, folder / "snapshot" / name);
  }
  CHECK(same(weights_in(folder / "snapshot/model.onnx"), w));
}

TEST_CASE("an ONNX model may have a file for each tensor", "[onnx]") {
  const Folder folder;
  std::string text;
  Names names;
  for (int i = 0; i < 100; ++i) {
    text += floats_text(names.emplace_back("w" + std::to_string(i)), {2},
                        external_text("w" + std::to_string(i)));
    write_file(folder / names.back(), raw_bytes(contiguous(full({2}, i, float32))));
  }
  write_file(folder / "model.onnx",
             model_of(text + node_text("Sum", names, "y") + output_text("y")).SerializeAsString());
  CHECK(GraphFile::load(folder / "model.onnx").data_files().size() == 100);
  CHECK(near(load_model(folder / "model.onnx").session.run("y:0"), full({2}, 4950.F)));
}

TEST_CASE("a damaged ONNX model is refused, with the node and the cause", "[onnx]") {
  const std::string x = input_text("x", {2, 3});
  const auto refuses_graph = [&](const std::string& text, std::string_view cause) {
    return refuses_model(model_of(x + text), cause);
  };
  CHECK(refuses_graph(node_text("Relu", {"z"}, "y"),
                      R"(Relu (node "the Relu", which gives "y"): nothing gives "z")"));
  CHECK(refuses_graph(node_text("Add", {"x"}, "y"), "lacks input 1"));
  CHECK(refuses_graph(node_text("MatMul", {"x", "x"}, "y"), R"(MatMul (node "the MatMul")"));
  CHECK(refuses_graph(node_text("Concat", {"x", "x"}, "y"), "lacks the attribute \"axis\""));
  CHECK(refuses_graph(node_text("Softmax", {"x"}, "y", "attribute { name: 'axis' type: 1 f: 1 }"),
                      "must be of kind INT"));
  CHECK(refuses_graph(node_text("Relu", {"b"}, "a") + node_text("Abs", {"a"}, "b"),
                      "depends on its own result"));
  CHECK(refuses_graph(node_text("Relu", {"x"}, "y") + node_text("Abs", {"x"}, "y"),
                      "\"y\" is given twice"));
  CHECK(refuses_graph(node_text("Relu", {"x"}, "x"), "depends on its own result"));
  CHECK(refuses_graph(output_text("y"), "nothing gives the output \"y\""));
  CHECK(refuses_graph(floats_text("w", {3}, "float_data: [1, 2]"),
                      "the tensor \"w\": it has 8 bytes"));
  CHECK(refuses_graph(floats_text("w", {1LL << 40, 1LL << 40}, ""), "the tensor \"w\""));
  CHECK(refuses_graph(floats_text("w", {-1}, ""), "the tensor \"w\""));
  CHECK(
      refuses_graph(input_text("deep", Shape(std::vector<std::int64_t>(255, 1))), "limit of 254"));

  // With sizes that only a run knows, that run fails.
  const Model late = onnx_imported(
      model_of(input_text("x", {unknown, unknown}) + node_text("MatMul", {"x", "x"}, "y")));
  CHECK(refuses([&] { late.session.run("y:0", {{"x:0", ones({2, 3})}}); }, "(node \"y\")"));
}

TEST_CASE("functions cannot expand past the limits", "[onnx]") {
  const auto call = [](int level, const std::string& from, const std::string& to) {
    return node_text("f" + std::to_string(level), {from}, to, "domain: 'own'");
  };
  const auto function = [](int level, const std::string& nodes) {
    return fmt::format("functions {{ name: 'f{}' domain: 'own' input: 'a' output: 'c' {} }} ",
                       level, nodes);
  };
  const std::string graph = input_text("x", {}) + call(0, "x", "y") + output_text("y");
  CHECK(refuses_model(model_of(graph, 21, function(0, call(0, "a", "c"))),
                      "deeper than the limit of 100"));
  std::string doubling =
      function(40, node_text("Identity", {"a"}, "c",
                             "attribute { name: 'note' s: '" + std::string(60000, 'a') + "' }"));
  for (int level = 0; level < 40; ++level)
    doubling += function(level, call(level + 1, "a", "b") + call(level + 1, "b", "c"));
  CHECK(refuses_model(model_of(graph, 21, doubling), "expands past the limit"));
}

TEST_CASE("an ONNX file that is cut short or altered gives an error or a model", "[onnx]") {
  const Folder folder;
  const fs::path path = folder / "model.onnx";
  ModelProto model = product_model({40, 40});
  model.mutable_graph()->mutable_initializer(0)->set_raw_data(
      raw_bytes(contiguous(ones({40, 40}))));
  const std::string whole = model.SerializeAsString();
  for (std::size_t size = 1; size < whole.size();
       size += size < 100 || size + 200 > whole.size() ? 1 : 97) {
    write_file(path, whole.substr(0, size));
    CHECK(refuses<DataLoss>([&] { load_model(path); }, "model.onnx"));
  }
  std::minstd_rand draws(1);
  int refused = 0;
  for (const auto& [name, example] : onnx_cases()) {
    std::string bytes = example.model.SerializeAsString();
    bytes[draws() % bytes.size()] = static_cast<char>(draws());
    write_file(path, bytes);
    try {
      load_model(path);
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > 50);
}

}  // namespace reel::test
