"""Many tenants whose schedules fall due in the same minute, as nightly ones do."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import rig
from figures import Figure
from objects import MEMORY, config_map, new_namespace
from rig import Json, check, get, phase, request, timed, unique

GROUP = "/apis/ark.heptio.com/v1"
OBJECTS = 5


def create(root: str, kind: str, name: str, spec: Json) -> None:
    body = {"apiVersion": "ark.heptio.com/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
    request("POST", f"{root}/{kind.lower()}s", body)


def is_ready(found: Json) -> bool:
    return any(it["type"] == "Ready" and it["status"] == "True" for it in found.get("status", {}).get("conditions", []))


def ended_backups(namespaces: list[str]) -> list[Json]:
    """The backups that the tenants see, once each sees one that has ended."""
    deadline = time.monotonic() + rig.PATIENCE
    while time.monotonic() < deadline:
        everywhere = get(f"{GROUP}/backups?resourceVersion=0")["items"]
        seen = [it for it in everywhere if it["metadata"]["namespace"] in namespaces]
        if {it["metadata"]["namespace"] for it in seen if phase(it) in rig.FINAL} == set(namespaces):
            return seen
        time.sleep(2)
    raise SystemExit(f"the tenants' backups did not end in {rig.PATIENCE} s")


def nightly(count: int) -> Iterator[Figure]:
    namespaces = [new_namespace(unique("team")) for _ in range(count)]
    for namespace in namespaces:
        for n in range(OBJECTS):
            config_map(namespace, n, 2000)
        create(rig.ARK, "Tenant", namespace, {"storageLocation": "default"})
    for namespace in namespaces:
        rig.wait_for(f"{rig.ARK}/tenants", namespace, is_ready)

    due = (datetime.now(UTC) + timedelta(seconds=75 + count / 10)).replace(second=0, microsecond=0)
    for namespace in namespaces:
        create(f"{GROUP}/namespaces/{namespace}", "Schedule", "nightly", {"schedule": f"{due.minute} {due.hour} * * *"})
    for namespace in namespaces:
        rig.wait_for(f"{GROUP}/namespaces/{namespace}/schedules", "nightly", is_ready)
    check(datetime.now(UTC) < due, "the schedules were not all ready before their tick")
    time.sleep(max(0, due.timestamp() - time.time()))

    backups: list[Json] = []
    sample = timed(lambda: backups.extend(ended_backups(namespaces)), "ark server")
    check(len(backups) == count, f"{count} tenants see {len(backups)} backups")
    for backup in backups:
        name, namespace = backup["metadata"]["name"], backup["metadata"]["namespace"]
        check(phase(backup) == "Completed" and name == f"nightly-{due:%Y%m%d%H%M%S}", backup)
        rig.check_archive(get(f"{rig.ARK}/backups/{namespace}.{name}"), OBJECTS)
    servers = get("/api/v1/namespaces/heptio-ark/pods?labelSelector=ark.heptio.com/component%3Dserver")["items"]
    restarts = [it["restartCount"] for pod in servers for it in pod["status"]["containerStatuses"]]
    check(restarts == [0], f"the server's restarts, which would hide its peak: {restarts}")
    note = f"the memory is the server's, which used {sample.own_cpu:.1f} CPU seconds"
    yield Figure(f"Back up {count:,} tenants that are due at once", [sample], note=note, mib=MEMORY)
