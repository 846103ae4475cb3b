// Record files, and the summaries in them.
#include <cmath>

#include "io/schema/reel_events.pb.h"
#include "trace/formats/tensorflow/fixtures.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

namespace schema = detail::schema;

Names records_in(const std::filesystem::path& path) {
  RecordReader reader(path);
  Names records;
  while (const auto record = reader.next()) records.push_back(*record);
  return records;
}

template <class Message>
Message decoded(const std::string& bytes) {
  Message message;
  REQUIRE(message.ParseFromString(bytes));
  return message;
}

schema::Summary summary_in(const Tensor& summary) {
  return decoded<schema::Summary>(strings_of(summary).at(0));
}

Names tags_of(const Tensor& summary) {
  const schema::Summary message = summary_in(summary);
  Names tags;
  for (const auto& value : message.values()) tags.push_back(value.tag());
  return tags;
}

}  // namespace

TEST_CASE("record files are TensorFlow's, byte for byte, and appear when they are closed") {
  const Folder folder;
  const Names records{"one", "", std::string(300, 0)};
  RecordWriter writer(folder / "x");
  for (const std::string& record : records) writer.write(record);
  CHECK_FALSE(std::filesystem::exists(folder / "x"));
  writer.close();
  CHECK((read_file(folder / "x") == read_file(fixture("plain.tfrecord"))));
  CHECK(records_in(folder / "x") == records);
  CHECK(records_in(fixture("zipped.tfrecord")) == records);
}

TEST_CASE("any flipped bit of a record file is an error") {
  const Folder folder;
  const std::string whole = read_file(fixture("plain.tfrecord"));
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
    write_file(folder / "damaged", flipped);
    CHECK(refuses<DataLoss>([&] { records_in(folder / "damaged"); }, "damaged"));
  }
}

TEST_CASE_METHOD(InGraph, "tags follow name scopes, and are made legal and unique") {
  CHECK_FALSE(summary::merge_all().defined());
  {
    const NameScope scope("train");
    for (const char* name : {"loss", "loss", "w:0", "grad norm"}) summary::scalar(name, ones({}));
    summary::scalar("apart", ones({}), {.collections = {}});
  }
  CHECK(tags_of(session.run(identity(summary::merge_all()))) ==
        Names{"train/loss", "train/loss_1", "train/w_0", "train/grad_norm"});
}

TEST_CASE_METHOD(InGraph, "a merge keeps order, skips empty strings and refuses a repeated tag") {
  const Tensor logs = placeholder(boolean, {});
  const Tensor a = summary::scalar("a", ones({}));
  const Tensor b = summary::scalar("b", ones({}));
  const Tensor merged =
      summary::merge({cond(logs, [&] { return Tensor(b); }, [] { return string_tensor(""); }), a});
  CHECK(tags_of(session.run(merged, {{logs, tensor(true)}})) == Names{"b", "a"});
  CHECK(tags_of(session.run(merged, {{logs, tensor(false)}})) == Names{"a"});
  CHECK(refuses([&] { session.run(summary::merge({a, a})); }, "occurs twice"));
}

TEST_CASE("each kind of summary holds what TensorBoard expects") {
  CHECK(std::isnan(summary_in(summary::scalar("x", tensor(nan))).values(0).number()));
  CHECK(refuses([] { summary::scalar("x", ones({2})); }, "[2]"));
  CHECK(refuses([] { summary::histogram("x", tensor({nan})); }, "NaN"));

  const auto histogram =
      summary_in(summary::histogram("x", tensor({1, 2, 3}))).values(0).histogram();
  CHECK(std::vector{histogram.min(), histogram.max(), histogram.count(), histogram.sum(),
                    histogram.sum_squares()} == std::vector{1., 3., 3., 6., 14.});
  std::vector<double> ends;
  for (int i = 0; i < histogram.counts_size(); ++i) {
    if (histogram.counts(i) > 0) ends.push_back(histogram.limits(i));
  }
  CHECK(near(tensor(ends), tensor({1.008971, 2.162819, 3.166583})));

  const Tensor images = summary::image("img", noise({5, 4, 2, 3}));
  CHECK(tags_of(images) == Names{"img/image/0", "img/image/1", "img/image/2"});
  CHECK(summary_in(images).values(0).image().png().starts_with("\x89PNG"));
  const auto text = summary_in(summary::text("note", string_tensor("*hi*"))).values(0);
  CHECK(text.metadata().plugin().name() == "text");
  CHECK(text.tensor().string_val(0) == "*hi*");
}

TEST_CASE("an event file holds a version, the graph, and each summary with its step") {
  const Folder folder;
  const summary::Writer writer(folder / "new");
  CHECK(writer.path().filename().string().starts_with("events.out.tfevents."));
  const auto logged = trace([](const Tensor& x) { return summary::scalar("twice", 2 * x); });
  writer.add_graph(logged.graph(ones({})));
  for (const int step : {5, 6}) writer.add(logged(full({}, static_cast<float>(step))), step);
  const Names events = records_in(writer.path());
  REQUIRE(events.size() == 5);
  CHECK(decoded<schema::Event>(events[0]).file_version() == "brain.Event:2");
  CHECK(GraphFile::parse(decoded<schema::Event>(events[1]).graph()).node("input_0").type ==
        "Placeholder");
  CHECK(GraphFile::parse(decoded<schema::Event>(events[2]).meta_graph()).is_meta_graph());
  const auto last = decoded<schema::Event>(events[4]);
  CHECK(last.step() == 6);
  CHECK(last.summary().values(0).number() == 12);
  CHECK(summary::Writer(folder / "new").path() != writer.path());
  CHECK(refuses([&] { writer.add(ones({}), 7); }, "not a summary"));
  CHECK(std::stoll(writer.path().filename().string().substr(20)) > 1'500'000'000);
}

}  // namespace reel::test
