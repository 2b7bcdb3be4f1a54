"""`python lsl_receiver.py CLIP FRAMES` tracks the clip into LSL, and prints what arrives."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

ONLY_THIS_COMPUTER = """[ports]
IPv6 = disable
[multicast]
ResolveScope = machine
"""

if __name__ == "__main__":
    assert {name for _, name in socket.if_nameindex()} <= {"lo", "tunl0", "sit0", "ip6tnl0"}
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "lsl.cfg")).write_text(ONLY_THIS_COMPUTER)
        os.environ["LSLAPICFG"] = str(config)
        import pylsl

        track = ["track", sys.argv[1], "--send", "lsl://faces?wait_s=60", "--max-faces", "2"]
        with subprocess.Popen([sys.executable, "-m", "depthmark", *track]):
            inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", "faces", timeout=60)[0])
            labels = [*inlet.info(10).get_channel_labels(), "time"]
            samples = [inlet.pull_sample(30) for _ in range(int(sys.argv[2]))]
    print(json.dumps([dict(zip(labels, [*s, at_s], strict=True)) for s, at_s in samples]))
