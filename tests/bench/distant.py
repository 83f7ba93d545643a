"""File backup to a store that is 50 ms away. Both sides of each ratio go through the same relay."""

import shutil
from collections.abc import Iterator
from urllib.parse import urlsplit

import rig
from figures import Figure, Sample
from rig import check
from volumes import (
    Write,
    application,
    back_up,
    change_one_percent,
    large_files,
    restore_and_check,
    settle,
    small_files,
)

LOCATION = "relayed"
DELAY = 0.05


def one_run(relay: rig.Relay, delay: float, fill: Write) -> tuple[Sample, Sample, Sample]:
    """In a new namespace, and so a new repository."""
    relay.delay = delay
    namespace, source = application(fill)
    settle()
    saving = back_up(namespace, LOCATION)[0]
    change_one_percent(source)
    settle()
    again, backup = back_up(namespace, LOCATION)
    packs, before = f"{LOCATION}/plugins/ark/restic/{namespace}/data", relay.reply_bytes
    restoring = restore_and_check(backup, namespace, source)
    check(relay.reply_bytes - before > rig.stored_bytes(packs) / 2, "the restore did not go through the relay")
    rig.free(packs)
    shutil.rmtree(source)
    return saving, again, restoring


def volumes(files: int, runs: int) -> Iterator[Figure]:
    # One location, because a restore searches them all: a second, distant one would slow both sides.
    relay = rig.Relay(urlsplit(rig.S3).netloc)
    rig.add_location(LOCATION, f"http://{relay.address}", encryption={"disabled": True})
    fills = {"1,024 files of 1 MiB": large_files(1024), f"{files:,} small files": small_files(files, 1000)}
    for what, fill in fills.items():
        # The distant run goes first, so that a cold cluster cannot flatter the ratio.
        far, near = zip(*[(one_run(relay, DELAY, fill), one_run(relay, 0, fill)) for _ in range(runs)], strict=True)
        for n, work in enumerate(["Back up {}", "Back up {}, 1% changed", "Restore {}"]):
            delayed, floor = [samples[n] for samples in far], [samples[n] for samples in near]
            yield Figure(f"{work.format(what)}, {1000 * DELAY:.0f} ms away", delayed, "with no delay", floor, 1.3)
