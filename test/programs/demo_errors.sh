#!/usr/bin/env bash
# demo_errors.sh DEMO: the demo runs on a few made-up images, and names each bad data file.
set -euo pipefail
demo=$1
data=$(mktemp -d)
trap 'rm -rf "$data"' EXIT

run() { "$demo" --data "$data" --checkpoints "$data/out"; }

refuses() {
  local output
  if output=$(run 2>&1) || [[ $output != *"$1"* ]]; then
    echo "expected a failure that names $1, got: $output" >&2
    exit 1
  fi
}

refuses train-images-idx3-ubyte
for part in train t10k; do
  { printf '\0\0\10\3\0\0\0\2\0\0\0\34\0\0\0\34' && head -c 1568 /dev/zero; } >"$data/$part-images-idx3-ubyte"
  printf '\0\0\10\1\0\0\0\2\3\3' | gzip >"$data/$part-labels-idx1-ubyte.gz"
done
[[ $(run | tail -n 1) == "test accuracy: 1.0000" ]]

printf '\0\0\10\1\0\0\0\2\3\12' >"$data/t10k-labels-idx1-ubyte"
refuses t10k-labels-idx1-ubyte
truncate -s 100 "$data/train-images-idx3-ubyte"
refuses train-images-idx3-ubyte
