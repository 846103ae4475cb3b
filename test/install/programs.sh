#!/usr/bin/env bash
# programs.sh PREFIX EXAMPLE [ARGUMENT...]: builds an example against the reel installed under PREFIX,
# through pkg-config and through CMake, and runs both programs. It prints the last line of each.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
prefix=$1
source=$here/../../docs/examples/$2.cpp
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

package=$(find "$prefix" -name reel.pc)
# shellcheck disable=SC2046  # as the manual writes it
"${CXX:-c++}" -std=c++20 -O2 -Wall -Wextra -Werror "$source" -o by-pkg-config \
  $(pkg-config --define-variable "prefix=$prefix" --cflags --libs "$package")
./by-pkg-config "${@:3}" | tail -n 1

cmake -S "$here" -B cmake -DCMAKE_PREFIX_PATH="$prefix" -DSOURCE="$source" >/dev/null
cmake --build cmake >/dev/null
cmake/app "${@:3}" | tail -n 1
