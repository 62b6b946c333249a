"""`nlos detect` on a live stream."""

import csv
import signal
import socket
import subprocess

from command import NLOS


def test_signal_ends_a_stream_and_keeps_its_rows(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        url = f"rtsp://127.0.0.1:{server.getsockname()[1]}/camera"
        with subprocess.Popen([NLOS, "detect", url, "--csv", tmp_path / "out.csv"]) as process:
            # Each reconnection follows a pause, in which the stream is reported as down.
            for _ in range(4):
                server.accept()[0].close()
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert {(row["status"], row["reason"]) for row in rows} == {("blind", "stale")}
