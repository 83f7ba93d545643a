"""Many small claims, where what counts is the cost of each copy and not of its bytes."""

from collections.abc import Iterator
from pathlib import Path

import rig
from data import small_files
from figures import Figure, Sample
from objects import new_namespace
from rig import sh, unique
from volumes import DISKS, back_up, check_and_remove, disk, new_claim, restore, settle, start_pod

PODS = 10
FILES = 20


def folder_of(namespace: str, claim: str) -> Path:
    """Among several empty volumes, a claim may bind to any."""
    claims = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
    bound = rig.wait_for(claims, claim, lambda found: rig.phase(found) == "Bound")
    return DISKS / str(bound["spec"]["volumeName"])


def two_nodes() -> list[str]:
    """The lab's further nodes have a taint, which one of them loses."""
    sh("kubectl", "taint", "node", "lab-2", "lab.example.com/extra-")
    return ["lab", "lab-2"]


def with_release(release: Path, namespace: str) -> Sample:
    """Backs up with another version of Ark in place of the installed one, into a bucket of its own."""
    sh("ark", "uninstall", "--force")
    sh(rig.LAB / "lab", "image", release)
    rig.new_bucket("release")
    sh(release / "ark", "install", "--wait", "--image", rig.IMAGE, *rig.location_flags("release"))
    return back_up(namespace)[0]


def small(count: int, release: Path | None) -> Iterator[Figure]:
    """One run, because the mounts that it leaves would slow the kubelet for the next."""
    nodes = two_nodes()
    namespace, copy = new_namespace(unique("claims")), unique("claims")
    claims, pods = [f"data-{n}" for n in range(count)], min(PODS, count)
    for _ in claims:
        small_files(FILES, FILES)(disk())
    for claim in claims:
        new_claim(namespace, claim)
    sources = {claim: folder_of(namespace, claim) for claim in claims}
    for n in range(pods):
        start_pod(namespace, f"app-{n}", claims[n::pods], nodes[n % 2])
    settle()
    saving, backup = back_up(namespace)
    note = f"{pods} pods, and {FILES} files of 1 kB in each claim"
    # Printed before the restore. If that finds a difference, the part fails.
    yield Figure(f"Back up {count:,} small claims on two nodes", [saving], note=note, mib=64, within_seconds=120)

    for _ in claims:
        disk()
    restoring = restore(backup, namespace, copy)
    for claim, source in sources.items():
        check_and_remove(folder_of(copy, claim), source)
    yield Figure(f"Restore {count:,} small claims on two nodes", [restoring], mib=64, within_seconds=120)

    if release:
        sh("kubectl", "delete", "pods", "-n", copy, "--all", "--grace-period=1")
        before = with_release(release, namespace)
        yield Figure(f"Back up {count:,} small claims, beside the release", [saving], "released", [before], 0.25)
