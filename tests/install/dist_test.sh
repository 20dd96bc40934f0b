#!/usr/bin/env bash
# Runs the packages in dist/ as their users would: the wheels in a root that has only glibc 2.28 and
# Python, Arm's archive under QEMU, and Windows's under Wine. Each must give the tokens that the
# ordinary build gives.
#
# usage: dist_test.sh PLATFORM
set -euo pipefail
shopt -s inherit_errexit

platform=${1:-}
# shellcheck source=packaging/common.sh
source "$(dirname "$0")/../../packaging/common.sh"
# shellcheck source=tests/install/common.sh
source "$root/tests/install/common.sh"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
work="$scratch/työ-作業"
mkdir "$work"
cd "$work"
cp "$root/samples/hello.flac" "héllo 你好.flac"
cp "$root/tests/fixtures/pt2/encoder.pt2" malli-ä.pt2
sysroot=$cache/$platform/compiler/$triplet/sysroot

# These take the command that starts the program.
tokens_heard() {
  rm -f "kuultu ä.json"
  "$@" transcribe "héllo 你好.flac" --model "$model" --device cpu --beam-size 1 --format json -o "kuultu ä.json"
  python3 -c 'import json, sys; print([s["tokens"] for s in json.load(sys.stdin)["segments"]])' <"kuultu ä.json"
}
reply() { "$@" generate "Où est Paris? Answer in English." --model HuggingFaceTB/SmolLM2-135M-Instruct --device cpu --temperature 0 --max-tokens 24 </dev/null; }

expected_tokens=$(tokens_heard "$root/build/bin/warploom")
expected_reply=$(reply "$root/build/bin/warploom")
[[ $expected_tokens == *,* && -n $expected_reply ]]

check_program() {
  require "$(tokens_heard "$@")" "$expected_tokens"
  require "$(reply "$@")" "$expected_reply"
  require "$("$@" bench malli-ä.pt2 --device cpu --runs 1)" "median ms"
  echo "passed: $("$@" devices | sed -n 1p)"
}

in_bare_root() {
  # shellcheck disable=SC2016 # The inner shell expands these.
  unshare --map-root-user --mount bash -c '
    for folder in /dev /proc "$1" "$2"; do mkdir -p "$0$folder" && mount --rbind "$folder" "$0$folder"; done
    exec unshare --root "$0" --wd "$1" "${@:3}"' "$scratch/root" "$work" "$python" "$@"
}

check_wheel() {
  python=$cache/python-$1
  local wheel
  wheel=$(echo "$root"/dist/warploom-*-"$2"-manylinux_2_28_x86_64.whl)
  (($(stat --format %s "$wheel") <= 40 * 1000 * 1000))
  cp "$wheel" .
  rm -rf env
  in_bare_root "$python/bin/python" -m venv --without-pip env
  "$python/bin/python" -m pip --python env/bin/python install --quiet "${wheel##*/}"
  check_program in_bare_root env/bin/warploom
  cp "$root/examples/python/transcribe.py" .
  require "$(in_bare_root env/bin/python transcribe.py "$model" "héllo 你好.flac")" "$words"
}

case $platform in
  linux-x86_64)
    mkdir -p "$scratch"/root/{lib64,etc/ssl/certs}
    cp -L "$sysroot"/lib64/{ld-linux-x86-64.so.2,lib{c,m}.so.6,lib{dl,resolv,nss_dns,nss_files}.so.2,lib{rt,util}.so.1,libpthread.so.0} \
      "$cache/$platform/compiler/lib/libgcc_s.so.1" "$scratch/root/lib64"
    cp --parents /etc/{hosts,resolv.conf,ssl/certs/ca-certificates.crt} "$scratch/root"
    export HF_HOME=$work/models WARPLOOM_CACHE=$work/cache TMPDIR=$work
    python=$cache/python-3.12
    tar --extract --file "$root"/dist/warploom-*-"$platform".tar.gz --strip-components 1
    check_program in_bare_root bin/warploom
    require "$(bin/warploom bench malli-ä.pt2 --device vulkan --runs 1)" "median ms"
    # NumPy needs these.
    cp -L "$cache/$platform"/compiler/lib/{libstdc++.so.6,libz.so.1} "$scratch/root/lib64"
    check_wheel 3.11 cp311-cp311
    check_wheel 3.12 cp312-abi3
    ;;
  linux-aarch64)
    "$root/tools/install_packages.sh" emulator
    tar --extract --file "$root"/dist/warploom-*-"$platform".tar.gz --strip-components 1
    qemu=(qemu-aarch64 -L "$sysroot" -E LD_LIBRARY_PATH="$cache/$platform/compiler/lib/gcc/$triplet/14.3.0")
    check_program "${qemu[@]}" -cpu neoverse-n1 bin/warploom
    require "$("${qemu[@]}" -cpu cortex-a72 bin/warploom devices)" "neon,"
    require "$("${qemu[@]}" -cpu neoverse-n1 bin/warploom devices)" "neon_dot,"
    require "$("${qemu[@]}" -cpu max bin/warploom devices)" "neon_i8mm,"
    build=$root/build-dist/$platform
    cmake -B "$build" -S "$root" -DWARPLOOM_TESTS=ON >/dev/null
    cmake --build "$build" --target test_backends
    "${qemu[@]}" -cpu max "$build/bin/test_backends" --gtest_brief=1 --gtest_filter='*Quantised.*cpu*:*Integer*cpu*'
    ;;
  windows-x86_64)
    "$root/tools/install_packages.sh" wine
    unzip -q "$root"/dist/warploom-*-"$platform".zip
    mv warploom-*/* .
    export WINEDEBUG=-all WINEPREFIX=$cache/wine LANG=C.UTF-8 HF_HOME=$work/mällit WARPLOOM_CACHE=$work/välimuisti
    check_program wine bin/warploom.exe
    # Wine has Vulkan only with a display.
    wineserver --wait
    require "$(xvfb-run --auto-servernum wine bin/warploom.exe bench malli-ä.pt2 --device vulkan --runs 1)" "median ms"
    "$tools-gcc" -std=c11 -Iinclude "$root/examples/transcribe.c" lib/libwarploom.dll.a -o bin/example.exe
    cp "héllo 你好.flac" hello.flac # The example's main cannot take other names.
    require "$(wine bin/example.exe "$model" hello.flac)" "$words"
    ;;
esac
