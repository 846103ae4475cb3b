#!/usr/bin/env bash
# check.sh BUILD COMPILER...: installs a build in a temporary folder, and builds the tour against it
# through pkg-config with each compiler, and through CMake.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
tour=$here/../../docs/examples/tour.cpp
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

meson install -C "$1" --destdir "$stage" --quiet
pc_file=$(find "$stage" -name reel.pc)
prefix=$stage$(pkg-config --variable prefix "$pc_file")
read -ra flags <<<"$(pkg-config --define-variable "prefix=$prefix" --cflags --libs "$pc_file")"

LD_LIBRARY_PATH=${pc_file%/pkgconfig/*} "$prefix/bin/reel" --version >/dev/null

for compiler in "${@:2}"; do
  "$compiler" -std=c++20 -O2 -Wall -Wextra -Werror "$tour" "${flags[@]}" -o "$stage/tour"
  "$stage/tour" >/dev/null
  for header in "$prefix"/include/reel/*.hpp; do
    [[ $header != */xtensor.hpp ]] || continue # xtensor 0.24 needs a flag of its own under Clang
    echo "#include <reel/${header##*/}>" | "$compiler" -std=c++20 -fsyntax-only -I"$prefix/include" -x c++ -
  done
done

cmake -S "$here" -B "$stage/cmake" -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build "$stage/cmake" >/dev/null
"$stage/cmake/tour" >/dev/null
