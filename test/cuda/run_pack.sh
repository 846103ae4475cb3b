#!/usr/bin/env bash
# run [STAGE...] [-- OPTION...]: checks reel on this machine's first GPU. The stages are tests, programs, ranks,
# sanitizer, timing, batches and models. The last three give the options to compare.py, as in
# `run models -- -k bert --only reel`. One more stage, bench, gives them to reel-bench, and runs only if it is named.
# BENCH_TORCH names a Python that has PyTorch, if python3 is not one.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tar -C "$work" -xzf "$(dirname "$0")/check.tar.gz"
# Caches outlive the working folder.
for variable in TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR REEL_CACHE_DIR; do
  [[ -z ${!variable:-} ]] || export "$variable=$(realpath -m "${!variable}")"
done
cd "$work"

stages=()
while (($#)) && [[ $1 != -- ]]; do
  stages+=("$1")
  shift
done
options=("${@:2}")
((${#stages[@]})) || stages=(tests programs ranks sanitizer timing batches models)

# cuDNN and NCCL are no part of the toolkit, but come with PyTorch.
export BENCH_TORCH=${BENCH_TORCH:-python3}
wheels=$("$BENCH_TORCH" -c 'import glob, nvidia; print(*glob.glob(list(nvidia.__path__)[0] + "/*/lib"), sep=":")' 2>/dev/null || true)
libraries=$work${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}:/usr/local/cuda/lib64${wheels:+:$wheels}
export REEL_CUDA_PLUGIN=${REEL_CUDA_PLUGIN:-$work/libreel-cuda.so}
own() { LD_LIBRARY_PATH=$libraries "$@"; }

train() { own ./reel run model/model.meta --checkpoint model --feeds model/before.feeds.npz --target train --fetch loss --steps 5 --device "$1"; }

# side_by_side COMMAND FILTER...: a process for each filter, since most of the time goes to compiling kernels.
# Catch2 2 succeeds when a filter matches nothing, hence the search.
side_by_side() {
  local filter log jobs=() logs=() status=0 i
  for filter in "${@:2}"; do
    logs+=("$(mktemp -p "$work")")
    "$1" ./reel-tests "$filter" >"${logs[-1]}" 2>&1 &
    jobs+=($!)
  done
  for i in "${!jobs[@]}"; do
    log=${logs[i]}
    wait "${jobs[i]}" && grep -q 'All tests passed' "$log" || status=1
    grep -v '^=*$' "$log"
  done
  return "$status"
}

# The tests of memory have the card to themselves.
stage_tests() {
  local rest='[gpu]~[cached]~[table]~[dnn]~[solvers]~[chains]~[plans]' status=0
  side_by_side own '[gpu][table]' '[gpu][dnn]' '[gpu][solvers]~[cached]' '[gpu][chains]' '[gpu][plans]' \
    "${rest}[replays]" "$rest~[replays]" || status=1
  side_by_side own '[gpu][cached]' && return "$status"
}

stage_programs() {
  paste <(train cpu) <(train cuda:0) | tail -n 1 | awk '{ print; exit !($1 > 0 && ($2 / $1 - 1) ^ 2 < 1e-8) }'
}

# With one GPU the ranks share it and go through the host; the tests have run NCCL on it alone.
stage_ranks() {
  if [[ -e libreel-mpi.so ]] && command -v mpirun >/dev/null; then
    REEL_MPI_PLUGIN=$work/libreel-mpi.so own ./ranks.sh ./reel-tests 2 gpu
  else
    echo "left out: it needs Open MPI, both here and where reel was built"
  fi
}

memcheck() { REEL_CUDA_CACHE=0 own compute-sanitizer --tool memcheck --error-exitcode 1 "$@"; }

# Only reel's own kernels.
racecheck() {
  own compute-sanitizer --tool racecheck --error-exitcode 1 --kernel-name kns=run_body --kernel-name kns=fused_ "$@"
}

stage_sanitizer() {
  local kernels="~[cached]a GPU's*" status=0
  side_by_side memcheck "${kernels}[chains]" "${kernels}[plans]" "${kernels}[dnn]" "${kernels}[solvers]" \
    "~[chains]~[plans]~[dnn]~[solvers]$kernels" 'tiles convolve*' 'a GPU decodes*' "an LSTM's*[gpu]" || status=1
  side_by_side racecheck '*several passes' '*chains take rows*' '*product of one row*' '*small products take*' \
    "a GPU's own attention*" 'tiles convolve*' "a GPU's batch norm*" "a GPU's cross entropy*" && return "$status"
}

# PyTorch must not see the copied libraries.
compare() {
  printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$libraries" "$work/reel-bench" >bench
  chmod +x bench
  "$BENCH_TORCH" peers/compare.py --reel ./bench --gpu 0 --rounds 3 --patience 330 "$@" "${options[@]}"
}

stage_timing() { compare --seconds 0.05; }

stage_batches() { compare --seconds 0.05 --batch-scale 32; }

stage_models() { compare --seconds 0.15 --models; }

stage_bench() { own ./reel-bench --gpu 0 "${options[@]}"; }

train cuda:0 >/dev/null # with no GPU, this says why
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader || true
failed=()
for name in "${stages[@]}"; do
  echo "== $name, at $SECONDS s"
  "stage_$name" || failed+=("$name")
done
echo "failed stages: ${failed[*]:-none}, after $SECONDS s"
((${#failed[@]} == 0))
