#!/usr/bin/env bash
# faults.sh JOB: a job with a faulty rank ends and says why, and any number of ranks resumes it.
set -euo pipefail
launch=$(realpath "$(dirname "$0")/launch.sh")
job=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"
trap 'echo "failed at line $LINENO" >&2; cat log >&2' ERR

# 124 would be the launcher's own time limit.
ends_with() {
  local status=0
  "$launch" "$1" "$job" "$2" "$2" >log 2>&1 || status=$?
  ((status != 0 && status != 124)) && grep -q -- "$3" log
}

"$job" alone >log
weights=$(cut -d: -f2 log)
[[ $("$launch" 4 "$job" four) == "4 ranks from step 1:$weights" ]]

ends_with 2 dies 'signal 9'
[[ $("$launch" 4 "$job" dies) == "4 ranks from step 7:$weights" ]]
ends_with 4 stalls 'waited 1000 ms for the other ranks at all_reduce of float64\[3\] "gradients of w'
[[ $("$launch" 2 "$job" stalls) == "2 ranks from step 7:$weights" ]]
ends_with 2 differs 'rank 0 is at all_reduce of float64\[3\].*rank 1 is at all_reduce of float32\[7\]'
[[ $("$job" differs) == "1 ranks from step 7:$weights" ]]
ends_with 2 ends 'rank 1 is at its end'
ends_with 2 throws 'its own error'
ends_with 2 late 'for the other ranks to start'

# Ranks that cannot be joined must not each train alone.
REEL_MPI_PLUGIN=./none.so ends_with 2 unjoined "one of 2 ranks, but reel's MPI plugin"
