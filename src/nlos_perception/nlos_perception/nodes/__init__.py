"""ROS 2 nodes. Each converts messages, calls the core and publishes."""

import os

# Before NumPy loads: the matrices are small, and its idle threads would spin on the other cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
