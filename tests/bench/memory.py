"""A mover's memory with very many files, and in a repository with very many blobs."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from data import large_files
from figures import Figure
from volumes import application, back_up, restore_and_check, settle

MEMORY = 256
# Ark cuts large files into blobs of 1 MiB on average.
BLOBS_IN_A_TIB = 1 << 20


def add_files(root: Path, numbers: range) -> None:
    """Each has a content of its own, and so a blob."""
    for n in numbers:
        if n % 1000 == 0 or n == numbers.start:
            os.makedirs(f"{root}/{n // 1000}", exist_ok=True)
        with open(f"{root}/{n // 1000}/{n}", "wb", buffering=0) as file:
            file.write(b"%d" % n)


def move_entries(source: Path, target: Path) -> None:
    for entry in source.iterdir():
        entry.rename(target / entry.name)


def measure(what: str, namespace: str, source: Path) -> Iterator[Figure]:
    settle()
    yield Figure(f"Back up {what}", [back_up(namespace)[0]], mib=MEMORY)
    again, backup = back_up(namespace)
    yield Figure(f"Back up {what} again", [again], mib=MEMORY)
    yield Figure(f"Restore {what}", [restore_and_check(backup, namespace, source)], mib=MEMORY)


def movers() -> Iterator[Figure]:
    """Tiny files stand in for the TiB, whose index has as many entries."""
    namespace, source = application(lambda root: add_files(root, range(BLOBS_IN_A_TIB)))
    settle()
    back_up(namespace)
    many, files = application(lambda root: move_entries(source, root))
    large_files(4, 512)(source)
    yield from measure("2 GiB beside the index of a TiB", namespace, source)
    shutil.rmtree(source)

    add_files(files, range(BLOBS_IN_A_TIB, 2_000_000))
    yield from measure("2,000,000 files", many, files)
