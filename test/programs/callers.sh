#!/usr/bin/env bash
# callers.sh LIBRARY CALLER...: caller.cpp, built in several ways, prints the same and nothing else.
set -euo pipefail
library=$1
caller=$2

expected=$("$caller" 2>&1)
[[ $expected =~ ^[0-9[:space:]]+$ ]]
for other in "${@:3}"; do diff <(echo "$expected") <("$other" 2>&1); done

unset REEL_THREADS OMP_NUM_THREADS
first_processor=$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)
[[ $(REEL_THREADS=1 "$caller" --threads) == '1 1' ]]
[[ $(REEL_THREADS=3 "$caller" --threads) == '3 3' ]]
[[ $(taskset -c "$first_processor" "$caller" --threads) == '1 1' ]]

# Nothing of protobuf's, Eigen's or TensorFlow's is exported, where it could meet another copy.
exported=$(nm --dynamic --defined-only --demangle "$library" | cut -c 20-)
[[ $exported == *reel::matmul* ]]
if grep -E 'protobuf|Eigen|tensorflow::|schema::|nlohmann' <<<"$exported"; then exit 1; fi

# Nor is any internal function, unless a public header calls it.
headers=$(dirname "$0")/../../include
grep -oP '^reel::detail::(\w+::)*\K\w+(?=[[(])' <<<"$exported" | sort -u | while read -r name; do
  grep -rqF "$name(" "$headers" || { echo "$name is exported" >&2 && exit 1; }
done

# The library never ends its caller's process.
imported=$(nm --dynamic --undefined-only "$library")
if grep -E ' (abort|exit|_exit|_Exit|quick_exit)(@|$)' <<<"$imported"; then exit 1; fi
