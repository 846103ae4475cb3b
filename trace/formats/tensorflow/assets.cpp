#include "trace/formats/tensorflow/assets.hpp"

#include <algorithm>

#include <reel/collection.hpp>
#include <reel/strings.hpp>

#include "io/file.hpp"
#include "state/names.hpp"

namespace reel::detail {
namespace {

// Older models list them in a collection.
std::vector<schema::MetaGraphDef::Asset> listed_assets(const schema::MetaGraphDef& meta) {
  std::vector listed(meta.asset_file_def().begin(), meta.asset_file_def().end());
  for (const auto& entry : meta.collection_def()) {
    if (entry.key() != assets_key || !meta.asset_file_def().empty()) continue;
    for (const auto& item : entry.value().any_list().value()) {
      if (!listed.emplace_back().ParseFromString(item.value())) {
        fail<DataLoss>("its list of assets is damaged");
      }
    }
  }
  return listed;
}

std::filesystem::path path_in(const Tensor& asset) {
  const std::vector<Tensor> inputs = Operation(asset).inputs();
  const Tensor& path = asset.has_value() || inputs.empty() ? asset : inputs[0];
  if (!path.has_value() || path.dtype() != DType::string || path.size() != 1) {
    fail("save_model: the asset \"{}\" must be a constant string, or have one as its default",
         asset.name());
  }
  return strings_of(path)[0];
}

void copy_durably(const std::filesystem::path& from, const std::filesystem::path& to) {
  namespace fs = std::filesystem;
  std::error_code error;
  make_folders(to.parent_path());
  fs::copy(from, to, fs::copy_options::recursive, error);
  if (error) {
    errno = error.value();
    fail_with_errno("copy the model's asset", from);
  }
  for (const auto& inside : fs::recursive_directory_iterator(to, error)) {
    File::open(inside.path()).finish();
  }
  File::open(to).finish();
  sync_folder_of(to);
}

}  // namespace

std::map<std::string, std::string> assets_of(const StoredGraph& file) {
  std::map<std::string, std::string> paths;
  if (file.saved_model.empty()) return paths;
  for (const auto& asset : listed_assets(file.meta)) {
    const std::filesystem::path name = std::filesystem::path(asset.filename()).lexically_normal();
    if (name.empty() || name.is_absolute() || *name.begin() == "..") {
      fail<DataLoss>("its asset \"{}\" lies outside its folder", asset.filename());
    }
    paths.emplace(node_in(asset.tensor_info().name()), file.saved_model / "assets" / name);
  }
  return paths;
}

void save_assets(const std::filesystem::path& folder, schema::MetaGraphDef& exported) {
  NameTable names;
  std::map<std::filesystem::path, std::string> copied;
  for (const Tensor& asset : get_collection<Tensor>(assets_key)) {
    const std::filesystem::path path = path_in(asset);
    std::string& name = copied[path];
    if (name.empty()) {
      name = names.reserve(path.filename().string());
      copy_durably(path, folder / "assets" / name);
    }
    schema::MetaGraphDef::Asset& listed = *exported.add_asset_file_def();
    listed.mutable_tensor_info()->set_name(asset.name());
    listed.set_filename(name);
  }
}

}  // namespace reel::detail
