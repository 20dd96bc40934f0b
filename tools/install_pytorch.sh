#!/usr/bin/env bash
# Makes a Python environment with PyTorch in the given folder, for tests/torch. It takes
# conda-forge's CPU build if micromamba is there, as PyPI's brings gigabytes of CUDA libraries.
set -euo pipefail

folder=$1
version=$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')

rm -rf "$folder"
if command -v micromamba >/dev/null; then
  micromamba create --quiet --yes --prefix "$(realpath -m "$folder")" --override-channels \
    --channel conda-forge "python=$version" pip 'pytorch>=2.9=cpu_generic*' 'torchvision=*=cpu*'
else
  python3 -m venv "$folder"
fi
"$folder/bin/python" -m pip install --quiet --requirement "$(dirname "$0")/requirements-torch.txt"
