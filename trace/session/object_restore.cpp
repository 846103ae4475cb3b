// Restoring by objects: matching those of a program with those of a checkpoint, as they appear.
#include <reel/object_saver.hpp>

#include <set>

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

 private:
  struct Matches {
    std::map<std::shared_ptr<TrackedObject>, int> objects;
    std::map<std::uint64_t, int> numbers;
    std::vector<std::pair<std::string, Variable>> values;
    std::vector<Variable> unsaved;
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
      } else if (state_of(slot).if_unsaved && !numbers_.contains(id_of(slot))) {
        matches.unsaved.push_back(slot);
        matches.numbers.emplace(id_of(slot), -1);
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
    for (const Variable& variable : matches.unsaved) restoration.add_unsaved(variable);
    restoration.commit();

    numbers_.merge(matches.numbers);
    for (const auto& [key, variable] : matches.values) taken_.insert(key);
    for (const auto& [object, number] : matches.objects) wait_on(object, number);
  }

  void wait_on(const std::shared_ptr<TrackedObject>& object, int number) {
    if (!saved(number).slots().empty()) optimizers_.emplace_back(object, number);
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
      matches.unsaved.clear();  // it has only just been made, from what was restored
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
