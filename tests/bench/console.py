#!/usr/bin/env python3
"""Times the pages of `ark ui` with 5,000 backups of 100,000 objects each. docs/ui.md has the command.

The backups are copies of one real backup's record, around one archive that is written here.
"""

import argparse
import copy
import hashlib
import http.client
import json
import os
import random
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from rig import ARK, LAB_DIR, Json, check, request, sh, wait_for

BACKUPS, OBJECTS, NAMESPACES, SCHEDULES, PER_FRAME = 5000, 100_000, 100, 10, 1000
NEWEST = "schedule-0-0"
LISTS = ["", "backups", "backups?page=50", "backups?namespace=team-7&status=Failed", "schedules", f"backups/{NEWEST}"]
CONTENTS = [
    f"backups/{NEWEST}/objects",
    f"backups/{NEWEST}/objects?q=team-7+settings-77",
    f"object?type=configmaps&namespace=team-7&name=settings-77&backup={NEWEST}",
]


def zstd(data: bytes) -> bytes:
    return subprocess.run(["zstd", "-1"], input=data, capture_output=True, check=True).stdout


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def member(path: str, content: bytes) -> bytes:
    header = tarfile.TarInfo(path)
    header.size = len(content)
    return header.tobuf(tarfile.GNU_FORMAT) + content + bytes(-len(content) % 512)


def archive() -> dict[str, bytes]:
    stored, index = zstd(member("metadata/version", b"1.1.0")), ""
    for first in range(0, OBJECTS, PER_FRAME):
        items = [(f"team-{first * NAMESPACES // OBJECTS}", f"settings-{n}") for n in range(PER_FRAME)]
        tar = b""
        for namespace, name in items:
            item = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}}
            tar += member(f"resources/configmaps/namespaces/{namespace}/{name}.json", json.dumps(item).encode())
        packed = zstd(tar)
        place = {"offset": len(stored), "size": len(packed), "tarSize": len(tar), "sha256": sha256(packed)}
        index += json.dumps({"frame": {"resource": "configmaps", **place}, "items": items}) + "\n"
        stored += packed
    return {"archive": stored + zstd(bytes(1024)), "index": zstd(index.encode())}


def fill(ark: Path, store: Path) -> list[Json]:
    sh(ark, "backup", "create", "seed", "--include-namespaces", "default", "--store", store)
    root = store / "plugins/ark/backups"
    seed = json.loads((root / "seed/backup.json").read_text())
    (root / "seed").rename(store.parent / "seed")
    files = store.parent / "seed" / seed["attempt"]
    for role, data in archive().items():
        (files / seed["files"][role]["name"]).write_bytes(data)
        seed["files"][role].update(size=len(data), sha256=sha256(data))
    del seed["checksum"], seed["signature"]
    backups = []
    for n in range(BACKUPS):
        record, (age, schedule) = copy.deepcopy(seed), divmod(n, SCHEDULES)
        name = record["name"] = f"schedule-{schedule}-{age}"
        backup, start = record["backup"], datetime.now(UTC) - timedelta(hours=age, minutes=schedule + 9)
        labels = {"ark.heptio.com/schedule-name": f"schedule-{schedule}"}
        backup["metadata"] = {"name": name, "namespace": "heptio-ark", "labels": labels}
        backup["spec"]["includedNamespaces"] = [f"team-{n}" for n in range(schedule * 10, schedule * 10 + 10)]
        backup["status"].update(
            phase="PartiallyFailed" if n % 97 == 96 else "Completed",
            startTimestamp=f"{start:%FT%TZ}",
            completionTimestamp=f"{start + timedelta(seconds=random.randint(200, 300)):%FT%TZ}",
            progress={"itemsBackedUp": OBJECTS, "totalItems": OBJECTS, "totalBytes": (1000 - age) << 24},
        )
        record["checksum"] = sha256(json.dumps(record, sort_keys=True, separators=(",", ":")).encode())
        (root / name / seed["attempt"]).mkdir(parents=True)
        (root / name / "backup.json").write_text(json.dumps(record))
        for file in files.iterdir():
            os.link(file, root / name / seed["attempt"] / file.name)
        backups.append(backup)
    sh(ark, "backup", "sign", "--all", "--confirm", "--store", store)
    sh(ark, "backup", "verify", NEWEST, "--store", store)
    return backups


def mirror(backup: Json) -> None:
    made = json.loads(request("POST", f"{ARK}/backups", backup))
    request("PUT", f"{ARK}/backups/{backup['metadata']['name']}/status", {**made, "status": backup["status"]})


def load(url: str, page: str) -> float:
    """Asks again, as a browser does, for as long as the page says that it is being read."""
    start, address = time.monotonic(), urlsplit(url)
    while True:
        connection = http.client.HTTPConnection(address.netloc)
        connection.request("GET", address.path + page)
        reply = connection.getresponse()
        body = reply.read()
        if reply.status != 202:
            check(reply.status == 200, body)
            return time.monotonic() - start


def measure(mode: str, command: list[str | Path], pages: list[str]) -> None:
    with subprocess.Popen([*command, "ui", "--no-open"], stdout=subprocess.PIPE, text=True) as ui:
        try:
            url = ui.stdout.readline().strip() if ui.stdout else ""
            for page in pages:
                first, again = load(url, page), median(load(url, page) for _ in range(9))
                print(f"| {mode} | `/{page}` | {first:.2f} s | {again * 1000:.0f} ms |", flush=True)
            status = Path(f"/proc/{ui.pid}/status").read_text().split()
            print(f"| {mode} | Peak memory | {int(status[status.index('VmHWM:') + 1]) >> 10} MiB | |")
        finally:
            ui.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ark", type=Path, help="the program")
    ark, store = parser.parse_args().ark.resolve(), LAB_DIR / "console/store"
    os.environ["XDG_CONFIG_HOME"] = str(LAB_DIR / "console/config")
    for name in ["heptio-ark", *(f"team-{n}" for n in range(NAMESPACES))]:
        request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    backups = fill(ark, store)
    print("| Mode | Page | First time | Again |\n|---|---|---|---|")
    measure("`--store`", [ark, "--store", store], LISTS + CONTENTS)

    sh("kubectl", "create", "-f", Path(__file__).resolve().parents[2] / "manifests/crds.yaml")
    crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    wait_for(crds, "backups.ark.heptio.com", lambda crd: "Established" in str(crd.get("status")))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(mirror, backups))
    measure("Cluster", [ark], LISTS)


if __name__ == "__main__":
    main()
