#!/usr/bin/env bash
# Writes the version script of the installed library. Public are the functions and classes that the
# headers declare. Private are the other symbols that the USERS (plug-ins and programs) take from it.
#
# usage: make_export_map.sh OUTPUT VERSION HEADER_FOLDER LIBRARY USER...
set -euo pipefail
export LC_ALL=C

output=$1 version=$2 headers=$3 library=$4
shift 4
nm=("${NM:-nm}" --dynamic --no-sort --without-symbol-versions)

facts() {
  # A class that is only declared, such as a pipeline's State, is not public.
  grep -rohP '^ *(class|struct) \K\w+(?=[^;]*\{)' "$headers" | sed 's/^/class\t/'
  grep -rohP '^([A-Za-z[][^(=]*[ &*])?\K(operator[^ (]+|\w+)(?=\()' "$headers" |
    sed 's/^/function\t/'
  # "u" is a variable in an inline function, of which a process must have one copy.
  for user in "$@"; do
    "${nm[@]}" "$user" | awk '$(NF - 1) ~ /^[Uu]$/ { print "used\t" $NF }'
  done
  paste <("${nm[@]}" --defined-only "$library" | sed -E 's/^\S+ . /symbol\t/') \
    <("${nm[@]}" --defined-only --demangle "$library" | sed -E 's/^\S+ . //')
}

facts "$@" | awk -F '\t' -v version="$version" '
  function is_public(text,   is_type, parts, count, i) {
    if (text ~ /^warploom_/) return text in functions
    is_type = sub(/^(typeinfo|typeinfo name|vtable) for /, "", text)
    if (text ~ /warploom::[a-z0-9_]+::|\)::/) return 0
    gsub(/\[abi:cxx11\]|\(.*/, "", text)
    count = split(text, parts, "::")
    if (parts[1] != "warploom") return 0
    if (count == 2 && !is_type) return parts[2] in functions
    for (i = 2; i < count + is_type; ++i) if (!(parts[i] in classes)) return 0
    return 1
  }
  $1 == "class" { classes[$2] }
  $1 == "function" { functions[$2] }
  $1 == "used" { used[$2] }
  $1 == "symbol" {
    if (is_public($3)) public = public "    " $2 ";\n"
    else if ($2 in used && $2 ~ /warploom/) private = private "    " $2 ";\n"
  }
  END {
    printf "WARPLOOM_0 {\n  global:\n%s  local: *;\n};\n", public
    if (private != "") printf "WARPLOOM_PRIVATE_%s {\n  global:\n%s};\n", version, private
  }' >"$output.new"
mv "$output.new" "$output"
