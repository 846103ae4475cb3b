// V1 checkpoints: a table for each shard, which holds the values themselves.
#include "base/fail.hpp"
#include "io/boxes.hpp"
#include "io/table.hpp"
#include "io/tensor_source.hpp"
#include "io/tensor_value.hpp"

namespace reel::detail {
namespace {

class LegacyCheckpoint final : public TensorSource {
 public:
  LegacyCheckpoint(const std::filesystem::path& path,
                   const std::vector<std::filesystem::path>& shards)
      : TensorSource(path) {
    for (const std::filesystem::path& shard : shards) reading(shard, [&] { add_shard(shard); });
  }

  Tensor read(const std::string& key, const Spec& spec) const override {
    // An element takes a byte or more, and snappy shrinks those at most 22 times.
    constexpr std::uint64_t most_elements_per_byte = 32;
    if (static_cast<std::uint64_t>(spec.shape.size()) / most_elements_per_byte > bytes_) {
      fail<DataLoss>("it is too short to hold {}", describe(spec.dtype, spec.shape));
    }
    const Pieces& pieces = pieces_.at(key);
    return joined_boxes(spec, pieces.boxes, [&](std::size_t i, const Spec& part) {
      const TableReader& shard = shards_[pieces.shards[i]];
      return reading(shard.file().path(), [&] {
        return elements_in(entry_in(shard, key_of_box(key, pieces.boxes[i])).piece().value(), part);
      });
    });
  }

 private:
  struct Pieces {
    std::vector<schema::TensorBox> boxes;
    std::vector<std::size_t> shards;
  };

  static schema::LegacyEntry entry_in(const TableReader& shard, std::string_view key) {
    schema::LegacyEntry entry;
    if (!entry.ParseFromString(shard.at(key))) fail<DataLoss>("an entry is damaged");
    return entry;
  }

  void add_shard(const std::filesystem::path& path) {
    const TableReader& shard = shards_.emplace_back(File::open(path));
    bytes_ += shard.file().size();
    const schema::LegacyEntry first = entry_in(shard, "");
    if (!first.has_contents()) fail<DataLoss>("it has no list of contents");
    for (const auto& listed : first.contents().tensors()) {
      contents_.emplace(listed.name(), Listed{listed.dtype(), shape_in(listed.shape())});
      Pieces& pieces = pieces_[listed.name()];
      pieces.boxes.insert(pieces.boxes.end(), listed.slices().begin(), listed.slices().end());
      pieces.shards.resize(pieces.boxes.size(), shards_.size() - 1);
    }
  }

  std::vector<TableReader> shards_;
  std::map<std::string, Pieces> pieces_;
  std::uint64_t bytes_ = 0;
};

}  // namespace

std::shared_ptr<const TensorSource> open_legacy(const std::filesystem::path& path,
                                                const std::vector<std::filesystem::path>& shards) {
  return std::make_shared<LegacyCheckpoint>(path, shards);
}

}  // namespace reel::detail
