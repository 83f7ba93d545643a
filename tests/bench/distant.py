"""File backup to a store that is 50 ms away. Both sides of each ratio go through the same relay."""

import shutil
from collections.abc import Iterator
from urllib.parse import urlsplit

import rig
from figures import Figure, Sample
from rig import check
from volumes import Write, application, back_up, large_files, restore_and_check, settle, small_files

LOCATION = "relayed"
DELAY = 0.05


def one_run(relay: rig.Relay, delay: float, fill: Write) -> tuple[Sample, Sample]:
    """In a new namespace, and so a new repository."""
    relay.delay = delay
    namespace, source = application(fill)
    settle()
    saving, backup = back_up(namespace, LOCATION)
    packs, before = f"{LOCATION}/plugins/ark/restic/{namespace}/data", relay.reply_bytes
    restoring = restore_and_check(backup, namespace, source)
    check(relay.reply_bytes - before > rig.stored_bytes(packs) / 2, "the restore did not go through the relay")
    rig.free(packs)
    shutil.rmtree(source)
    return saving, restoring


def volumes(runs: int) -> Iterator[Figure]:
    # One location, because a restore searches them all: a second, distant one would slow both sides.
    relay = rig.Relay(urlsplit(rig.S3).netloc)
    rig.add_location(LOCATION, f"http://{relay.address}", encryption={"disabled": True})
    fills = {"1 GiB in large files": large_files(2, 512), "20,000 small files": small_files(20_000, 1000)}
    for what, fill in fills.items():
        # The distant run goes first, so that a cold cluster cannot flatter the ratio.
        far, near = zip(*[(one_run(relay, DELAY, fill), one_run(relay, 0, fill)) for _ in range(runs)], strict=True)
        for n, work in enumerate(["Back up", "Restore"]):
            delayed, floor = [samples[n] for samples in far], [samples[n] for samples in near]
            yield Figure(f"{work} {what}, {1000 * DELAY:.0f} ms away", delayed, "with no delay", floor, 1.3)
