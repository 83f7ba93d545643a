"""The same backup and restore by Velero, installed from its images."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import rig
from figures import Figure
from objects import check_copy, copy_of, first_pages, floor, wipe
from rig import check, run, sh, unique

# Flags for `velero install`, and for its server.
TUNINGS: dict[str, tuple[list[str], list[str]]] = {
    "tuned": (
        ["--item-block-worker-count=4", "--velero-pod-cpu-limit=0", "--velero-pod-mem-limit=0"],
        ["--client-qps=10000", "--client-burst=10000"],
    ),
    "at its defaults": ([], []),
}
SERVER = "/velero server"


def check_tarball(bucket: str, name: str, count: int) -> None:
    script = 'set -o pipefail; "$@" | tar tz | grep /item- | grep -v preferredversion | sort -u | wc -l'
    found = int(sh("bash", "-c", script, "bash", *rig.s3(f"{rig.S3}/{bucket}/backups/{name}/{name}.tar.gz")))
    check(found == count, f"{name} holds {found} of {count} objects")


def load(archive: Path) -> str:
    """Loads an image into the node, and gives its name."""

    def names() -> set[str]:
        return {name for name in sh("ctr", "-n", "k8s.io", "images", "ls", "-q").split() if "sha256:" not in name}

    before = names()
    sh(rig.LAB / "lab", "load", archive)
    new = names() - before
    if len(new) != 1:
        raise SystemExit(f"{archive} must hold one image, with a tag; `docker save -o FILE NAME:TAG` writes that")
    return new.pop()


def install(binary: Path, images: list[str], namespace: str, install_flags: list[str], flags: list[str]) -> None:
    rig.new_bucket(namespace)
    words = ["--image", images[0], "--plugins", images[1], "--use-volume-snapshots=false", *install_flags]
    sh(binary, "install", "-n", namespace, *rig.location_flags(namespace), *words)
    kubectl = ["kubectl", "-n", namespace]
    patch = [{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": flag} for flag in flags]
    sh(*kubectl, "patch", "deployment", "velero", "--type=json", "--patch", json.dumps(patch))
    sh(*kubectl, "rollout", "status", "deployment/velero", "--timeout=5m")
    # The pod from before the patch must not take the backup.
    while len(rig.get(f"/api/v1/namespaces/{namespace}/pods")["items"]) > 1:
        time.sleep(0.5)


def velero(binary: Path, archives: list[Path], count: int) -> Iterator[Figure]:
    images = [load(archive) for archive in archives]
    for tuning, flags in TUNINGS.items():
        namespace, source = unique("velero"), unique("load")
        creates = [floor("create", count, source)]
        lists = [floor("list", source) for _ in range(3)]
        root = f"/apis/velero.io/v1/namespaces/{namespace}"
        install(binary, images, namespace, *flags)
        rig.wait_for(f"{root}/backupstoragelocations", "default", lambda found: rig.phase(found) == "Available")
        target, mapping = copy_of(source)
        saving, backup = run("Backup", {"includedNamespaces": list(mapping)}, SERVER, root)
        check_tarball(namespace, backup["metadata"]["name"], count)
        yield Figure(f"Velero {tuning}: back up {count:,} objects", [saving], "list", lists)
        originals = first_pages(source)
        wipe(source)
        spec = {"backupName": backup["metadata"]["name"], "namespaceMapping": mapping}
        restoring, _ = run("Restore", spec, SERVER, root)
        check_copy(originals, target, count)
        yield Figure(f"Velero {tuning}: restore {count:,} objects", [restoring], "create", creates)
        sh("kubectl", "-n", namespace, "delete", "deployment", "velero", "--cascade=foreground")
        wipe(target)
