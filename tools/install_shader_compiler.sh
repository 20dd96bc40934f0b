#!/usr/bin/env bash
# Installs conda-forge's glslang and Vulkan headers, which unlike Debian 12's know cooperative
# matrices. Without micromamba it does nothing, and the build takes the system's. With --folder, it
# only prints where they go; all checkouts share that folder.
set -euo pipefail

glslang=16.6
headers=1.4.341
folder="${XDG_CACHE_HOME:-$HOME/.cache}/warploom-build/glslang-$glslang-vulkan-$headers"

if [[ ${1:-} == --folder ]]; then
  echo "$folder"
  exit 0
fi
if [[ -e $folder/ready ]] || ! command -v micromamba >/dev/null; then
  exit 0
fi

echo "Installing glslang $glslang and the Vulkan headers $headers in $folder" >&2
rm -rf "$folder"
if micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge \
  "glslang=$glslang" "libvulkan-headers=$headers"; then
  touch "$folder/ready"
else
  rm -rf "$folder"
  echo "That failed, so the build will use the system's glslang." >&2
fi
