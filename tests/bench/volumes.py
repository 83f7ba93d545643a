"""File backup through Ark's Jobs, beside the restic program on the same files and the same store."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import rig
from figures import Figure, Sample
from objects import new_namespace
from rig import check, request, run, sh, timed, unique

CLAIM = {"accessModes": ["ReadWriteOnce"], "storageClassName": "bench"}
BUSYBOX = "localhost/busybox:lab"


def disk() -> Path:
    """An empty local volume, which the next claim binds to."""
    path = Path("/mnt") / unique("disk")
    path.mkdir()
    on_any_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    where = {"local": {"path": str(path)}, "nodeAffinity": {"required": {"nodeSelectorTerms": [on_any_node]}}}
    volume = {"metadata": {"name": path.name}, "spec": {**CLAIM, **where, "capacity": {"storage": "100Gi"}}}
    request("POST", "/api/v1/persistentvolumes", volume)
    return path


def small_files(count: int, in_each_folder: int) -> Callable[[Path], None]:
    def fill(root: Path) -> None:
        for n in range(count):
            folder = root / str(n // in_each_folder)
            folder.mkdir(exist_ok=True)
            (folder / str(n)).write_bytes(os.urandom(500).hex().encode())

    return fill


def one_file(mib: int) -> Callable[[Path], None]:
    def fill(root: Path) -> None:
        with open(root / "large", "wb") as file:
            file.writelines(os.urandom(1 << 20) for _ in range(mib))

    return fill


def large_files(count: int) -> Callable[[Path], None]:
    def fill(root: Path) -> None:
        for n in range(count):
            (root / str(n)).write_bytes(os.urandom(1 << 20))

    return fill


def check_and_remove(copy: Path, original: Path) -> None:
    check(sh("diff", "-rq", original, copy) == "", copy)
    shutil.rmtree(copy)


def application(fill: Callable[[Path], None]) -> tuple[str, Path]:
    """A namespace whose pod `app` has a filled claim at /data, and that claim's folder."""
    namespace, source = new_namespace(unique("files")), disk()
    claims = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
    size = {"resources": {"requests": {"storage": "1Gi"}}}
    request("POST", claims, {"metadata": {"name": "data"}, "spec": {**CLAIM, **size}})
    mount = {"name": "data", "mountPath": "/data"}
    app = {"name": "app", "image": BUSYBOX, "volumeMounts": [mount]}
    pod = {"containers": [app], "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    rig.wait_for(f"/api/v1/namespaces/{namespace}/serviceaccounts", "default", bool)
    request("POST", f"/api/v1/namespaces/{namespace}/pods", {"metadata": {"name": "app"}, "spec": pod})
    rig.wait_for(f"/api/v1/namespaces/{namespace}/pods", "app", lambda found: rig.phase(found) == "Running")
    fill(source)
    os.sync()
    return namespace, source


def with_ark(fill: Callable[[Path], None]) -> tuple[Path, list[Sample]]:
    namespace, source = application(fill)
    spec = {"includedNamespaces": [namespace], "defaultVolumesToFsBackup": True}
    first, _ = run("Backup", spec, "ark-run volume-backup")
    second, backup = run("Backup", spec, "ark-run volume-backup")
    target = disk()
    os.sync()
    copy = {"backupName": backup["metadata"]["name"], "namespaceMapping": {namespace: unique("files")}}
    restore, _ = run("Restore", copy, "ark-run volume-restore")
    check_and_remove(target, source)
    return source, [first, second, restore]


def with_restic(source: Path) -> list[Sample]:
    target = Path("/mnt") / unique("restic")
    env = {"RESTIC_REPOSITORY": f"s3:{rig.S3}/sealed/{target.name}", "RESTIC_PASSWORD": "bench"}
    env["RESTIC_CACHE_DIR"] = str(rig.LAB_DIR / "restic-cache")

    def restic(*commands: list[object]) -> Sample:
        def work() -> None:
            for words in commands:
                sh("restic", *words, env=env)
            # Ark's restore ends by flushing the volume, so restic's does too.
            if commands[0][0] == "restore":
                os.sync()

        return timed(work, "restic ")

    os.sync()
    samples = [restic(["init"], ["backup", source]), restic(["backup", source])]
    os.sync()
    samples.append(restic(["restore", f"latest:{source}", "--target", target]))
    check_and_remove(target, source)
    return samples


def volume(what: str, fill: Callable[[Path], None], runs: int) -> Iterator[Figure]:
    ours, theirs = [], []
    for _ in range(runs):
        source, samples = with_ark(fill)
        ours.append(samples)
        theirs.append(with_restic(source))
        shutil.rmtree(source)
    for n, work in enumerate(["Back up {}", "Back up {} again, unchanged", "Restore {}"]):
        restic = [samples[n] for samples in theirs]
        mine = [samples[n] for samples in ours]
        note = f"the mover itself: {median(sample.alive for sample in mine):.1f} s; "
        note += f"restic: {max(sample.mib or 0 for sample in restic):.0f} MiB"
        yield Figure(work.format(what), mine, "restic", restic, 1, note)
