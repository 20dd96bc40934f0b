"""What every test starts with."""

import os

# The default voice detector would depend on the hub and its cache.
os.environ["WARPLOOM_VAD"] = "builtin"
