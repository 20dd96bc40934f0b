# shellcheck shell=bash
# For the tests of installations.

export model=openai/whisper-tiny
# The default voice detector would depend on the hub and its cache.
export WARPLOOM_VAD=builtin
# Few enough for one line of subtitles.
export words="the computer can listen"

# Runs a command without what could lead it back to the checkout.
clean() { env -u LD_LIBRARY_PATH -u LD_PRELOAD -u PYTHONPATH PATH=/usr/bin:/bin "$@"; }

require() {
  [[ $1 == *"$2"* ]] && return
  echo "expected '$2' in: $1" >&2
  exit 1
}

require_none() {
  [[ -z $2 ]] && return
  printf '%s:\n%s\n' "$1" "$2" >&2
  exit 1
}

# The program must find each plug-in in a folder, and the plug-in all it needs but a GPU's driver.
require_plugins() {
  local devices plugin name
  devices=$(clean "$2" devices)
  for plugin in "$1"/libwarploom-*.so; do
    [[ -e $plugin ]] || continue
    name=${plugin##*-} name=${name%.so}
    echo "checking the $name plug-in"
    require_none "not found" "$(grep -E "no $name backend|undefined symbol" <<<"$devices" || true)"
    require_none "$name lacks" "$(clean ldd "$plugin" | grep 'not found' | grep -v libcuda.so || true)"
    require_none "$name takes from elsewhere" \
      "$(clean ldd "$plugin" | grep -E 'lib(warploom|glslang)\S* =>' | grep -vF "$1" || true)"
  done
}
