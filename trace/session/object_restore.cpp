// Restoring by objects: matching those of a program with those of a checkpoint, as they appear.
#include <reel/object_saver.hpp>

#include <set>

#include "io/checkpoint_names.hpp"
#include "io/saving_run.hpp"
#include "state/variable.hpp"
#include "trace/session/object_graph.hpp"
#include "trace/session/restoring.hpp"

namespace reel {
namespace detail {

// The objects that it has reached keep it alive, and it does not keep them.
class ObjectRestore : public std::enable_shared_from_this<ObjectRestore> {
 public:
  ObjectRestore(const Session* session, const std::filesystem::path& path) : reader_(path) {
    if (session != nullptr) session_ = *session;
    const std::optional<std::string> objects = object_graph_in(reader_);
    if (!objects) {
      fail("{} was saved by names, not by objects; restore it with a Saver",
           reader_.prefix().string());
    }
    if (!graph_.ParseFromString(*objects)) fail_damaged();
    for (int optimizer = 0; optimizer < graph_.objects_size(); ++optimizer) {
      for (const auto& slot : graph_.objects(optimizer).slots()) {
        slot_numbers_[{optimizer, slot.variable(), slot.name()}] = slot.slot();
      }
    }
  }

  const CheckpointReader& reader() const { return reader_; }

  // Matches `child` with saved object `number`, and so on down.
  void match(const TrackedObject::Child& child, int number) {
    Matches matches;
    std::vector<std::pair<TrackedObject::Child, int>> pending{{child, number}};
    for (std::size_t i = 0; i < pending.size(); ++i) {
      const auto [next, its_number] = pending[i];
      if (!next.object) {
        add_variable(next.variable, its_number, matches);
      } else if (matches.objects.emplace(next.object, its_number).second) {
        for (const TrackedObject::Child& inner : next.object->children) {
          if (const int found = child_number(its_number, inner.name); found >= 0) {
            pending.emplace_back(inner, found);
          } else if (!inner.object && state_of(inner.variable).of_optimizer) {
            matches.lacking.push_back(inner.variable);
          }
        }
      }
    }
    for (const auto& [object, its_number] : matches.objects) {
      add_slots(object->slots, its_number, matches);
    }
    for (const auto& [weak, its_number] : optimizers_) {
      if (const auto object = weak.lock()) add_slots(object->slots, its_number, matches);
    }
    commit(matches);
  }

  std::vector<std::string> unmatched_variables(const TrackedObject& root) const {
    std::vector<std::string> names;
    for (const auto& [key, variable] : ObjectListing(root).variables) {
      // A checkpoint that was written without counting has no counter.
      if (!numbers_.contains(id_of(variable)) && !key.starts_with("save_counter/")) {
        names.push_back(key);
      }
    }
    return names;
  }

  std::vector<std::string> unmatched_values() const {
    std::vector<std::string> keys;
    for (int number = 0; number < graph_.objects_size(); ++number) {
      if (const std::string* key = key_at(number); key != nullptr && !taken_.contains(*key)) {
        keys.push_back(*key);
      }
    }
    return keys;
  }

  bool is_continued_by(const Session* session, const std::filesystem::path& prefix) const {
    const bool is_same_holder =
        session_ ? session != nullptr && Access::state(*session) == Access::state(*session_)
                 : session == nullptr;
    return is_same_holder && continues_series(prefix, reader_.prefix());
  }

  // Copies the saved children and slots that the listed objects lack, and so on down.
  void add_unclaimed(ObjectListing& listing, std::map<std::string, Tensor>& values,
                     const std::filesystem::path& prefix) const {
    std::vector<std::pair<int, int>> pairs = listed_matches(listing);
    std::map<int, int> places(pairs.begin(), pairs.end());
    const auto place_of = [&](int number) {
      const auto [entry, is_new] = places.emplace(number, listing.graph.objects_size());
      if (is_new) {
        copy_values(number, *listing.graph.add_objects(), values, prefix);
        pairs.emplace_back(*entry);
      }
      return entry->second;
    };
    // NOLINTNEXTLINE(modernize-loop-convert): `place_of` adds to it
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      const auto [number, place] = pairs[i];
      schema::ObjectGraph::Object& listed = *listing.graph.mutable_objects(place);
      std::set<std::string> names;
      for (const auto& child : listed.children()) names.insert(child.name());
      for (const auto& child : saved(number).children()) {
        if (!names.insert(child.name()).second) continue;
        schema::ObjectGraph::Child& added = *listed.add_children();
        added.set_name(child.name());
        added.set_object(place_of(child.object()));
      }
    }
    for (const auto& [number, place] : std::vector(pairs)) {
      schema::ObjectGraph::Object& listed = *listing.graph.mutable_objects(place);
      std::set<std::pair<int, std::string>> names;
      for (const auto& slot : listed.slots()) names.emplace(slot.variable(), slot.name());
      for (const auto& slot : saved(number).slots()) {
        const auto owner = places.find(slot.variable());
        if (owner == places.end() || !names.emplace(owner->second, slot.name()).second) continue;
        schema::ObjectGraph::OptimizerSlot& added = *listed.add_slots();
        added.set_name(slot.name());
        added.set_variable(owner->second);
        added.set_slot(place_of(slot.slot()));
      }
    }
  }

 private:
  struct Matches {
    std::map<std::shared_ptr<TrackedObject>, int> objects;
    std::map<std::uint64_t, int> numbers;
    std::vector<std::pair<std::string, Variable>> values;
    std::vector<Variable> lacking;  // optimizers' state that was not saved
  };

  static std::uint64_t id_of(const Variable& variable) { return body(Access::handle(variable)).id; }

  [[noreturn]] void fail_damaged() const {
    fail<DataLoss>("the list of objects in {} is damaged", reader_.prefix().string());
  }

  const schema::ObjectGraph::Object& saved(int number) const {
    if (number < 0 || number >= graph_.objects_size()) fail_damaged();
    return graph_.objects(number);
  }

  int child_number(int parent, const std::string& name) const {
    const auto& children = saved(parent).children();
    for (const auto& child : children) {
      if (child.name() == name) return child.object();
    }
    return -1;
  }

  const std::string* key_at(int number) const {
    for (const auto& value : saved(number).values()) {
      if (value.name() == value_attribute) return &value.key();
    }
    return nullptr;
  }

  // For each listed object or variable that this has matched: its saved number, and its listed one.
  std::vector<std::pair<int, int>> listed_matches(const ObjectListing& listing) const {
    std::vector<std::pair<int, int>> pairs;
    for (int place = 0; place < std::ssize(listing.objects); ++place) {
      if (const TrackedObject* object = listing.objects[place]) {
        if (object->restore.lock().get() == this) pairs.emplace_back(object->saved_number, place);
        continue;
      }
      const std::string& key = listing.graph.objects(place).values(0).key();
      const auto found = numbers_.find(id_of(listing.variables.at(key)));
      if (found != numbers_.end() && found->second >= 0) pairs.emplace_back(found->second, place);
    }
    return pairs;
  }

  void copy_values(int number, schema::ObjectGraph::Object& to,
                   std::map<std::string, Tensor>& values,
                   const std::filesystem::path& prefix) const {
    for (const auto& value : saved(number).values()) {
      if (taken_.contains(value.key())) continue;
      const Tensor carried = read_to_carry(reader_, value.key(), prefix);
      if (!carried.defined()) continue;
      std::string key = value.key();
      while (!values.emplace(key, carried).second) key += '_';
      schema::ObjectGraph::Value& added = *to.add_values();
      added = value;
      added.set_key(key);
    }
  }

  void add_variable(const Variable& variable, int number, Matches& matches) const {
    const std::string* key = key_at(number);
    if (key != nullptr && !numbers_.contains(id_of(variable)) &&
        matches.numbers.emplace(id_of(variable), number).second) {
      matches.values.emplace_back(*key, variable);
    }
  }

  void add_slots(std::span<const TrackedObject::OptimizerSlot> slots, int optimizer,
                 Matches& matches) const {
    for (const auto& [variable, name, slot] : slots) {
      const auto& numbers = numbers_.contains(id_of(variable)) ? numbers_ : matches.numbers;
      const auto owner = numbers.find(id_of(variable));
      if (owner == numbers.end()) continue;
      const auto found = slot_numbers_.find({optimizer, owner->second, name});
      if (found != slot_numbers_.end()) {
        add_variable(slot, found->second, matches);
      } else if (state_of(slot).if_unsaved) {
        matches.numbers.emplace(id_of(slot), -1);
      } else if (state_of(slot).of_optimizer) {
        matches.lacking.push_back(slot);
      }
    }
  }

  void commit(Matches& matches) {
    KeyCheck check(reader_);
    for (const auto& [key, variable] : matches.values) {
      check.fits(key, {variable.dtype(), variable.shape()});
    }
    check.require_all<NotFound>();
    Restoration restoration(session_ ? &*session_ : nullptr, reader_);
    for (const auto& [key, variable] : matches.values) restoration.add(key, variable);
    restoration.add_lacking(matches.lacking);
    restoration.commit();

    numbers_.merge(matches.numbers);
    for (const auto& [key, variable] : matches.values) taken_.insert(key);
    for (const auto& [object, number] : matches.objects) wait_on(object, number);
  }

  void wait_on(const std::shared_ptr<TrackedObject>& object, int number) {
    if (!saved(number).slots().empty()) optimizers_.emplace_back(object, number);
    object->restore = weak_from_this();
    object->saved_number = number;
    object->on_child = [self = shared_from_this(), number](const TrackedObject::Child& child) {
      const auto restore = self->shared_from_this();  // matching may replace this function
      if (const int found = restore->child_number(number, child.name); found >= 0) {
        restore->match(child, found);
      }
    };
    object->on_slot = [self = shared_from_this(),
                       number](const TrackedObject::OptimizerSlot& slot) {
      Matches matches;
      self->add_slots({&slot, 1}, number, matches);
      self->commit(matches);
    };
  }

  CheckpointReader reader_;
  std::optional<Session> session_;
  schema::ObjectGraph graph_;
  std::map<std::tuple<int, int, std::string>, int>
      slot_numbers_;                      // by optimizer, variable and name
  std::map<std::uint64_t, int> numbers_;  // of the variables that matched
  std::set<std::string> taken_;
  std::vector<std::pair<std::weak_ptr<TrackedObject>, int>> optimizers_;
};

void add_unclaimed(ObjectListing& listing, std::map<std::string, Tensor>& values,
                   const Session* session, const std::filesystem::path& prefix) {
  std::set<const ObjectRestore*> seen;
  for (const TrackedObject* object : listing.objects) {
    const auto restore = object != nullptr ? object->restore.lock() : nullptr;
    if (restore && seen.insert(restore.get()).second && restore->is_continued_by(session, prefix)) {
      restore->add_unclaimed(listing, values, prefix);
    }
  }
}

namespace {

RestoreStatus restore_objects(const Trackable& root, SavingRun& run, const Session* session,
                              const std::filesystem::path& path) {
  const auto restore = std::make_shared<ObjectRestore>(session, path);
  restore->match({"", {}, Access::state(root)}, 0);
  read_ahead(restore->reader(), restore->unmatched_values());
  run.note_restored(restore->reader().prefix());
  return Access::make<RestoreStatus>(restore, Access::state(root));
}

// GCC 12 warns wrongly inside fmt::join here.
std::string listed(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
  return text;
}

}  // namespace
}  // namespace detail

RestoreStatus ObjectSaver::restore(const Session& session,
                                   const std::filesystem::path& path) const {
  return detail::restore_objects(*this, *run_, &session, path);
}

RestoreStatus ObjectSaver::restore(const std::filesystem::path& path) const {
  return detail::restore_objects(*this, *run_, nullptr, path);
}

void RestoreStatus::require_objects_matched() const {
  const std::vector<std::string> names = restore_->unmatched_variables(*root_);
  if (!names.empty()) {
    detail::fail<FailedPrecondition>("the checkpoint has no value for {}", detail::listed(names));
  }
}

void RestoreStatus::require_consumed() const {
  require_objects_matched();
  const std::vector<std::string> keys = restore_->unmatched_values();
  if (!keys.empty()) {
    detail::fail<FailedPrecondition>("no variable has taken {}", detail::listed(keys));
  }
}

}  // namespace reel
