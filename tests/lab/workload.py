#!/usr/bin/env python3
"""The benchmark's workload, and the floors that no backup tool can beat. Run through `lab exec`.

  workload.py create N [PREFIX]   create N objects; the time it takes is the restore floor
  workload.py list [PREFIX]       read them back in pages and drop the bytes: the backup floor

Objects are spread over 20 namespaces, PREFIX-0 to PREFIX-19 (default `load`). Of every ten:
four ConfigMaps and two Secrets of 2 kB, one Role, three custom resources of 1.5 kB.
It acts as the administrator, or as the holder of $LAB_TOKEN.
"""

import base64
import http.client
import json
import os
import random
import re
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlsplit

NAMESPACES = 20
COLLECTIONS = {
    "ConfigMap": ("v1", "configmaps"),
    "Secret": ("v1", "secrets"),
    "Role": ("rbac.authorization.k8s.io/v1", "roles"),
    "Widget": ("load.example.com/v1", "widgets"),
}
MIX = ["ConfigMap"] * 4 + ["Secret"] * 2 + ["Role"] + ["Widget"] * 3
WORDS = "host port timeout retries region bucket level enabled replicas queue topic path user mode".split()
TOKEN = os.environ.get("LAB_TOKEN")
HEADERS = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {TOKEN}"} if TOKEN else {})
local = threading.local()


def call(method: str, path: str, body: bytes | None = None) -> bytes:
    if not hasattr(local, "connection"):
        lab = os.environ["LAB_DIR"]
        tls = ssl.create_default_context(cafile=f"{lab}/ca.crt")
        if not TOKEN:
            tls.load_cert_chain(f"{lab}/admin.crt", f"{lab}/admin.key")
        local.connection = http.client.HTTPSConnection(urlsplit(os.environ["LAB_API"]).netloc, context=tls)
    local.connection.request(method, path, body, HEADERS)
    reply = local.connection.getresponse()
    data: bytes = reply.read()
    if reply.status >= 300 and reply.status != 409:
        sys.exit(f"{method} {path}: {reply.status} {data[:300]!r}")
    return data


def collection(kind: str, namespace: str) -> str:
    version, plural = COLLECTIONS[kind]
    return f"/{'api' if version == 'v1' else 'apis'}/{version}/namespaces/{namespace}/{plural}"


def make(index: int, prefix: str) -> tuple[str, bytes]:
    rng = random.Random(index)
    kind = MIX[index % len(MIX)]
    settings = {f"{rng.choice(WORDS)}-{i}": f"{rng.choice(WORDS)}-{rng.randrange(10**6)}" for i in range(80)}
    contents: dict[str, dict[str, object]] = {
        "ConfigMap": {"data": {"app.ini": "\n".join(f"{k} = {v}" for k, v in settings.items())}},
        "Secret": {"data": {"key": base64.b64encode(rng.randbytes(1500)).decode()}},
        "Role": {"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}]},
        "Widget": {"spec": dict(list(settings.items())[:50])},
    }
    metadata = {"name": f"item-{index}", "labels": {"app": f"app-{index % 50}"}}
    body = {"apiVersion": COLLECTIONS[kind][0], "kind": kind, "metadata": metadata, **contents[kind]}
    return collection(kind, f"{prefix}-{index // len(MIX) % NAMESPACES}"), json.dumps(body).encode()


def create(count: int, prefix: str) -> None:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd = {
        "metadata": {"name": "widgets.load.example.com"},
        "spec": {
            "group": "load.example.com",
            "scope": "Namespaced",
            "names": {"plural": "widgets", "kind": "Widget"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json.dumps(crd).encode())
    for n in range(NAMESPACES):
        call("POST", "/api/v1/namespaces", json.dumps({"metadata": {"name": f"{prefix}-{n}"}}).encode())
    requests = [make(i, prefix) for i in range(count)]
    time.sleep(6)  # The API server delays creates for the first five seconds of a CRD's life.
    start = time.monotonic()
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(lambda request: len(call("POST", *request)), requests))
    print(f"created {count} objects in {time.monotonic() - start:.2f} s")


def read_pages(path: str) -> int:
    size, token = 0, ""
    while True:
        page = call("GET", f"{path}?limit=500&continue={quote(token)}")
        size += len(page)
        match = re.search(rb'"continue":"([^"]+)"', page[:2000] + page[-2000:])
        if not match:
            return size
        token = match[1].decode()


def list_all(prefix: str) -> None:
    paths = [collection(kind, f"{prefix}-{n}") for kind in COLLECTIONS for n in range(NAMESPACES)]
    start = time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        size = sum(pool.map(read_pages, paths))
    print(f"listed {size / 1e6:.0f} MB in {time.monotonic() - start:.2f} s")


match sys.argv[1:]:
    case ["create", count, *rest]:
        create(int(count), *(rest or ["load"]))
    case ["list", *rest]:
        list_all(*(rest or ["load"]))
    case _:
        sys.exit(__doc__)
