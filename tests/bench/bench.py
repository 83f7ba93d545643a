#!/usr/bin/env python3
"""Measures Ark's shipped Jobs beside their floors. `make bench` runs this in a new lab; see docs/benchmarks.md."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

if "LAB_INSIDE" not in os.environ:
    sys.exit("run this with `make bench`, which keeps it away from your own cluster")

import figures
import objects
import peer
import rig
import volumes

# In this order, because the last ones leave the API server slower for whatever follows. `large` leaves 1.8 GB of
# ConfigMaps, which every list across the cluster would read.
PARTS = ["small", "volumes", "flat", "workload", "latency", "peer", "wide", "large"]
BySize = dict[int, list[figures.Figure]]


def measure(part: str, options: argparse.Namespace, by_size: BySize) -> Iterator[figures.Figure]:
    match part:
        case "small":
            yield from objects.small(max(options.runs, 5))
        case "volumes":
            yield from volumes.volume("200,000 small files", volumes.small_files(200_000, 1000), options.write_runs)
            yield from volumes.volume("one 4 GiB file", volumes.one_file(4096), options.write_runs)
        case "flat":
            fill = volumes.small_files(200_000, 200_000)
            yield from volumes.volume("200,000 files in one folder", fill, options.write_runs)
        case "latency":
            yield from objects.latency(min(options.objects), options.write_runs)
        case "workload":
            for count in sorted(options.objects):
                runs = options.backup_runs, options.runs, options.write_runs
                for figure in objects.workload(count, *runs, options.backups_only):
                    by_size.setdefault(count, []).append(figure)
                    yield figure
        case "large":
            yield from objects.large(2000, options.write_runs)
        case "wide":
            yield from objects.wide(2000, 300, options.runs)
        case "peer":
            yield from peer.velero(options.velero, options.velero_images, min(options.objects))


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
    parser.add_argument("--velero", type=Path, help="a velero binary, to measure as a peer")
    archives = "image archives of Velero and of velero-plugin-for-aws"
    parser.add_argument("--velero-images", type=Path, nargs=2, metavar=("SERVER", "PLUGIN"), help=archives)
    options = parser.parse_args()
    chosen = options.only or [part for part in PARTS if part != "peer" or options.velero]
    parts = [part for part in PARTS if part in chosen]
    if ("peer" in parts) != bool(options.velero and options.velero_images):
        parser.error("the part `peer`, --velero and --velero-images go together")

    os.environ["PATH"] = f"{options.binaries.resolve()}:{os.environ['PATH']}"
    rig.install(options.binaries)
    options.out.mkdir(parents=True, exist_ok=True)
    results = []
    by_size: BySize = {}
    print(figures.HEADER, flush=True)
    for figure in (figure for part in parts for figure in measure(part, options, by_size)):
        results.append(figure)
        print(figure.row(), flush=True)
        (options.out / "bench.md").write_text("\n".join([figures.HEADER, *(it.row() for it in results), ""]))
        (options.out / "bench.svg").write_text(figures.plot(results))
    if len(by_size) > 1:
        table = figures.growth(by_size[min(by_size)], by_size[max(by_size)])
        with open(options.out / "bench.md", "a") as page:
            for out in (sys.stdout, page):
                print(f"\nFrom {min(by_size):,} objects:\n\n{table}", file=out)


if __name__ == "__main__":
    main()
