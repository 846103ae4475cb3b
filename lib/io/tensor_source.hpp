// A file, or a set of files, of named tensors.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/fork.hpp"
#include "core/body.hpp"
#include "io/float8.hpp"

namespace reel::detail {

using NamedTensors = std::map<std::string, Tensor>;
using Metadata = std::map<std::string, std::string>;

// An entry of a safetensors file as it is stored, whatever its type.
struct RawTensor {
  std::string type;
  Shape shape;
  Tensor bytes;
};

class TensorSource {
 public:
  // As the file says, which may be a type that reel lacks.
  struct Listed {
    int type_code;
    Shape shape;
    const Float8* float8 = nullptr;  // if set, the source reads its codes, as uint8
    bool may_be_widened = false;     // it is float32 only since reel or the format lacks a type
    bool is_pickle = false;
    std::string obstacle{};  // why reel cannot hold it, if there is more to say than that
  };

  explicit TensorSource(std::filesystem::path path) : files_{path}, path_(std::move(path)) {}
  TensorSource(const TensorSource&) = delete;
  TensorSource& operator=(const TensorSource&) = delete;
  virtual ~TensorSource() = default;

  const std::filesystem::path& path() const { return path_; }
  const std::map<std::string, Listed, std::less<>>& contents() const { return contents_; }
  const Metadata& metadata() const { return metadata_; }
  // Its path, and those of any shards that could be named alone.
  const std::vector<std::filesystem::path>& files() const { return files_; }
  // Members of an archive that are not tensors.
  const std::vector<std::string>& other_members() const { return other_members_; }

  // The key must be among the contents, with a type that reel has.
  virtual Tensor read(const std::string& key, const Spec& spec) const = 0;

  // Checks the stored value without keeping it, if `fill` can then read it into memory that exists.
  virtual bool verify(const std::string& /*key*/) const { return false; }
  virtual void fill(const std::string& /*key*/, const Array& /*into*/) const {}

  // Only safetensors files have it.
  virtual std::optional<RawTensor> raw(const std::string& /*key*/) const { return std::nullopt; }

  // Keeps a value that was read ahead, until `take_held` gives it out.
  void hold(const std::string& key, Tensor value) const {
    const auto lock = held_mutex_.lock_caches(held_);
    held_[key] = std::move(value);
  }
  // Undefined if none is held.
  Tensor take_held(const std::string& key) const {
    const auto lock = held_mutex_.lock_caches(held_);
    auto entry = held_.extract(key);
    return entry ? std::move(entry.mapped()) : Tensor();
  }

 protected:
  std::map<std::string, Listed, std::less<>> contents_;
  Metadata metadata_;
  std::vector<std::filesystem::path> files_;
  std::vector<std::string> other_members_;

 private:
  std::filesystem::path path_;
  mutable Mutex held_mutex_;
  mutable NamedTensors held_;
};

// Whatever a CheckpointReader takes.
std::shared_ptr<const TensorSource> open_source(const std::filesystem::path& path);

std::shared_ptr<const TensorSource> open_bundle(const std::filesystem::path& prefix);
std::shared_ptr<const TensorSource> open_legacy(const std::filesystem::path& path,
                                                const std::vector<std::filesystem::path>& shards);
std::shared_ptr<const TensorSource> open_npy(const std::filesystem::path& path);
std::shared_ptr<const TensorSource> open_npz(const std::filesystem::path& path);
std::shared_ptr<const TensorSource> open_safetensors(const std::filesystem::path& path);
// The safetensors files that a JSON index names. Null if the JSON is no such index.
std::shared_ptr<const TensorSource> open_shard_index(const std::filesystem::path& path);
std::shared_ptr<const TensorSource> open_shards(const std::filesystem::path& folder,
                                                const std::vector<std::filesystem::path>& files);

// Throws for names and tensors that no file could hold.
void require_storable(const NamedTensors& tensors);

// What only a safetensors file can hold.
struct SafetensorsExtras {
  Metadata metadata{};
  std::map<std::string, RawTensor> raw{};
};

// Makes and syncs `draft`, which is to become `target`, in the format of the target's ending.
// Throws if that cannot hold all the tensors. With no metadata given, the target's own stays.
void write_arrays(const std::filesystem::path& draft, const std::filesystem::path& target,
                  const NamedTensors& tensors, SafetensorsExtras extras = {});

// Each makes a new file and syncs it. The tensors are of types that the format has.
void write_npy(const std::filesystem::path& path, const Tensor& x);
void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                       const SafetensorsExtras& extras);

}  // namespace reel::detail
