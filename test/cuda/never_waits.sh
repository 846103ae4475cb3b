#!/usr/bin/env bash
# never_waits.sh PROGRAM: one that ends before it hears of a fault says so, fails, and still closes its files.
set -euo pipefail
program=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

"$program" 3
status=0
"$program" 4 2>log || status=$?
((status == 1))
grep -q 'label 4 is not one of the 4 classes' log
[[ $(<unflushed) == whole ]]
