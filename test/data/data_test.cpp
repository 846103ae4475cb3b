#include "support/support.hpp"

namespace reel::test {

namespace {

using namespace std::string_literals;

std::string small_idx() { return "\0\0\x08\x02\0\0\0\x02\0\0\0\x03\1\2\3\4\5\xFF"s; }

}  // namespace

TEST_CASE("an IDX file reads the same gzipped or not, under either name") {
  const Folder folder;
  write_file(folder / "plain", small_idx());
  write_gzipped(folder / "zipped.gz", small_idx());
  write_gzipped(folder / "unmarked", small_idx());
  write_file(folder / "unzipped.gz", small_idx());
  for (const char* name : {"plain", "zipped", "zipped.gz", "unmarked", "unzipped"}) {
    CHECK(same(load_idx(folder / name), tensor({{1, 2, 3}, {4, 5, 255}}, uint8)));
  }
  write_file(folder / "wide", "\0\0\x0B\x01\0\0\0\x02\x01\x02\xFF\xFE"s);
  CHECK(same(load_idx(folder / "wide"), tensor({258, -2}, int16)));
}

TEST_CASE("a missing or damaged IDX file is named in the error") {
  const Folder folder;
  CHECK(refuses<NotFound>([&] { load_idx(folder / "absent"); }, "absent"));
  CHECK(refuses<FailedPrecondition>([&] { load_idx(folder.path()); }, folder.path().string()));
  write_gzipped(folder / "whole", small_idx());
  const std::string zipped = read_file(folder / "whole");
  std::vector<std::string> damaged = {small_idx() + "x", "<html>",
                                      "\0\0\x08\x03"s + std::string(12, '\xFF'), zipped};
  damaged.back()[zipped.size() - 6] ^= 1;
  for (std::size_t size = 0; size < small_idx().size(); ++size) {
    damaged.push_back(small_idx().substr(0, size));
  }
  for (std::size_t size = 0; size < zipped.size(); ++size) {
    damaged.push_back(zipped.substr(0, size));
  }
  for (const std::string& contents : damaged) {
    INFO(contents.size());
    write_file(folder / "bad", contents);
    CHECK(refuses<DataLoss>([&] { load_idx(folder / "bad"); }, "bad is not a whole IDX file"));
  }
}

TEST_CASE("a progress bar shows its count, and its label stays text") {
  ProgressBar bar("a\x1b[2Jb", 4);
  CHECK(bar.text() == "a [2Jb [                    ] 0/4");
  bar.step("loss 1");
  CHECK(bar.text().starts_with("a [2Jb [#####               ] 1/4  "));
  CHECK(bar.text().ends_with(" ms/step  loss 1"));
}

}  // namespace reel::test
