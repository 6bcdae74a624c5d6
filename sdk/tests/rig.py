"""Captures, cards and compilers, for tests of the copy that scripts/test-libraries installs."""

import gc
import os
import shlex
import socket
import struct
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
PREFIX = Path(os.environ["CLOP_PREFIX"])
CARD = PREFIX / "bin/nanet-emu"
DOC = PREFIX / "share/doc/nanet-emu"
SENDER, PORT = ("10.0.0.1", 5000), 58913
WAIT_TIMEOUT = 20
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g"]


@dataclass(frozen=True)
class Datagram:
    microseconds: int
    sender: tuple[str, int]
    port: int
    payload: bytes

    def frame(self) -> bytes:
        length = 8 + len(self.payload)
        ip = struct.pack("!BxH4xBB2x", 0x45, 20 + length, 64, socket.IPPROTO_UDP)
        ip += socket.inet_aton(self.sender[0]) + socket.inet_aton("10.0.0.100")
        udp = struct.pack("!HHH2x", self.sender[1], self.port, length)
        return bytes(12) + b"\x08\x00" + ip + udp + self.payload


# Enough to go round every ring several times. The first is empty, and a pause follows each 100.
DATAGRAMS = [
    Datagram(
        microseconds=1_000_000 + n + n // 100 * 1000,
        sender=(f"10.0.0.{1 + n % 3}", 5000 + n % 5),
        port=PORT + n % 2,
        payload=bytes((n + at * 7) % 256 for at in range(n * 37 % 1400)),
    )
    for n in range(2000)
]
PAYLOADS = b"".join(datagram.payload for datagram in DATAGRAMS)


def write_capture(path: Path, datagrams: Iterable[Datagram]) -> Path:
    with path.open("wb") as file:
        file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, 1))
        for datagram in datagrams:
            frame, when = datagram.frame(), divmod(datagram.microseconds, 10**6)
            file.write(struct.pack("<4I", *when, len(frame), len(frame)) + frame)
    return path


def two_channels(capture: Path) -> list[str]:
    return [f"--channel=pcap:{capture}:{port}" for port in (PORT, PORT + 1)]


def numbered(payloads: Iterable[bytes], microseconds: int = 1) -> list[Datagram]:
    """From one sender, at this interval."""
    return [Datagram(n * microseconds, SENDER, PORT, data) for n, data in enumerate(payloads)]


def channel(folder: Path, datagrams: Iterable[Datagram]) -> str:
    """The option that has a card replay them."""
    return f"--channel=pcap:{write_capture(folder / 'run.pcap', datagrams)}"


def under_card(*options: object) -> list[object]:
    """The words before a command that is to run under a card, whose device is in their folder."""
    return [CARD, "run", "--device=device", *options, "--"]


def attempt(*command: object, status: int, cwd: Path | None = None, **environment: str) -> Any:
    """A finished command, which must have this exit status. Its `stderr` is text."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, capture_output=True, cwd=cwd, env=os.environ | environment, timeout=100
    )
    done.stderr = done.stderr.decode(errors="replace")
    assert done.returncode == status, f"{shlex.join(words)}\n{done.stderr}"
    return done


def run(*command: object, **options: Any) -> bytes:
    """The output of a command that must succeed."""
    return attempt(*command, status=0, **options).stdout


@contextmanager
def started(*command: object, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A process that does not outlive the block."""
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 3 * WAIT_TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.005)


def take(ring: Any) -> Any:
    buffer = ring.wait(WAIT_TIMEOUT)
    assert buffer is not None
    return buffer


@contextmanager
def leaving_no_thread_or_descriptor() -> Iterator[None]:
    def census() -> list[int]:
        return [len(os.listdir(f"/proc/self/{what}")) for what in ("fd", "task")]

    gc.collect()
    before = census()
    yield
    # A joined thread can take a moment to leave /proc.
    until(lambda: all(now <= then for now, then in zip(census(), before, strict=True)))


def pkg_config(*options: str, prefix: Path = PREFIX, package: str = "clop") -> list[str]:
    flags = run("pkg-config", *options, package, PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig")
    return shlex.split(flags.decode())


def build(
    source: Path, folder: Path, *flags: str, link=(), static: bool = False, package: str = "clop"
) -> Path:
    """Compiles C or C++ against the installed library, and links it anew in any case."""
    compiler = ["gcc", "-std=c99"] if source.suffix == ".c" else ["g++", "-std=c++17"]
    compiler += ["-Wall", "-Wextra", "-Wpedantic", "-Werror", *flags]
    run("ccache", *compiler, *pkg_config("--cflags", package=package), "-c", source, cwd=folder)
    library = pkg_config("--libs", *["--static"] * static, package=package)
    library = ["-l:libclop.a" if static and flag == "-lclop" else flag for flag in library]
    run(*compiler, f"{source.stem}.o", "-o", source.stem, *link, *library, cwd=folder)
    return folder / source.stem


def build_rust(source: Path, folder: Path, *flags: str) -> Path:
    """Compiles one file against the `clop` crate."""
    built = os.environ["CLOP_BUILD"]
    library = f"--extern=clop={built}/libclop.rlib", f"-Ldependency={built}/deps"
    run("rustc", "--edition=2024", *flags, *library, source, "--out-dir", folder)
    return folder / source.stem


def _merged_record() -> bytes:
    """Event 77: sources 3 and 4 gave b"abc" and nothing at all; 9 has never spoken."""
    address = socket.inet_pton(socket.AF_INET6, "::ffff:10.0.0.1")
    entries = [(3, 112, 3, 1, 5000, address), (4, 120, 0, 0, 5001, address)]
    entries.append((9, 0, 0, 0xFFFF, 0, bytes(16)))
    table = b"".join(struct.pack("<3I2H16s", *entry) for entry in entries)
    return struct.pack("<2s3HQ", b"MG", 32, 2, 1, 77) + table + b"abc" + bytes(5)


MERGED = _merged_record()
