"""A client of https://mcp.vendor.test with blocking sockets.

tls_client.py burst N    makes N connections, eight at once, each with a forbidden call first
tls_client.py orders     keeps one connection, and calls the tool that each line of input names
tls_client.py stream     checks that each piece of a body is echoed before the next is sent
tls_client.py timed N    shakes hands N times as a C program does, on a socket with a timeout
tls_client.py raw HEX N  sends these bytes as they are, cut after N, and prints the answer
"""

import contextlib
import ctypes
import http.client
import json
import socket
import ssl
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

HOST = "mcp.vendor.test"
HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
CONTEXT = ssl.create_default_context()


def connect() -> http.client.HTTPSConnection:
    connection = http.client.HTTPSConnection(HOST, context=CONTEXT)
    connection.connect()
    return connection


def call(connection: http.client.HTTPSConnection, tool: str) -> str:
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}}
    connection.request("POST", "/mcp", json.dumps(message), HEADERS)
    return "denied" if b'"isError":true' in connection.getresponse().read() else "ran"


def burst(count: str) -> None:
    with ThreadPoolExecutor(8) as pool:
        print(*set(pool.map(lambda _: call(connect(), "forbidden"), range(int(count)))))


def orders() -> None:
    connection = connect()
    print('"connected"', flush=True)
    for line in sys.stdin:
        try:
            print(json.dumps(call(connection, line.strip())), flush=True)
        except OSError:
            connection.close()
            print('"broken"', flush=True)


def stream() -> None:
    connection = connect()
    connection.putrequest("POST", "/v1/echo")
    connection.putheader("Content-Type", "application/json")
    connection.putheader("Transfer-Encoding", "chunked")
    connection.endheaders()
    response = connection.getresponse()
    for piece in (b'{"method": ', b'"tools/call"', b"}"):
        connection.send(b"%x\r\n%s\r\n" % (len(piece), piece))
        assert response.read(len(piece)) == piece


def timed(count: str) -> None:
    # Python's own recv would hide an EINTR.
    libc = ctypes.CDLL(None, use_errno=True)
    for _ in range(int(count)):
        hello = ssl.MemoryBIO()
        with contextlib.suppress(ssl.SSLWantReadError):
            CONTEXT.wrap_bio(ssl.MemoryBIO(), hello, server_hostname=HOST).do_handshake()
        with socket.create_connection((HOST, 443)) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 60, 0))
            connection.sendall(hello.read())
            first = ctypes.create_string_buffer(1)
            assert libc.recv(connection.fileno(), first, 1, 0) == 1, ctypes.get_errno()
            assert first.raw == b"\x16"


def raw(hexadecimal: str, cut: str) -> None:
    sent = bytes.fromhex(hexadecimal)
    with socket.create_connection((HOST, 443)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(sent[: int(cut)])
        connection.sendall(sent[int(cut) :])
        print(connection.recv(7).hex())


COMMANDS = {"burst": burst, "orders": orders, "stream": stream, "timed": timed, "raw": raw}
COMMANDS[sys.argv[1]](*sys.argv[2:])
