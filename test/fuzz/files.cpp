// Files of tensors and records.
#include "target.hpp"

namespace reel::fuzz {
namespace {

// Between the files of a checkpoint, in one input.
constexpr std::string_view next_file = "<next file>";
constexpr std::array checkpoint_files{"checkpoint", "c.index", "c.data-00000-of-00001",
                                      "c.data-00000-of-00002", "c.data-00001-of-00002"};

void read_all(const std::filesystem::path& path) {
  const CheckpointReader reader(path);
  for (const std::string& key : reader.keys()) {
    attempt([&] {
      const Tensor x = reader.read(key);
      if (x.dtype() != reader.dtype(key) || x.shape() != reader.shape(key)) std::abort();
      if (x.size() < 64) to_string(x);
    });
  }
}

std::map<std::string, Tensor> samples() {
  return {{"matrix", reshape(arange(6.), {2, 3})},
          {"flags", tensor({true, false})},
          {"half", ones({3}, float16)},
          {"count", tensor(7, int64)},
          {"empty", zeros({0, 2}, uint8)}};
}

std::string saved_as(std::string_view name, const std::map<std::string, Tensor>& tensors) {
  save_tensors(scratch(name), tensors);
  return contents_of(scratch(name));
}

void run_checkpoint(std::string_view input) {
  for (const char* name : checkpoint_files) {
    const std::size_t end = input.find(next_file);
    scratch_file(name, input.substr(0, end));
    input.remove_prefix(end == std::string_view::npos ? input.size() : end + next_file.size());
  }
  attempt([] { all_checkpoints(scratch("")); });
  read_all(scratch("c"));

  const Scope scope = Store().as_default();
  ObjectSaver objects;
  const RestoreStatus status = objects.restore(scratch("c"));
  Trackable model;
  model.track("kernel", Variable(zeros({2})));
  objects.track("model", model);
  status.require_consumed();
}

std::string checkpoint_input(const std::string& prefix) {
  std::string input = "model_checkpoint_path: \"c\"\nall_model_checkpoint_paths: \"c-10\"\n";
  for (const std::string_view name : std::span(checkpoint_files).subspan(1)) {
    input += next_file;
    attempt([&] { input += contents_of(prefix + std::string(name.substr(1))); });
  }
  return input;
}

Seeds checkpoint_seeds() {
  auto tensors = samples();
  tensors["text"] = string_tensor({"a", "bc"}, {2});
  ObjectSaver objects;
  Trackable model;
  model.track("kernel", Variable(ones({2})));
  objects.track("model", model);
  return {checkpoint_input(save_checkpoint(scratch("plain"), tensors)),
          checkpoint_input(objects.save(scratch("objects"))), checkpoint_input(fixture("v2/model")),
          checkpoint_input(fixture("objects/c-1"))};
}

Seeds numpy_seeds() {
  Seeds seeds{saved_as("all.npz", samples()), contents_of(fixture("layouts.npz"))};
  for (const auto& sample : samples()) seeds.push_back(saved_as("one.npy", {sample}));
  return seeds;
}

void run_records(std::string_view input) {
  RecordReader reader(scratch_file("records", input));
  while (reader.next()) {
  }
}

}  // namespace

std::vector<Target> file_targets() {
  using namespace std::string_literals;
  return {
      {"checkpoint", run_checkpoint, checkpoint_seeds},
      {"v1-checkpoint", [](std::string_view input) { read_all(scratch_file("v1", input)); },
       [] {
         return Seeds{contents_of(fixture("v1/model-00000-of-00002")),
                      contents_of(fixture("v1/model-00001-of-00002"))};
       }},
      {"numpy",
       [](std::string_view input) {
         read_all(scratch_file(input.starts_with("PK") ? "x.npz" : "x.npy", input));
       },
       numpy_seeds},
      {"safetensors",
       [](std::string_view input) { read_all(scratch_file("x.safetensors", input)); },
       [] { return Seeds{saved_as("x.safetensors", samples())}; }},
      {"records", run_records,
       [] {
         return Seeds{contents_of(fixture("plain.tfrecord")),
                      contents_of(fixture("zipped.tfrecord"))};
       }},
      {"idx", [](std::string_view input) { load_idx(scratch_file("idx", input)); },
       [] { return Seeds{"\0\0\10\2\0\0\0\1\0\0\0\2ab"s, "\0\0\15\1\0\0\0\1abcd"s}; }},
  };
}

}  // namespace reel::fuzz
