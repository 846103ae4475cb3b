#include "trace/formats/onnx/data_file.hpp"

#include <algorithm>

#include "io/spilling.hpp"
#include "io/tensor_value.hpp"

namespace reel::detail::onnx {
namespace {

namespace fs = std::filesystem;

// Less is read as fast as its pages would be mapped.
constexpr std::uint64_t least_mapped_tensor = 1 << 16;
// A smaller file is not worth the thread that watches leases.
constexpr std::uint64_t least_mapped_file = 1 << 22;
// Less is not worth a file of its own, of which a process can map only some 65,000.
constexpr std::uint64_t least_spilled_tensor = 1 << 18;

bool lies_in(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

DataFile::DataFile(File file, Handle handle)
    : path_(fs::absolute(file.path())), size_(file.size()), written_(file.last_written()) {
  if (handle == Handle::closed) return;
  file_ = std::make_shared<File>(std::move(file));
  if (size_ >= least_mapped_file) mapping_ = Mapping::of(file_);
  if (mapping_) file_->require_unwritten_since(written_);
}

Tensor DataFile::tensor(std::uint64_t offset, const Spec& spec) const {
  const std::uint64_t bytes = stored_bytes(spec);
  if (mapping_ && bytes >= least_mapped_tensor && spec.dtype != boolean &&
      offset % item_size(spec.dtype) == 0) {
    return mapping_->tensor(offset, spec);
  }
  const auto read = [&](void* destination) {
    if (mapping_) return mapping_->read(offset, destination, bytes);
    const auto file = file_ ? file_ : std::make_shared<File>(File::open(path_));
    file->require_unwritten_since(written_);
    file->read(offset, destination, bytes);
    file->require_unwritten_since(written_);
  };
  if (bytes >= least_spilled_tensor && spec.dtype != boolean) return spillable_tensor(spec, read);
  Tensor result = allocate(spec);
  read(body(result).data);
  settle_bools(body(result));
  return result;
}

fs::path external_file(const fs::path& model, std::string_view location) {
  std::string spelled(location);
  std::ranges::replace(spelled, '\\', '/');  // as written on Windows
  const fs::path relative = fs::path(spelled).lexically_normal();
  if (spelled.empty() || spelled.find('\0') != std::string::npos || relative.is_absolute() ||
      *relative.begin() == "..") {
    fail<DataLoss>("its data is said to be at {:?}, outside the model's folder", location);
  }
  std::error_code error;
  const fs::path folders[] = {fs::canonical(folder_of(model), error),
                              fs::canonical(model, error).parent_path()};
  for (const fs::path& folder : folders) {
    fs::path real = fs::canonical(folder / relative, error);
    if (error) continue;
    if (!lies_in(real, folders[0]) && !lies_in(real, folders[1])) {
      fail<DataLoss>("its data, {:?}, is a link to a file outside the model's folder", location);
    }
    if (!is_file(real)) fail<DataLoss>("its data, {:?}, is not a file", location);
    return real;
  }
  fail<NotFound>("its data, {:?}, is not beside the model; copy or download that file too",
                 location);
}

}  // namespace reel::detail::onnx
