#!/usr/bin/env python3
"""What `ros2 run` starts. Each file in scripts/ is a link to this one, and has the name of its node."""

import sys
from importlib import import_module
from pathlib import Path

import_module(f"nlos_perception.nodes.{Path(sys.argv[0]).name}").main()
