"""One file system backup by Velero, restored in turn by Velero and by Ark."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import rig
from figures import Figure, Sample
from peer import SERVER, load
from rig import run, sh, unique
from volumes import application, check_and_remove, disk, large_files, small_files

VELERO = "/apis/velero.io/v1/namespaces/velero"
# Where each program takes a Restore, and its process that writes the files.
MOVERS = {rig.ARK: "ark-run volume-restore", VELERO: "/velero pod-volume restore"}


def describe(samples: list[Sample]) -> str:
    alive, cpu = median(sample.alive for sample in samples), median(sample.own_cpu for sample in samples)
    return f"{alive:.1f} s, {cpu:.1f} CPU seconds, {max(sample.mib or 0 for sample in samples):.0f} MiB"


def volume(what: str, fill: Callable[[Path], None], runs: int) -> Figure:
    namespace, source = application(fill)
    _, backup = run("Backup", {"includedNamespaces": [namespace], "defaultVolumesToFsBackup": True}, SERVER, VELERO)
    name = backup["metadata"]["name"]
    sh("ark", "backup-location", "sync", "default")
    rig.wait_for(f"{rig.ARK}/backups", name, lambda found: rig.phase(found) == "Completed")
    samples: dict[str, list[Sample]] = {root: [] for root in MOVERS}
    for n in range(runs):
        for root in sorted(MOVERS, reverse=n % 2 == 1):
            target, copy = disk(), unique("files")
            spec = {"backupName": name, "namespaceMapping": {namespace: copy}}
            os.sync()
            samples[root].append(run("Restore", spec, MOVERS[root], root)[0])
            rig.wait_for(f"/api/v1/namespaces/{copy}/pods", "app", lambda found: rig.phase(found) == "Running")
            # Velero leaves its sign to the restored pod there.
            shutil.rmtree(target / ".velero", ignore_errors=True)
            check_and_remove(target, source)
    shutil.rmtree(source)
    note = f"Ark's mover: {describe(samples[rig.ARK])}; Velero's: {describe(samples[VELERO])}"
    return Figure(f"Restore {what} from Kopia", samples[rig.ARK], "Velero", samples[VELERO], 1, note)


def restores(binary: Path, archives: list[Path], runs: int) -> Iterator[Figure]:
    server, plugin = map(load, archives)
    flags = ["--image", server, "--plugins", plugin, "--use-volume-snapshots=false", "--use-node-agent", "--wait"]
    sh(binary, "install", *rig.location_flags("backups"), *flags, "--velero-pod-cpu-limit=0")
    rig.wait_for(f"{VELERO}/backupstoragelocations", "default", lambda found: rig.phase(found) == "Available")
    yield volume("20,000 small files", small_files(20_000, 20_000), runs)
    yield volume("one 1 GiB file", large_files(1, 1024), runs)
    # This one only shows whether memory follows the size.
    yield volume("one 4 GiB file", large_files(1, 4096), 1)
