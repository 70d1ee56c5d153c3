"""Feeds each text to each program, as a script would, and prints a digest of what came back.

Usage: feed.py PROGRAMS TEXT...   where PROGRAMS is a JSON list of command lines.
"""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

for command in json.loads(sys.argv[1]):
    for text in sys.argv[2:]:
        done = subprocess.run(
            command, input=Path(text).read_bytes(), capture_output=True, check=False
        )
        digest = hashlib.sha256(done.stdout + done.stderr).hexdigest()
        print(json.dumps([command, text, done.returncode, digest]))
