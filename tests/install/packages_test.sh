#!/usr/bin/env bash
# Installs the last commit in each of three ways, outside the checkout, and transcribes the sample
# with the plug-ins and without.
#
# usage: packages_test.sh [wheel] [git] [cmake]
set -euo pipefail

root=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# shellcheck source=tests/install/common.sh
source "$root/tests/install/common.sh"
git clone --quiet "$root" source
cp source/samples/hello.flac source/examples/python/transcribe.py .

# With the compiler, flags and relative paths of the release preset, the builds come from ccache.
export CXX=${CXX:-c++} SKBUILD_BUILD_DIR=build CMAKE_ARGS=-DWARPLOOM_WERROR=ON CCACHE_NOHASHDIR=1

check_pip() {
  rm -rf env
  python3 -m venv env
  env/bin/pip install --quiet "$1"
  local package
  package=$(echo "$work"/env/lib/python*/site-packages/warploom)
  require "$(ls "$package")" _native.pyi
  require_plugins "$package/lib" env/bin/warploom
  require "$(clean env/bin/python transcribe.py "$model" hello.flac)" "$words"
  rm -f "$package"/lib/libwarploom-*.so
  require "$(clean env/bin/warploom transcribe hello.flac --model "$model")" "$words"
}

(($# > 0)) || set -- wheel git cmake
for way in "$@"; do
  echo "== $way"
  case $way in
    wheel)
      python3 -m venv builder
      builder/bin/pip wheel --quiet --no-deps --wheel-dir wheels ./source
      rm -rf source/build
      check_pip wheels/warploom-*.whl
      ;;
    git) check_pip "git+file://$work/source" ;;
    cmake)
      (cd source && cmake --preset release -DWARPLOOM_TESTS=OFF && cmake --build build) >/dev/null
      source/tests/install/installed_test.sh source/build
      rm -rf source/build
      ;;
    *) require_none "unknown way" "$way" ;;
  esac
done
