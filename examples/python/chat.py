"""usage: chat.py MODEL QUESTION"""

import sys

import warploom as wl

model, question = sys.argv[1:]
reply = wl.Decoder(model).chat(
    question, max_tokens=200, on_text=lambda text: print(text, end="", flush=True)
)
print(f"\n({len(reply.tokens)} tokens)")
