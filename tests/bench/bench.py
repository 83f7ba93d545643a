#!/usr/bin/env python3
"""Measures Ark's shipped Jobs beside their floors. `make bench` runs this; see docs/benchmarks.md."""

import argparse
import pickle
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile

import figures

HERE = Path(__file__).resolve().parent
PARTS = [
    "small",
    "volumes",
    "distant",
    "claims",
    "frozen",
    "direct",
    "flat",
    "memory",
    "incidents",
    "catalog",
    "workload",
    "latency",
    "tenants",
    "peer",
    "kopia",
    "wide",
    "large",
    "million",
]
DATA_SETS = ["large", "small", "database"]
NEED_VELERO = {"peer", "kopia"}


def in_a_new_lab(part: str, options: argparse.Namespace) -> tuple[list[figures.Figure], figures.BySize]:
    """What a part leaves in a cluster slows the next, and `large` alone takes the servers to 21 GiB."""
    with NamedTemporaryFile(dir=options.out) as file:
        exchange = Path(file.name)
        exchange.write_bytes(pickle.dumps((part, options)))
        # Not `subprocess.run`, which on Ctrl-C kills the lab's script before that has stopped the cluster.
        nodes = [] if part == "claims" else ["--one-node"]
        if subprocess.Popen([HERE.parent / "lab" / "lab", "with", *nodes, HERE / "part.py", exchange]).wait():
            sys.exit(f"the part `{part}` failed; the parts before it are in {options.out}")
        results, by_size = pickle.loads(exchange.read_bytes())
    return results, by_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the folder with release builds of ark and ark-run")
    parser.add_argument("--out", type=Path, required=True, help="the folder for bench.md and bench.svg")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="the parts to run")
    parser.add_argument("--objects", nargs="+", type=int, default=[10_000, 100_000], help="sizes of the workload")
    parser.add_argument("--runs", type=int, default=4, help="runs of each measurement that only reads")
    parser.add_argument("--backup-runs", type=int, default=6, help="runs of the workload's backups and list floor")
    parser.add_argument("--backups-only", action="store_true", help="end the workload after its backups")
    parser.add_argument("--write-runs", type=int, default=3, help="runs of each slow one that creates or copies")
    parser.add_argument("--files", type=int, default=200_000, help="small files in each part that has them")
    sizes = "GiB of large files in `volumes` and `distant`; the database has a quarter of that, and `frozen` half"
    parser.add_argument("--gib", type=int, default=8, help=sizes)
    parser.add_argument("--data", nargs="+", choices=DATA_SETS, default=DATA_SETS, help="the data sets of those two")
    parser.add_argument("--claims", type=int, default=200, help="claims in `claims`")
    parser.add_argument("--release", type=Path, help="a folder with the last release's binaries, for `claims`")
    parser.add_argument("--backups", type=int, default=100, help="backups in the history of `incidents`")
    parser.add_argument("--catalog", type=int, default=5000, help="backups in the location of `catalog`")
    parser.add_argument("--million", type=int, default=1_000_000, help="objects in `million`")
    parser.add_argument("--tenants", type=int, default=200, help="enabled namespaces in `tenants`")
    parser.add_argument("--velero", type=Path, help="a velero binary, to measure as a peer")
    archives = "image archives of Velero and of velero-plugin-for-aws"
    parser.add_argument("--velero-images", type=Path, nargs=2, metavar=("SERVER", "PLUGIN"), help=archives)
    options = parser.parse_args()
    parts = options.only or [part for part in PARTS if part not in NEED_VELERO or options.velero]
    if bool(options.velero) != bool(options.velero_images):
        parser.error("--velero and --velero-images go together")
    if NEED_VELERO.intersection(parts) and not options.velero:
        parser.error("the parts `peer` and `kopia` need --velero and --velero-images")
    if options.velero and not {*NEED_VELERO, "volumes"}.intersection(parts):
        parser.error("only the parts `volumes`, `peer` and `kopia` use --velero")

    options.out.mkdir(parents=True, exist_ok=True)
    results = []
    growth = ""
    print(figures.HEADER, flush=True)
    for part in parts:
        measured, by_size = in_a_new_lab(part, options)
        results += measured
        if len(by_size) > 1:
            table = figures.growth(by_size[min(by_size)], by_size[max(by_size)])
            growth = f"\nFrom {min(by_size):,} objects:\n\n{table}\n"
        (options.out / "bench.md").write_text("\n".join([figures.HEADER, *(it.row() for it in results), growth]))
        (options.out / "bench.svg").write_text(figures.plot(results))
    print(growth, end="")


if __name__ == "__main__":
    main()
