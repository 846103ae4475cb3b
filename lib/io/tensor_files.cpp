// Reading, writing and converting files of tensors, whatever their format.
#include <reel/checkpoint.hpp>

#include <algorithm>

#include <reel/math.hpp>

#include "base/fail.hpp"
#include "core/element.hpp"
#include "core/recorder.hpp"
#include "io/bundle.hpp"
#include "io/checkpoint_names.hpp"
#include "io/file.hpp"
#include "io/file_kind.hpp"
#include "io/saving_run.hpp"
#include "io/tensor_value.hpp"

namespace reel {
namespace {

using namespace detail;
namespace fs = std::filesystem;

const TensorSource::Listed& listed_in(const TensorSource& source, std::string_view key) {
  const auto found = source.contents().find(key);
  if (found == source.contents().end()) {
    fail<NotFound>("{} has no key \"{}\"", source.path().string(), key);
  }
  return found->second;
}

bool format_holds(const fs::path& path, DType dtype) {
  const std::string format = array_format(path);
  return format.empty() ||
         (dtype != DType::string && !(is_complex(dtype) && format == ".safetensors"));
}

// Told of each thing that does not reach the result.
using OnLoss = FunctionRef<void(const std::string&)>;

void warn_of_loss(const std::string& loss) { warn(loss + ", and is left out"); }

NamedTensors readable_in(const CheckpointReader& reader, OnLoss lose) {
  NamedTensors tensors;
  std::vector<std::string> losses;
  for (const std::string& key : reader.keys()) {
    try {
      tensors.emplace(key, reader.read(key));
    } catch (const Unimplemented& error) {
      losses.emplace_back(error.what());
    }
  }
  if (tensors.empty() && !losses.empty()) throw Unimplemented(losses[0]);
  std::ranges::for_each(losses, lose);
  return tensors;
}

void save_what_fits(const fs::path& path, NamedTensors tensors, OnLoss lose,
                    const SafetensorsExtras& extras = {}) {
  require_storable(tensors);
  if (array_format(path).empty()) return save_unlisted(path, tensors);
  std::erase_if(tensors, [&](const auto& named) {
    if (format_holds(path, named.second.dtype())) return false;
    lose(fmt::format("\"{}\" is a {} tensor, which {} cannot hold", named.first,
                     named.second.dtype(), path.string()));
    return true;
  });
  through_temporary(path,
                    [&](const fs::path& draft) { write_arrays(draft, path, tensors, extras); });
}

Metadata metadata_of_replaced(const fs::path& path) try {
  return is_file(path) ? open_safetensors(path)->metadata() : Metadata();
} catch (const Error&) {
  return {};
}

bool is_same_file(const fs::path& one, const fs::path& other) {
  std::error_code ignored;
  return fs::equivalent(one, other, ignored);
}

}  // namespace

void detail::write_arrays(const fs::path& draft, const fs::path& target,
                          const NamedTensors& tensors, SafetensorsExtras extras) {
  const std::string format = array_format(target);
  const Unobserved unobserved;
  NamedTensors held;
  for (const auto& [key, x] : tensors) {
    if (!format_holds(target, x.dtype())) {
      fail("{} cannot hold \"{}\", which is {}; save to a checkpoint's prefix", target.string(),
           key, describe(x));
    }
    held.emplace(key, x.dtype() == bfloat16 && format != ".safetensors" ? cast(x, float32) : x);
  }
  if (format == ".npz") return write_npz(draft, held);
  if (format == ".safetensors") {
    if (extras.metadata.empty()) extras.metadata = metadata_of_replaced(target);
    return write_safetensors(draft, held, extras);
  }
  if (held.size() != 1) {
    fail("{} can hold one tensor, not {}; write a .npz file", target.string(), held.size());
  }
  write_npy(draft, held.begin()->second);
}

CheckpointReader::CheckpointReader(const fs::path& path) : state_(open_source(path)) {}

const fs::path& CheckpointReader::prefix() const { return state_->path(); }

std::vector<std::string> CheckpointReader::keys() const {
  std::vector<std::string> all;
  all.reserve(state_->contents().size());
  for (const auto& [key, listed] : state_->contents()) all.push_back(key);
  return all;
}

bool CheckpointReader::contains(std::string_view key) const {
  return state_->contents().contains(key);
}

DType CheckpointReader::dtype(std::string_view key) const {
  const TensorSource::Listed& listed = listed_in(*state_, key);
  const std::optional<DType> dtype = dtype_for(listed.type_code);
  if (!dtype || dtype == DType::variant) {
    fail<Unimplemented>("\"{}\" in {} has a type that reel cannot hold{}", key, prefix().string(),
                        listed.obstacle.empty() ? "" : " (" + listed.obstacle + ')');
  }
  return *dtype;
}

Shape CheckpointReader::shape(std::string_view key) const { return listed_in(*state_, key).shape; }

const Metadata& CheckpointReader::metadata() const { return state_->metadata(); }

Tensor CheckpointReader::read(std::string_view key) const {
  const Spec spec{dtype(key), shape(key)};
  if (Tensor held = state_->take_held(std::string(key)); held.defined()) return held;
  return reading(prefix(), [&] {
    try {
      stored_bytes(spec);
      const Float8* float8 = listed_in(*state_, key).float8;
      if (float8 == nullptr) return state_->read(std::string(key), spec);
      return widened(*float8, in_order(state_->read(std::string(key), {uint8, spec.shape})));
    } catch (Error& error) {
      if (std::string_view(error.what()).find(fmt::format("\"{}\"", key)) ==
          std::string_view::npos) {
        error.surround("", fmt::format(" (in \"{}\")", key));
      }
      throw;
    }
  });
}

NamedTensors load_tensors(const fs::path& path) {
  return readable_in(CheckpointReader(path), [](const std::string& loss) { warn_of_loss(loss); });
}

void save_tensors(const fs::path& path, const NamedTensors& tensors) {
  refuse_other_endings(path);
  save_what_fits(path, tensors, [](const std::string& loss) { warn_of_loss(loss); });
}

void convert_tensors(const fs::path& from, const fs::path& to) {
  refuse_other_endings(to);
  const CheckpointReader reader(from);
  const TensorSource& source = *Access::state(reader);
  const bool in_place =
      is_same_file(source.path(), to) || is_same_file(index_path(source.path()), index_path(to));
  const auto lose = [&](const std::string& loss) {
    if (in_place) fail("{}, and would be lost; convert to another path", loss);
    warn_of_loss(loss);
  };
  for (const fs::path& shard : source.files()) {
    if (!in_place && is_same_file(shard, to)) {
      fail("{} is a shard of {}; convert to another path", to.string(), source.path().string());
    }
  }
  for (const std::string& member : source.other_members()) {
    if (in_place) lose(fmt::format("\"{}\" in {} is not a tensor", member, to.string()));
  }

  SafetensorsExtras extras{source.metadata()};
  const bool to_safetensors = array_format(to) == ".safetensors";
  for (const auto& [key, listed] : source.contents()) {
    // A pickle is as likely to hold the weights themselves as anything else.
    if (listed.is_pickle) {
      fail<Unimplemented>("\"{}\" in {}: {}; save its arrays one by one", key,
                          source.path().string(), listed.obstacle);
    }
    if (auto raw = to_safetensors ? source.raw(key) : std::nullopt) {
      extras.raw.emplace(key, *std::move(raw));
    }
  }
  if (!to_safetensors && !extras.metadata.empty()) {
    lose(fmt::format("the metadata of {} has no place in {}", source.path().string(), to.string()));
  }
  save_what_fits(to, extras.raw.empty() ? readable_in(reader, lose) : NamedTensors(), lose, extras);
}

}  // namespace reel
