"""Sends real ClientHellos to a listener of its own, and fails unless each arrives unchanged.

hello.py whole NAME...    each name, from this process
hello.py cut NAME         cut in two at every byte, each time from a new process; prints how many
hello.py after HEX NAME   behind these bytes, on the same connection
"""

import contextlib
import os
import socket
import ssl
import sys

CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def hello(name: str) -> bytes:
    sent = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        CONTEXT.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def send(listener: socket.socket, pieces: list[bytes]) -> None:
    """Each piece is a packet, since the next is sent only once it has arrived."""
    with socket.create_connection(listener.getsockname()) as client, listener.accept()[0] as server:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            client.sendall(piece)
            assert server.recv(len(piece), socket.MSG_WAITALL) == piece


def send_cut(listener: socket.socket, whole: bytes) -> None:
    for cut in range(1, len(whole)):
        if os.fork() == 0:
            send(listener, [whole[:cut], whole[cut:]])
            os._exit(0)
        assert os.wait()[1] == 0
    print(len(whole) - 1)


def main(mode: str, *args: str) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    if mode == "cut":
        send_cut(listener, hello(args[0]))
    elif mode == "after":
        send(listener, [bytes.fromhex(args[0]), hello(args[1])])
    else:
        for name in args:
            send(listener, [hello(name)])


main(*sys.argv[1:])
