"""Starts the benchmark processes, and talks to them."""

import argparse
import json
import os
import select
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PROGRAMS = {"reel": "build/reel-bench", "libtorch": "build/libtorch-peer"}
# Peers keep freed memory, as under a caching allocator, instead of faulting it in on every step.
KEEP_FREED_MEMORY = (
    "glibc.malloc.mmap_max=0:glibc.malloc.top_pad=67108864:glibc.malloc.trim_threshold=2147483647"
)


class Server:
    """A benchmark process. It is kept stopped between requests, so it cannot spin."""

    def __init__(self, command: list[str], environment: dict[str, str], patience: float) -> None:
        self.patience = patience
        self.log = tempfile.TemporaryFile("w+", errors="replace")
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
            env=environment,
            process_group=0,  # the kernel hangs up on a stopped group if the driver dies
        )

    def ask(self, workload: str, mode: str, seconds: float | str) -> dict[str, Any]:
        """With "alone" for the seconds, the server first frees all else that it holds."""
        assert self.process.stdin and self.process.stdout
        self.send(signal.SIGCONT)
        try:
            self.process.stdin.write(f"{workload} {mode} {seconds}\n".encode())
            if not select.select([self.process.stdout], [], [], self.patience)[0]:
                raise TimeoutError(f"no reply in {self.patience:g} s")
            line = self.process.stdout.readline()
            if not line:
                raise BrokenPipeError
            reply = dict(json.loads(line))
        except BrokenPipeError:
            self.close()
            last_words = self.last_lines(1)
            return {"error": f"exited with status {self.process.returncode}: {last_words}"}
        except (TimeoutError, TypeError, ValueError) as error:
            self.close()
            return {"error": f"broke the protocol: {error}"}
        self.send(signal.SIGSTOP)
        return reply

    def last_lines(self, count: int) -> str:
        self.log.seek(0)
        return "\n".join(self.log.read().strip().splitlines()[-count:])

    @property
    def closed(self) -> bool:
        return self.process.returncode is not None

    def send(self, number: signal.Signals) -> None:
        """The group includes the workers of a compiler."""
        if not self.closed:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def close(self) -> None:
        self.send(signal.SIGKILL)
        self.process.wait()


def start(
    library: str, options: argparse.Namespace, *more: str, keep_freed_memory: bool = True
) -> Server:
    base, _, variant = library.partition("-")
    command = [getattr(options, base)]
    if base not in PROGRAMS:
        command += [str(HERE / f"{base}_peer.py")]
    environment = dict(os.environ, TF_ENABLE_ONEDNN_OPTS=str(int(variant == "onednn")))
    if library != "reel" and keep_freed_memory:
        environment.setdefault("GLIBC_TUNABLES", KEEP_FREED_MEMORY)
    threads = 1 if variant == "serial" else options.threads
    command += ["--serve", "--threads", str(threads), "--batch-scale", str(options.batch_scale)]
    if options.gpu is not None:
        command += ["--gpu", str(options.gpu)]
    if options.shrink:
        command.append("--shrink")
    if options.deterministic and library == "reel":
        command.append("--deterministic")
    return Server([*command, *more], environment, options.patience)
