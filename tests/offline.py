"""Runs a command in a network namespace that has only loopback, and prints how often it tried to leave it.

unshare --map-root-user --net python offline.py COMMAND...
"""

import fcntl
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

SET_FLAGS, UP = 0x8914, 1


def count_unroutable_packets():
    """The kernel's counts, which include name look-ups and the threads of native libraries."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    ipv6_path = Path("/proc/net/snmp6")
    counter_names = [*names, *(ipv6_path.read_text().split()[::2] if ipv6_path.exists() else [])]
    counts = [*values, *(ipv6_path.read_text().split()[1::2] if ipv6_path.exists() else [])]
    return sum(
        int(count) for name, count in zip(counter_names, counts, strict=True) if name.endswith("OutNoRoutes")
    )


assert [name for _, name in socket.if_nameindex()] == ["lo"]
with socket.socket() as handle:
    fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
child = subprocess.Popen(sys.argv[1:])
signal.signal(signal.SIGTERM, lambda *_: child.terminate())
print(f"exit {child.wait()}, {count_unroutable_packets()} attempts to reach the outside")
