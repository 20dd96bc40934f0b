#!/usr/bin/env bash
# Runs the program of the given build folder under qemu, as x86-64 machines with SSE only and with
# AVX2. Each must choose its own kernels, and still give the results of the references.
set -euo pipefail

if [[ $(uname -m) != x86_64 ]]; then
  echo "Skipped: this is not an x86-64 machine" >&2
  exit 0
fi

tests=(
  '*.RunChainsAllFiveGraphs/cpu'
  Cli.QuantizeWritesAFileThatIsEnoughByItself
  Cli.EveryCommandTakesQuantizeAndGgufFiles
  LanguageCli.GeneratesTextAndJson
  FallbackCli.RecurrentModelsAreTimedFromTheirConfigs
  Flux2Cli.TakesLatentsReferencesAndLoras
  Segment.NamedGraphsMatchTransformers
  Onnx.FixturesMatchOnnxRuntime
)
filter=$(IFS=: && echo "${tests[*]}")
export WARPLOOM_TEST_DEVICES=cpu CUDA_VISIBLE_DEVICES='' VK_ICD_FILENAMES=none

for machine in Nehalem:baseline Haswell:avx2; do
  launcher=(qemu-x86_64 -cpu "${machine%:*},check=off")
  "${launcher[@]}" "$1/bin/warploom" devices | grep "^cpu .*, ${machine#*:},"
  WARPLOOM_TEST_LAUNCHER="${launcher[*]}" "$1/bin/test_cli" --gtest_brief=1 --gtest_filter="$filter"
done
