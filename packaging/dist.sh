#!/usr/bin/env bash
# Builds the packages for a platform into dist/: an archive, and for linux-x86_64 the wheels too.
#
# usage: dist.sh PLATFORM
set -euo pipefail

platform=${1:-}
# shellcheck source=packaging/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"
build=$root/build-dist/$platform
export CMAKE_BUILD_PARALLEL_LEVEL=${JOBS:-$(nproc)} CMAKE_GENERATOR=Ninja
settings=(-DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_LIBDIR=lib -DWARPLOOM_PACKAGE=ON -DWARPLOOM_TESTS=OFF)

build_archive() {
  cmake -S . -B "$build" "${settings[@]}" -DWARPLOOM_PYTHON=OFF
  cmake --build "$build"
  local name
  name=warploom-$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$build/CMakeCache.txt")-$platform
  rm -rf "${build:?}/$name" "dist/$name".*
  cmake --install "$build" --prefix "$build/$name" --strip >/dev/null
  if [[ $platform == windows-* ]]; then
    (cd "$build" && zip --quiet --recurse-paths "$root/dist/$name.zip" "$name")
  else
    tar --create --gzip --owner=0 --group=0 --file "dist/$name.tar.gz" --directory "$build" "$name"
  fi
}

# The wheel for 3.12 uses the stable ABI, and so serves later versions too.
build_wheel() {
  local python=$cache/python-$1/bin wheels=$build/wheels
  conda_environment "python-$1" "python=$1" pip
  "$python/python" -m pip install --quiet --root-user-action=ignore --requirement packaging/requirements.txt
  PATH=$python:$PATH # With one version of CMake, ccache serves the later builds.
  rm -rf "$wheels"
  CMAKE_ARGS=${settings[*]} "$python/python" -m pip wheel --quiet --no-deps --no-build-isolation \
    --config-settings build-dir="$build" --wheel-dir "$wheels" .
  # This adds no library. It checks that the wheel needs nothing newer or other than its tag allows.
  auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir dist \
    --exclude 'libcu*' --exclude 'libnvrtc*' "$wheels"/*.whl
}

packaging/libraries.sh "$platform"
mkdir -p dist
if [[ $platform == linux-x86_64 ]]; then
  # Only to compile and link against. Users get these from NVIDIA.
  conda_environment cuda cuda-version=13.0 cuda-nvcc-tools cuda-crt-dev_linux-64 cuda-cccl_linux-64 cuda-cudart-dev cuda-driver-dev \
    cuda-nvrtc-dev libcublas-dev libcudnn-dev
  settings+=(-DCUDAToolkit_ROOT="$cache/cuda" -DCUDNN_INCLUDE_DIR="$cache/cuda/include")
  for version in 3.11 3.12; do build_wheel "$version"; done
else
  settings+=(-DWARPLOOM_CUDA=OFF)
fi
build_archive
ls -lh dist
