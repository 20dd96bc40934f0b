# shellcheck shell=bash
# Names the folders and the compilers for the platform in $platform.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/warploom-build

# shellcheck disable=SC2034 # For libraries.sh.
case $platform in
  linux-x86_64) triplet=x86_64-conda-linux-gnu compiler=(gxx_impl_linux-64=14.3 sysroot_linux-64=2.28) ;;
  linux-aarch64) triplet=aarch64-conda-linux-gnu compiler=(gxx_impl_linux-aarch64=14.3 sysroot_linux-aarch64=2.28) ;;
  windows-x86_64) triplet=x86_64-w64-mingw32 compiler=(gxx_impl_win-64=14.3) ;;
  *)
    echo "the platform must be linux-x86_64, linux-aarch64 or windows-x86_64, not '$platform'" >&2
    exit 2
    ;;
esac

# conda_environment NAME PACKAGE... makes $cache/NAME, unless it has just these packages.
conda_environment() {
  local folder=$cache/$1
  shift
  [[ $(cat "$folder/ready" 2>/dev/null) == "$*" ]] && return
  rm -rf "$folder"
  micromamba create --yes --prefix "$folder" --override-channels --channel conda-forge "$@" >/dev/null
  echo "$*" >"$folder/ready"
}

export root cache platform triplet
export tools=$cache/$platform/compiler/bin/$triplet prefix=$cache/$platform/libraries
export PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig CMAKE_TOOLCHAIN_FILE=$root/packaging/toolchain.cmake
