"""The offline side: rendering, training, evaluation, mirrors and the `nlos` command."""

import os

# Before torch loads: its threads would spin for each other so long that a busy machine trains far slower.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
