#include "io/file_kind.hpp"

#include <zip.h>

#include <algorithm>
#include <memory>

#include "base/ascii.hpp"
#include "io/encoding.hpp"
#include "io/file.hpp"
#include "io/record_frame.hpp"
#include "io/table.hpp"

namespace reel::detail {
namespace {

namespace fs = std::filesystem;
using std::string_view_literals::operator""sv;

struct FileKind {
  std::string_view name;
  std::string_view advice{};
  std::optional<Reads> reader{};
};

constexpr std::string_view export_advice =
    "save its weights as .safetensors or .npz from the program that made it";
constexpr std::string_view table_advice = "save its columns as .npz";
constexpr std::string_view media_advice = "decode it, and save the values as .npy";
constexpr std::string_view unpack_advice = "unpack it first";
constexpr std::string_view tensors_advice = "load_tensors reads it";

constexpr FileKind hdf5_kind{"an HDF5 file, as Keras and h5py write", export_advice};
constexpr FileKind pytorch_kind{"a PyTorch file", export_advice};
constexpr FileKind gzip_kind{"a gzip-compressed file", unpack_advice};

struct Magic {
  std::size_t offset;
  std::string_view bytes;
  FileKind kind;
};

constexpr Magic magics[] = {
    {0, "\x93NUMPY", {"a NumPy .npy file", tensors_advice, Reads::tensors}},
    {0, "\x89HDF\r\n\x1A\n", hdf5_kind},
    {0, "MATLAB ", {"a MATLAB file", export_advice}},
    {512, "\x89HDF\r\n\x1A\n", hdf5_kind},
    {0, "\x80\x02\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19", pytorch_kind},
    {0, "GGUF", {"a GGUF file", export_advice}},
    {0, "lmgg", {"a GGML file", export_advice}},
    {0, "tjgg", {"a GGML file", export_advice}},
    {4, "TFL3", {"a TensorFlow Lite (TFLite) model", "use the SavedModel that it was made from"}},
    {4, "ORTM", {"an ONNX Runtime model", export_advice}},
    {0, "PAR1", {"a Parquet file", table_advice}},
    {0, "ARROW1", {"an Arrow (Feather) file", table_advice}},
    {0, "Obj\x01", {"an Avro file", table_advice}},
    {0, "CDF\x01", {"a NetCDF file", table_advice}},
    {0, "CDF\x02", {"a NetCDF file", table_advice}},
    {0, "SQLite format 3", {"an SQLite database", table_advice}},
    {0, "\x1F\x8B\x08", gzip_kind},
    {0, "\3757zXZ\0"sv, {"an xz-compressed file", unpack_advice}},
    {0, "\x28\xB5\x2F\xFD", {"a Zstandard (zstd) file", unpack_advice}},
    {0, "\x04\x22\x4D\x18", {"an LZ4-compressed file", unpack_advice}},
    {0, "BZh", {"a bzip2-compressed file", unpack_advice}},
    {0, "7z\xBC\xAF\x27\x1C", {"a 7-Zip archive", unpack_advice}},
    {0, "Rar!\x1A\x07", {"a RAR archive", unpack_advice}},
    {257, "ustar\0"sv, {"a tar archive", unpack_advice}},
    {257, "ustar  \0"sv, {"a tar archive", unpack_advice}},
    {0, "\x89PNG\r\n\x1A\n", {"a PNG image", media_advice}},
    {0, "\xFF\xD8\xFF", {"a JPEG image", media_advice}},
    {0, "GIF8", {"a GIF image", media_advice}},
    {8, "WAVEfmt ", {"a WAV sound", media_advice}},
    {0, "fLaC", {"a FLAC sound", media_advice}},
};

// Formats that have no mark of their own.
constexpr std::pair<std::string_view, FileKind> kinds_by_ending[] = {
    {".csv", {"a CSV file", table_advice}},
    {".tsv", {"a TSV file", table_advice}},
    {".json", {"a JSON file", "give the file of weights that goes with it"}},
    {".msgpack", {"a MessagePack file, as Flax writes", export_advice}},
    {".caffemodel", {"a Caffe model", export_advice}},
    {".mlmodel", {"a Core ML model", export_advice}},
    {".pb", {"a TensorFlow graph", "load_model reads it", Reads::graphs}},
    {".pbtxt", {"a TensorFlow graph", "load_model reads it", Reads::graphs}},
};

constexpr std::string_view unwritten_endings[] = {
    ".h5",   ".hdf5", ".keras",  ".pt",      ".pth",     ".pkl",     ".pickle", ".onnx",
    ".gguf", ".mat",  ".tflite", ".msgpack", ".mlmodel", ".parquet", ".arrow",  ".csv",
    ".tsv",  ".json", ".png",    ".jpg",     ".jpeg",    ".wav",     ".flac",   ".zip",
    ".tar",  ".gz",   ".xz",     ".zst",     ".bz2",     ".tfrecord"};

// A zip archive is known by its members.
FileKind kind_of_zip(const fs::path& path) {
  const std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  const zip_int64_t count = archive ? zip_get_num_entries(archive.get(), 0) : 0;
  const auto has = [&](std::string_view ending) {
    for (zip_int64_t index = 0; index < count; ++index) {
      const char* name = zip_get_name(archive.get(), index, ZIP_FL_ENC_RAW);
      if (name != nullptr && std::string_view(name).ends_with(ending)) return true;
    }
    return false;
  };
  if (has("/data.pkl")) return pytorch_kind;
  if (has("model.weights.h5") || has("model.weights.npz")) return {"a Keras model", export_advice};
  if (count == 0 || has(".npy")) return {"a NumPy .npz file", tensors_advice, Reads::tensors};
  return {"a zip archive", unpack_advice};
}

// A ModelProto opens with the version of its format, where a SavedModel has 1, and goes on with its
// producer, its graph or its operator sets. With the usual ending, any of those may come first.
bool starts_as_onnx(const fs::path& path, std::string_view start) {
  const auto is_next_field = [](char tag) {
    return "\x12\x1A\x22\x28\x32\x3A\x42"sv.find(tag) != std::string_view::npos;
  };
  if (start.size() <= 2) return false;
  if (lower_case(path.extension().string()) == ".onnx")
    return start[0] == 8 || is_next_field(start[0]);
  return start[0] == 8 && start[1] > 1 && start[1] < 32 && is_next_field(start[2]);
}

bool is_pickle(const File& file, std::string_view start) {
  return start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 &&
         file.read(file.size() - 1, 1) == ".";
}

std::optional<FileKind> kind_of_file(const File& file, std::string_view start) {
  // These three can start with any bytes, so they come before the marks.
  if (starts_as_record(start)) {
    return FileKind{"a record file (TFRecord)", "RecordReader reads it", Reads::records};
  }
  if (start.size() > 10 && start.substr(4, 6) == "\0\0\0\0{\""sv) {
    return FileKind{"a safetensors file", tensors_advice, Reads::tensors};
  }
  if (is_table(file)) return FileKind{"a checkpoint's file", tensors_advice, Reads::tensors};
  if (start.starts_with("PK\3\4")) return kind_of_zip(file.path());
  for (const auto& [offset, bytes, kind] : magics) {
    if (offset < start.size() && start.substr(offset).starts_with(bytes)) return kind;
  }
  if (is_pickle(file, start)) return FileKind{"a Python pickle", export_advice};
  if (starts_as_onnx(file.path(), start))
    return FileKind{"an ONNX model", "load_model reads it", Reads::graphs};
  return std::nullopt;
}

// Empty unless the file is one of the things that a download leaves in place of the real one.
std::string_view failed_download(const std::string& start) {
  std::string text = lower_case(as_utf8(start));
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  if (text.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`";
  }
  if (text.starts_with("<!doctype html") || text.starts_with("<html")) {
    return "it is an HTML page, not the file itself; download the raw file";
  }
  return start.empty() ? "it is empty" : "";
}

}  // namespace

bool is_onnx(std::string_view contents) { return starts_as_onnx({}, contents); }

bool is_onnx(const File& file) {
  return starts_as_onnx(file.path(), file.read(0, std::min<std::uint64_t>(file.size(), 3)));
}

void refuse_other_kinds(const fs::path& path, Reads reader) {
  constexpr std::uint64_t enough = 1024;
  if (!is_file(path)) return;
  const File file = File::open(path);
  const std::string start = file.read(0, std::min(file.size(), enough));
  if (const std::string_view cause = failed_download(start); !cause.empty()) {
    fail<DataLoss>("cannot read {}: {}", path.string(), cause);
  }
  const std::string ending = lower_case(path.extension().string());
  if (ending.starts_with(".data-")) return;  // a checkpoint's elements can look like anything

  std::optional<FileKind> kind = kind_of_file(file, start);
  // A graph can have any name, so an ending counts only for the other readers.
  if (!kind && reader != Reads::anything && reader != Reads::graphs) {
    for (const auto& [known, its_kind] : kinds_by_ending) {
      if (ending == known) kind = its_kind;
    }
  }
  if (!kind || kind->reader == reader) return;
  if (kind->name == gzip_kind.name && reader != Reads::tensors && reader != Reads::graphs) return;
  if (!kind->reader) {
    fail<Unimplemented>("{} is {}, which reel does not read; {}", path.string(), kind->name,
                        kind->advice);
  }
  if (reader != Reads::anything) {
    fail("cannot read {} in this way: it is {}; {}", path.string(), kind->name, kind->advice);
  }
}

void refuse_other_endings(const fs::path& path) {
  const std::string ending = lower_case(path.extension().string());
  if (std::ranges::count(unwritten_endings, ending) != 0) {
    fail(
        "cannot write {}: reel does not write this as a {} file; tensors go in .safetensors, .npz "
        "or .npy, and graphs in .pb, .pbtxt or .meta, or by save_onnx in .onnx",
        path.string(), ending);
  }
}

}  // namespace reel::detail
