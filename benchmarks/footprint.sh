#!/usr/bin/env bash
# footprint.sh BUILD: what reel costs a program before it does any work. It needs hyperfine and GNU time.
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

# print_median RUNS COMMAND...
print_median() {
  hyperfine --shell none --style none --warmup 1 --runs "$1" --export-csv times "$(printf '%q ' "${@:2}")"
  awk -F , 'NR == 2 { printf "%.1f ms\n", $4 * 1000 }' times
}

stat -c 'the stripped library: %s bytes' stripped
printf 'compiling reel.hpp: '
print_median 7 "${compile[@]}" -c header.cpp
printf 'adding two tensors: '
print_median 100 ./add
/usr/bin/time -f 'its peak of memory: %M KiB' -o memory ./add >/dev/null
cat memory
