"""A location with thousands of backups. Each is a copy of one real backup's files, under a record of its own."""

import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import rig
from figures import Figure
from incidents import compact, record_for, seal
from objects import config_map, new_namespace
from rig import Json, check, get, run, sh, timed, unique
from tenants import create

FOLDER = f"{rig.S3}/backups/plugins/ark/backups"
SCHEDULE = "hourly"
MEMORY = 128
EXPIRED = 50


def store_copies(count: int) -> list[str]:
    """Oldest first, an hour apart."""
    namespace, scratch = new_namespace(unique("shop")), rig.LAB_DIR / "catalog"
    config_map(namespace, 0, 2000)
    real = run("Backup", {"includedNamespaces": [namespace]})[1]["metadata"]["name"]
    model, names = json.loads(sh(*rig.s3(f"{FOLDER}/{real}/backup.json"))), [f"{SCHEDULE}-{n:05}" for n in range(count)]
    files, uploads = [file["name"] for file in model["files"].values()], []
    scratch.mkdir()
    for file in files:
        sh(*rig.s3("--output", str(scratch / file), f"{FOLDER}/{real}/{model['attempt']}/{file}"))
    for n, name in enumerate(names):
        record = record_for(model, name, datetime.now(UTC) - timedelta(hours=count - n))
        record["backup"]["metadata"].setdefault("labels", {})["ark.heptio.com/schedule-name"] = SCHEDULE
        (scratch / name).write_bytes(compact(seal(record)))
        uploads += [(file, f"{name}/{model['attempt']}/{file}") for file in files] + [(name, f"{name}/backup.json")]
    config = scratch / "uploads"
    config.write_text("".join(f'upload-file = "{scratch / file}"\nurl = "{FOLDER}/{key}"\n' for file, key in uploads))
    sh(*rig.s3("--parallel", "--parallel-max", "4", "--fail-early", "--config", str(config)))
    sh("ark", "backup", "delete", real, "--confirm")
    return names


def names_in(listing: Json) -> list[str]:
    return sorted(backup["metadata"]["name"] for backup in listing["items"])


def server_mib() -> float:
    return timed(lambda: time.sleep(0.3), "ark server").mib or 0


def location(count: int) -> Iterator[Figure]:
    names, direct, what = store_copies(count), ["--store", rig.store_url()], f"{count:,} backups"
    signing = timed(lambda: sh("ark", "backup", "sign", "--all", "--confirm", *direct), "ark backup sign")
    yield Figure(f"Sign {what}", [signing], mib=MEMORY)

    for work in (f"Sync {what} into a new cluster", "Sync them again"):
        sample = timed(lambda: sh("ark", "backup-location", "sync", "default"), "ark-run sync")
        check(names_in(get(f"{rig.ARK}/backups")) == names, work)
        yield Figure(work, [sample], note=f"the server: {server_mib():.0f} MiB", mib=MEMORY)

    def table(flags: list[str]) -> None:
        rows = sh("ark", "backup", "get", *flags).splitlines()[1:]
        check(sorted(row.split()[0] for row in rows) == names, rows[:3])

    yield Figure("List them", [timed(lambda: table([]), "ark backup get")], mib=MEMORY)
    yield Figure("List them with `--store`", [timed(lambda: table(direct), "ark backup get")], mib=MEMORY)

    def expire() -> None:
        rules = {"schedule": "0 0 1 1 *", "retention": {"keepLast": count - EXPIRED}}
        create(rig.ARK, "Schedule", SCHEDULE, rules)
        oldest = [f"backups.ark.heptio.com/{name}" for name in names[:EXPIRED]]
        sh("kubectl", "-n", "heptio-ark", "wait", "--for=delete", "--timeout=1h", *oldest)

    sample = timed(expire, "ark-run delete")
    names = names[EXPIRED:]
    table([])
    table(direct)
    note = f"the server: {server_mib():.0f} MiB"
    yield Figure(f"Delete the {EXPIRED} that a retention rule lets go", [sample], note=note, mib=MEMORY)
