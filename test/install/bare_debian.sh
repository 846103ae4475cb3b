#!/usr/bin/env bash
# bare_debian.sh FOLDER: as root, makes a minimal Debian 12 there, and runs the README's commands in
# it on the last commit.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
system=$1

rm -rf --one-file-system "$system"
debootstrap --variant=minbase bookworm "$system" >/dev/null
mkdir "$system/reel"
git -C "$root" -c safe.directory="$root" archive HEAD | tar -C "$system/reel" -x
awk '/^```sh$/ { inside = 1; next } inside && /^```$/ { exit } inside' "$root/README.md" >"$system/commands"
[[ $(wc -l <"$system/commands") == 2 ]]

# The mounts end with their namespace.
# shellcheck disable=SC2016  # the inner shell expands it
unshare --mount bash -ec '
  for folder in dev proc sys; do mount --rbind "/$folder" "$1/$folder"; done
  env -i HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin chroot "$1" bash -ec "cd /reel; . /commands"' _ "$system"
