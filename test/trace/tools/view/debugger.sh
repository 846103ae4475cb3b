#!/usr/bin/env bash
# debugger.sh PROGRAM: gdb prints the tensors of debugged.cpp.
set -euo pipefail
printer=$(dirname "$0")/../../../../trace/tools/view/reel_gdb.py
shown=$(gdb -nx -batch -iex 'set debuginfod enabled off' -ex "source $printer" -ex run -ex 'frame function main' -ex 'info locals' "$1" 2>&1)
while read -r wanted; do
  [[ $shown == *"$wanted"* ]] || { echo "gdb did not print '$wanted': $shown" >&2 && exit 1; }
done <<'END'
turned = int32[3, 2] [[0, 3], [1, 4], [2, 5]]
brain = bfloat16[2] [1.5, -2]
flag = bool[] true
float32[100] [0, 1, 2, ..., 97, 98, 99]
none = Tensor(undefined)
fed = float64[?, 3] with no value yet
any = uint8[...] with no value yet
END
echo "gdb prints tensors"
