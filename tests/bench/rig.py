"""What every measurement needs: the lab's API server and store, Ark's Jobs, a clock and a memory gauge."""

import asyncio
import http.client
import itertools
import json
import os
import re
import shutil
import ssl
import subprocess
import threading
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from figures import Sample

Json = dict[str, Any]

LAB_DIR = Path(os.environ["LAB_DIR"])
LAB = Path(__file__).resolve().parent.parent / "lab"
ARK = "/apis/ark.heptio.com/v1/namespaces/heptio-ark"
IMAGE = "localhost/ark:dev"
S3 = os.environ["LAB_S3"]
S3_CONFIG = {"region": "us-east-1", "s3ForcePathStyle": "true", "s3Url": S3}
API = urlsplit(os.environ["LAB_API"])
FINAL = {"Completed", "PartiallyFailed", "Failed", "FailedValidation", "Cancelled"}
PATIENCE = 4 * 3600
TICKS = os.sysconf("SC_CLK_TCK")

_local = threading.local()
_serial = itertools.count()


def unique(prefix: str) -> str:
    return f"{prefix}-{next(_serial)}"


def check(holds: bool, what: object) -> None:
    """A result that is wrong is not a measurement."""
    if not holds:
        raise SystemExit(f"wrong result: {what}")


def sh(*words: object, env: dict[str, str] | None = None, timeout: float | None = None) -> str:
    env = {**os.environ, **(env or {})}
    done = subprocess.run([str(w) for w in words], capture_output=True, text=True, env=env, timeout=timeout)
    check(done.returncode == 0, f"{words}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def _connect() -> http.client.HTTPSConnection:
    tls = ssl.create_default_context(cafile=LAB_DIR / "ca.crt")
    tls.load_cert_chain(LAB_DIR / "admin.crt", LAB_DIR / "admin.key")
    return http.client.HTTPSConnection(API.netloc, context=tls, timeout=PATIENCE)


def request(method: str, path: str, body: Json | None = None) -> bytes:
    # The API server closes a connection that has been idle for 90 s.
    if time.monotonic() - getattr(_local, "used", -100.0) > 60:
        _local.connection = _connect()
    _local.connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
    reply = _local.connection.getresponse()
    data: bytes = reply.read()
    _local.used = time.monotonic()
    check(reply.status < 300, f"{method} {path}: {data[:300]!r}")
    return data


def get(path: str) -> Json:
    found: Json = json.loads(request("GET", path))
    return found


def wait_for(collection: str, name: str, done: Callable[[Json], bool]) -> Json:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        watch = _connect()
        # Without a version the watch waits for the cache to catch up, which an idle type's never does on an old etcd.
        watch.request("GET", f"{collection}?watch=true&resourceVersion=0&fieldSelector=metadata.name={name}")
        for line in watch.getresponse():
            found: Json = json.loads(line)["object"]
            if done(found):
                watch.close()
                return found
    raise SystemExit(f"{collection}/{name} did not get there in {PATIENCE} s")


def phase(found: Json) -> str:
    status = found.get("status")
    return str(status.get("phase", "")) if isinstance(status, dict) else ""


def _cpu_of(pid: str) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / TICKS


@cache
def _servers() -> list[str]:
    return sh("pgrep", "-x", "kube-apiserver|etcd").split()


def _cpu_of_servers_and_idle() -> tuple[float, float]:
    idle, waiting = Path("/proc/stat").read_text().split()[4:6]
    return sum(map(_cpu_of, _servers())), (int(idle) + int(waiting)) / TICKS


def timed(work: Callable[[], object], process: str = "") -> Sample:
    """Times `work`, reading meanwhile the high-water mark of each process whose command line holds `process`."""
    peaks, cpu, stop = [0], [0.0], threading.Event()
    sightings: list[float] = []

    def gauge() -> None:
        watched: dict[str, bool] = {}
        while not stop.wait(0.1):
            for pid in filter(str.isdigit, os.listdir("/proc")):
                try:
                    if pid not in watched:
                        line = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").replace("\0", " ")
                        # runc becomes the container's program under the same ID, so it is looked at again.
                        if "runc" not in line and line:
                            watched[pid] = process in line
                    if watched.get(pid):
                        peaks.extend(map(int, re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())))
                        cpu.append(_cpu_of(pid))
                        sightings.append(time.monotonic())
                except OSError:
                    continue

    if process:
        threading.Thread(target=gauge, daemon=True).start()
    before, start = _cpu_of_servers_and_idle(), time.monotonic()
    work()
    seconds, after = time.monotonic() - start, _cpu_of_servers_and_idle()
    stop.set()
    alive = max(sightings, default=0) - min(sightings, default=0)
    return Sample(seconds, max(peaks) / 1024 or None, alive, max(cpu), after[0] - before[0], after[1] - before[1])


def run(kind: str, spec: Json, process: str = "", root: str = ARK) -> tuple[Sample, Json]:
    """Times a Backup or Restore from its creation to its final phase, which must be Completed."""
    name, collection = unique(kind.lower()), f"{root}/{kind.lower()}s"
    body = {"apiVersion": "/".join(root.split("/")[2:4]), "kind": kind, "metadata": {"name": name}, "spec": spec}

    def work() -> None:
        request("POST", collection, body)
        wait_for(collection, name, lambda found: phase(found) in FINAL)

    sample = timed(work, process or f"ark-run {kind.lower()} ")
    ended = get(f"{collection}/{name}")
    check(phase(ended) == "Completed", ended["status"])
    return sample, ended


@cache
def runner_token() -> str:
    """For whatever lists the workload outside a Job.

    The administrator is exempt from API Priority and Fairness, and its lists take their seats from everyone else for
    the next 10 to 20 s. A Job that followed would have its own lists served one at a time.
    """
    return sh("kubectl", "-n", "heptio-ark", "create", "token", "ark-runner", "--duration=24h").strip()


def runner_kubeconfig() -> Path:
    config, path = json.loads(sh("kubectl", "config", "view", "--raw", "--flatten", "-o", "json")), LAB_DIR / "runner"
    config["users"][0]["user"] = {"token": runner_token()}
    # As for the floor and in a Job. Over loopback, gzip only takes CPU from the API server.
    config["clusters"][0]["cluster"]["disable-compression"] = True
    path.write_text(json.dumps(config))
    return path


def s3(*words: str) -> list[str]:
    keys = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"
    signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", keys, "-H", "x-amz-content-sha256:UNSIGNED-PAYLOAD"]
    return ["curl", "-fsS", *signed, *words]


def stored_bytes(folder: str) -> int:
    """The size of all that lies below BUCKET/PREFIX."""
    bucket, prefix = folder.split("/", 1)
    total, after = 0, ""
    while True:
        # Before version 8.3, curl signs a query as it is given, so this one is sorted and escaped.
        query = f"list-type=2&prefix={quote(prefix + '/', safe='')}&start-after={quote(after, safe='')}"
        page = sh(*s3(f"{S3}/{bucket}?{query}"))
        total += sum(map(int, re.findall(r"<Size>(\d+)<", page)))
        if "<IsTruncated>true<" not in page:
            return total
        after = re.findall(r"<Key>(.*?)<", page)[-1]


def free(folder: str) -> None:
    """Takes BUCKET/PREFIX off MinIO's disk. Deleted objects would stay in its trash for minutes."""
    shutil.rmtree(LAB_DIR / "s3" / folder)


def store_url(endpoint: str = S3) -> str:
    return f"s3://backups?region=us-east-1&s3ForcePathStyle=true&s3Url={endpoint}"


def location_flags(bucket: str) -> list[str]:
    """A bucket in the lab's store, as both `ark install` and `velero install` take it."""
    keys = LAB_DIR / "keys"
    keys.write_text(
        f"[default]\naws_access_key_id={os.environ['AWS_ACCESS_KEY_ID']}\n"
        f"aws_secret_access_key={os.environ['AWS_SECRET_ACCESS_KEY']}\n"
    )
    pairs = ",".join(f"{key}={value}" for key, value in S3_CONFIG.items())
    return ["--provider", "aws", "--bucket", bucket, "--backup-location-config", pairs, "--secret-file", str(keys)]


def new_bucket(name: str) -> None:
    sh(*s3("-X", "PUT", f"{S3}/{name}"))


def add_location(name: str, endpoint: str = S3, **more: object) -> None:
    """A location in a new bucket of the same name."""
    new_bucket(name)
    spec = {"provider": "aws", "objectStorage": {"bucket": name}, "config": {**S3_CONFIG, "s3Url": endpoint}, **more}
    location = {"apiVersion": "ark.heptio.com/v1", "kind": "BackupStorageLocation", "metadata": {"name": name}}
    request("POST", f"{ARK}/backupstoragelocations", {**location, "spec": spec})
    wait_for(f"{ARK}/backupstoragelocations", name, lambda found: phase(found) == "Available")


def install(binaries: Path) -> None:
    """Installs Ark from the image, with the locations `default` and `sealed`, which is encrypted."""
    sh(LAB / "lab", "image", binaries)
    new_bucket("backups")
    sh("ark", "install", "--wait", "--image", IMAGE, "--no-encryption", *location_flags("backups"))
    sh("age-keygen", "-o", LAB_DIR / "identity")
    add_location("sealed", encryption={"recipients": [sh("age-keygen", "-y", LAB_DIR / "identity").strip()]})
    wait_for(f"{ARK}/backupstoragelocations", "default", lambda found: phase(found) == "Available")


def check_archive(backup: Json, count: int) -> None:
    """Counts the objects named item-N with age, zstd and tar, so that Ark does not vouch for itself."""
    name, status = backup["metadata"]["name"], backup["status"]
    sealed = backup["spec"]["storageLocation"] == "sealed"
    key = f"plugins/ark/backups/{name}/{status['attempt']}/archive.tar.zst"
    download = s3(f"{S3}/sealed/{key}.age" if sealed else f"{S3}/backups/{key}")
    opener = f"age -d -i '{LAB_DIR}/identity'" if sealed else "cat"
    script = f'set -o pipefail; "$@" | {opener} | zstd -d | tar t | grep /item- | sort -u | wc -l'
    found = int(sh("bash", "-c", script, "bash", *download))
    check(found == count, f"{name} holds {found} of {count} objects")


class Relay:
    """A TCP relay that delays each direction by half of `delay` and counts the bytes of replies.

    It listens on its target's host, which is the lab's node, so pods reach it too.
    """

    def __init__(self, target: str, delay: float = 0.0) -> None:
        self.host, port = target.rsplit(":", 1)
        self.target_port, self.delay, self.reply_bytes = int(port), delay, 0
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._serve, self.host, 0, backlog=512))
        self.address = f"{self.host}:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(self.host, self.target_port)
        pumps = self._pump(reader, far_writer, False), self._pump(far_reader, writer, True)
        await asyncio.gather(*pumps, return_exceptions=True)

    async def _pump(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, is_reply: bool) -> None:
        later = asyncio.get_running_loop().call_later
        try:
            while data := await source.read(1 << 18):
                self.reply_bytes += len(data) * is_reply
                later(self.delay / 2, sink.write, data)
        finally:
            later(self.delay / 2, sink.close)
