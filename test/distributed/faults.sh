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

# fails_with TEXT VARIABLE=VALUE...
fails_with() { ! env "${@:2}" "$job" unjoined >log 2>&1 && grep -q -- "$1" log; }
fails_with 'one of 4 ranks (WORLD_SIZE=4).*mpirun' RANK=0 WORLD_SIZE=4
fails_with "a rank of a job, but reel's MPI plugin" PALS_RANKID=0 REEL_MPI_PLUGIN=./none.so
fails_with 'PALS_RANKID=1), but MPI made it rank 0 of 1' PALS_RANKID=1 OMPI_MCA_ess_singleton_isolated=1 \
  OMPI_MCA_pml=ob1 OMPI_MCA_btl=self
# PMIX_RANK alone is enough to join.
[[ $("$launch" 2 env -u OMPI_COMM_WORLD_SIZE "$job" pmix) == "2 ranks from step 1:$weights" ]]
# Tasks that are apart need no MPI.
export REEL_MPI_PLUGIN=./none.so
[[ $(SLURM_STEP_NUM_TASKS=3 "$job" task 2>log) == "1 ranks from step 1:$weights" ]]
grep -q 'trains alone' log
[[ $(REEL_ALONE=1 PMIX_RANK=2 "$job" apart 2>&1) == "1 ranks from step 1:$weights" ]]
