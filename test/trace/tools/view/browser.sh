#!/usr/bin/env bash
# browser.sh REEL: uses the page of a graph in headless Chromium.
set -euo pipefail
reel=$(realpath "$1")
here=$(realpath "$(dirname "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

float='attr { key: "T" value { type: DT_FLOAT } }'
cat >graph.pbtxt <<END
node { name: "x" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape { dim { size: 3 } dim { size: 2 } } float_val: 1 } } } }
node { name: "net/product" op: "MatMul" input: ["x", "x"] $float attr { key: "transpose_a" value { b: true } } }
node { name: "net/left/one" op: "Relu" input: "net/product" $float }
node { name: "net/left/two" op: "Tanh" input: "net/left/one" $float }
node { name: "net/right/one" op: "Exp" input: "net/product" $float }
node { name: "y" op: "Add" input: ["net/left/two", "net/right/one"] $float }
node { name: '</script><b>"x"' op: "Neg" input: "y" $float }
END
"$reel" run graph.pbtxt --fetch y --no-optimize --profile --picture page.html >/dev/null
{ cat page.html && echo '<script>' && cat "$here/clicks.js" && echo '</script>'; } >used.html

# It may reach no host.
chromium --headless --no-sandbox --disable-gpu --disable-background-networking --user-data-dir="$work/profile" \
  --host-resolver-rules='MAP * ~NOTFOUND' --dump-dom "file://$work/used.html" >dom 2>log || { cat log >&2 && exit 1; }
verdict=$(grep -oP '<title>\K[^<]*' dom)
echo "the page: $verdict"
[[ $verdict == passed ]]
