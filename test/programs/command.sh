#!/usr/bin/env bash
# command.sh REEL FIXTURES: the `reel` command, as it is typed.
set -euo pipefail
reel=$(realpath "$1")
fixtures=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# expect STATUS TEXT ARGUMENT...
expect() {
  local output status=0
  output=$("$reel" "${@:3}" 2>&1) || status=$?
  if [[ $status != "$1" || $output != *"$2"* ]]; then
    echo "reel ${*:3}: expected status $1 and '$2', got $status: $output" >&2
    exit 1
  fi
}

model=("$fixtures/ref/model.meta" --checkpoint "$fixtures/ref")
feeds=(--feeds "$fixtures/ref/before.feeds.npz")
loss=$("$reel" run "${model[@]}" "${feeds[@]}" --fetch loss)

expect 0 freeze --help
expect 1 "there is no device cuda:99" run "${model[@]}" --fetch loss --device cuda:99
expect 2 "cpu or cuda:N" run "${model[@]}" --fetch loss --device tpu
expect 2 MODEL run
expect 2 --wrt run "${model[@]}" --grad loss
expect 0 "$loss" run "${model[@]}" "${feeds[@]}" --fetch loss --no-optimize --threads 1
expect 0 grad:net/w run "${model[@]}" "${feeds[@]}" --grad loss --wrt net/w
expect 0 "no gradient flows" run "${model[@]}" --grad beta1_power/read --wrt net/w
expect 0 seconds_per_step run "${model[@]}" "${feeds[@]}" --target train --steps 3 --time --save out/m --export out/m.meta
expect 0 $'\n3' run out/m.meta --checkpoint out --fetch global_step
expect 0 $'\n0' run out/m.meta --setup init --fetch global_step

expect 0 Gflop/s run "${model[@]}" "${feeds[@]}" --target train --steps 3 --profile --trace trace.json --picture timed.dot
grep -q '"ph": "X"' trace.json
grep -q ' [um]s"' timed.dot
expect 2 --profile run "${model[@]}" --fetch loss --trace trace.json
expect 0 "" view "$fixtures/saved_model" --out saved.svg
grep -q '<svg' saved.svg
expect 1 ".svg, .html or .dot" view "${model[0]}" --out refused.png
PATH=$work expect 1 "install graphviz" view "${model[0]}" --out refused.html

expect 0 "" freeze "${model[@]}" --outputs loss --fix training=false --out frozen.pb
expect 0 "" convert frozen.pb frozen.pbtxt
expect 0 "$loss" run frozen.pbtxt "${feeds[@]}" --fetch loss
for no in False FALSE 0; do
  expect 0 "" freeze "${model[@]}" --outputs loss --fix "training=$no" --out same.pb
  cmp frozen.pb same.pb
done
expect 1 "true, false, a number" freeze "${model[@]}" --outputs loss --fix training=off --out refused.pb
expect 0 "$loss" run "${model[@]}" "${feeds[@]}" --fetch loss --feed beta1_power/read=+.5
expect 1 "float64[2, 1]" run "${model[@]}" --fetch loss --feed "training=[[1], [2.5]]"
expect 1 "the model itself" convert frozen.pb ./frozen.pb
expect 1 "the model itself" freeze out/m.meta --checkpoint out --outputs loss --out out/m.meta
expect 0 "only the nodes" convert out/m.meta nodes.pb
expect 0 serving_default inspect "$fixtures/saved_model"

expect 0 words convert "$fixtures/v1" all.safetensors
expect 0 "" convert all.safetensors all.npz
expect 0 "" convert all.npz again
expect 0 '"float16"' inspect again.index --json

# No output is written over an input, but --save may go on with its checkpoint.
expect 0 "" convert out w.npz
cp "${feeds[1]}" fed.npz
cp -r "$fixtures/saved_model" served
inputs=$(cat w.npz fed.npz out/* served/variables/* | cksum)
expect 1 "the checkpoint" freeze out/m.meta --checkpoint w.npz --outputs loss --out ./w.npz
expect 1 "the checkpoint" run out/m.meta --checkpoint w.npz --fetch global_step --out w.npz
expect 1 "the checkpoint" run out/m.meta --checkpoint out --fetch global_step --out out/m
expect 1 "the checkpoint" run out/m.meta --checkpoint out --export out/m.data-00000-of-00001
expect 1 "the model itself" run out/m.meta --setup init --profile --trace out/m.meta
expect 1 "own variables" run served --signature serving_default --out served/variables/variables
expect 1 "file of values" run "${model[@]}" --feeds fed.npz --fetch loss --out fed.npz
expect 1 "file of values" run "${model[@]}" --feeds fed.npz --save fed.npz
[[ $(cat w.npz fed.npz out/* served/variables/* | cksum) == "$inputs" ]]
expect 0 "" run out/m.meta --checkpoint w.npz --feeds fed.npz --target train --save w.npz

# ONNX, there and back.
expect 1 "reel freeze" convert "$fixtures/ref/model.meta" refused.onnx
expect 2 --fetch run "${model[@]}" --export refused.onnx
expect 0 "" run "${model[@]}" "${feeds[@]}" --fetch loss --export loss.onnx
expect 0 "" freeze "${model[@]}" --outputs loss --out frozen.onnx
expect 0 "" convert loss.onnx again.onnx
for file in loss.onnx frozen.onnx again.onnx; do
  [[ $("$reel" run "$file" "${feeds[@]}") == "$loss" ]]
done
expect 1 AssignAddVariableOp convert served refused.onnx
expect 0 "" convert "$fixtures/rules" served.onnx
expect 0 words inspect served.onnx
expect 0 "" convert served.onnx from_onnx.pb
expect 0 "" convert from_onnx.pb from_pb.onnx
expect 0 "reel can run every op" inspect from_pb.onnx
expect 0 net/w inspect loss.onnx
expect 0 "" convert loss.onnx onnx_weights.npz
expect 0 net/w inspect onnx_weights.npz
expect 0 "" view loss.onnx --out onnx.dot
expect 1 "the model itself" run loss.onnx "${feeds[@]}" --export loss.onnx
expect 2 --learning-rate run loss.onnx --minimize loss
training=(run loss.onnx "${feeds[@]}" --minimize loss --learning-rate 0.01)
[[ $("$reel" "${training[@]}" --export tuned.onnx --save tuned) == "$loss" ]]
expect 1 '"absent/"' "${training[@]}" --train absent/
expect 0 "" "${training[@]}" --train net/w --save partly.npz
for name in $("$reel" inspect partly.npz | cut -d ' ' -f 1); do
  before=$("$reel" run loss.onnx --fetch "$name")
  [[ $("$reel" run loss.onnx --checkpoint partly.npz --fetch "$name") == "$before" ]] || echo "$name"
done | cmp - <(echo net/w)
expect 0 "" convert served.onnx from_onnx.meta
expect 0 "" run from_onnx.meta --setup init
cat >pool.pbtxt <<'END'
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: 1 } dim { size: 2 } dim { size: 2 } dim { size: 1 } } } } }
node { name: "y" op: "MaxPool" input: "x" attr { key: "padding" value { s: "VALID" } }
  attr { key: "ksize" value { list { i: [1, 2, 2, 1] } } } attr { key: "strides" value { list { i: [1, 2, 2, 1] } } } }
END
for words in "convert pool.pbtxt" "freeze pool.pbtxt --outputs y --out" \
  "run pool.pbtxt --feed x=[[[[1],[2]],[[3],[4]]]] --fetch y --export"; do
  read -ra writes <<<"$words"
  expect 0 "" "${writes[@]}" pool.onnx
  [[ $(grep -ac then_branch pool.onnx) == 1 ]]
  expect 0 "" "${writes[@]}" pool.onnx --assume-finite
  [[ $(grep -ac then_branch pool.onnx) == 0 ]]
done
second=$("$reel" "${training[@]}" --steps 2)
[[ $second != "$loss" && $("$reel" run tuned.onnx "${feeds[@]}") == "$second" ]]
[[ $("$reel" run loss.onnx "${feeds[@]}" --checkpoint tuned) == "$second" ]]

# A refusal names its cause, and leaves no file.
expect 1 "error: " run "${model[@]}" --fetch loss --out refused.npz
expect 1 absent run "${model[@]}" "${feeds[@]}" --fetch absent --out refused.npz
expect 1 net/w run "$fixtures/ref/model.meta" --checkpoint again --fetch net/w --save refused
expect 1 .pt run "${model[@]}" --save refused.pt
expect 1 .npz convert all.npz refused.onnx
expect 1 .h5 convert all.npz refused.h5
expect 1 "TensorFlow graph" convert frozen.pb refused.npz
expect 1 "one tensor" convert all.npz refused.npy
(ulimit -f 1 && expect 1 "cannot write" convert all.npz refused.safetensors)
[[ $(find . -name '*refused*') == "" ]]
