#!/usr/bin/env bash
# benchmarks.sh REEL_BENCH: each workload gives the same check number eagerly and replayed.
set -euo pipefail
bench=$1

ask() { echo "$1 $2 0" | "$bench" --serve --threads 2; }
check_of() { ask "$1" "$2" | grep -o '"check": [-0-9][^,]*'; }

[[ $(ask none eager) == *'"skip"'* ]]
tables=$("$bench" --seconds 0)
[[ $tables == *'memcpy GB/s'*avg_pool*'a prepared run'* ]]
workloads=$(awk '$3 ~ /^[num]s$/ { print $1 }' <<<"$tables")
[[ -n $workloads ]]
for workload in $workloads; do
  eager=$(check_of "$workload" eager)
  replayed=$(check_of "$workload" replay)
  [[ $eager == "$replayed" ]] || { echo "$workload: $eager, but replayed $replayed" >&2 && exit 1; }
done
