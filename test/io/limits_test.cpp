// A few bytes of a file must not ask for unbounded time or memory.
#include "core/list.hpp"
#include "io/boxes.hpp"
#include "io/bytes.hpp"
#include "io/file.hpp"
#include "io/tensor_value.hpp"
#include "ops/lists.hpp"
#include "support/support.hpp"

namespace reel::test {

TEST_CASE("a safetensors file of many tensors opens, whatever is in their names") {
  constexpr std::size_t count = 50'000;
  const std::string entry = R"(":{"dtype":"U8","shape":[0],"data_offsets":[0,0]})";
  std::string header = R"({"\")" + std::string(200, '[') + entry;
  for (std::size_t i = 1; i < count; ++i) header += ",\"" + std::to_string(i) + entry;
  header += '}';
  std::string length;
  detail::put_fixed<std::uint64_t>(length, header.size());
  const Folder folder;
  write_file(folder / "x.safetensors", length + header);
  CHECK(CheckpointReader(folder / "x.safetensors").keys().size() == count);
}

TEST_CASE("two listed strings cannot stand for gigabytes") {
  detail::schema::TensorValue stored;
  detail::store_tensor(string_tensor({"a", std::string(1000, 'b')}, {2}), stored);
  stored.mutable_tensor_shape()->mutable_dim(0)->set_size(3);
  CHECK(strings_of(detail::tensor_in(stored)).at(2).size() == 1000);
  stored.mutable_tensor_shape()->mutable_dim(0)->set_size(10'000'000);
  CHECK(refuses<DataLoss>([&] { detail::tensor_in(stored); }, "cannot stand for"));
}

TEST_CASE("an IDX header is checked against the size of its file") {
  using namespace std::string_literals;
  const Folder folder;
  write_file(folder / "empty", "\0\0\x08\x03\0\0\0\0\0\0\1\0\0\0\1\0"s);
  CHECK(load_idx(folder / "empty").shape() == Shape{0, 256, 256});
  write_file(folder / "short", "\0\0\x08\x01\0\0\1\0"s);
  CHECK(refuses<DataLoss>([&] { load_idx(folder / "short"); }, "too short for its shape"));
}

TEST_CASE("many parts of a tensor are checked without comparing all pairs") {
  constexpr std::int64_t count = 100'000;
  std::vector<detail::schema::TensorBox> boxes(count);
  for (std::int64_t i = 0; i < count; ++i) {
    boxes[i].add_extent()->set_start(i);
    boxes[i].mutable_extent(0)->set_length(1);
  }
  const Tensor one = ones({1});
  const auto joined = [&] {
    return detail::joined_boxes({float32, {count}}, boxes,
                                [&](std::size_t, const detail::Spec&) { return Tensor(one); });
  };
  CHECK(joined().size() == count);
  boxes.back() = boxes.front();
  CHECK(refuses<DataLoss>(joined, "overlap"));
}

TEST_CASE("duplicating a file twice leaves no temporary") {
  const Folder folder;
  write_file(folder / "a", "data");
  detail::duplicate_file(folder / "a", folder / "b");
  detail::duplicate_file(folder / "a", folder / "b");
  CHECK(folder.files() == Names{"a", "b"});
}

TEST_CASE("a record writer's end survives a warning handler that throws") {
  const Folder folder;
  const Warnings restored_afterwards;
  set_warning_handler([](std::string_view) { throw std::runtime_error("no warnings"); });
  CHECK_NOTHROW([&] {
    const RecordWriter writer(folder / "records");
    std::filesystem::create_directory(folder / "records");
  }());
}

TEST_CASE("a list costs by its items, not by its size") {
  using detail::List;
  constexpr std::int64_t size = std::int64_t{1} << 62;
  List list(size);
  for (const std::int64_t index : {std::int64_t{4}, std::int64_t{5}, size - 1}) {
    list = list.with(index, ones({2}));
  }
  const List cut = list.resized(5).resized(size);
  CHECK(cut.at(4).defined());
  CHECK(!cut.at(5).defined());
  CHECK(!cut.at(size - 1).defined());
  const List filled = List::in(detail::with_zeros_filled(cut.as_tensor(), list.as_tensor()));
  CHECK(same(filled.at(4), ones({2})));
  CHECK(same(filled.at(size - 1), zeros({2})));
}

TEST_CASE("lists nest up to a limit") {
  using detail::List;
  Tensor nested = List().as_tensor();
  for (int depth = 0; depth < 100; ++depth) nested = List(Tensors{nested, nested}).as_tensor();
  CHECK(List::in(detail::with_zeros_filled(List().as_tensor(), nested)).size() == 2);
  CHECK(refuses([&] { List().with(0, nested); }, "nest deeper"));
}

TEST_CASE("a long vector of sizes is not taken for a shape") {
  const Graph graph;
  const Scope recording = graph.as_default();
  const Tensor sizes = placeholder(int64, {2'000'000'000});
  CHECK(refuses([&] { reshape(placeholder(float32, {1}), sizes); }, "the limit of 254"));
}

}  // namespace reel::test
