"""Copies bytes between a client and a server.

wrap COMMAND...          starts the server as a child
serve SOCKET COMMAND...  starts it for one connection, as a container engine does
attach SOCKET            is that engine's command-line client
"""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable


def copy(source: int, sink: int, close: Callable[[], None]) -> None:
    while chunk := os.read(source, 65536):
        while chunk:
            chunk = chunk[os.write(sink, chunk) :]
    close()


def relay(command: list[str], source: int, sink: int) -> None:
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    inward = (source, server.stdin.fileno(), server.stdin.close)
    threading.Thread(target=copy, args=inward, daemon=True).start()
    copy(server.stdout.fileno(), sink, server.stdout.close)
    sys.exit(server.wait())


def serve(path: str, command: list[str]) -> None:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{path}.new")
        listener.listen()
        os.chmod(f"{path}.new", 0o666)
        os.rename(f"{path}.new", path)
        connection, _ = listener.accept()
        relay(command, connection.fileno(), connection.fileno())


def attach(path: str) -> None:
    with socket.socket(socket.AF_UNIX) as engine:
        engine.connect(path)
        inward = (0, engine.fileno(), lambda: engine.shutdown(socket.SHUT_WR))
        threading.Thread(target=copy, args=inward, daemon=True).start()
        copy(engine.fileno(), 1, sys.stdout.close)


match sys.argv[1:]:
    case ["wrap", *command]:
        relay(command, 0, 1)
    case ["serve", path, *command]:
        serve(path, command)
    case ["attach", path]:
        attach(path)
    case _:
        sys.exit(__doc__)
