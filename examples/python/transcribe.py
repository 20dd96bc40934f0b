"""usage: transcribe.py MODEL AUDIO"""

import sys

import warploom as wl

model, audio = sys.argv[1:]
for segment in wl.Whisper(model).transcribe(audio).segments:
    print(f"{segment.start:6.2f} {segment.text}")
