#!/usr/bin/env bash
# Usage: run.sh [SECONDS [NAME...]]
# Runs the fuzzers in turn, from the project's fixtures. Corpora and finds stay in build-fuzz/.
set -euo pipefail
cd "$(dirname "$0")/../.."

seconds=${1:-300}
names=("${@:2}")
((${#names[@]} > 0)) || names=(safetensors gguf npy onnx pt2 tokenizer chat_template exif cache)
export HF_HUB_OFFLINE=1

for name in "${names[@]}"; do
  options=()
  case $name in
    safetensors) seeds=(-name '*.safetensors' -size -100k) ;;
    gguf) seeds=(-name '*.gguf' -size -150k) ;;
    npy) seeds=(-name '*.npy' -size -2) ;;
    onnx) seeds=(-name '*.onnx') ;;
    pt2) seeds=(-name '*.pt2') ;;
    tokenizer) seeds=(-name tokenizer.json -o -name characters.json) ;;
    chat_template)
      seeds=(-name '*.jinja')
      options=(-dict=tests/fuzz/jinja.dict)
      ;;
    exif) seeds=(-name 'turned_?.*' -not -path '*/expected/*' -o -name progressive.jpg -o -name '*.bmp' -o -name '*.gif') ;;
    cache) seeds=(-false) ;; # It writes its own entry.
    *)
      echo "there is no fuzzer named $name" >&2
      exit 2
      ;;
  esac
  corpus=build-fuzz/corpus/$name
  mkdir -p "$corpus" build-fuzz/finds
  find tests/fixtures -type f \( "${seeds[@]}" \) | while read -r seed; do
    cp "$seed" "$corpus/${seed//\//_}"
  done
  "build-fuzz/bin/fuzz_$name" "$corpus" "${options[@]}" -max_total_time="$seconds" -timeout=120 \
    -rss_limit_mb=4096 -print_final_stats=1 -artifact_prefix="build-fuzz/finds/$name-"
done
