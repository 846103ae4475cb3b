"""The rows of the Markdown tables: one for the small workloads, and one for the real models."""

from collections.abc import Callable, Iterator
from statistics import geometric_mean, median
from typing import Any

from rounds import MODES, Entry, pairs, speedups

SPEED_UP = "speed-up"
SMALL_HEAD = ["best eager peer", "reel eager", SPEED_UP, "best peer", "reel replay", SPEED_UP]
MODEL_HEAD = [
    "PyTorch eager",
    "reel eager",
    SPEED_UP,
    "PyTorch compiled / with graphs",
    "reel replay",
    SPEED_UP,
    "first step in s: PyTorch",
    "reel",
    "MiB: PyTorch",
    "reel",
    "check: PyTorch",
    "reel",
    "PyTorch's attention",
]


def duration(entry: Entry) -> str:
    seconds = median(entry.seconds)
    unit, scale = ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else "-"


def small_cells(entries: list[Entry]) -> Iterator[str]:
    for (reel, peer), ratio in zip(pairs(entries), speedups(entries), strict=True):
        yield f"{peer.library} {peer.mode} {duration(peer)}" if peer else "-"
        yield from (duration(reel) if reel else "-", times(ratio))


def model_cells(entries: list[Entry]) -> Iterator[str]:
    """A cell with several figures has one for each mode, in the order of MODES."""

    def cell(show: Callable[[Entry], Any], library: str, *modes: str) -> str:
        chosen = [
            e for e in entries if e.library == library and e.mode in (modes or MODES[library])
        ]
        return " / ".join((show(e) or "-") if e.seconds else "-" for e in chosen) or "-"

    eager, replayed = map(times, speedups(entries))
    yield from (cell(duration, "torch", "eager"), cell(duration, "reel", "eager"), eager)
    yield cell(duration, "torch", "compile", "graphs")
    yield from (cell(duration, "reel", "replay"), replayed)
    for library, modes in (("torch", ("compile",)), ("reel", MODES["reel"])):
        yield cell(lambda e: f"{e.first_call:.1f}", library, *modes)
    for library in ("torch", "reel"):
        yield cell(lambda e: e.mebibytes and f"{e.mebibytes:.0f}", library)
    for library in ("torch", "reel"):
        yield cell(lambda e: f"{e.check:.5g}", library)
    yield cell(lambda e: e.note, "torch", "eager", "compile")


class Table:
    """Prints each row when it is given, so that a run that is cut short has not been in vain."""

    def __init__(self, of_models: bool) -> None:
        self.head = MODEL_HEAD if of_models else SMALL_HEAD
        self.cells = model_cells if of_models else small_cells
        self.print("workload", *self.head)
        self.print("---", *["---:"] * len(self.head))

    @staticmethod
    def print(*cells: str) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)

    def add(self, name: str, entries: list[Entry]) -> None:
        failed = any(entry.failure for entry in entries)
        self.print(f"{name} **FAILED**" if failed else name, *self.cells(entries))

    def add_means(self, results: dict[str, list[Entry]], checks: dict[str, Any]) -> None:
        for group in [*dict.fromkeys(checks[name]["group"] for name in results), "all"]:
            members = [name for name in checks if group in (checks[name]["group"], "all")]
            means = []
            for column in zip(
                *(speedups(results[n]) for n in members if n in results), strict=True
            ):
                ratios = [ratio for ratio in column if ratio]
                counted = f"({len(ratios)} of {len(members)})"
                means.append(f"**{geometric_mean(ratios):.2f}x** {counted}" if ratios else "-")
            cells = [means.pop(0) if title == SPEED_UP else "" for title in self.head]
            self.print(f"**geometric mean, {group}**", *cells)
