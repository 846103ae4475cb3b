# shellcheck shell=bash disable=SC2154  # dev sets the variables
# The checks of `./dev check-all`, which reads this file.

all_checks=(install prompt views reference sanitizers threads clang coverage old-cpu arm conda
  tensorflow onnx pytorch network archive subproject debian fuzz)

check_install() {
  need "${clang_packages[@]}"
  compile
  test/install/check.sh "$build" g++ clang++-19
}

check_sanitizers() {
  configure build-sanitizers -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 \
    -Dcpp_args=-fno-sanitize-recover=undefined
  ASAN_OPTIONS=detect_stack_use_after_return=1 run_tests build-sanitizers --suite unit
}

check_threads() {
  configure build-threads -Db_sanitize=thread -Db_lundef=false -Doptimization=1
  ninja -C build-threads test/reel-tests
  # ThreadSanitizer cannot place its shadow memory under the widest address randomization.
  # Nor can it follow the threads of a forked child.
  TSAN_OPTIONS=suppressions=$root/test/thread-sanitizer.supp setarch -R build-threads/test/reel-tests '[threads]~[forks]'
}

check_clang() {
  need "${clang_packages[@]}"
  CXX="ccache clang++-19" configure build-clang -Dwerror=true
  run_tests build-clang
}

check_old_cpu() {
  [[ $(uname -m) == x86_64 ]] || return 0
  need qemu-user
  compile test/reel-tests docs/examples/tour
  qemu-x86_64 -cpu Nehalem "$build/docs/examples/tour"
  qemu-x86_64 -cpu Nehalem "$build/test/reel-tests" '~[gpu]*derivatives*,~[gpu]*train*'
}

check_conda() {
  command -v micromamba >/dev/null || die "this check needs micromamba"
  local environment=$root/build-conda-environment
  [[ -d $environment ]] || micromamba create -y -q -p "$environment" -f environment.yml
  micromamba run -p "$environment" ./dev test
}

# TENSORFLOW_PYTHON names an interpreter that has TensorFlow already.
check_tensorflow() {
  [[ -n ${TENSORFLOW_PYTHON:-} ]] || python_tool build-tensorflow tensorflow-cpu==2.19.1
  compile test/reel-tests
  rm -rf "$build/exports"
  REEL_EXPORTS=$build/exports "$build/test/reel-tests" '[export]'
  TF_CPP_MIN_LOG_LEVEL=3 TF_ENABLE_ONEDNN_OPTS=0 \
    "${TENSORFLOW_PYTHON:-build-tensorflow/bin/python}" test/trace/formats/tensorflow/run_exports.py "$build/exports"
}

# ONNX_PYTHON names an interpreter that has onnx and onnxruntime already.
check_onnx() {
  [[ -n ${ONNX_PYTHON:-} ]] || python_tool build-onnx onnx==1.24.0 onnxruntime==1.32.0
  compile test/reel-tests
  rm -rf "$build/onnx-exports"
  mkdir "$build/onnx-exports"
  REEL_ONNX_EXPORTS=$build/onnx-exports "$build/test/reel-tests" '[onnx-runtime]'
  "${ONNX_PYTHON:-build-onnx/bin/python}" test/trace/formats/onnx/run_exports.py "$build/onnx-exports"
}

# PYTORCH_PYTHON names an interpreter that has PyTorch and the rest already.
check_pytorch() {
  local environment=$root/build-pytorch
  if [[ -z ${PYTORCH_PYTHON:-} && ! -e $environment/ready ]]; then
    command -v micromamba >/dev/null || die "this check needs micromamba"
    micromamba create -y -q -p "$environment" -c conda-forge pytorch-cpu=2.13.0 torchvision pip
    "$environment/bin/pip" install -q onnx==1.24.0 onnxscript==0.7.2 transformers==5.27.1
    touch "$environment/ready"
  fi
  compile reel
  "${PYTORCH_PYTHON:-$environment/bin/python}" test/trace/formats/onnx/pytorch_models.py "$build/reel"
}

check_prompt() {
  build_prompt
  compile reel
  /usr/bin/python3 test/trace/tools/view/prompt.py "$build"
}

check_views() {
  need chromium gdb
  compile reel test/trace/tools/view/debugged
  test/trace/tools/view/browser.sh "$build/reel"
  test/trace/tools/view/debugger.sh "$build/test/trace/tools/view/debugged"
}

check_network() {
  need iproute2
  compile libreel-mpi.so test/distributed/job
  as_root test/distributed/network.sh "$build/test/distributed/job"
}

check_reference() {
  reference
  [[ -f build-reference/warnings ]]
  ! grep -vP 'Member (operator=|(\w+)\((const )?\2 &).* is not documented' build-reference/warnings
}

check_archive() {
  need git dataset-fashion-mnist
  configure "$build"
  test/install/from_source.sh archive "$build"
}

check_subproject() {
  need git dataset-fashion-mnist "${build_packages[@]}"
  test/install/from_source.sh subproject
}

check_debian() {
  need git debootstrap
  as_root test/install/bare_debian.sh "$root/build-debian"
}

check_arm() {
  [[ $(uname -m) == x86_64 ]] || return 0
  need g++-aarch64-linux-gnu qemu-user mmdebstrap
  local sysroot=$root/build-arm-sysroot
  [[ -e $sysroot/cross.ini ]] || test/install/arm_sysroot.sh "$sysroot" "${library_packages[@]}"
  configure build-arm --cross-file "$sysroot/cross.ini" -Dwerror=true -Dcuda=disabled -Dmpi=disabled
  ninja -C build-arm test/reel-tests
  qemu-aarch64 -L "$sysroot" build-arm/test/reel-tests '[table]~[gpu],[kernels]'
}

check_coverage() {
  need "${clang_packages[@]}" "${prompt_packages[@]}" libclang-rt-19-dev llvm-19
  CXX="ccache clang++-19" configure build-coverage -Doptimization=1 -Dprompt=true \
    -Dcpp_args='-fprofile-instr-generate -fcoverage-mapping' -Dcpp_link_args=-fprofile-instr-generate
  ninja -C build-coverage reel reel-prompt
  local counts=$root/build-coverage/counts
  rm -rf "$counts"
  export LLVM_PROFILE_FILE=$counts/%m.profraw
  run_tests build-coverage --no-suite slow
  /usr/bin/python3 test/trace/tools/view/prompt.py build-coverage
  unset LLVM_PROFILE_FILE
  llvm-profdata-19 merge "$counts"/*.profraw -o "$counts/all"
  llvm-cov-19 report --instr-profile "$counts/all" --show-region-summary=false --show-branch-summary=false \
    build-coverage/test/reel-tests --object=build-coverage/{reel,reel-prompt,libreel-mpi.so} \
    --sources lib trace >build-coverage/coverage.txt
  awk '$1 == "TOTAL" { print $NF " of " $(NF - 2) " lines ran"; enough = $NF + 0 >= 90 } END { exit !enough }' \
    build-coverage/coverage.txt
}

# FUZZ_TARGETS names some of the targets, and FUZZ_SECONDS the time for each.
check_fuzz() {
  need "${clang_packages[@]}" libclang-rt-19-dev llvm-19
  CXX="ccache clang++-19" configure build-fuzz -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 \
    -Dcpp_args='-fsanitize=fuzzer-no-link -fno-sanitize-recover=undefined -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION'
  ninja -C build-fuzz test/reel-fuzz
  local targets
  read -ra targets <<<"${FUZZ_TARGETS:-}"
  test/fuzz/run.sh build-fuzz/test/reel-fuzz build-fuzz/runs "${targets[@]}"
}

check_all() {
  (($#)) || set -- "${all_checks[@]}"
  local name
  for name in "$@"; do
    declare -F "check_${name//-/_}" >/dev/null || die "there is no check called $name"
    say "checking: $name"
    "check_${name//-/_}"
  done
  say "these checks passed: $*"
}
