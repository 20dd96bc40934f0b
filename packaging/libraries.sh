#!/usr/bin/env bash
# Installs the compiler for a platform, and builds the libraries that its packages hold.
#
# usage: libraries.sh PLATFORM
set -euo pipefail

platform=${1:-}
# shellcheck source=packaging/common.sh
source "$(dirname "$0")/common.sh"

"$root/tools/install_packages.sh" build
"$root/tools/install_packages.sh" dist
conda_environment "$platform/compiler" "${compiler[@]}"
# The compiler would make every program look for libraries in its own folder.
find "$cache/$platform/compiler/lib/gcc" -name specs -exec sed -i -E 's/%\{!static:-rpath [^}]*\}//' {} +
[[ $platform != windows-* ]] || conda_environment "$platform/runtime" --platform win-64 --no-deps libwinpthread
conda_environment headers libvulkan-headers=1.4.341 ca-certificates
make --no-print-directory --file "$root/packaging/libraries.mk" --keep-going --jobs "${JOBS:-$(nproc)}"
