// Saving by objects.
#include <reel/object_saver.hpp>

#include <reel/creation.hpp>
#include <reel/strings.hpp>

#include "core/apply.hpp"
#include "io/checkpoint_names.hpp"
#include "io/saving_run.hpp"
#include "ops/state.hpp"
#include "state/context.hpp"
#include "state/variable.hpp"
#include "trace/session/object_graph.hpp"
#include "trace/session/restoring.hpp"

namespace reel {
namespace {

using namespace detail;

// A dot starts the parts of a key that are not names.
std::string escaped_name(std::string_view name) {
  std::string escaped;
  for (const char c : name) escaped += c == '.' ? ".." : c == '/' ? ".S" : std::string(1, c);
  return escaped;
}

}  // namespace

Tensor detail::object_graph_entry(const std::string& objects, const std::filesystem::path& prefix) {
  if (array_format(prefix).empty()) return string_tensor(objects);
  return tensor(std::vector<std::uint8_t>(objects.begin(), objects.end()));
}

std::optional<std::string> detail::object_graph_in(const CheckpointReader& reader) {
  if (!reader.contains(object_graph_key)) return std::nullopt;
  const Tensor stored = reader.read(object_graph_key);
  if (stored.dtype() == uint8) {
    const auto bytes = stored.to_vector<std::uint8_t>();
    return std::string(bytes.begin(), bytes.end());
  }
  if (stored.dtype() != DType::string || stored.size() != 1) {
    fail<DataLoss>("the list of objects in {} is damaged", reader.prefix().string());
  }
  return strings_of(stored)[0];
}

// Breadth first, so that each thing is met by its shortest path.
ObjectListing::ObjectListing(const TrackedObject& root) {
  std::vector<std::pair<std::string, const TrackedObject*>> found;  // each path ends in a slash
  std::unordered_map<const void*, int> numbers;
  const auto number_of = [&](const std::string& path, const TrackedObject* object,
                             const Variable& variable) {
    const void* identity =
        object != nullptr ? static_cast<const void*>(object) : &state_of(variable);
    const auto [entry, is_new] = numbers.emplace(identity, found.size());
    if (!is_new) return entry->second;
    found.emplace_back(path, object);
    objects.push_back(object);
    schema::ObjectGraph::Object& stored = *graph.add_objects();
    if (object == nullptr) {
      schema::ObjectGraph::Value& value = *stored.add_values();
      value.set_name(value_attribute);
      value.set_variable_name(key_of(variable));
      value.set_key(path + ".ATTRIBUTES/" + value_attribute);
      variables.emplace(value.key(), variable);
    }
    return entry->second;
  };
  number_of("", &root, {});
  for (int i = 0; i < std::ssize(found); ++i) {
    const auto [path, object] = found[i];
    if (object == nullptr) continue;
    for (const TrackedObject::Child& child : object->children) {
      const int number =
          number_of(path + escaped_name(child.name) + '/', child.object.get(), child.variable);
      schema::ObjectGraph::Child& stored = *graph.mutable_objects(i)->add_children();
      stored.set_name(child.name);
      stored.set_object(number);
    }
  }
  for (int i = 0; i < std::ssize(found); ++i) {
    const auto [path, object] = found[i];
    if (object == nullptr) continue;
    for (const auto& [variable, name, slot] : object->slots) {
      const auto owner = numbers.find(&state_of(variable));
      if (owner == numbers.end()) continue;
      schema::ObjectGraph::OptimizerSlot stored;
      stored.set_name(name);
      stored.set_variable(owner->second);
      stored.set_slot(number_of(fmt::format("{}.OPTIMIZER_SLOT/{}{}/", found[owner->second].first,
                                            path, escaped_name(name)),
                                nullptr, slot));
      *graph.mutable_objects(i)->add_slots() = stored;
    }
  }
}

ObjectSaver::ObjectSaver(Retention retention)
    : retention_(std::move(retention)), run_(std::make_shared<SavingRun>()) {
  counter_ = track("save_counter",
                   Variable(tensor(0, int64),
                            {.name = "save_counter", .collections = std::vector<std::string>()}));
  // It is in no collection, so no initializer would reach it.
  state_of(counter_).fresh_value = [] { return tensor(0, int64); };
}

std::filesystem::path ObjectSaver::save_from(const Session* session,
                                             const std::filesystem::path& prefix) const {
  const Unobserved unobserved;
  ObjectListing listing(*Access::state(static_cast<const Trackable&>(*this)));
  const Tensor count = tensor(present_value(session, counter_).item<std::int64_t>() + 1);
  std::map<std::string, Tensor> values =
      present_values(session, {listing.variables.begin(), listing.variables.end()});
  add_unclaimed(listing, values, session, prefix);
  values.emplace(object_graph_key, object_graph_entry(listing.graph.SerializeAsString(), prefix));
  for (const auto& [key, variable] : listing.variables) {
    if (variable.is(counter_)) values.at(key) = count;
  }
  std::filesystem::path saved =
      run_->save(prefix, values, {count.item<std::int64_t>(), retention_});
  apply(assign_op, {live_handle(session, handle_of(counter_)), count});
  return saved;
}

std::filesystem::path ObjectSaver::save(const Session& session,
                                        const std::filesystem::path& prefix) const {
  return save_from(&session, prefix);
}

std::filesystem::path ObjectSaver::save(const std::filesystem::path& prefix) const {
  return save_from(nullptr, prefix);
}

}  // namespace reel
