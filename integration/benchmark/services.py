"""Servers on loopback for the remote scenarios."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextlib.contextmanager
def serving(port: int, *command: str) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(200):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield
        finally:
            server.terminate()


def valkey(port: int) -> contextlib.AbstractContextManager[None]:
    return serving(port, "valkey-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "")


@contextlib.contextmanager
def minio(port: int, directory: Path) -> Iterator[dict[str, str]]:
    """Serves S3 with a bucket named `bucket`, and yields the variables that give access to it."""
    (directory / "bucket").mkdir(parents=True)
    user, password = "bench", secrets.token_hex()
    settings = [f"MINIO_ROOT_USER={user}", f"MINIO_ROOT_PASSWORD={password}"]
    settings += [f"MINIO_{name}=off" for name in ("UPDATE", "BROWSER", "CALLHOME_ENABLE")]
    with serving(port, "env", *settings, "minio", "server", "--address", f"127.0.0.1:{port}", str(directory)):
        yield {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": password, "AWS_EC2_METADATA_DISABLED": "true"}


def valkey_is_empty(port: int) -> bool:
    return int(subprocess.check_output(["valkey-cli", "-h", "127.0.0.1", "-p", str(port), "dbsize"])) == 0


async def delay(port: int, upstream: int, seconds: float) -> None:
    """Adds `seconds` to every round trip, and to the making of a connection, without limiting throughput."""
    loop = asyncio.get_running_loop()

    async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 20):
                loop.call_later(seconds / 2, writer.write, data)
        loop.call_later(seconds, writer.close)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await asyncio.sleep(seconds)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", upstream)
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    await (await asyncio.start_server(connect, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(delay(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
