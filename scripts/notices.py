#!/usr/bin/env python3
"""Prints the licence notices of the crates in Ark's binaries for this host, each distinct text once."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

NOTICE_FILE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
SOURCE_SUFFIXES = {".rs", ".c", ".h", ".py", ".sh"}


def cargo(*args: str) -> str:
    repository = Path(__file__).resolve().parent.parent
    return subprocess.run(["cargo", *args], cwd=repository, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def notices(crate: Path) -> set[str]:
    """Searches subfolders too, where the C libraries that a crate bundles have their own."""
    files = (path for path in crate.rglob("*") if NOTICE_FILE.match(path.name) and path.suffix not in SOURCE_SUFFIXES)
    return {path.read_text(encoding="utf-8", errors="replace").strip() for path in files if path.is_file()}


def main() -> None:
    tree = cargo("tree", "--locked", "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()[1:]}
    packages = json.loads(cargo("metadata", "--locked", "--format-version", "1"))["packages"]
    lines = ["Ark's binaries contain these crates, unchanged. Each is published in source form under its name.", ""]
    users: defaultdict[str, list[str]] = defaultdict(list)
    for package in packages:
        crate = f"{package['name']} v{package['version']}"
        if crate not in linked:
            continue
        texts = notices(Path(package["manifest_path"]).parent)
        credit = "" if texts else f" (it ships no licence file; by {', '.join(package['authors']) or 'its authors'})"
        lines.append(f"{crate}: {package['license']}{credit}")
        for text in sorted(texts):
            users[text].append(crate)
    for text, crates in users.items():
        lines += ["", "=" * 80, ", ".join(crates), "=" * 80, "", text]
    sys.stdout.buffer.write(("\n".join(lines) + "\n").encode())


if __name__ == "__main__":
    main()
