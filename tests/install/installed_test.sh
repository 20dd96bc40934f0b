#!/usr/bin/env bash
# Installs a build, moves the tree, checks what the library exports, and runs the C and C++ examples
# against it, with the plug-ins and without.
#
# usage: installed_test.sh BUILD_FOLDER
set -euo pipefail
export LC_ALL=C

build=$(realpath "$1")
root=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# shellcheck source=tests/install/common.sh
source "$root/tests/install/common.sh"

cmake --install "$build" --prefix "$work/first" >/dev/null
prefix="$work/moved é"
mv first "$prefix"
library=$(find "$prefix" -name libwarploom.so)
lib=$(dirname "$library")

require_none "looking for libraries in the current folder" \
  "$(readelf --dynamic "$build"/bin/warploom "$build"/lib/libwarploom*.so | grep -E 'PATH.*(\[:|::|:\])' || true)"

# The names under a version, without their parameters.
exported() {
  nm --dynamic --defined-only --demangle "$library" | sed -nE "s/^\S+ [^A] (.*)@@$1\$/\1/p" |
    sed -E 's/\[abi:cxx11\]//g; s/operator\(\)/operator call/; s/\(.*//' | sort -u
}

imported_by() {
  nm --dynamic --undefined-only "$@" | awk '$1 == "U" && $2 ~ /warploom/ { print $2 }' | sort -u
}

check_exports() {
  exported WARPLOOM_0 >public
  require_none "no longer exported" "$(comm -13 public "$root/tests/install/exported.txt")"
  require_none "exported, but in no public header" \
    "$(grep -oP '\w+' public | sort -u | grep -vxE 'typeinfo|vtable' |
      comm -23 - <(grep -rohP '\w+' "$prefix"/include/warploom | sort -u))"
  require_none "exported, but internal" \
    "$(grep -E 'warploom::[a-z0-9_]+::|::State\b|std::|fmt::' public || true)"

  nm --dynamic --defined-only "$library" | awk '$2 != "A" { print $3 }' | sort >all
  require_none "exported without a version" "$(grep -v @@WARPLOOM_ all || true)"
  mapfile -t users < <(find "$prefix" -name 'libwarploom-*.so' -o -path '*/bin/warploom')
  require_none "needed, but not exported" \
    "$(imported_by "${users[@]}" | comm -23 - <(sed 's/@.*//' all | sort))"
  require_none "private, but needed by nothing" \
    "$(sed -n 's/@@WARPLOOM_PRIVATE.*//p' all | sort |
      comm -23 - <(nm --dynamic "${users[@]}" | awk '{ print $NF }' | sort -u))"
  # The Python module gets no private symbol.
  while read -r module; do
    require_none "used by Python, but not public" \
      "$(imported_by "$module" | comm -23 - <(sed -n 's/@@WARPLOOM_0$//p' all | sort))"
  done < <(find "$build" -path '*/python/warploom/_native*.so')
}

check_exports
cp -r "$root/examples" "$root/samples/hello.flac" .
cmake -S examples -B built -G Ninja -DCMAKE_PREFIX_PATH="$prefix" \
  -DCMAKE_{C,CXX}_FLAGS="-Wall -Wextra -Wpedantic -Werror" >/dev/null
cmake --build built --target graph transcribe transcribe_c
require "$(clean built/graph | xargs)" "0 4 10"
require "$(clean built/transcribe absent/ hello.flac 2>&1 || true)" "absent/"
require_plugins "$lib" "$prefix/bin/warploom"

if ! clean "$prefix/bin/warploom" inspect "$model" >/dev/null; then
  echo "SKIPPED: transcribing, as $model cannot be fetched"
  exit 77
fi
require "$(clean built/transcribe "$model" hello.flac)" "$words"
rm -f "$lib"/libwarploom-*.so
require "$(clean built/transcribe_c "$model" hello.flac)" "$words"
