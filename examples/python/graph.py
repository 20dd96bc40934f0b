"""Builds a graph with operators, then runs it with copies and without."""

import numpy as np

import warploom as wl

x = wl.input("x", "f32", [1, 2])
weight = wl.constant([[1.0, -3.0, 0.0], [2.0, 1.0, 1.0]])
executable = wl.Executable({"y": 2 * wl.relu(x @ weight)}, "cpu")
print(executable(x=[[1, 2]])["y"])

# Any array that speaks DLPack will do here, such as a CUDA tensor of PyTorch's.
context = wl.Context(executable)
context.bind("x", np.array([[0, 1]], np.float32))
context.run()
print(np.from_dlpack(context.buffer("y")))
