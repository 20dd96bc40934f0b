"""usage: run_onnx.py MODEL.onnx FOLDER, which has NAME.npy for each input"""

import sys
from pathlib import Path

import numpy as np

import warploom as wl

model = wl.OnnxModel(sys.argv[1])
inputs = {name: np.load(Path(sys.argv[2]) / f"{name}.npy") for name in model.inputs}
for name, values in model(**inputs).items():
    print(name, values.dtype, values.shape)
