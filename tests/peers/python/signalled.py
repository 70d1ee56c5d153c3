"""A server that receives signals while it is spliced. It logs its input to DIR/received.

Usage: signalled.py overtake|storm DIR
overtake: the arrival of input sends the reading thread a signal that is delivered before SIGSTOP.
storm: a child sends queued signals throughout; the exit status is 1 if any was lost.
"""

import fcntl
import json
import os
import select
import signal
import struct
import sys
from typing import NoReturn

F_SETOWN_EX = 15
F_OWNER_TID = 0


def handle(number: int) -> None:
    signal.signal(number, lambda *_: None)
    signal.siginterrupt(number, False)


def serve() -> None:
    with open(f"{sys.argv[2]}/received", "ab", buffering=0) as received:
        os.write(1, b'{"jsonrpc":"2.0","method":"ready"}\n')
        for line in sys.stdin.buffer:
            received.write(line)
            if line.strip():
                reply = {"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {}}
                os.write(1, json.dumps(reply).encode() + b"\n")


def overtake() -> None:
    handle(signal.SIGUSR1)
    fcntl.fcntl(0, F_SETOWN_EX, struct.pack("ii", F_OWNER_TID, os.getpid()))
    fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGUSR1)
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    serve()
    # A normal exit removes the handler while the last signal may be on its way.
    os._exit(0)


def send_until_closed(stop: int, tally: int) -> NoReturn:
    os.closerange(0, 2)
    while not select.select([stop], [], [], 0.0002)[0]:
        os.kill(os.getppid(), signal.SIGRTMIN)
        os.write(tally, b".")
    os._exit(0)


def storm() -> None:
    # Python's own handler writes one byte for each signal, however late ours runs.
    sent, arrived = os.memfd_create("sent"), os.memfd_create("arrived")
    os.set_blocking(arrived, False)
    signal.set_wakeup_fd(arrived)
    handle(signal.SIGRTMIN)
    stop, keep_going = os.pipe()
    if os.fork() == 0:
        os.close(keep_going)
        send_until_closed(stop, sent)
    signal.pause()
    serve()
    os.close(keep_going)
    os.wait()
    counts = [os.fstat(tally).st_size for tally in (sent, arrived)]
    if counts[0] != counts[1]:
        sys.exit(f"sent {counts[0]} signals, received {counts[1]}")


{"overtake": overtake, "storm": storm}[sys.argv[1]]()
