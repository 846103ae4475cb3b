#!/usr/bin/env bash
# footprint.sh BUILD: what reel costs a program before it does any work.
set -euo pipefail
build=$(realpath "$1")
compile=("${CXX:-c++}" -std=c++20 -O2 -I"$(realpath "$(dirname "$0")/../include")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

echo '#include <reel/reel.hpp>' >header.cpp
{ cat header.cpp && echo 'int main() { reel::print(reel::ones({2}) + reel::ones({2})); }'; } >add.cpp
"${compile[@]}" add.cpp -L"$build" -lreel -Wl,-rpath,"$build" -o add
strip -o stripped "$build/libreel.so"

# median_ms RUNS COMMAND...
median_ms() {
  hyperfine --shell none --warmup 1 --runs "$1" --export-csv times "$(printf '%q ' "${@:2}")" &>/dev/null
  awk -F , 'NR == 2 { printf "%.1f ms\n", $4 * 1000 }' times
}

echo "the stripped library: $(stat -c %s stripped) bytes"
echo "compiling reel.hpp: $(median_ms 7 "${compile[@]}" -c header.cpp)"
echo "adding two tensors: $(median_ms 100 ./add), $(/usr/bin/time -f '%M KiB' ./add 2>&1 >/dev/null) resident"
