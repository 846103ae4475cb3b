#include "io/gzip.hpp"

#include <sys/stat.h>

#include <random>
#include <thread>

#include "support/support.hpp"

namespace reel::test {
namespace {

std::string random_letters(std::size_t count, std::mt19937& random) {
  std::string letters(count, ' ');
  for (char& letter : letters) letter = static_cast<char>('a' + random() % 26);
  return letters;
}

std::string gzipped(std::string_view contents) {
  const Folder folder;
  write_gzipped(folder / "x", contents);
  return read_file(folder / "x");
}

std::string read_in_pieces(const std::filesystem::path& path, std::size_t piece_size) {
  detail::GzipReader reader(path);
  std::string whole;
  std::string piece(piece_size, ' ');
  while (const std::size_t count = reader.read(piece.data(), piece_size)) {
    whole.append(piece, 0, count);
  }
  return whole;
}

}  // namespace

TEST_CASE("a file reads the same plain, gzipped, gzipped in parts, or padded") {
  const Folder folder;
  std::mt19937 random(1);
  for (const std::size_t size : {0, 1, 1000, 65'535, 65'536, 65'537, 300'000}) {
    const std::string text = random_letters(size, random);
    const std::size_t split = random() % (size + 1);
    for (const std::string& saved :
         {text, gzipped(text), gzipped(text) + std::string(100'000, '\0'),
          gzipped(text.substr(0, split)) + gzipped("") + gzipped(text.substr(split))}) {
      write_file(folder / "x", saved);
      for (const std::size_t piece : {7, 65'536, 1'000'000}) {
        CAPTURE(size, saved.size(), piece);
        CHECK((read_in_pieces(folder / "x", piece) == text));
      }
    }
  }
}

TEST_CASE("a gzipped file that lacks its end is refused, whatever the size of the reads") {
  const Folder folder;
  std::mt19937 random(2);
  for (const std::size_t size : {20, 65'536, 100'000}) {
    const std::string whole = gzipped(random_letters(size, random));
    for (std::size_t lost = 1; lost <= 16; ++lost) {
      const std::string cut = whole.substr(0, whole.size() - lost);
      for (const std::string& saved : {cut, whole + whole.substr(0, lost)}) {
        write_file(folder / "x", saved);
        for (const std::size_t piece : {std::size_t{7}, size, 2 * size}) {
          CAPTURE(size, lost, piece);
          CHECK(refuses<DataLoss>([&] { read_in_pieces(folder / "x", piece); }, "cut short"));
        }
      }
    }
  }
}

TEST_CASE("what lies before the damage in a gzipped file can be read") {
  const Folder folder;
  std::string saved = gzipped("before");
  saved[saved.size() - 6] ^= 1;  // in the checksum
  write_file(folder / "x", saved);
  detail::GzipReader reader(folder / "x");
  std::string text(6, ' ');
  CHECK(reader.read(text.data(), 6) == 6);
  CHECK(text == "before");
  CHECK(refuses<DataLoss>([&] { reader.read(text.data(), 1); }, "damaged"));
}

TEST_CASE("gzipped data can come through a pipe") {
  const Folder folder;
  std::mt19937 random(3);
  const std::string text = random_letters(300'000, random);
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  const std::jthread writer([&, saved = gzipped(text)] { write_file(folder / "pipe", saved); });
  CHECK((read_in_pieces(folder / "pipe", 1000) == text));
}

}  // namespace reel::test
