"""Velero's file system backup: the times of its own mover, and its restore by Ark."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import rig
from data import Write, large_files, small_files
from figures import Figure, Sample
from peer import load
from rig import run, sh, unique
from volumes import InCluster, application, check_and_remove, disk, three_backups

VELERO = "/apis/velero.io/v1/namespaces/velero"
# As a peer, Velero writes where Ark does not sync its backups.
OWN_BUCKET = "velero"
# Where each program takes a Restore, and its process that writes the files.
MOVERS = {rig.ARK: "ark-run volume-restore", VELERO: "/velero pod-volume restore"}


def install(binary: Path, archives: list[Path], bucket: str) -> None:
    server, plugin = map(load, archives)
    flags = ["--image", server, "--plugins", plugin, "--use-volume-snapshots=false", "--use-node-agent", "--wait"]
    sh(binary, "install", *rig.location_flags(bucket), *flags, "--velero-pod-cpu-limit=0")
    rig.wait_for(f"{VELERO}/backupstoragelocations", "default", lambda found: rig.phase(found) == "Available")


def back_up(namespace: str) -> tuple[Sample, str]:
    spec = {"includedNamespaces": [namespace], "defaultVolumesToFsBackup": True}
    sample, backup = run("Backup", spec, "/velero pod-volume backup", VELERO)
    return sample, backup["metadata"]["name"]


def restore_and_check(root: str, backup: str, namespace: str, source: Path) -> Sample:
    target, copy = disk(), unique("files")
    os.sync()
    sample, _ = run("Restore", {"backupName": backup, "namespaceMapping": {namespace: copy}}, MOVERS[root], root)
    rig.wait_for(f"/api/v1/namespaces/{copy}/pods", "app", lambda found: rig.phase(found) == "Running")
    # Velero leaves its sign to the restored pod there.
    shutil.rmtree(target / ".velero", ignore_errors=True)
    check_and_remove(target, source)
    return sample


def with_velero(namespace: str, source: Path, change: Write) -> list[Sample]:
    """What `volumes.with_ark` measures."""
    repository, backups = f"{OWN_BUCKET}/kopia/{namespace}", []

    def work() -> Sample:
        sample, name = back_up(namespace)
        backups.append(name)
        return sample

    samples = three_backups(work, repository, partial(change, source))
    samples.append(restore_and_check(VELERO, backups[-1], namespace, source))
    rig.free(repository)
    return samples


def as_a_peer(binary: Path, archives: list[Path]) -> InCluster:
    sh(*rig.s3("-X", "PUT", f"{rig.S3}/{OWN_BUCKET}"))
    install(binary, archives, OWN_BUCKET)
    return with_velero


def describe(samples: list[Sample]) -> str:
    alive, cpu = median(sample.alive for sample in samples), median(sample.own_cpu for sample in samples)
    return f"{alive:.1f} s, {cpu:.1f} CPU seconds, {max(sample.mib or 0 for sample in samples):.0f} MiB"


def volume(what: str, fill: Write, runs: int) -> Figure:
    namespace, source = application(fill)
    _, name = back_up(namespace)
    sh("ark", "backup-location", "sync", "default")
    rig.wait_for(f"{rig.ARK}/backups", name, lambda found: rig.phase(found) == "Completed")
    samples: dict[str, list[Sample]] = {root: [] for root in MOVERS}
    for n in range(runs):
        for root in sorted(MOVERS, reverse=n % 2 == 1):
            samples[root].append(restore_and_check(root, name, namespace, source))
    shutil.rmtree(source)
    note = f"Ark's mover: {describe(samples[rig.ARK])}; Velero's: {describe(samples[VELERO])}"
    return Figure(f"Restore {what} from Kopia", samples[rig.ARK], "Velero", samples[VELERO], 1, note)


def restores(binary: Path, archives: list[Path], runs: int) -> Iterator[Figure]:
    install(binary, archives, "backups")
    yield volume("20,000 small files", small_files(20_000, 20_000), runs)
    yield volume("one 1 GiB file", large_files(1, 1024), runs)
    # This one only shows whether memory follows the size.
    yield volume("one 4 GiB file", large_files(1, 4096), 1)
