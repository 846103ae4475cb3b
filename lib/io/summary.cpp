// Tags and collections of summaries, and event files.
#include <reel/summary.hpp>

#include <mutex>

#include <reel/collection.hpp>
#include <reel/strings.hpp>

#include "base/fork.hpp"
#include "core/apply.hpp"
#include "io/file.hpp"
#include "io/record_frame.hpp"
#include "io/schema/reel_events.pb.h"
#include "io/summary_ops.hpp"
#include "state/context.hpp"

namespace reel::summary {
namespace {

using namespace detail;

Tensor tagged(const Primitive& primitive, std::string_view name, const Tensors& inputs,
              const Options& options, Attributes attributes = {}) {
  const NameScope scope(legal_name(name));
  const std::string& node = current_context().name_scope;
  const Tensor tag = string_tensor(node.substr(0, node.size() - 1));
  InputList all{tag};
  for (const Tensor& input : inputs) all.emplace_back(input);
  const bool in_graph = current_context().registry->is_graph() && !is_recording_nested();
  Tensor summary = apply(primitive, all, attributes, in_graph ? node : std::string_view());
  for (const std::string& key : options.collections) {
    if (in_graph) add_to_collection(key, summary);
  }
  return summary;
}

File new_event_file(const std::filesystem::path& folder) {
  make_folders(folder);
  const std::string name = fmt::format(
      "events.out.tfevents.{}.{}", static_cast<std::int64_t>(seconds_since_1970()), host_name());
  for (int earlier = 0;; ++earlier) {
    if (auto file = File::create_new(folder /
                                     (earlier == 0 ? name : fmt::format("{}.{}", name, earlier)))) {
      return *std::move(file);
    }
  }
}

}  // namespace

Tensor scalar(std::string_view name, const Tensor& value, const Options& options) {
  return tagged(scalar_summary_op, name, {value}, options);
}

Tensor histogram(std::string_view name, const Tensor& values, const Options& options) {
  return tagged(histogram_summary_op, name, {values}, options);
}

Tensor image(std::string_view name, const Tensor& images, int count, const Options& options) {
  return tagged(image_summary_op, name, {images}, options, ImageCountAttributes{count});
}

Tensor text(std::string_view name, const Tensor& strings, const Options& options) {
  if (strings.dtype() != DType::string) {
    fail("summary::text: needs a string tensor, got {}", describe(strings));
  }
  schema::Summary::Metadata metadata;
  metadata.mutable_plugin()->set_name("text");
  return tagged(tensor_summary_op, name, {strings, string_tensor(metadata.SerializeAsString())},
                options);
}

Tensor merge(const std::vector<Tensor>& summaries) {
  if (summaries.empty()) return string_tensor("");
  return apply(merge_summary_op, InputList(summaries.begin(), summaries.end()));
}

Tensor merge_all(std::string_view key) {
  const std::vector<Tensor> summaries = get_collection<Tensor>(key);
  return summaries.empty() ? Tensor() : merge(summaries);
}

struct Writer::State {
  explicit State(const std::filesystem::path& folder) : file(new_event_file(folder)) {}

  void add(schema::Event& event) {
    event.set_wall_time(seconds_since_1970());
    const std::string frame = framed(event.SerializeAsString());
    const std::lock_guard lock(mutex);
    try {
      file.append(frame);
    } catch (const Error&) {
      file.cut(size);  // half a record would hide all later ones
      throw;
    }
    size += frame.size();
  }

  Mutex mutex;
  File file;
  std::uint64_t size = 0;
};

Writer::Writer(const std::filesystem::path& folder) : state_(std::make_shared<State>(folder)) {
  schema::Event event;
  event.set_file_version("brain.Event:2");
  state_->add(event);
}

void Writer::add(const Tensor& summary, std::int64_t step) const {
  schema::Event event;
  event.set_step(step);
  if (summary.dtype() != DType::string || summary.rank() != 0 ||
      !event.mutable_summary()->ParseFromString(strings_of(summary)[0])) {
    fail("summary::Writer: this {} is not a summary", describe(summary));
  }
  if (!event.summary().values().empty()) state_->add(event);
}

void Writer::add_graph(std::string graph, std::string meta_graph) const {
  schema::Event event;
  event.set_graph(std::move(graph));
  state_->add(event);
  event.set_meta_graph(std::move(meta_graph));
  state_->add(event);
}

const std::filesystem::path& Writer::path() const { return state_->file.path(); }

}  // namespace reel::summary
