"""Servers that read each connection in a blocking thread. It prints their ports and logs bodies.

Usage: http_threads.py COUNT tcp|mptcp DIR
"""

import json
import select
import socket
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from threading import Thread

count, protocol, folder = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        with Path(folder, "received").open("a") as log:
            log.write(json.dumps({"peer": self.client_address, "body": body}) + "\n")
        reply = json.dumps({"jsonrpc": "2.0", "id": json.loads(body)["id"], "result": {}}).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


def talk(connection: socket.socket, peer: tuple[str, int]) -> None:
    with connection:
        Handler(connection, peer, None)


def listen() -> socket.socket:
    listener = socket.socket(proto=socket.IPPROTO_MPTCP if protocol == "mptcp" else 0)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    return listener


listeners = [listen() for _ in range(int(count))]
print([listener.getsockname()[1] for listener in listeners], flush=True)
while True:
    for ready in select.select(listeners, [], [])[0]:
        Thread(target=talk, args=ready.accept()).start()
