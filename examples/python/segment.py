"""usage: segment.py MODEL IMAGE PHRASE"""

import sys

import warploom as wl

model, image, phrase = sys.argv[1:]
for found in wl.Sam3(model).detect(image, phrase, threshold=0.2):
    print(f"{found.label} {found.score:.2f}: {found.mask.sum()} pixels in {found.box}")
