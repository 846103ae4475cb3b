#!/usr/bin/env bash
# check.sh BUILD COMPILER...: installs a build in a temporary folder. With each compiler it builds
# the tour against that, and each header by itself.
set -euo pipefail
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

meson install -C "$1" --destdir "$stage" --quiet
package=$(find "$stage" -name reel.pc)
prefix=$stage$(pkg-config --variable prefix "$package")
libraries=${package%/pkgconfig/*}

LD_LIBRARY_PATH=$libraries "$prefix/bin/reel" --version >/dev/null

strip -o "$stage/stripped" "$libraries/libreel.so"
bytes=$(stat -c %s "$stage/stripped")
echo "the stripped library has $bytes bytes"
((bytes < 15000000))

for compiler in "${@:2}"; do
  CXX=$compiler "$(dirname "$0")/programs.sh" "$prefix" tour
  # xtensor 0.24 needs a flag of its own under Clang.
  find "$prefix/include/reel" -name '*.hpp' ! -name xtensor.hpp -print0 |
    xargs -0 -n 1 -P "$(nproc)" "$compiler" -std=c++20 -fsyntax-only -I"$prefix/include" -x c++ /dev/null -include
done
