"""One file system backup by Velero, restored in turn by Velero and by Ark."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import rig
from data import Write, large_files, small_files
from figures import Figure, Sample
from peer import load
from rig import sh
from volumes import MOVERS, VELERO, application, back_up, restore_and_check


def install(binary: Path, archives: list[Path], bucket: str) -> None:
    server, plugin = map(load, archives)
    flags = ["--image", server, "--plugins", plugin, "--use-volume-snapshots=false", "--use-node-agent", "--wait"]
    sh(binary, "install", *rig.location_flags(bucket), *flags, "--velero-pod-cpu-limit=0")
    rig.wait_for(f"{VELERO}/backupstoragelocations", "default", lambda found: rig.phase(found) == "Available")


def describe(samples: list[Sample]) -> str:
    alive, cpu = median(sample.alive for sample in samples), median(sample.own_cpu for sample in samples)
    return f"{alive:.1f} s, {cpu:.1f} CPU seconds, {max(sample.mib or 0 for sample in samples):.0f} MiB"


def volume(what: str, fill: Write, runs: int) -> Figure:
    namespace, source = application(fill)
    _, name = back_up(namespace, root=VELERO)
    sh("ark", "backup-location", "sync", "default")
    rig.wait_for(f"{rig.ARK}/backups", name, lambda found: rig.phase(found) == "Completed")
    samples: dict[str, list[Sample]] = {root: [] for root in MOVERS}
    for n in range(runs):
        for root in sorted(MOVERS, reverse=n % 2 == 1):
            samples[root].append(restore_and_check(name, namespace, source, root))
    shutil.rmtree(source)
    note = f"Ark's mover: {describe(samples[rig.ARK])}; Velero's: {describe(samples[VELERO])}"
    return Figure(f"Restore {what} from Kopia", samples[rig.ARK], "Velero", samples[VELERO], 1, note)


def restores(binary: Path, archives: list[Path], runs: int) -> Iterator[Figure]:
    install(binary, archives, "backups")
    yield volume("20,000 small files", small_files(20_000, 20_000), runs)
    yield volume("one 1 GiB file", large_files(1, 1024), runs)
    # This one only shows whether memory follows the size.
    yield volume("one 4 GiB file", large_files(1, 4096), 1)
