// Evaluates inside the graph: record files go through an iterator into a loop of metrics.
#include "expect.hpp"

using namespace reel;

namespace {

// A record is a label and three scores, a byte each.
data::Element parse(const data::Element& record) {
  const std::string bytes = strings_of(record[0])[0];
  const Tensor numbers = tensor(std::vector<std::uint8_t>(bytes.begin(), bytes.end()));
  return {cast(numbers(Slice{1}), float32), numbers(0)};
}

void example() {
  const Scratch folder;
  RecordWriter writer(folder.path / "examples");
  for (char i = 0; i < 12; ++i) writer.write(std::string{static_cast<char>(i % 3), 5, i, 3});
  writer.close();

  const InteractiveSession session;
  const Tensor paths = placeholder(DType::string);
  const Tensor passes = placeholder(int32, {});
  const data::Iterator batches(
      data::Dataset::records(paths).map(parse, {.like = {zeros({3}), zeros({}, uint8)}}).batch(4),
      {.initializable = true});
  const metrics::HitRate hits(2);
  const metrics::CalibrationError calibration;
  const auto evaluate = [&](const Tensor& i) {
    const data::Element batch = batches.get_next();
    hits.update(batch[0], batch[1]);
    calibration.update(max(softmax(batch[0]), 1), argmax(batch[0]) == cast(batch[1], int64));
    return i + 1;
  };
  const Tensor loop = while_loop([&](const Tensor& i) { return i < passes; }, evaluate, tensor(0));
  const Tensor results = stack({hits.result(), calibration.result()});
  const Operation reset = group({batches.initializer(), hits.reset(), calibration.reset()});

  const auto in_runs = [&](int runs, int passes_in_each) {
    session.run(reset, {{paths, string_tensor(folder.path / "examples")}});
    for (int i = 0; i < runs; ++i) session.run(loop, {{passes, tensor(passes_in_each)}});
    return session.run(results);
  };
  const Tensor at_once = in_runs(1, 3);
  expect(close_to(at_once(0), 8. / 12), "eight of the labels are in the top two");
  expect(close_to(in_runs(3, 1), at_once, 0), "three runs of one pass are one run of three");
}

}  // namespace

int main() { return status_of(example); }
