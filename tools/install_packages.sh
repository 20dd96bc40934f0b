#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages of one group that are missing.
set -euo pipefail

case "${1:-}" in
  build)
    packages=(ca-certificates ccache cmake g++ ninja-build pkg-config python3-pip
      libcli11-dev libcurl4-openssl-dev libfmt-dev libhwy-dev libkissfft-dev libpcre2-dev
      libmpg123-dev libsndfile1-dev libsoxr-dev nlohmann-json3-dev zlib1g-dev libutf8proc-dev libxxhash-dev
      libeigen3-dev libmd-dev libminizip-dev
      libexif-dev libgif-dev libheif-dev libjpeg-dev liblcms2-dev libpng-dev libtiff-dev libwebp-dev
      glslang-dev libvulkan-dev spirv-tools
      libonnx-dev libonnx-testdata libprotobuf-dev protobuf-compiler
      libbrotli-dev libedit-dev libjs-marked libmicrohttpd-dev libssl-dev
      libcpp-httplib-dev libgmock-dev libgtest-dev)
    ;;
  test)
    packages=(asterisk-core-sounds-fr-wav asterisk-moh-opsound-wav ffmpeg mesa-vulkan-drivers
      vulkan-validationlayers)
    ;;
  browser) packages=(chromium-headless-shell) ;;
  docs) packages=(doxygen) ;;
  examples) packages=(curl ffmpeg) ;;
  dist) packages=(autoconf automake autopoint dpkg-dev libtool nasm zip) ;;
  emulator) packages=(qemu-user) ;;
  wine) packages=(mesa-vulkan-drivers unzip wine wine64 xauth xvfb) ;;
  fuzz) packages=(clang-19 libclang-rt-19-dev llvm-19) ;;
  lint) packages=(clang-format-19 clang-tidy-22 eslint node-typescript shellcheck) ;;
  python) packages=(python3 python3-dev python3-venv) ;;
  *)
    echo "usage: $0 build|test|browser|dist|docs|examples|emulator|fuzz|lint|python|wine" >&2
    exit 2
    ;;
esac

if ! command -v apt-get >/dev/null; then
  echo "There is no apt-get here. Make sure that you have the equivalents of: ${packages[*]}" >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $status == installed* ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

echo "Installing ${missing[*]}" >&2
as_root=()
((EUID == 0)) || as_root=(sudo)
# A broken third-party source should not stop an install that does not need it.
"${as_root[@]}" apt-get update -qq || true
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends "${missing[@]}"
