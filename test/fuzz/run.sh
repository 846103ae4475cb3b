#!/usr/bin/env bash
# run.sh FUZZER FOLDER [TARGET...]: fuzzes each target for FUZZ_SECONDS, one to a processor. FOLDER
# keeps the corpus of each, its log, and any input that made it fail.
set -euo pipefail
export fuzzer=$1 folder=$2 seconds=${FUZZ_SECONDS:-600}
shift 2

# A request above the cap fails as it would on a small machine, and must become an error.
export ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=512
export UBSAN_OPTIONS=print_stacktrace=1

"$fuzzer" --seeds="$folder/corpus"
(($#)) || set -- "$folder"/corpus/*

fuzz() {
  local name=${1##*/}
  if "$fuzzer" --target="$name" -max_total_time="$seconds" -rss_limit_mb=2048 -timeout=20 \
    -artifact_prefix="$folder/$name-" "$folder/corpus/$name" &>"$folder/$name.log"; then
    echo "$name: $(tail -n 1 "$folder/$name.log")"
  else
    echo "$name failed: see $folder/$name.log"
    return 1
  fi
}
export -f fuzz
# shellcheck disable=SC2016  # the inner shell expands it
printf '%s\n' "$@" | xargs -P "$(nproc)" -I {} bash -c 'fuzz "$1"' _ {}
