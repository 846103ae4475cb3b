#!/usr/bin/env bash
# benchmarks.sh REEL_BENCH CHECKS: the workloads give their check numbers, and the reports are made.
set -euo pipefail
bench=$(realpath "$1")
checks=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"
trap 'echo "failed at line $LINENO" >&2' ERR

ask() { echo "$1 $2 0" | "$bench" --serve --threads 2 "${@:3}"; }
check_of() { ask "$@" | grep -oP '"check":\K[-0-9][^,]*'; }
refuses() { ! "$bench" "${@:2}" 2>errors && grep -q -- "$1" errors; }

[[ $(ask none eager) == *'"skip"'* ]]
workloads=$("$bench" --list | cut -d' ' -f1)
[[ $(wc -l <<<"$workloads") == $(grep -c group "$checks") ]]
for workload in $workloads; do
  eager=$(check_of "$workload" eager)
  replayed=$(check_of "$workload" replay)
  # A formula that is raised to a fused op may round otherwise.
  [[ $eager == "$replayed" || $("$bench" "$workload" --explain) == *'raise '* ]] ||
    { echo "$workload: $eager, but replayed $replayed" >&2 && exit 1; }
  for got in "$eager" "$replayed"; do
    grep "\"$workload\"" "$checks" | awk -F'[:,}]' -v got="$got" \
      '{ print $1, got, $5; exit (got / $5 - 1) ^ 2 > $7 ^ 2 }'
  done
done
[[ $(check_of lstm replay --batch-scale 0.25) != $(check_of lstm replay) ]]

# The real models, shrunken, against what PyTorch gave.
model_checks=$(dirname "$checks")/model_checks.json
models=$("$bench" --models --list | cut -d' ' -f1)
[[ $(wc -l <<<"$models") == $(grep -c group "$model_checks") ]]
for model in $models; do
  for mode in eager replay; do
    grep "\"$model\"" "$model_checks" | grep -oP '"shrunken": \K.*' |
      awk -F'[:,}]' -v name="$model $mode" -v got="$(check_of "$model" "$mode" --shrink)" \
        '{ print name, got, $2; exit (got / $2 - 1) ^ 2 > $4 ^ 2 }'
  done
done

# The float32 models replay as they run eagerly. To infer, their plans have no step that only
# copies, normalizes a batch, adds or activates; BERT's one chain sums its three embeddings.
for model in $("$bench" --cpu-models --list | cut -d' ' -f1); do
  awk -v name="$model" -v eager="$(check_of "$model" eager --shrink)" \
    -v replayed="$(check_of "$model" replay --shrink)" \
    'BEGIN { print name, eager, replayed; exit !(eager != 0 && (replayed / eager - 1) ^ 2 < 1e-8) }'
done
steps_of() { "$bench" "$1_cpu_infer" --shrink --explain | grep -oP '^%[^=]*= \K\w+(?=[[(])' | grep -vx ReadVariableOp; }
[[ $(steps_of resnet50 | sort -u | xargs) == 'FusedConv FusedMatMul MaxPool Mean' ]]
[[ $(steps_of mobilenet | sort -u | xargs) == 'FusedConv FusedMatMul Mean' ]]
[[ $(steps_of bert | grep -vxE 'FusedMatMul|Attention|LayerNorm|GatherV2|Less' | xargs) == Fused ]]
[[ $(steps_of llama | sort -u | xargs) == 'Attention FusedMatMul GatherV2 MatMul RmsNorm Rotary' ]]
"$bench" --lengths --shrink | grep 'a new length costs'

[[ $("$bench" resnet --list) != *resnet50* ]]
"$bench" gpt2_decode --shrink --seconds 0 | grep '^  check -1.1'
# A step that was freed starts afresh.
printf 'bert_train %s\n' 'eager 0' 'replay alone' 'eager alone' | "$bench" --serve --shrink >replies
[[ $(grep -oP '"first_call":[^,]*' replies | sort -u | wc -l) == 3 ]]

"$bench" --ops --sizes 300 --types float32,int8 --seconds 0 --json old.json >table
[[ $(grep -c 'float32 256' table) == $("$bench" --ops --list | wc -l) ]]
grep -q '^add  *int8 256 .*%$' table
"$bench" --ops products --sizes 256,4096 --threads 1,2 --seconds 0 --compare old.json >table
[[ $(wc -l <table) == 13 ]]
sed 's/"add"/"a<b"/' old.json >new.json
"$bench" --compare old.json new.json --svg chart.svg | grep '^matmul .* 1.00x$'
grep -q 'a&#60;b, float32 256' chart.svg
"$bench" add_tiny mlp_small --seconds 0.01 | grep '^mlp_small  *replay'
"$bench" --graphs --seconds 0 | grep 'a prepared run'

refuses 'nothing matches' no_such_workload
refuses 'table is not what --json writes' --compare table
refuses 'cannot write' add_tiny --seconds 0 --json no/such/folder.json
