#!/usr/bin/env bash
# pack.sh BUILD FOLDER: makes a copy of the GPU check that needs only a driver, the CUDA toolkit and PyTorch.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$1
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

programs=("$build/test/reel-tests" "$build/reel-bench" "$build/reel" "$build/libreel-cuda.so")
cp "${programs[@]}" "$stage"
# The C library and NVIDIA's are the other machine's.
ldd "${programs[@]}" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|cu.*|nv.*|nccl)\.so/ { print $3 }' | sort -u |
  xargs -d '\n' cp -L -t "$stage"
[[ ! -e $build/libreel-mpi.so ]] || cp "$build/libreel-mpi.so" "$stage"
strip "$stage"/*
cp "$root"/test/distributed/{launch,ranks}.sh "$stage"
cp -r "$root/benchmarks/peers" "$stage"
cp -r "$root/test/trace/formats/tensorflow/fixtures/ref" "$stage/model"

mkdir -p "$2"
tar -C "$stage" -czf "$2/check.tar.gz" .
cp "$root/test/cuda/run_pack.sh" "$2/run"
