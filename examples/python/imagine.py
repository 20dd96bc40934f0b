"""usage: imagine.py MODEL PROMPT SIDE OUTPUT.png"""

import sys

import warploom as wl

model, prompt, side, output = sys.argv[1:]
pixels = wl.Flux2(model).imagine(prompt, size=(int(side), int(side)), on_progress=print)
wl.write_image(output, pixels)
