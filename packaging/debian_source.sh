#!/usr/bin/env bash
# Unpacks a source package of Debian's, with its patches, from the mirror that this system uses. apt
# checks the signatures, and keeps its lists apart from the system's.
#
# usage: debian_source.sh SUITE PACKAGE FOLDER [FLAG FOR dpkg-source]...
set -euo pipefail

suite=$1 package=$2 folder=$3
state=$(dirname "$folder")/apt-$suite
mkdir -p "$state/lists/partial"
apt=(apt-get -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=-
  -o Dir::State::Lists="$state/lists" -o Dir::Cache="$state" -o APT::Sandbox::User="$(id -un)")

(
  flock 9
  [[ -z $(find "$state/sources.list" -mtime 0 2>/dev/null) ]] || exit 0
  # shellcheck disable=SC2016 # apt expands it.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  echo "deb-src $mirror $suite main" >"$state/sources.list"
  "${apt[@]}" update || { rm "$state/sources.list" && exit 1; }
) 9>"$state/lock"

download=$(mktemp -d)
trap 'rm -rf "$download"' EXIT
# Not every mirror has the authors' own signatures, which nothing here would check.
"${apt[@]}" source --only-source --print-uris "$package" | grep -v "\.asc' " |
  while read -r address name _ hash; do
    /usr/lib/apt/apt-helper -qq -o APT::Sandbox::User="$(id -un)" download-file "${address//\'/}" "$download/$name" "$hash"
  done
rm -rf "$folder"
dpkg-source --no-check --no-copy "${@:4}" --extract "$download"/*.dsc "$folder" >"$state/log" 2>&1
