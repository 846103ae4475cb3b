// A model in several safetensors files, with the JSON index that tells which holds each tensor.
#include <set>

#include "io/encoding.hpp"
#include "io/file.hpp"
#include "io/file_kind.hpp"
#include "io/json.hpp"
#include "io/tensor_source.hpp"

namespace reel::detail {
namespace {

namespace fs = std::filesystem;
using ShardsByKey = std::map<std::string, fs::path>;

class ShardedSafetensors final : public TensorSource {
 public:
  // A shard can hold more than the index says. Where two hold one key, the index decides.
  ShardedSafetensors(const fs::path& path, const std::set<fs::path>& files,
                     const ShardsByKey& index)
      : TensorSource(path) {
    for (const fs::path& file : files) {
      refuse_other_kinds(file, Reads::tensors);
      const auto shard = reading(file, [&] { return open_safetensors(file); });
      files_.push_back(file);
      metadata_.insert(shard->metadata().begin(), shard->metadata().end());
      for (const auto& [key, listed] : shard->contents()) {
        if (const auto place = index.find(key); place != index.end() && place->second != file) {
          continue;
        }
        if (!shards_.emplace(key, shard).second) {
          fail<DataLoss>("\"{}\" is in both {} and {}", key, shards_[key]->path().string(),
                         file.string());
        }
        contents_.emplace(key, listed);
      }
    }
    for (const auto& [key, file] : index) {
      if (!shards_.contains(key)) {
        fail<DataLoss>("{} lacks \"{}\", which the index puts there", file.string(), key);
      }
    }
  }

  Tensor read(const std::string& key, const Spec& spec) const override {
    return shards_.at(key)->read(key, spec);
  }
  bool verify(const std::string& key) const override { return shards_.at(key)->verify(key); }
  void fill(const std::string& key, const Array& into) const override {
    shards_.at(key)->fill(key, into);
  }
  std::optional<RawTensor> raw(const std::string& key) const override {
    return shards_.at(key)->raw(key);
  }

 private:
  std::map<std::string, std::shared_ptr<const TensorSource>> shards_;
};

// Nothing if it is some other JSON.
std::optional<ShardsByKey> read_shard_index(const fs::path& path) try {
  const File file = File::open(path);
  if (file.size() > most_header_bytes) return std::nullopt;
  const Json index = parse_shallow_json(as_utf8(file.read_all()));
  if (!index.contains("weight_map")) return std::nullopt;
  ShardsByKey shards;
  for (const auto& [key, name] : index.at("weight_map").get<std::map<std::string, std::string>>()) {
    const fs::path file_name = fs::path(name).lexically_normal();
    if (file_name.empty() || file_name.is_absolute() || *file_name.begin() == "..") {
      fail<DataLoss>(R"(it puts "{}" in "{}", which is not a file in its folder)", key, name);
    }
    shards.emplace(key, path.parent_path() / file_name);
  }
  if (shards.empty()) fail<DataLoss>("its weight_map names no tensor");
  return shards;
} catch (const Json::exception& error) {
  fail<DataLoss>("it is not a whole index of shards: {}", error.what());
}

}  // namespace

std::shared_ptr<const TensorSource> open_shard_index(const fs::path& path) {
  const std::optional<ShardsByKey> index = read_shard_index(path);
  if (!index) return nullptr;
  std::set<fs::path> files;
  for (const auto& [key, file] : *index) files.insert(file);
  return std::make_shared<ShardedSafetensors>(path, files, *index);
}

std::shared_ptr<const TensorSource> open_shards(const fs::path& folder,
                                                const std::vector<fs::path>& files) {
  return std::make_shared<ShardedSafetensors>(folder, std::set(files.begin(), files.end()),
                                              ShardsByKey());
}

}  // namespace reel::detail
