"""A million objects, beside a tenth of that. They are small, so that the API server can hold them in this machine."""

import base64
import http.client
import json
import os
import time
import uuid
from collections.abc import Iterator
from urllib.parse import urlsplit

import rig
from figures import Figure, Sample, cpu
from objects import LIMITED, NAMESPACES, back_up, check_diff, floor
from rig import Json, check, get, run, sh, timed, unique

MEMORY = 128
BARE = "With a bare client, list"
# The most that etcd takes in one transaction.
PUTS = 128


def etcd(connection: http.client.HTTPConnection, call: str, body: Json) -> None:
    connection.request("POST", f"/v3/kv/{call}", json.dumps(body))
    reply = connection.getresponse()
    text = reply.read()
    check(reply.status == 200, text[:300])


def encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def content(n: int) -> dict[str, str]:
    return {"id": str(uuid.uuid5(uuid.NAMESPACE_OID, str(n)))}


def put(prefix: str, n: int) -> Json:
    namespace, name = f"{prefix}-{n % NAMESPACES}", f"item-{n}"
    metadata = {"namespace": namespace, "name": name, "uid": str(uuid.uuid4())}
    item = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": content(n)}
    key = f"/registry/configmaps/{namespace}/{name}"
    return {"requestPut": {"key": encode(key), "value": encode(json.dumps(item))}}


def count_in(namespace: str) -> int:
    page = get(f"/api/v1/namespaces/{namespace}/configmaps?limit=1")
    # Kubernetes adds kube-root-ca.crt.
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0)) - 1


def fill(prefix: str, count: int) -> None:
    """Straight into etcd, which is several times quicker than through the API server."""
    # That makes the namespaces, and the CRD that the bare client lists.
    floor("create", 0, prefix)
    connection = http.client.HTTPConnection(urlsplit(os.environ["LAB_ETCD"]).netloc)
    for first in range(0, count, PUTS):
        etcd(connection, "txn", {"success": [put(prefix, n) for n in range(first, min(first + PUTS, count))]})
    settle()


def wipe(prefix: str) -> None:
    etcdctl = ["etcdctl", "--endpoints", os.environ["LAB_ETCD"], "--command-timeout=5m"]
    for n in range(NAMESPACES):
        sh(*etcdctl, "del", "--prefix", f"/registry/configmaps/{prefix}-{n}/item-")
    settle()


def settle() -> None:
    """Waits until the caches of the API server and the controllers have taken in a change."""
    while timed(lambda: time.sleep(2)).idle_cpu < (os.cpu_count() or 1):
        pass


def measure(count: int) -> Iterator[tuple[str, Sample]]:
    source, target, direct = unique("many"), unique("many"), ["--store", rig.store_url()]
    fill(source, count)
    yield BARE, floor("list", source)
    sample, backup = back_up(source, count)
    name, last = backup["metadata"]["name"], count - 1
    yield "Back up", sample
    yield "Verify", timed(lambda: sh("ark", "backup", "verify", name), "ark-run verify")
    diff = ["ark", "backup", "diff", name, *direct, "--kubeconfig", str(rig.runner_kubeconfig())]
    yield "Diff", timed(lambda: check_diff(sh(*diff), count), "ark backup diff")
    cat = ["ark", "backup", "cat", name, f"configmaps/{source}-{last % NAMESPACES}/item-{last}", *direct]
    yield "Read one of", timed(lambda: check(content(last)["id"] in sh(*cat), "cat"), "ark backup cat")

    wipe(source)
    mapping = {f"{source}-{n}": f"{target}-{n}" for n in range(NAMESPACES)}
    sample = run("Restore", {"backupName": name, "namespaceMapping": mapping, **LIMITED})[0]
    check(sum(map(count_in, mapping.values())) == count, "the count of restored objects")
    for n in range(0, count, count // 100 + 1):
        check(get(f"/api/v1/namespaces/{target}-{n % NAMESPACES}/configmaps/item-{n}")["data"] == content(n), n)
    yield "Restore", sample


def objects(count: int) -> Iterator[Figure]:
    tenth = dict(measure(count // 10))
    for work, sample in measure(count):
        note = f"a tenth: {tenth[work].mib or 0:.0f} MiB, {cpu([tenth[work]])}; all: {cpu([sample])}"
        growth, mib = (None, None) if work == BARE else (10, MEMORY)
        yield Figure(f"{work} {count:,} small objects", [sample], "for a tenth", [tenth[work]], growth, note, mib)
