"""Feeds a file to everyday programs and reads their output, as a client does with a server.

Prints a digest of each one's output. Usage: feed.py FILE
"""

import hashlib
import subprocess
import sys
from pathlib import Path

PROGRAMS = [
    ["cat"],
    ["sha256sum"],
    ["gzip", "--no-name"],
    ["python3", "-c", "import sys\nfor line in sys.stdin: print(line.upper(), end='')"],
    ["node", "-e", "process.stdin.pipe(process.stdout)"],
    ["perl", "-pe", "s/a/b/"],
]

text = Path(sys.argv[1]).read_bytes()
for program in PROGRAMS:
    output = subprocess.run(program, input=text, stdout=subprocess.PIPE, check=True).stdout
    print(program[0], hashlib.sha256(output).hexdigest())
