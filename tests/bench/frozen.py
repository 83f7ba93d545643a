"""How long an application stays frozen, from its pre hook to its post hook, while its files are copied."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace

import rig
from data import large_files
from figures import Figure, Sample
from rig import check, sh
from volumes import application, back_up, restore_and_check, settle

# Rewrites every hundredth file up to the number $1, and prints a line for each round. It does not resume after the
# post hook, so the volume stays as the backup must have it.
WRITER = """set -e
while :; do
    for n in $(seq 0 100 "$1"); do
        touch /tmp/writing
        if [ -e /tmp/frozen ]; then rm /tmp/writing; exit; fi
        dd if=/dev/urandom of=/data/$n bs=1M count=1 conv=notrunc 2>/dev/null
        rm /tmp/writing
    done
    echo round
    sleep 1
done"""
HOOKS = {
    "pre": "cat /proc/uptime >/tmp/frozen; while [ -e /tmp/writing ]; do sleep 0.01; done",
    "post": "cat /proc/uptime >/tmp/thawed",
}


def one_run(files: int) -> tuple[Sample, Sample, int]:
    """The time between the hooks, the whole backup, and the writer's rounds."""
    namespace, source = application(large_files(files))
    kubectl = ["kubectl", "-n", namespace]
    for when, script in HOOKS.items():
        hook = f"{when}.hook.backup.ark.heptio.com/command={json.dumps(['sh', '-c', script])}"
        sh(*kubectl, "annotate", "pod", "app", hook)
    in_pod = [*kubectl, "exec", "app", "--"]
    writer = subprocess.Popen([*in_pod, "sh", "-c", WRITER, "sh", str(files - 1)], stdout=subprocess.PIPE)
    settle()
    whole, backup = back_up(namespace)
    frozen, thawed = (float(sh(*in_pod, "cat", f"/tmp/{stamp}").split()[0]) for stamp in ("frozen", "thawed"))
    rounds = writer.communicate(timeout=30)[0].count(b"round")
    check(writer.returncode == 0 and rounds > 0, f"the writer ended with {writer.returncode} after {rounds} rounds")
    restore_and_check(backup, namespace, source)
    rig.free(f"backups/plugins/ark/restic/{namespace}/data")
    shutil.rmtree(source)
    return replace(whole, seconds=thawed - frozen), whole, rounds


def file_copy(files: int, runs: int) -> Iterator[Figure]:
    frozen, whole, rounds = zip(*(one_run(files) for _ in range(runs)), strict=True)
    work = f"Frozen for a copy of {files / 1024:g} GiB, 1% changing"
    note = f"the writer made {min(rounds)} rounds before the pre hook"
    yield Figure(work, list(frozen), "the whole backup", list(whole), 0.1, note)
