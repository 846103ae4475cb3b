#!/usr/bin/env bash
# from_source.sh archive BUILD, or from_source.sh subproject: builds the last commit outside the
# checkout, as a user would, and trains the demo with it.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# all_learn COUNT: passes the demo's last lines on, and fails unless that many show a trained model.
all_learn() { awk -v runs="$1" '{ print } /^test accuracy: / && $3 >= 0.88 { ++good } END { exit good != runs }'; }

from_archive() {
  meson dist -C "$1" --no-tests --allow-dirty --formats gztar >/dev/null
  tar -C "$work" -xf "$1"/meson-dist/reel-*.tar.gz
  meson setup "$work/build" "$work"/reel-* -Dtests=false -Dcuda=disabled >/dev/null
  for kind in shared static; do
    echo "a $kind library:"
    meson configure "$work/build" -Ddefault_library=$kind --prefix "$work/$kind" >/dev/null
    meson install -C "$work/build" --quiet >/dev/null
    "$work/$kind/bin/reel" --version
    "$here/programs.sh" "$work/$kind" fashion_mnist | all_learn 2
  done
  [[ -z $(find "$work/static" -name 'libreel.so*') ]]
}

from_subproject() {
  cd "$work"
  mkdir subprojects
  cat >subprojects/reel.wrap <<END
[wrap-git]
url = file://$root
revision = $(git -C "$root" rev-parse HEAD)

[provide]
dependency_names = reel
END
  cat >meson.build <<'END'
project('app', 'cpp', default_options: 'cpp_std=c++20')
executable('app', 'main.cpp', dependencies: dependency('reel'))
END
  cp "$root/docs/examples/fashion_mnist.cpp" main.cpp
  meson setup build --force-fallback-for reel -Dreel:cuda=disabled >/dev/null
  ninja -C build --quiet app
  build/app | tail -n 1 | all_learn 1
}

"from_$1" "${@:2}"
