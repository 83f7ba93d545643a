"""The measurements on cluster objects."""

import base64
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from urllib.parse import urlsplit

import rig
from figures import Figure, Sample, cpu, met
from rig import Json, check, get, request, run, sh, timed, unique

NAMESPACES = 20
MEMORY = 64
LIMITED = {"job": {"resources": {"limits": {"memory": "128Mi"}}}}
COLLECTIONS = [
    "/api/v1/namespaces/{}/configmaps",
    "/api/v1/namespaces/{}/secrets",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles",
    "/apis/load.example.com/v1/namespaces/{}/widgets",
]
ETCD_KEYS = ["/registry/configmaps", "/registry/secrets", "/registry/roles", "/registry/load.example.com/widgets"]


def floor(*words: object) -> Sample:
    """The client times itself, which leaves out its start."""
    printed: list[str] = []
    env = {"LAB_TOKEN": rig.runner_token()} if words[0] == "list" else {}
    sample = timed(lambda: printed.append(sh(rig.LAB / "workload.py", *words, env=env)), "workload.py list")
    return replace(sample, seconds=float(re.findall(r"in ([\d.]+) s", printed[0])[0]))


def copy_of(source: str) -> tuple[str, dict[str, str]]:
    """A new prefix, and the namespace mapping that restores the workload under it."""
    target = unique("copy")
    return target, {f"{source}-{n}": f"{target}-{n}" for n in range(NAMESPACES)}


def first_pages(prefix: str) -> list[Json]:
    """The first object of each namespace and type, with the number of the others."""
    return [get(path.format(f"{prefix}-{n}") + "?limit=1") for path in COLLECTIONS for n in range(NAMESPACES)]


def check_copy(originals: list[Json], target: str, count: int) -> None:
    """Every object is back, and one of each namespace and type has its content and its field owners."""
    found = 0
    for page, before in zip(first_pages(target), originals, strict=True):
        found += len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
        for copy, original in zip(page["items"], before["items"], strict=True):
            owners = [{entry["manager"] for entry in it["metadata"]["managedFields"]} for it in (original, copy)]
            same = all(copy.get(field) == original.get(field) for field in ("data", "rules", "spec"))
            check(same and owners[0] <= owners[1], copy["metadata"])
    # Kubernetes adds kube-root-ca.crt to each namespace.
    check(found - NAMESPACES == count, f"{found - NAMESPACES} of {count} objects are back")


def wipe(prefix: str) -> None:
    """Takes a workload out of etcd, which is far quicker than deleting it, and waits until the caches have seen that.

    A fuller cluster is slower, so each floor and each restore starts from an empty one.
    """
    for key, path in zip(ETCD_KEYS, COLLECTIONS, strict=True):
        for namespace in (f"{prefix}-{n}" for n in range(NAMESPACES)):
            sh("etcdctl", "--endpoints", os.environ["LAB_ETCD"], "del", "--prefix", f"{key}/{namespace}/item-")
            while b'"item-' in request("GET", path.format(namespace) + "?resourceVersion=0"):
                time.sleep(0.1)


class Neighbour:
    """An unrelated client, which reads one object ten times a second."""

    def __enter__(self) -> "Neighbour":
        self.latencies: list[float] = []
        self.stop = threading.Event()
        threading.Thread(target=self._read, daemon=True).start()
        return self

    def _read(self) -> None:
        while not self.stop.wait(0.1):
            self.latencies.append(timed(lambda: get("/api/v1/namespaces/default")).seconds)

    def __exit__(self, *_: object) -> None:
        self.stop.set()

    def p99(self) -> str:
        return f"{1000 * sorted(self.latencies)[int(0.99 * len(self.latencies))]:.0f} ms"


def back_up(prefix: str, count: int, **more: object) -> tuple[Sample, Json]:
    sample, backup = run("Backup", {"includedNamespaces": [f"{prefix}-*"], **LIMITED, **more})
    rig.check_archive(backup, count)
    return sample, backup


def restore_unchanged(name: str, count: int, dry_run: bool) -> Sample:
    sample, restore = run("Restore", {"backupName": name, "dryRun": dry_run, **LIMITED})
    outcomes = restore["status"]["outcomes"]
    check(outcomes["unchanged"] >= count and set(outcomes) <= {"unchanged", "skipped"}, outcomes)
    return sample


def check_diff(printed: str, count: int) -> None:
    same = re.findall(r"(\d+) the same", printed)
    check("item-" not in printed and bool(same) and int(same[0]) >= count, printed[-2000:])


def in_turns(rounds: int, *works: Callable[[], Sample]) -> list[list[Sample]]:
    """Each work's samples. In a fixed order, the API server's garbage collections can always fall on the same one."""
    samples: list[list[Sample]] = [[] for _ in works]
    for order in islice(cycle(orders(len(works))), rounds):
        for n in order:
            samples[n].append(works[n]())
    return samples


def orders(count: int) -> list[list[int]]:
    """A Williams design: over these, each work takes every place, and follows each of the others, equally often."""
    zigzag = [(n + 1) // 2 if n % 2 else -n // 2 for n in range(count)]
    rows = [[(first + step) % count for step in zigzag] for first in range(count)]
    return rows + [row[::-1] for row in rows if count % 2]


def workload(count: int, backup_runs: int, runs: int, write_runs: int, backups_only: bool) -> Iterator[Figure]:
    source, what = unique("load"), f"{count:,} objects"
    # The targets for time and for `cat` are set at 100,000 objects. With far fewer, fixed costs are most of each.
    tight, loose = (1.25, 2) if count >= 100_000 else (None, None)
    with Neighbour() as beside_floor:
        creates = [floor("create", count, source)]

    backups: dict[str, Json] = {}

    def back_up_to(location: str) -> Sample:
        sample, backups[location] = back_up(source, count, storageLocation=location)
        return sample

    listing = partial(floor, "list", source)
    lists, sealed, plain = in_turns(backup_runs, listing, partial(back_up_to, "sealed"), partial(back_up_to, "default"))
    name, size = backups["default"]["metadata"]["name"], backups["default"]["status"]["archiveBytes"]
    note = f"{size / 1e6:.0f} MB stored; {cpu(plain)}; the floor: {cpu(lists)}"
    yield Figure(f"Back up {what}", plain, "list", lists, tight, note, MEMORY)
    yield Figure(f"Back up {what}, encrypted", sealed, "list", lists, tight and 1.15, cpu(sealed), MEMORY)
    if backups_only:
        wipe(source)
        return

    diff = ["ark", "backup", "diff", name, "--store", rig.store_url(), "--kubeconfig", str(rig.runner_kubeconfig())]
    comparisons: dict[str, Callable[[], Sample]] = {
        f"Restore {what} over themselves": partial(restore_unchanged, name, count, False),
        f"Dry run of {what}": partial(restore_unchanged, name, count, True),
        f"Diff {what} against the cluster": lambda: timed(lambda: check_diff(sh(*diff), count), "ark backup diff"),
    }
    lists, *compared = in_turns(runs, listing, *comparisons.values())
    for work, samples, most in zip(comparisons, compared, [loose, tight and 1.2, tight and 1.2], strict=True):
        yield Figure(work, samples, "list", lists, most, cpu(samples), MEMORY)

    relay = rig.Relay(urlsplit(rig.S3).netloc)
    cat = ["ark", "backup", "cat", name, f"configmaps/{source}-0/item-0", "--store"]
    sample = timed(lambda: check("app.ini" in sh(*cat, rig.store_url(f"http://{relay.address}")), "cat"))
    share = relay.reply_bytes / size
    verdict = f"; 5% {met(share < 0.05)}" if tight else ""
    yield Figure(f"`backup cat` of one in {what}", [sample], note=f"read {share:.1%}{verdict}")

    restores, originals = [], first_pages(source)
    wipe(source)
    for n in range(write_runs):
        if n > 0:
            creates.append(floor("create", count, prefix := unique("floor")))
            wipe(prefix)
        target, mapping = copy_of(source)
        with Neighbour() as beside_restore:
            restores.append(run("Restore", {"backupName": name, "namespaceMapping": mapping, **LIMITED})[0])
        check_copy(originals, target, count)
        wipe(target)
    note = f"a neighbour's p99: {beside_restore.p99()}; beside the floor {beside_floor.p99()}"
    yield Figure(f"Restore {what}", restores, "create", creates, tight, note, MEMORY)


def latency(count: int, runs: int) -> Iterator[Figure]:
    """In direct mode, because a Job cannot be pointed at a relay. Both sides of the ratio go through one."""
    source = unique("load")
    floor("create", count, source)
    name = back_up(source, count)[1]["metadata"]["name"]

    def restore(delay: float) -> Sample:
        kubeconfig = rig.LAB_DIR / "relayed"
        relay = rig.Relay(rig.API.netloc, delay)
        kubeconfig.write_text((rig.LAB_DIR / "kubeconfig").read_text().replace(rig.API.netloc, relay.address))
        target, mapping = copy_of(source)
        words = ["--from-backup", name, "--namespace-mappings", ",".join(map(":".join, mapping.items()))]
        words += ["--store", rig.store_url(), "--kubeconfig", str(kubeconfig)]
        sample = timed(lambda: sh("ark", "restore", "create", target, *words), "ark restore create")
        check_copy(first_pages(source), target, count)
        return sample

    near, far = zip(*[(restore(0), restore(0.02)) for _ in range(runs)], strict=True)
    yield Figure(f"Restore {count:,} objects, 20 ms away", list(far), "with no delay", list(near), 1.5)


def new_namespace(name: str) -> str:
    request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    return name


def config_map(namespace: str, n: int, size: int) -> None:
    data = {"data": base64.b64encode(os.urandom(size * 3 // 4)).decode()}
    request("POST", COLLECTIONS[0].format(namespace), {"metadata": {"name": f"item-{n}"}, "data": data})


def idle_job() -> None:
    name, jobs = unique("idle"), f"/apis/batch/v1/namespaces/{new_namespace(unique('idle'))}/jobs"
    pod = {"restartPolicy": "Never", "containers": [{"name": "a", "image": rig.IMAGE, "command": ["ark-run", "-V"]}]}
    request("POST", jobs, {"metadata": {"name": name}, "spec": {"template": {"spec": pod}}})
    rig.wait_for(jobs, name, lambda job: bool(job["status"].get("succeeded")))


def small(runs: int) -> Iterator[Figure]:
    prefix = unique("small")
    namespace = new_namespace(f"{prefix}-app")
    for n in range(20):
        config_map(namespace, n, 2000)

    idle, backups = zip(*[(timed(idle_job), back_up(prefix, 20)[0]) for _ in range(runs)], strict=True)
    yield Figure("Back up one small application", list(backups), "idle Job", list(idle), 2)


def large(count: int, runs: int) -> Iterator[Figure]:
    prefix = unique("large")
    namespace = new_namespace(f"{prefix}-all")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda n: config_map(namespace, n, 900_000), range(count)))
    samples = [back_up(prefix, count)[0] for _ in range(runs)]
    yield Figure(f"Back up {count:,} objects of 900 kB", samples, mib=128)


def list_requests() -> int:
    lines = request("GET", "/metrics").decode().splitlines()
    counters = [line for line in lines if line.startswith("apiserver_request_total") and 'verb="LIST"' in line]
    return sum(int(float(line.split()[-1])) for line in counters)


def wide(namespaces: int, crds: int, runs: int) -> Iterator[Figure]:
    prefix = unique("wide")

    def define(n: int) -> None:
        version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
        names = {"plural": f"things{n}", "kind": f"Thing{n}"}
        spec = {"group": "wide.example.com", "scope": "Namespaced", "names": names, "versions": [version]}
        crd = {"metadata": {"name": f"things{n}.wide.example.com"}, "spec": spec}
        request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: config_map(new_namespace(f"{prefix}-{n}"), n, 200), range(namespaces)))
        list(pool.map(define, range(crds)))
    # The garbage collector and the quota controller list every new type within their 30 s discovery period.
    time.sleep(40)
    before = list_requests()
    samples = [back_up(prefix, namespaces)[0] for _ in range(runs)]
    note = f"{(list_requests() - before) // runs:,} list requests"
    yield Figure(f"Back up {namespaces:,} namespaces, {crds} CRDs", samples, note=note)
