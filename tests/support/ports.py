"""Ports for the servers that tests start."""

import socket
from contextlib import ExitStack


def free_ports(count, host="127.0.0.1"):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((host, 0))).getsockname()[1] for _ in range(count)]


def free_port():
    return free_ports(1)[0]
