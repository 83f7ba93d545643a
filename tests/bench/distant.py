"""File backup to a store that is 50 ms away. Both sides of each ratio go through the same relay."""

import shutil
from collections.abc import Iterator
from urllib.parse import urlsplit

import rig
from data import DataSet
from figures import Figure, Sample
from rig import check
from volumes import WORKS, application, nth, with_ark

LOCATION = "relayed"
DELAY = 0.05


def one_run(relay: rig.Relay, delay: float, data: DataSet) -> list[Sample]:
    """In a new namespace, and so a new repository."""
    relay.delay, before = delay, relay.reply_bytes
    namespace, source = application(data.fill)
    samples = with_ark(namespace, source, data.change, LOCATION, bucket=LOCATION)
    # A restore reads about what the first backup wrote, and the backups read only trees and the index.
    check(relay.reply_bytes - before > 0.9 * samples[0].uploaded, "the restore did not go through the relay")
    shutil.rmtree(source)
    return samples


def volumes(data_sets: list[DataSet], runs: int) -> Iterator[Figure]:
    # One location, because a restore searches them all: a second, distant one would slow both sides.
    relay = rig.Relay(urlsplit(rig.S3).netloc)
    rig.add_location(LOCATION, f"http://{relay.address}", encryption={"disabled": True})
    for data in data_sets:
        far, near = [], []
        for _ in range(runs):
            # The distant run goes first, so that a cold cluster cannot flatter the ratio.
            far.append(one_run(relay, DELAY, data))
            near.append(one_run(relay, 0, data))
        for n, work in enumerate(WORKS):
            what = f"{work.format(data.what)}, {1000 * DELAY:.0f} ms away"
            yield Figure(what, nth(n, far), "with no delay", nth(n, near), 1.3)
