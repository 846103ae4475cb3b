// NumPy's archives: a zip file with a .npy member for each tensor.
#include <zip.h>

#include <cerrno>
#include <deque>
#include <mutex>

#include "base/fail.hpp"
#include "base/fork.hpp"
#include "io/file.hpp"
#include "io/npy.hpp"
#include "io/tensor_source.hpp"
#include "io/tensor_value.hpp"

namespace reel::detail {
namespace {

constexpr std::string_view member_ending = ".npy";

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

// Gives libzip a file by positions. Its own way has one offset, which a forked child would share.
class ZipSource {
 public:
  explicit ZipSource(const std::filesystem::path& path) : file_(File::open(path)) {}

  std::uint64_t size() const { return size_; }

  // The result must not outlive this.
  Archive open() {
    zip_source_t* source = zip_source_function_create(serve, this, nullptr);
    if (source == nullptr) throw std::bad_alloc();
    Archive archive(zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
    if (archive) return archive;
    zip_source_free(source);
    fail<DataLoss>("it is cut short, damaged, or not a zip archive");
  }

 private:
  static zip_int64_t serve(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& source = *static_cast<ZipSource*>(self);
    try {
      return source.answer(command, data, length);
    } catch (...) {
      zip_error_set(&source.error_, ZIP_ER_READ, errno);
      return -1;
    }
  }

  zip_int64_t answer(zip_source_cmd_t command, void* data, zip_uint64_t length) {
    switch (command) {
      case ZIP_SOURCE_READ:
        length = std::min(length, size_ - offset_);
        file_.read(offset_, data, length);
        offset_ += length;
        return static_cast<zip_int64_t>(length);
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t to =
            zip_source_seek_compute_offset(offset_, size_, data, length, &error_);
        if (to >= 0) offset_ = to;
        return std::min<zip_int64_t>(to, 0);
      }
      case ZIP_SOURCE_TELL: return static_cast<zip_int64_t>(offset_);
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = size_;
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&error_, data, length);
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      default:  // to open, close or free it
        return 0;
    }
  }

  File file_;
  std::uint64_t size_ = file_.size();
  std::uint64_t offset_ = 0;
  zip_error_t error_{};
};

// A member, read from its start. Errors name it.
class Member {
 public:
  Member(zip_t* archive, zip_uint64_t index)
      : file_(zip_fopen_index(archive, index, 0), zip_fclose) {
    if (file_) return;
    const int code = zip_error_code_zip(zip_get_error(archive));
    if (code == ZIP_ER_COMPNOTSUPP || code == ZIP_ER_ENCRNOTSUPP || code == ZIP_ER_NOPASSWD) {
      fail<Unimplemented>("it is encrypted, or compressed in a way that reel cannot expand");
    }
    fail<DataLoss>("{}", zip_strerror(archive));
  }

  void operator()(void* destination, std::size_t bytes) const {
    if (bytes != 0 && take(destination, bytes) != bytes) fail<DataLoss>("it is cut short");
  }

  // The checksum is tested at the end.
  void finish() const {
    std::array<char, 4096> rest{};
    while (take(rest.data(), rest.size()) != 0) {
    }
  }

 private:
  std::size_t take(void* destination, std::size_t bytes) const {
    const zip_int64_t count = zip_fread(file_.get(), destination, bytes);
    if (count < 0) fail<DataLoss>("{}", zip_file_strerror(file_.get()));
    return static_cast<std::size_t>(count);
  }

  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_;
};

class NpzFile final : public TensorSource {
 public:
  explicit NpzFile(const std::filesystem::path& path)
      : TensorSource(path), source_(path), archive_(nullptr, zip_discard) {
    const std::uint64_t file_bytes = source_.size();
    if (file_bytes == 0) fail<DataLoss>("it is empty");
    archive_ = source_.open();
    for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
      add_member(index, file_bytes);
    }
  }

  Tensor read(const std::string& key, const Spec& /*spec*/) const override {
    const std::lock_guard lock(mutex_);
    const zip_stat_t& listed = members_.at(key);
    const Member member(archive_.get(), listed.index);
    Tensor result = NpyHeader(member, listed.size).read_elements(member);
    member.finish();
    return result;
  }

 private:
  void add_member(zip_uint64_t index, std::uint64_t file_bytes) {
    constexpr std::uint64_t best_deflate = 1032;
    zip_stat_t listed;
    if (zip_stat_index(archive_.get(), index, ZIP_FL_ENC_RAW, &listed) != 0) {
      fail<DataLoss>("{}", zip_strerror(archive_.get()));
    }
    const std::string_view name = listed.name;
    // Archivers add folders and notes of their own.
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) return;
    if (!name.ends_with(member_ending)) {
      other_members_.emplace_back(name);
      return warn(
          fmt::format("\"{}\" in {} is not a .npy file, and is left out", name, path().string()));
    }
    const std::string key(name.substr(0, name.size() - member_ending.size()));
    try {
      if (listed.comp_size > file_bytes ||
          listed.size / (listed.comp_method == ZIP_CM_STORE ? 1 : best_deflate) >
              listed.comp_size) {
        fail<DataLoss>("it claims more bytes than the archive can hold");
      }
      const NpyHeader header(Member(archive_.get(), index), listed.size);
      contents_.insert_or_assign(key, header.listed());
    } catch (const Unimplemented& error) {
      contents_.insert_or_assign(
          key, Listed{.type_code = schema::DT_INVALID,
                      .shape = Shape::any(),
                      .is_pickle = dynamic_cast<const PickledArray*>(&error) != nullptr,
                      .obstacle = error.what()});
    } catch (Error& error) {
      error.surround(fmt::format("\"{}\": ", key));
      throw;
    }
    members_.insert_or_assign(key, listed);
  }

  ZipSource source_;
  Archive archive_;
  std::map<std::string, zip_stat_t> members_;
  mutable Mutex mutex_;
};

[[noreturn]] void fail_to_write(zip_t* archive, const std::filesystem::path& path) {
  errno = zip_error_code_system(zip_get_error(archive));
  if (errno != 0) fail_with_errno("write", path);
  fail("cannot write {}: {}", path.string(), zip_strerror(archive));
}

zip_buffer_fragment_t fragment_of(std::string_view bytes) {
  return {reinterpret_cast<zip_uint8_t*>(const_cast<char*>(bytes.data())), bytes.size()};
}

}  // namespace

void write_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  if (tensors.empty()) {
    // libzip makes no file for an empty archive, which is only its closing record.
    File file = File::create(path);
    file.append(std::string("PK\5\6").append(18, '\0'));
    return file.finish();
  }
  // The archive reads these when it is closed.
  std::deque<std::pair<std::string, Tensor>> members;
  Archive archive(zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
  if (!archive) fail_with_errno("open", path);
  for (const auto& [key, tensor] : tensors) {
    const auto& [header, dense] = members.emplace_back(npy_header_for(tensor), in_order(tensor));
    const std::array parts{fragment_of(header), fragment_of(bytes_of(dense))};
    zip_source_t* source =
        zip_source_buffer_fragment(archive.get(), parts.data(), dense.size() == 0 ? 1 : 2, 0);
    const zip_int64_t index = zip_file_add(
        archive.get(), (key + std::string(member_ending)).c_str(), source, ZIP_FL_ENC_GUESS);
    if (index < 0) zip_source_free(source);
    if (index < 0 || zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) != 0) {
      fail_to_write(archive.get(), path);
    }
  }
  if (zip_close(archive.get()) != 0) fail_to_write(archive.get(), path);
  [[maybe_unused]] const zip_t* closed = archive.release();
  File::open(path).finish();
}

std::shared_ptr<const TensorSource> open_npz(const std::filesystem::path& path) {
  return std::make_shared<NpzFile>(path);
}

}  // namespace reel::detail
