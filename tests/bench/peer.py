"""The same backup and restore by Velero, whose server runs as a process beside the cluster."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import rig
from figures import Figure
from objects import check_copy, copy_of, first_pages, floor, new_namespace
from rig import check, run, sh, unique

TUNINGS = {
    "tuned": ["--client-qps", "10000", "--client-burst", "10000", "--item-block-worker-count", "4"],
    "at its defaults": [],
}


def check_tarball(bucket: str, name: str, count: int) -> None:
    script = 'set -o pipefail; "$@" | tar tz | grep /item- | grep -v preferredversion | sort -u | wc -l'
    found = int(sh("bash", "-c", script, "bash", *rig.s3(f"{rig.S3}/{bucket}/backups/{name}/{name}.tar.gz")))
    check(found == count, f"{name} holds {found} of {count} objects")


def declare_server(namespace: str) -> None:
    """Velero's restore reads its image from its own Deployment, so there is one, with no replicas."""
    labels = {"deploy": "velero"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "velero", "image": "localhost/velero:1"}]}}
    spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": pod}
    deployment = {"metadata": {"name": "velero"}, "spec": spec}
    rig.request("POST", f"/apis/apps/v1/namespaces/{namespace}/deployments", deployment)


def velero(binary: Path, plugins: Path, count: int) -> Iterator[Figure]:
    source = unique("load")
    creates, lists = [floor("create", count, source)], [floor("list", source) for _ in range(3)]
    sh(binary, "install", "--crds-only")
    for tuning, flags in TUNINGS.items():
        namespace = new_namespace(unique("velero"))
        declare_server(namespace)
        root, config = (
            f"/apis/velero.io/v1/namespaces/{namespace}",
            f"region=us-east-1,s3ForcePathStyle=true,s3Url={rig.S3}",
        )
        sh(*rig.s3("-X", "PUT", f"{rig.S3}/{namespace}"))
        where = ["--provider", "aws", "--bucket", namespace, "--config", config]
        sh(binary, "-n", namespace, "backup-location", "create", "default", "--default", *where)
        local = ["--metrics-address", "127.0.0.1:0", "--profiler-address", "127.0.0.1:0", "--plugin-dir", str(plugins)]
        with open(rig.LAB_DIR / "log" / f"{namespace}.log", "w") as log:
            # Its plugins learn the namespace only from the environment.
            env = {**os.environ, "VELERO_NAMESPACE": namespace}
            words = [str(binary), "-n", namespace, "server", *local, *flags]
            server = subprocess.Popen(words, stdout=log, stderr=log, env=env)
        try:
            rig.wait_for(f"{root}/backupstoragelocations", "default", lambda found: rig.phase(found) == "Available")
            target, mapping = copy_of(source)
            saving, backup = run("Backup", {"includedNamespaces": list(mapping)}, f"{namespace} server", root)
            check_tarball(namespace, backup["metadata"]["name"], count)
            yield Figure(f"Velero {tuning}: back up {count:,} objects", [saving], "list", lists)
            spec = {"backupName": backup["metadata"]["name"], "namespaceMapping": mapping}
            restoring, _ = run("Restore", spec, f"{namespace} server", root)
            check_copy(first_pages(source), target, count)
            yield Figure(f"Velero {tuning}: restore {count:,} objects", [restoring], "create", creates)
        finally:
            server.kill()
