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
  if [[ -n ${REEL_CUDA_PLUGIN:-} ]]; then
    # shellcheck disable=SC2016
    "$launch" "$2" sh -c 'REEL_SIMULATOR_CARD=$OMPI_COMM_WORLD_RANK exec "$0" "[own-card]"' "$1"
  fi
fi
"$launch" "$2" "$1" --order decl '[ranks],[several]'
