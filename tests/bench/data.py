"""What the volumes hold, and how it changes between backups."""

import os
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
PAGE = 8192
ROW = b"id=................ account=............ amount=............ status=shipped currency=EUR".ljust(128, b"\0")
DIGITS = bytes(ord("0") + n % 10 for n in range(256))

Write = Callable[[Path], None]


@dataclass
class DataSet:
    what: str
    fill: Write
    change: Write
    # Few and incompressible files, which a bare upload and download can stand beside.
    bare: bool = False


def small_files(count: int, in_each_folder: int) -> Write:
    def fill(root: Path) -> None:
        for n in range(count):
            folder = root / str(n // in_each_folder)
            folder.mkdir(exist_ok=True)
            (folder / str(n)).write_bytes(os.urandom(500).hex().encode())

    return fill


def large_files(count: int, mib: int = 1, content: Callable[[int], bytes] = os.urandom) -> Write:
    def fill(root: Path) -> None:
        for n in range(count):
            with open(root / str(n), "wb") as file:
                file.writelines(content(MIB) for _ in range(mib))

    return fill


def pages(size: int) -> bytes:
    """A table's rows, which zstd shrinks to about a third. They are filled a column at a time, which is quick."""
    count = size // len(ROW)
    rows = bytearray(ROW * count)
    for n, column in enumerate(at for at, byte in enumerate(ROW) if byte == ord(".")):
        rows[column :: len(ROW)] = os.urandom(count).translate(None if n < 16 else DIGITS)
    return bytes(rows)


def change_one_percent(root: Path) -> None:
    for path in sorted(f"{folder}/{name}" for folder, _, names in os.walk(root) for name in names)[::100]:
        Path(path).write_bytes(os.urandom(os.path.getsize(path)))


def change_blocks(size: int, content: Callable[[int], bytes]) -> Write:
    """Rewrites 1% of the blocks of that size. They are scattered, and the same ones for each program."""

    def change(root: Path) -> None:
        blocks = [(path, at) for path in sorted(root.iterdir()) for at in range(0, path.stat().st_size, size)]
        for path, at in random.Random(0).sample(blocks, len(blocks) // 100):
            with open(path, "r+b") as file:
                file.seek(at)
                file.write(content(size))

    return change


def data_sets(gib: int, files: int) -> dict[str, DataSet]:
    large = large_files(2 * gib, 512), change_blocks(MIB, os.urandom)
    database = large_files(4, 64 * gib, pages), change_blocks(PAGE, pages)
    return {
        "large": DataSet(f"{gib} GiB in large files", *large, bare=True),
        "small": DataSet(f"{files:,} small files", small_files(files, 1000), change_one_percent),
        "database": DataSet(f"a database of {gib / 4:g} GiB", *database),
    }
