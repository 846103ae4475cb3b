#!/usr/bin/env bash
# ranks.sh TESTS RANKS [gpu]: runs the tests of collectives as a job, on the host or on GPUs.
set -euo pipefail
launch=$(dirname "$0")/launch.sh
TMPDIR=$(mktemp -d)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT

if [[ ${3:-} == gpu ]]; then
  export REEL_TEST_RANKS_ON_GPUS=1
  "$launch" "$2" "$1" '[nccl]'
fi
"$launch" "$2" "$1" --order decl '[ranks],[several]'
