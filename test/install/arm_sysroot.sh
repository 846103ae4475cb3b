#!/usr/bin/env bash
# arm_sysroot.sh FOLDER PACKAGE...: unpacks Debian 12's packages for 64-bit Arm there, and writes
# FOLDER/cross.ini, with which Meson builds against them and runs tests under qemu.
set -euo pipefail
sysroot=$(realpath -m "$1")

rm -rf "$sysroot"
mmdebstrap --quiet --mode=chrootless --variant=extract --architectures=arm64 --include="${*:2}" bookworm "$sysroot"
# An absolute link would lead out of the folder.
find "$sysroot/usr/lib" "$sysroot/lib" -type l -lname '/*' | while read -r link; do
  ln -sfnr "$sysroot$(readlink "$link")" "$link"
done

cat >"$sysroot/cross.ini" <<END
[binaries]
cpp = ['ccache', 'aarch64-linux-gnu-g++', '--sysroot=$sysroot']
ar = 'aarch64-linux-gnu-ar'
ld = 'aarch64-linux-gnu-ld'
objcopy = 'aarch64-linux-gnu-objcopy'
strip = 'aarch64-linux-gnu-strip'
pkgconfig = 'pkg-config'
exe_wrapper = ['qemu-aarch64', '-L', '$sysroot']

[properties]
sys_root = '$sysroot'
pkg_config_libdir = ['$sysroot/usr/lib/aarch64-linux-gnu/pkgconfig', '$sysroot/usr/share/pkgconfig']

[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
END
