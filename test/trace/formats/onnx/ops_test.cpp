// Each op of ONNX's against ONNX Runtime's answers.
#include <set>
#include <sstream>

#include "support/shortage.hpp"
#include "trace/formats/onnx/fixtures.hpp"

namespace reel::test {
namespace {

const std::filesystem::path onnx_folder = std::filesystem::path(REEL_FIXTURES) / "../../onnx";

// Each string is a row of bytes, filled up with zeros.
Tensor texts_in_rows(const Tensor& rows) {
  const std::vector<std::uint8_t> bytes = rows.to_vector<std::uint8_t>();
  Names texts;
  for (auto next = bytes.begin(); next != bytes.end(); next += rows.shape()[-1]) {
    texts.emplace_back(next, std::find(next, next + rows.shape()[-1], 0));
  }
  return string_tensor(texts, Shape(std::span(rows.shape().begin(), rows.rank() - 1)));
}

Feeds feeds_for(const OnnxCase& example) {
  Feeds feeds;
  for (const auto& [name, value] : example.feeds) feeds.push_back({name + ":0", value});
  return feeds;
}

void check_answers(const OnnxCase& example, const Model& model) {
  CHECK(unsupported_ops(model.graph).empty());
  REQUIRE(!example.expected.empty());
  for (const auto& [name, wanted] : example.expected) {
    INFO(name);
    const Tensor got = model.session.run(name + ":0", feeds_for(example));
    REQUIRE(got.dtype() == wanted.dtype());
    if (got.dtype() == DType::string) {
      CHECK(got.shape() == wanted.shape());
      CHECK(strings_of(got) == strings_of(wanted));
    } else {
      CHECK(near(got, wanted, got.dtype() == float16 ? 4e-3 : 1e-4));
    }
  }
}

void for_each_onnx_case(const std::function<void(OnnxCase&)>& test) {
  for (auto& [name, example] : onnx_cases()) {
    INFO(name);
    CHECK_NOTHROW(test(example));
  }
}

void add_types(const google::protobuf::RepeatedPtrField<detail::onnx::NodeProto>& nodes,
               std::set<std::string>& types) {
  for (const auto& node : nodes) {
    types.insert((node.domain().empty() ? "" : node.domain() + '.') + node.op_type());
    for (const auto& attribute : node.attribute()) add_types(attribute.g().node(), types);
  }
}

ModelProto with_initializers_as_inputs(ModelProto model) {
  auto& graph = *model.mutable_graph();
  for (const auto& stored : graph.initializer()) {
    auto& input = *graph.add_input();
    input.set_name(stored.name());
    auto& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(stored.data_type());
    auto& shape = *type.mutable_shape();
    for (const std::int64_t extent : stored.dims()) shape.add_dim()->set_dim_value(extent);
  }
  graph.clear_initializer();
  return model;
}

// Copies in which one extent of an input, or one integer of an attribute, is huge.
std::vector<ModelProto> inflated(ModelProto model) {
  std::vector<ModelProto> copies;
  const auto inflate = [&](auto& part, const auto& change) {
    const auto before = part;
    change();
    copies.push_back(model);
    part = before;
  };
  for (auto& input : *model.mutable_graph()->mutable_input()) {
    auto& axes = *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim();
    if (axes.empty()) inflate(axes, [&] { axes.Add()->set_dim_value(INT32_MAX); });
    for (auto& axis : axes) inflate(axis, [&] { axis.set_dim_value(INT32_MAX); });
  }
  for (auto& node : *model.mutable_graph()->mutable_node()) {
    for (auto& attribute : *node.mutable_attribute()) {
      inflate(attribute, [&] { attribute.set_i(INT32_MAX); });
      for (auto& each : *attribute.mutable_ints()) inflate(each, [&] { each = INT32_MAX; });
    }
  }
  return copies;
}

// A refusal that tries no allocation is a fair answer.
bool runs_out_of_memory(const ModelProto& model) try {
  onnx_imported(model);
  return false;
} catch (const ResourceExhausted& error) {
  return !mentions(error.what(), "larger than any memory");
} catch (const Error&) {
  return false;
}

}  // namespace

std::map<std::string, OnnxCase> onnx_cases() {
  std::map<std::string, OnnxCase> cases;
  for (const std::string family : {"op", "fused"}) {
    for (const auto& [key, stored] : load_tensors(onnx_folder / "fixtures" / (family + ".npz"))) {
      const std::size_t first = key.find('|');
      const std::size_t second = key.rfind('|');
      const std::string role = key.substr(first + 1, second - first - 1);
      OnnxCase& example = cases[family + ' ' + key.substr(0, first)];
      if (role == "model") {
        const auto bytes = stored.data<std::uint8_t>();
        REQUIRE(example.model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())));
      } else {
        (role.starts_with("feed") ? example.feeds : example.expected)[key.substr(second + 1)] =
            role.ends_with("text") ? texts_in_rows(stored) : stored;
      }
    }
  }
  return cases;
}

TEST_CASE("ONNX's ops give ONNX Runtime's answers, with and without rewrites", "[onnx]") {
  for_each_onnx_case([](const OnnxCase& example) {
    for (const bool optimize : {true, false})
      check_answers(example, onnx_imported(example.model, {optimize}));
  });
}

TEST_CASE("ONNX's ops take inputs of unknown size, and of unknown rank", "[onnx]") {
  for_each_onnx_case([](OnnxCase& example) {
    auto& inputs = *example.model.mutable_graph()->mutable_input();
    for (auto& input : inputs) {
      for (auto& axis :
           *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
        axis.clear_value();
      }
    }
    check_answers(example, onnx_imported(example.model));
    for (auto& input : inputs) input.mutable_type()->mutable_tensor_type()->clear_shape();
    check_answers(example, onnx_imported(example.model));
  });
}

TEST_CASE("the memory that an ONNX import takes does not follow a number in the file", "[.slow]") {
  if (!has_plain_allocator) return;
  for_each_onnx_case([](const OnnxCase& example) {
    for (const ModelProto& model : {example.model, with_initializers_as_inputs(example.model)}) {
      const std::vector<ModelProto> copies = inflated(model);
      CHECK(holds_with_room(100'000,
                            [&] { return std::ranges::none_of(copies, runs_out_of_memory); }));
    }
  });
}

TEST_CASE("gradients through ONNX's ops agree with differences", "[onnx]") {
  restart_noise();
  int compared = 0;
  for_each_onnx_case([&](const OnnxCase& example) {
    const auto& [output, wanted] = *example.expected.begin();
    std::set<std::string> types;
    add_types(example.model.graph().node(), types);
    // Rounding has no gradient that differences could show.
    const bool rounds = std::ranges::any_of(types, [](const std::string& type) {
      return mentions(type, "Quantize") || mentions(type, ".Q") || type == "Cast";
    });
    if (wanted.dtype() != float32 || rounds) return;
    const Model model = onnx_imported(example.model);
    const Scope recording = model.graph.as_default();
    const Tensor loss =
        sum(cast(model.graph.tensor(output + ":0"), float64) * noise(wanted.shape()));
    for (const auto& [name, value] : example.feeds) {
      if (value.dtype() != float32 || !all(isfinite(value)).item<bool>()) continue;
      INFO(name);
      const Tensor slope =
          gradients(loss, {model.graph.tensor(name + ":0")}, {.zeros_if_unconnected = true})[0];
      const Tensor step = noise(value.shape(), -1e-3, 1e-3, float32);
      OnnxCase moved = example;
      const auto loss_at = [&](const Tensor& x) {
        moved.feeds[name] = x;
        return number(model.session.run(loss, feeds_for(moved)));
      };
      const Tensor terms = model.session.run(slope, feeds_for(example)) * step;
      const double ahead = loss_at(value + step) - loss_at(value);
      const double behind = loss_at(value) - loss_at(value - step);
      // At a kink the two differ, and the gradient is like one of them.
      CHECK(std::abs(number(sum(terms)) - (ahead + behind) / 2) <=
            std::abs(ahead - behind) / 2 + 0.02 * number(norm(terms)) + 2e-5);
      ++compared;
    }
  });
  CHECK(compared > 200);
}

TEST_CASE("each ONNX op that is imported occurs in a fixture, and in the manual", "[onnx]") {
  std::set<std::string> types;
  for (const auto& [name, example] : onnx_cases()) add_types(example.model.graph().node(), types);
  Names absent = importable_onnx_ops();
  std::erase_if(absent, [&](const std::string& op) { return types.contains(op); });
  // The test below has these.
  CHECK(absent == Names{"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike",
                        "RandomUniform", "RandomUniformLike"});

  const std::string page = read_file(onnx_folder / "../../../../docs/onnx-ops.md");
  std::istringstream words(page.substr(page.find("## The list") + 11));
  Names listed;
  for (std::string word; words >> word;) listed.push_back(word.substr(0, word.size() - 1));
  CHECK(listed == importable_onnx_ops());
}

TEST_CASE("ONNX's random ops draw anew from their distributions", "[onnx]") {
  const auto number_text = [](const char* name, double value) {
    return fmt::format("attribute {{ name: '{}' type: 1 f: {} }} ", name, value);
  };
  const std::string seed = number_text("seed", 1);
  const std::string shape = "attribute { name: 'shape' type: 7 ints: [2, 4000] } ";
  const std::string normal = seed + number_text("mean", 3) + number_text("scale", 2);
  const std::string uniform = seed + number_text("low", 1) + number_text("high", 4);
  const std::string training = "initializer { name: 'on' data_type: 9 int32_data: 1 } ";
  for (const auto& [nodes, centre, variance] : std::vector<std::tuple<std::string, double, double>>{
           {node_text("RandomNormal", {}, "y", shape + normal), 3, 4},
           {node_text("RandomNormalLike", {"x"}, "y", normal), 3, 4},
           {node_text("RandomUniform", {}, "y", shape + uniform), 2.5, 0.75},
           {node_text("RandomUniformLike", {"x"}, "y", uniform), 2.5, 0.75},
           {node_text("Bernoulli", {"x"}, "y", seed), 0.25, 0.1875},
           {training + node_text("Dropout", {"x", "", "on"}, "y",
                                 "attribute { name: 'seed' type: 2 i: 1 }"),
            0.25, 0.0625},
           {node_text("Transpose", {"x"}, "pairs") + node_text("Multinomial", {"pairs"}, "y", seed),
            0.5, 0.25}}) {
    INFO(nodes);
    const Model model = onnx_imported(model_of(input_text("x", {2, unknown}) + nodes));
    const auto draw = [&] {
      return cast(model.session.run("y:0", {{"x:0", full({2, 4000}, 0.25)}}), float64);
    };
    const Tensor y = draw();
    CHECK(near(mean(y), centre, 0.03));
    CHECK(near(var(y) / variance, 1, 0.06));
    CHECK(!same(draw(), y));
  }
}

}  // namespace reel::test
