"""File backup through Ark's Jobs, beside restic, kopia and Velero on the same files and the same store."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import rig
from data import DataSet, Write
from figures import Figure, Sample, met, seconds
from objects import idle_job, new_namespace
from rig import check, request, run, sh, timed, unique

CLAIM = {"accessModes": ["ReadWriteOnce"], "storageClassName": "bench"}
BUSYBOX = "localhost/busybox:lab"
# Every node sees this folder.
DISKS = rig.LAB_DIR / "disks"
VELERO = "/apis/velero.io/v1/namespaces/velero"
# As a peer, Velero writes where Ark does not sync its backups.
VELERO_BUCKET = "velero"
# Where each program takes a Backup or Restore, and how its mover's command starts.
MOVERS = {rig.ARK: "ark-run volume-", VELERO: "/velero pod-volume "}
# The works that `in_cluster` times.
WORKS = ["Back up {}", "Back up {} again, unchanged", "Back up {}, 1% changed", "Restore {}"]


def disk() -> Path:
    """An empty local volume, which the next claim binds to."""
    path = DISKS / unique("disk")
    path.mkdir(parents=True)
    on_any_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    where = {"local": {"path": str(path)}, "nodeAffinity": {"required": {"nodeSelectorTerms": [on_any_node]}}}
    volume = {"metadata": {"name": path.name}, "spec": {**CLAIM, **where, "capacity": {"storage": "100Gi"}}}
    request("POST", "/api/v1/persistentvolumes", volume)
    return path


def settle() -> None:
    """Ark reads a file twice unless its time stamps are this much older than the backup, as real ones are."""
    os.sync()
    time.sleep(2)


def check_and_remove(copy: Path, original: Path) -> None:
    check(sh("diff", "-rq", original, copy) == "", copy)
    shutil.rmtree(copy)


def new_claim(namespace: str, name: str) -> None:
    claim = {"metadata": {"name": name}, "spec": {**CLAIM, "resources": {"requests": {"storage": "1Gi"}}}}
    request("POST", f"/api/v1/namespaces/{namespace}/persistentvolumeclaims", claim)


def start_pod(namespace: str, name: str, claims: list[str], node: str | None = None) -> None:
    """It mounts each claim at /NAME."""
    mounts = [{"name": claim, "mountPath": f"/{claim}"} for claim in claims]
    volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
    containers = [{"name": "app", "image": BUSYBOX, "volumeMounts": mounts}]
    pod = {"containers": containers, "volumes": volumes, "nodeName": node}
    rig.wait_for(f"/api/v1/namespaces/{namespace}/serviceaccounts", "default", bool)
    request("POST", f"/api/v1/namespaces/{namespace}/pods", {"metadata": {"name": name}, "spec": pod})
    rig.wait_for(f"/api/v1/namespaces/{namespace}/pods", name, lambda found: rig.phase(found) == "Running")


def application(fill: Write) -> tuple[str, Path]:
    """A namespace whose pod `app` has a filled claim at /data, and that claim's folder."""
    namespace, source = new_namespace(unique("files")), disk()
    new_claim(namespace, "data")
    start_pod(namespace, "app", ["data"])
    fill(source)
    os.sync()
    return namespace, source


def back_up(namespace: str, location: str = "default", root: str = rig.ARK) -> tuple[Sample, str]:
    spec = {"includedNamespaces": [namespace], "defaultVolumesToFsBackup": True, "storageLocation": location}
    sample, backup = run("Backup", spec, f"{MOVERS[root]}backup", root)
    return sample, backup["metadata"]["name"]


def restore(backup: str, namespace: str, into: str, root: str = rig.ARK) -> Sample:
    os.sync()
    spec = {"backupName": backup, "namespaceMapping": {namespace: into}}
    return run("Restore", spec, f"{MOVERS[root]}restore", root)[0]


def restore_and_check(backup: str, namespace: str, source: Path, root: str = rig.ARK) -> Sample:
    target, copy = disk(), unique("files")
    sample = restore(backup, namespace, copy, root)
    # Else the kubelet would go on trying to mount a folder that is gone.
    rig.wait_for(f"/api/v1/namespaces/{copy}/pods", "app", lambda found: rig.phase(found) == "Running")
    if root == VELERO:
        # Velero leaves its sign to the restored pod there.
        shutil.rmtree(target / ".velero")
    check_and_remove(target, source)
    return sample


def three_backups(work: Callable[[], Sample], repository: str, change: Callable[[], None]) -> list[Sample]:
    """The first, one with nothing changed, and one after `change`."""
    samples, stored = [], 0
    for n in range(3):
        if n == 2:
            change()
        if n == 1:
            os.sync()
        else:
            settle()
        sample, before = work(), stored
        stored = rig.stored_bytes(repository)
        samples.append(replace(sample, uploaded=stored - before))
    return samples


def in_cluster(root: str, location: str, repository: str, namespace: str, source: Path, change: Write) -> list[Sample]:
    """Three backups, and a restore of the last."""
    backups = []

    def work() -> Sample:
        sample, name = back_up(namespace, location, root)
        backups.append(name)
        return sample

    samples = three_backups(work, repository, partial(change, source))
    return [*samples, restore_and_check(backups[-1], namespace, source, root)]


def with_ark(
    namespace: str, source: Path, change: Write, location: str = "default", bucket: str = "backups"
) -> list[Sample]:
    repository = f"{bucket}/plugins/ark/restic/{namespace}"
    samples = in_cluster(rig.ARK, location, repository, namespace, source, change)
    # Only the packs, since the server's sync would notice missing snapshots.
    rig.free(f"{repository}/data")
    return samples


def with_velero(namespace: str, source: Path, change: Write) -> list[Sample]:
    repository = f"{VELERO_BUCKET}/kopia/{namespace}"
    samples = in_cluster(VELERO, "default", repository, namespace, source, change)
    rig.free(repository)
    return samples


# The words that create a repository, back up and restore, and their environment.
Commands = tuple[list[object], list[object], list[object], dict[str, str]]


def restic(name: str, state: Path, source: Path, target: Path) -> Commands:
    env = {"RESTIC_REPOSITORY": f"s3:{rig.S3}/sealed/{name}", "RESTIC_PASSWORD": "bench"}
    env["RESTIC_CACHE_DIR"] = str(state)
    return ["init"], ["backup", source], ["restore", f"latest:{source}", "--target", target], env


def kopia(name: str, state: Path, source: Path, target: Path) -> Commands:
    """With the settings of Velero 1.18's mover, which is built on it.

    Kopia's defaults have its hash, cipher and splitter, no compression of files, and one reader for each core. Velero
    also restores one file for each core, limits the caches, and leaves maintenance to a Job.
    """
    env = {"KOPIA_PASSWORD": "bench", "KOPIA_CHECK_FOR_UPDATES": "false", "KOPIA_CONFIG_PATH": str(state / "config")}
    env |= {"KOPIA_CACHE_DIRECTORY": str(state / "cache"), "KOPIA_LOG_DIR": str(state / "logs")}
    quiet = ["--no-auto-maintenance", "--no-progress", "--disable-file-logging", "--disable-content-log"]
    quiet += ["--disable-repository-log"]
    store = ["--endpoint", urlsplit(rig.S3).netloc, "--disable-tls", "--region=us-east-1", "--bucket=sealed"]
    caches = ["--content-cache-size-mb=3200", "--content-cache-size-limit-mb=4000"]
    caches += ["--metadata-cache-size-mb=800", "--metadata-cache-size-limit-mb=1000"]
    return (
        ["repository", "create", "s3", *store, f"--prefix={name}/", *caches, *quiet],
        ["snapshot", "create", source, *quiet],
        ["snapshot", "restore", source, target, f"--parallel={len(os.sched_getaffinity(0))}", *quiet],
        env,
    )


PEERS = {"restic": restic, "kopia": kopia}


def with_peer(program: str, source: Path, change: Write, patience: float) -> list[Sample]:
    """A restore that outlasts `patience` is stopped, and then only the first file or folder is restored and checked."""
    name = unique(program)
    state, target = rig.LAB_DIR / f"{name}-state", source.with_name(name)
    state.mkdir()
    create, save, load, env = PEERS[program](name, state, source, target)
    steps, stopped = iter([[create, save], [save], [save]]), False

    def next_backup() -> None:
        for words in next(steps):
            sh(program, *words, env=env)

    def restore_and_flush() -> None:
        nonlocal stopped
        try:
            sh(program, *load, env=env, timeout=patience)
            # Ark's restore ends by flushing the volume, so the others' do too.
            os.sync()
        except subprocess.TimeoutExpired:
            stopped = True

    samples = three_backups(partial(timed, next_backup, f"{program} "), f"sealed/{name}", partial(change, source))
    os.sync()
    restoring = timed(restore_and_flush, f"{program} ")
    if stopped:
        shutil.rmtree(target, ignore_errors=True)
        target.mkdir()
        _, _, load, _ = PEERS[program](name, state, source / "0", target / "0")
        sh(program, *load, env=env)
    part = "0" if stopped else ""
    check(sh("diff", "-rq", source / part, target / part) == "", target)
    shutil.rmtree(target)
    shutil.rmtree(state)
    rig.free(f"sealed/{name}")
    return [*samples, replace(restoring, stopped=stopped)]


def with_curl(source: Path) -> list[Sample]:
    """A bare upload and download of a folder's files, eight at a time."""
    target = source.with_name(unique("curl"))
    target.mkdir()

    def transfer(flag: str, folder: Path) -> None:
        url = f"{rig.S3}/sealed/{target.name}"
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: sh(*rig.s3(flag, f"{folder}/{name}", f"{url}/{name}")), os.listdir(source)))
        if folder == target:
            os.sync()

    samples = []
    for flag, folder in (("--upload-file", source), ("--output", target)):
        os.sync()
        samples.append(timed(partial(transfer, flag, folder)))
    rig.free(f"sealed/{target.name}")
    check_and_remove(target, source)
    return samples


@cache
def pod_start() -> float:
    return seconds([timed(idle_job) for _ in range(3)])


def uploaded(samples: list[Sample]) -> float:
    return median(sample.uploaded for sample in samples)


def beside_peers(work: str, ours: list[Sample], peers: dict[str, list[Sample]], target: float | None) -> Figure:
    """Without a `target` it is a repeat, which may take a pod start longer than the better peer and upload no more."""
    # The targets name restic and Velero's mover. Where that has not run, its library stands in.
    best = min("restic", "Velero" if "Velero" in peers else "kopia", key=lambda name: seconds(peers[name]))
    notes = [f"the mover itself: {median(sample.alive for sample in ours):.1f} s"]
    for name, samples in peers.items():
        how = "stopped after " if any(sample.stopped for sample in samples) else ""
        notes.append(f"{name}: {how}{seconds(samples):.1f} s, {max(sample.mib or 0 for sample in samples):.0f} MiB")
    if target:
        return Figure(work, ours, best, peers[best], target, "; ".join(notes))
    sizes = ", ".join(f"{name} {uploaded(samples) / 1e3:,.1f} kB" for name, samples in {"Ark": ours, **peers}.items())
    notes.append(f"uploaded: {sizes}; no more than {best} {met(uploaded(ours) <= uploaded(peers[best]))}")
    floor = [replace(sample, seconds=sample.seconds + pod_start()) for sample in peers[best]]
    return Figure(work, ours, f"{best} and {pod_start():.1f} s for an idle Job", floor, 1, "; ".join(notes))


def nth(n: int, rounds: list[list[Sample]]) -> list[Sample]:
    return [samples[n] for samples in rounds]


def volume(data: DataSet, runs: int, velero: bool = False) -> Iterator[Figure]:
    what, change = data.what, data.change
    pod_start()
    ours, bares = [], []
    theirs: dict[str, list[list[Sample]]] = {program: [] for program in PEERS}
    for _ in range(runs):
        namespace, source = application(data.fill)
        ours.append(with_ark(namespace, source, change))
        theirs["restic"].append(with_peer("restic", source, change, rig.PATIENCE))
        # Kopia sends a request for each small file, which takes many minutes. Past this it is not the better peer.
        patience = max(10, 1.5 * theirs["restic"][-1][-1].seconds)
        theirs["kopia"].append(with_peer("kopia", source, change, patience))
        if velero:
            theirs.setdefault("Velero", []).append(with_velero(namespace, source, change))
        if data.bare:
            bares.append(with_curl(source))
        shutil.rmtree(source)
    for n, (work, target) in enumerate(zip(WORKS, [0.6, None, None, 0.7], strict=True)):
        peers = {program: nth(n, rounds) for program, rounds in theirs.items()}
        yield beside_peers(work.format(what), nth(n, ours), peers, target)
    if data.bare:
        yield Figure(f"Back up {what}, beside curl", nth(0, ours), "bare upload", nth(0, bares), 1.3)
        yield Figure(f"Restore {what}, beside curl", nth(3, ours), "bare download", nth(1, bares), 1.3)
