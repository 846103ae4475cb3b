#include <png.h>

#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

bool holds(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

Tensor pixels_in(const std::filesystem::path& path) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  REQUIRE(png_image_begin_read_from_file(&image, path.c_str()) != 0);
  std::vector<std::uint8_t> bytes(PNG_IMAGE_SIZE(image));
  REQUIRE(png_image_finish_read(&image, nullptr, bytes.data(), 0, nullptr) != 0);
  return squeeze(cast(reshape(tensor(bytes), {image.height, image.width, -1}), int32));
}

}  // namespace

TEST_CASE_METHOD(InGraph,
                 "a graph and its plan are listed, with types, shapes and what was fused") {
  const Tensor x = placeholder(float32, {unknown, 3}, "x");
  const Tensor y = sum(relu(transpose(x) * 2 + 1), 1, true);
  CHECK(to_string(graph) == R"(x = Placeholder(): float32[?, 3]
Transpose = Transpose(x): float32[3, ?]
Mul = Mul(Transpose, 2.0): float32[3, ?]
AddV2 = AddV2(Mul, 1.0): float32[3, ?]
Relu = Relu(AddV2): float32[3, ?]
Sum = Sum(Relu, [1]) {keepdims: true}: float32[3, 1])");
  const std::string plan = session.explain({y}, {{x, ones({2, 3})}});
  CHECK(plan.substr(plan.find('\n') + 1) == R"(%0 = feed: float32[2, 3]
%1 = Fused[Mul, AddV2, Relu](%0 as [3, 2], 2.0, 1.0): float32[3, 2]  # Relu
%2 = Sum(%1, [1]): float32[3, 1]  # Sum
results: %2)");

  cond(sum(y) > 0, [&] { return exp(y); }, [&] { return -y; });
  CHECK(holds(to_string(graph), "\n  then:\n    "));
  const Scope eager = Store().as_default();
  CHECK(holds(trace([](const Tensor& z) { return exp(-z); }).explain(ones({2})),
              "Fused[Neg, Exp](%0)"));
}

TEST_CASE_METHOD(InGraph, "a picture folds scopes to the depth that is asked for") {
  const Tensor x = placeholder(float32, {2, 3}, "x");
  const Tensor y = [&] {
    const VariableScope scope("net");
    return nn::dense(nn::dense(x, 4), 5);
  }();
  const Folder folder;
  const auto drawn = [&](const std::string& name, const PictureOptions& options) {
    save_picture(folder / name, graph, options);
    return read_file(folder / name);
  };
  CHECK_FALSE(holds(drawn("g.dot", {.depth = 0}), "dense"));
  CHECK(holds(drawn("g.dot", {.depth = 0}), " -> "));
  CHECK(holds(drawn("g.dot", {}), "dense_1\\n"));
  CHECK_FALSE(holds(drawn("g.dot", {}), "MatMul"));
  CHECK(holds(drawn("g.svg", {.depth = 2}), ">MatMul<"));
  CHECK(holds(drawn("g.svg", {}), "float32[2, 4]"));
  CHECK_FALSE(holds(drawn("g.html", {}), "[\"time\""));
  session.initialize_remaining();
  CHECK(holds(drawn("g.html", {.profile = profile([&] { session.run(y, {{x, ones({2, 3})}}); })}),
              "[\"time\""));
  CHECK(refuses([&] { drawn("g.png", {}); }, "must end in"));
  CHECK(refuses([&] { drawn("g.svg", {.depth = -1}); }, "negative"));
  for (const char* name : {"empty.svg", "empty.html"}) {
    CHECK_NOTHROW(save_picture(folder / name, Graph()));
  }
}

TEST_CASE_METHOD(InGraph, "any name is drawn as text") {
  GraphFile file;
  for (const char* name :
       {"<b>\"x\"&lt;\\N", "/lead", "a//b", "trail/", "caf\xC3\xA9", "new\nline"}) {
    file.set_node({.name = name, .type = "NoOp"});
  }
  import_graph(file, {.prefix = ""});
  const Folder folder;
  save_picture(folder / "g.svg", graph, {.depth = 9});
  const std::string svg = read_file(folder / "g.svg");
  CHECK(holds(svg, ">&lt;b&gt;&quot;x&quot;&amp;lt;\\N<"));
  CHECK(holds(svg, "caf\xC3\xA9"));
  CHECK(holds(svg, "new?line"));
  save_picture(folder / "g.html", graph);
  CHECK_FALSE(holds(read_file(folder / "g.html"), "<b>"));
}

TEST_CASE("a tensor is saved as a picture, alone or in a grid") {
  const Folder folder;
  const auto saved = [&](const Tensor& images, const PngOptions& options = {}) {
    save_png(folder / "p.png", images, options);
    return pixels_in(folder / "p.png");
  };
  CHECK(same(saved(tensor({{0.F, 1.F}, {2.F, 4.F}})), tensor({{0, 63}, {127, 255}})));
  CHECK(same(saved(tensor({{-1, 0, 1}})), tensor({1, 128, 255})));
  CHECK(same(saved(tensor({{true, false}}), {.zoom = 2}),
             tensor({{255, 255, 0, 0}, {255, 255, 0, 0}})));
  CHECK(same(saved(reshape(tensor({nan, 1.F, 1.F}), {1, 1, 3})), tensor({255, 0, 0})));
  const Tensor three = reshape(tensor({1, 2, 3}, uint8), {3, 1, 1, 1});
  CHECK(same(saved(three), tensor({{1, 255, 2}, {255, 255, 255}, {3, 255, 255}})));
  CHECK(same(saved(three, {.columns = 9}), tensor({1, 255, 2, 255, 3})));
  CHECK(refuses([&] { saved(ones({3, 28, 28})); }, "1, 3 or 4 channels, got float32[3, 28, 28]"));
  CHECK(refuses([&] { saved(ones({2, 2}), {.zoom = 1 << 20}); }, "2^28"));
  CHECK(refuses([&] { saved(three, {.columns = 0}); }, "at least 1"));
}

}  // namespace reel::test
