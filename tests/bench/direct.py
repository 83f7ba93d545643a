"""Direct mode's file copy, beside what people do by hand: `kubectl exec tar | restic backup --stdin`."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import rig
from data import change_one_percent
from figures import Figure, Sample, spread
from rig import sh, timed, unique
from volumes import BUSYBOX, application, check_and_remove, disk, settle, start_pod


def bare_listing(namespace: str) -> None:
    """The least that any repeat backup through a helper pod must do: start it, and learn which files have changed."""
    start_pod(namespace, "lister", ["data"])
    listing = "cd /data && find . -print0 | xargs -0 stat -c '%i %s %z %n' | dd bs=64k iflag=fullblock status=none"
    sh("kubectl", "-n", namespace, "exec", "lister", "--", "sh", "-c", listing)


def one_run(fill: Callable[[Path], None]) -> tuple[list[Sample], list[Sample]]:
    namespace, source = application(fill)
    prefix = unique("direct")
    store = ["--store", rig.store_url().replace("?", f"/{prefix}?"), "--helper-image", BUSYBOX]
    store += ["--identity", str(rig.LAB_DIR / "identity")]
    env = {"RESTIC_REPOSITORY": f"s3:{rig.S3}/sealed/{prefix}", "RESTIC_PASSWORD": "bench"}
    env |= {"RESTIC_CACHE_DIR": str(rig.LAB_DIR / "restic-cache"), "XDG_DATA_HOME": str(rig.LAB_DIR / "data")}
    pipe = f"set -o pipefail; kubectl -n {namespace} exec app -- tar -C /data -cf - . | restic backup --stdin"

    def both(name: str, by_hand: str) -> tuple[Sample, Sample]:
        settle()
        backup = ["ark", "backup", "create", name, "--include-namespaces", namespace, *store]
        ours = timed(lambda: sh(*backup, env=env), "ark backup create")
        os.sync()
        return ours, timed(lambda: sh("bash", "-c", by_hand, env=env), "restic backup")

    first = both("first", f"restic init && {pipe}")
    change_one_percent(source)
    second = both("second", pipe)
    listed = timed(lambda: bare_listing(namespace))
    target = disk()
    os.sync()
    restore = ["ark", "restore", "create", "--from-backup", "second", *store]
    restored = timed(lambda: sh(*restore, "--namespace-mappings", f"{namespace}:{prefix}", env=env), "ark restore")
    check_and_remove(target, source)
    shutil.rmtree(source)
    return [first[0], second[0], restored], [first[1], second[1], listed]


def volume(what: str, fill: Callable[[Path], None], runs: int) -> Iterator[Figure]:
    ours, theirs = zip(*(one_run(fill) for _ in range(runs)), strict=True)
    for n, (work, target) in enumerate([("Direct: back up {}", 1), ("Direct: back up {}, 1% changed", 0.2)]):
        mine, by_hand = [samples[n] for samples in ours], [samples[n] for samples in theirs]
        note = f"a pod that only lists them: {spread([samples[2] for samples in theirs])}" if n else ""
        yield Figure(work.format(what), mine, "tar and restic", by_hand, target, note)
    yield Figure(f"Direct: restore {what}", [samples[2] for samples in ours])
