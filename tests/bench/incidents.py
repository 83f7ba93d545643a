"""How soon `ark backup files cat` and `ark history` answer, on an encrypted location, by each way of reading it."""

import hashlib
import json
import random
import shutil
import subprocess
import tarfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, partial

import rig
from data import small_files
from figures import Figure, Sample
from objects import new_namespace
from rig import Json, check, request, run, sh, timed, unique
from volumes import application

SEALED = f"{rig.S3}/sealed/plugins/ark/backups"
FRAME_BYTES = 1 << 20
CHANGE_EVERY = 10
KINDS = {
    "configmaps": ("v1", "ConfigMap"),
    "serviceaccounts": ("v1", "ServiceAccount"),
    "roles.rbac.authorization.k8s.io": ("rbac.authorization.k8s.io/v1", "Role"),
}


@cache
def ways() -> dict[str, list[str]]:
    """The flags of each way to the location. Who may not read its Secret has a Job pass on its bytes."""
    sh("kubectl", "create", "clusterrole", "reader", "--verb=get", "--resource=configmaps")
    sh("kubectl", "create", "clusterrolebinding", "reader", "--clusterrole=reader", "--user=reader")
    kinds = ",".join(f"{kind}.ark.heptio.com" for kind in ("backups", "backupstoragelocations", "downloadrequests"))
    sh("kubectl", "-n", "heptio-ark", "create", "role", "reader", "--verb=*", f"--resource={kinds},pods/portforward")
    sh("kubectl", "-n", "heptio-ark", "create", "rolebinding", "reader", "--role=reader", "--user=reader")
    config = json.loads(sh("kubectl", "config", "view", "--raw", "--flatten", "-o", "json"))
    config["users"][0]["user"]["as"] = "reader"
    path = rig.LAB_DIR / "reader"
    path.write_text(json.dumps(config))
    key = ["--identity", str(rig.LAB_DIR / "identity")]
    return {
        "with `--store`": [*key, "--store", rig.store_url().replace("//backups", "//sealed")],
        "with the location's keys": key,
        "through a Job": [*key, "--kubeconfig", str(path)],
    }


def each_way(work: str, measure: Callable[[list[str]], Sample], runs: int, limit: float) -> Iterator[Figure]:
    for way, flags in ways().items():
        yield Figure(f"{work}, {way}", [measure(flags) for _ in range(runs)], within_seconds=limit)


def time_first_byte(words: list[str], expected: bytes, flags: list[str]) -> Sample:
    start = time.monotonic()
    with subprocess.Popen([*words, *flags], stdout=subprocess.PIPE) as process:
        assert process.stdout
        first = process.stdout.read(1)
        seconds = time.monotonic() - start
        check(first + process.stdout.read() == expected and process.wait() == 0, words)
    return Sample(seconds)


def first_byte(count: int, runs: int) -> Iterator[Figure]:
    for layout, in_each_folder in [("1,000 to a folder", 1000), ("in one folder", count)]:
        namespace, source = application(small_files(count, in_each_folder))
        spec = {"includedNamespaces": [namespace], "defaultVolumesToFsBackup": True, "storageLocation": "sealed"}
        name = run("Backup", spec)[1]["metadata"]["name"]
        # A folder is stored in the order of its names, so this is the last that a search comes to.
        last = max(max(source.iterdir()).iterdir())
        words = ["ark", "backup", "files", "cat", name, f"{namespace}/data", str(last.relative_to(source))]
        measure = partial(time_first_byte, words, last.read_bytes())
        shutil.rmtree(source)
        yield from each_way(f"First byte of one of {count:,} files, {layout}", measure, runs, 2)


def pipe(data: bytes, *words: str) -> bytes:
    return subprocess.run(words, input=data, stdout=subprocess.PIPE, check=True).stdout


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def compact(value: object, sort_keys: bool = False) -> bytes:
    return json.dumps(value, separators=(",", ":"), sort_keys=sort_keys, ensure_ascii=False).encode()


def tar_entry(path: str, content: bytes) -> bytes:
    header = tarfile.TarInfo(path)
    header.size = len(content)
    return header.tobuf(tarfile.GNU_FORMAT) + content + bytes(-len(content) % tarfile.BLOCKSIZE)


@dataclass
class Frame:
    """As docs/reference/storage-format.md describes it."""

    resource: str
    items: list[tuple[str, str]]
    tar: bytes
    stored: bytes = b""

    def __post_init__(self) -> None:
        self.stored = pipe(self.tar, "zstd", "-1")


def entry(resource: str, namespace: str, name: str, content: Json) -> bytes:
    version, kind = KINDS[resource]
    body = {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, **content}
    return tar_entry(f"resources/{resource}/namespaces/{namespace}/{name}.json", compact(body))


def filler(count: int) -> list[Frame]:
    """Full frames of objects with random names. Only the ConfigMaps have content: no frame of the others is read."""
    rng, frames = random.Random(0), []
    config_maps = max(count // 50, min(count, 500))
    accounts = (count - config_maps) // 2
    for resource, share in zip(KINDS, (config_maps, accounts, count - config_maps - accounts), strict=True):
        items, tar = [], bytearray()
        for n in range(share):
            items.append((f"team-{n * 20 // share}", f"item-{n}-{rng.randbytes(5).hex()}"))
            content = {"data": {"key": rng.randbytes(1000).hex()}} if resource == "configmaps" else {}
            tar += entry(resource, *items[-1], content)
            if len(tar) >= FRAME_BYTES or n == share - 1:
                frames.append(Frame(resource, items, bytes(tar)))
                items, tar = [], bytearray()
    return frames


def archive_and_index(frames: list[Frame]) -> dict[str, bytes]:
    archive, lines = bytearray(pipe(tar_entry("metadata/version", b"1\n"), "zstd", "-1")), []
    for frame in frames:
        place = {"resource": frame.resource, "offset": len(archive), "size": len(frame.stored)}
        described = {**place, "tarSize": len(frame.tar), "sha256": sha256(frame.stored)}
        lines.append(compact({"frame": described, "items": frame.items}) + b"\n")
        archive += frame.stored
    end = pipe(bytes(2 * tarfile.BLOCKSIZE), "zstd", "-1")
    return {"archive": bytes(archive) + end, "index": pipe(b"".join(lines), "zstd", "-1")}


def record_for(model: Json, name: str, started: datetime) -> Json:
    """A commit record like that of a real backup."""
    record: Json = json.loads(json.dumps(model).replace(json.dumps(model["name"]), json.dumps(name)))
    record["backup"]["status"]["startTimestamp"] = started.strftime("%Y-%m-%dT%H:%M:%SZ")
    return record


def seal(record: Json) -> Json:
    """With a new checksum, and no signature."""
    record = {key: value for key, value in record.items() if key not in ("checksum", "signature")}
    return {**record, "checksum": sha256(compact(record, sort_keys=True))}


def store_backup(model: Json, name: str, started: datetime, files: dict[str, bytes]) -> None:
    """Encrypts and uploads the files."""
    record = record_for(model, name, started)
    record["files"] = {}
    for role, plain in files.items():
        sealed, file = pipe(plain, "age", "-r", model["recipients"][0]), model["files"][role]["name"]
        pipe(sealed, *rig.s3("-X", "PUT", "--data-binary", "@-", f"{SEALED}/{name}/{model['attempt']}/{file}"))
        record["files"][role] = {"name": file, "size": len(sealed), "sha256": sha256(sealed)}
    pipe(compact(seal(record)), *rig.s3("-X", "PUT", "--data-binary", "@-", f"{SEALED}/{name}/backup.json"))


def history(backups: int, count: int, runs: int) -> Iterator[Figure]:
    """Taking so many backups would need half an hour, so they are written here, with `zstd` and `age`."""
    namespace = new_namespace(unique("shop"))
    live = {"metadata": {"name": "settings"}, "data": {"release": "live"}}
    request("POST", f"/api/v1/namespaces/{namespace}/configmaps", live)
    spec = {"includedNamespaces": [namespace], "storageLocation": "sealed"}
    real = run("Backup", spec)[1]["metadata"]["name"]
    model, (first, *others) = json.loads(sh(*rig.s3(f"{SEALED}/{real}/backup.json"))), filler(count - 1)
    names, files = [f"hourly-{n:04}" for n in range(backups)], {}
    for n, name in enumerate(names):
        if n % CHANGE_EVERY == 0:
            tar = first.tar + entry("configmaps", namespace, "settings", {"data": {"release": str(n)}})
            files = archive_and_index([*others, Frame(first.resource, [*first.items, (namespace, "settings")], tar)])
        store_backup(model, name, datetime.now(UTC) - timedelta(hours=backups - n), files)
    direct = next(iter(ways().values()))
    sh("ark", "backup", "sign", names[-1], "--confirm", *direct)
    sh("ark", "backup", "verify", names[-1], *direct)
    saved = json.loads(sh("ark", "backup", "ls", names[-1], "--summary", "-o", "json", *direct))
    check(sum(saved.values()) == count, saved)
    sh("ark", "backup-location", "sync", "sealed")

    def read(flags: list[str]) -> None:
        versions = json.loads(sh("ark", "history", f"cm/{namespace}/settings", "-o", "json", *flags))["versions"]
        check([it["backup"] for it in versions] == [*names[::CHANGE_EVERY], real, None], versions)
        check(sum(1 + len(it["sameIn"]) for it in versions[:-2]) == backups, versions)

    def measure(flags: list[str]) -> Sample:
        return timed(lambda: read(flags), "ark history")

    yield from each_way(f"History over {backups} backups of {count:,} objects", measure, runs, 5)
