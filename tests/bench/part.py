#!/usr/bin/env python3
"""One part of the benchmark, inside a lab. Its argument is a file in which bench.py asks, and this answers."""

import argparse
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path

if "LAB_INSIDE" not in os.environ:
    sys.exit("run `make bench`, which keeps this away from your own cluster")

import catalog
import claims
import direct
import distant
import frozen
import incidents
import kopia
import memory
import million
import objects
import peer
import rig
import tenants
import volumes
from data import DataSet, change_one_percent, data_sets, large_files, small_files
from figures import BySize, Figure


def measure(part: str, options: argparse.Namespace, by_size: BySize) -> Iterator[Figure]:
    chosen = [data_sets(options.gib, options.files)[name] for name in options.data]
    match part:
        case "small":
            yield from objects.small(max(options.runs, 5))
        case "volumes":
            if options.velero:
                rig.new_bucket(volumes.VELERO_BUCKET)
                kopia.install(options.velero, options.velero_images, volumes.VELERO_BUCKET)
            for data in chosen:
                yield from volumes.volume(data, options.write_runs, velero=bool(options.velero))
        case "distant":
            yield from distant.volumes(chosen, options.write_runs)
        case "claims":
            yield from claims.small(options.claims, options.release)
        case "memory":
            yield from memory.movers()
        case "frozen":
            yield from frozen.file_copy(512 * options.gib, options.write_runs)
        case "direct":
            # Its repeat is little more than the start of a pod, which varies.
            yield from direct.volume("1,024 files of 1 MiB", large_files(1024), max(options.write_runs, 3))
            yield from direct.volume("4,096 files of 1 MiB", large_files(4096), options.write_runs)
            yield from direct.volume("200,000 small files", small_files(200_000, 1000), options.write_runs)
        case "flat":
            flat = DataSet("200,000 files in one folder", small_files(200_000, 200_000), change_one_percent)
            yield from volumes.volume(flat, options.write_runs)
        case "incidents":
            yield from incidents.first_byte(options.files, options.runs)
            yield from incidents.history(options.backups, max(options.objects), options.runs)
        case "catalog":
            yield from catalog.location(options.catalog)
        case "latency":
            yield from objects.latency(min(options.objects), options.write_runs)
        case "workload":
            for count in sorted(options.objects):
                runs = options.backup_runs, options.runs, options.write_runs
                for figure in objects.workload(count, *runs, options.backups_only):
                    by_size.setdefault(count, []).append(figure)
                    yield figure
        case "tenants":
            yield from tenants.nightly(options.tenants)
        case "large":
            yield from objects.large(2000, options.write_runs)
        case "million":
            yield from million.objects(options.million)
        case "wide":
            yield from objects.wide(2000, 300, options.runs)
        case "peer":
            yield from peer.velero(options.velero, options.velero_images, min(options.objects))
        case "kopia":
            yield from kopia.restores(options.velero, options.velero_images, options.write_runs)


def main() -> None:
    exchange = Path(sys.argv[1])
    part, options = pickle.loads(exchange.read_bytes())
    os.environ["PATH"] = f"{options.binaries.resolve()}:{os.environ['PATH']}"
    rig.install(options.binaries)
    results = []
    by_size: BySize = {}
    for figure in measure(part, options, by_size):
        results.append(figure)
        print(figure.row(), flush=True)
    exchange.write_bytes(pickle.dumps((results, by_size)))


if __name__ == "__main__":
    main()
