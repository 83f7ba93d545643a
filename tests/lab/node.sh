# shellcheck shell=bash
# The nodes: containerd, kubelet, the scheduler and kube-proxy, and the images they run.
# A lab with nodes has no route out, and leaves the host's network, mounts and sysctls alone.
#
# Node 1 is `lab`, and shares its namespaces with the control plane and the tests. Nodes `lab-2` and `lab-3` have their
# own, and a taint. Each is alone in its zone.

NODE_IP=10.250.0.1
EXTRA_NODES=(2 3)

can_run_node() {
    [ "$UID" = 0 ] && [ -d /sys/fs/cgroup/memory ] && command -v apt-get >/dev/null &&
        unshare --net --mount --pid --fork true 2>/dev/null
}

join_cgroup() {
    local file
    mkdir -p "$1"
    for file in cpuset.cpus cpuset.mems; do [ ! -f "$1/$file" ] || cat "$1/../$file" >"$1/$file"; done
    echo $BASHPID >"$1/cgroup.procs"
}

# One child under each of the caller's own cgroups, so that the caller's limits go on holding.
enter_new_cgroups() {
    local controller path dir
    while IFS=: read -r _ controller path; do
        [ -z "$controller" ] || echo "/sys/fs/cgroup/${controller#name=}$path/$(basename "$LAB_DIR")"
    done </proc/self/cgroup >"$LAB_DIR/cgroups"
    while read -r dir; do join_cgroup "$dir"; done <"$LAB_DIR/cgroups"
}

remove_cgroup() { [ ! -d "$1" ] || find "$1" -depth -type d -delete; }

remove_cgroups() {
    local dir
    while read -r dir; do wait_for "cgroup removal" remove_cgroup "$dir"; done <"$LAB_DIR/cgroups"
}

# Kubelet sees only a child of this process's own cgroups, and folders below the working one.
isolate_kubelet() {
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for c in cpu cpuacct cpuset memory devices freezer blkio pids; do
        mkdir /sys/fs/cgroup/$c && mount -t cgroup -o $c cgroup /sys/fs/cgroup/$c
    done
    mkdir /sys/fs/cgroup/systemd && mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd
    for d in /var/lib/kubelet /var/lib/cni /var/log /run /mnt; do
        mkdir -p $d "root$d" && mount --bind "root$d" $d
    done
    mount --make-rshared /
}

# Kubelet gets stand-ins for the host-wide sysctls that it sets.
isolate_lab() {
    hostname lab
    ip link set lo up
    ip link add lab0 type bridge && ip addr add $NODE_IP/24 dev lab0 && ip link set lab0 up
    ip route add default dev lab0
    echo 1 >/proc/sys/net/ipv4/ip_forward
    for s in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        local key=${s%=*}
        echo "${s#*=}" >"sysctl.${key//\//.}"
        [ ! -e "/proc/sys/$key" ] || mount --bind "sysctl.${key//\//.}" "/proc/sys/$key"
    done
    isolate_kubelet
}

node_is_ready() { api_get "/api/v1/nodes/$1" | grep KubeletReady; }

pod_subnet() { echo "10.$((243 + $1)).0.0/16"; }

# The kernel may have no NFS client, so the kubelet gets a `mount` that serves nfs.invalid from this machine's folders.
nfs_stand_in() {
    mkdir nfs
    cat >nfs/mount <<END
#!/bin/sh
for word; do source=\$target target=\$word; done
case \$source in nfs.invalid:*) set -- --bind "\${source#*:}" "\$target" ;; esac
exec $(command -v mount) "\$@"
END
    chmod +x nfs/mount
}

# start_kubelet NUMBER [FLAG]...
start_kubelet() {
    mkdir cni
    cat >cni/10-lab.conflist <<END
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "$(pod_subnet "$1")", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
    cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:lab"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni" }
# The tests start thousands of containers, for which crun takes a fraction of runc's CPU time.
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { BinaryName = "crun" }
END
    cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: $LAB_DIR/ca.crt}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: $LAB_DIR/flex
evictionHard: {memory.available: 100Mi, nodefs.available: 0%, imagefs.available: 0%}
imageGCHighThresholdPercent: 100
maxPods: 250
volumeStatsAggPeriod: 1h
END
    spawn containerd --config containerd.toml
    wait_for containerd ctr version
    for image in pause busybox sqlite; do ctr -n k8s.io images import "$LAB_TOOLS/$image.tar" >/dev/null; done
    PATH=$LAB_DIR/nfs:$PATH spawn kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "10.250.0.$1" \
        --housekeeping-interval 1m --node-labels "topology.kubernetes.io/zone=zone-$1" "${@:2}"
}

start_nodes() {
    local n extra=()
    if wanted extras; then extra=("${EXTRA_NODES[@]}"); fi
    nfs_stand_in
    for n in "${extra[@]}"; do start_extra_node "$n"; done
    start_kubelet 1
    spawn kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
    spawn kube-proxy --kubeconfig kubeconfig --conntrack-max-per-core 0 --oom-score-adj 0 \
        --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
    if wanted extras; then start_snapshot_controller; fi
    for n in lab "${extra[@]/#/lab-}"; do wait_for "the kubelet of $n" node_is_ready "$n"; done
}

start_extra_node() {
    mkdir -p "lab-$1/log"
    ip route add "$(pod_subnet "$1")" via "10.250.0.$1"
    (
        for dir in /sys/fs/cgroup/*; do join_cgroup "$dir/lab-$1"; done
        echo $BASHPID >"lab-$1/pid"
        exec unshare --net --mount --uts --cgroup "$SELF" init-node "$1"
    ) &
}

# It needs no kube-proxy: its route to every Service leads through node 1.
init_extra_node() {
    local first=(nsenter --target 1 --net)
    cd "$LAB_DIR/lab-$1"
    hostname "lab-$1"
    ip link add eth0 type veth peer name "lab$1" netns 1
    "${first[@]}" ip link set "lab$1" master lab0 up
    ip addr add "10.250.0.$1/24" dev eth0 && ip link set eth0 up && ip link set lo up
    ip route add default via $NODE_IP
    isolate_kubelet
    start_kubelet "$1" --register-with-taints lab.example.com/extra=:NoExecute
    wait
}

# The tests bring the drivers, and start the sidecars of each.
start_snapshot_controller() {
    kubectl create -f "$LAB_TOOLS/snapshot-crds" >/dev/null
    spawn snapshot-controller --kubeconfig kubeconfig --enable-distributed-snapshotting \
        --feature-gates CSIVolumeGroupSnapshot=true \
        --kube-api-qps 100 --kube-api-burst 200 --retry-interval-start 200ms --retry-interval-max 2s
}

# No registry is needed: the images for workloads are made from the host's static busybox and its sqlite3.
make_base_images() (
    [ ! -f "$LAB_TOOLS/sqlite.tar" ] || exit 0
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    buildah=(buildah --storage-driver vfs --root "$work/root" --runroot "$work/run")
    container=$("${buildah[@]}" from scratch)
    commit() { "${buildah[@]}" commit -q "$container" "oci-archive:$LAB_TOOLS/$1.tar:localhost/$1:lab" >/dev/null; }
    root=$work/files
    mkdir -p "$root/bin" && mkdir -m 1777 "$root/tmp" && cp /bin/busybox "$root/bin/"
    for applet in $(/bin/busybox --list); do [ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"; done
    "${buildah[@]}" copy -q "$container" "$root" /
    "${buildah[@]}" config --env PATH=/bin --cmd "sleep 2147483647" "$container"
    commit busybox
    commit pause
    cp /usr/bin/sqlite3 "$root/bin/"
    ldd /usr/bin/sqlite3 | grep -o '/[^ ]*' | xargs cp --parents -t "$root"
    "${buildah[@]}" copy -q "$container" "$root" /
    commit sqlite
)

# PostgreSQL finds its files relative to its programs, and the libraries where the linker put them.
make_postgres_image() (
    [ ! "$LAB_TOOLS/postgres.tar" -nt "${BASH_SOURCE[0]}" ] || exit 0
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    prefix=$LAB_TOOLS/sets/postgres root=$work/files
    start_database_image postgres "$root"
    programs=("$prefix"/bin/{postgres,initdb,psql,pgbench,pg_dump,pg_restore} "$prefix"/lib/{plpgsql,dict_snowball}.so)
    ldd "${programs[@]}" | grep -o '/[^ :]*' | xargs realpath -s | sort -u | xargs cp --parents -t "$root"
    cp -rL --parents "$prefix"/share/{*.bki,*.sql,*.sample,*.txt,extension,timezonesets,tsearch_data,zoneinfo} "$root"
    finish_database_image postgres "$work" "PATH=$prefix/bin:/bin"
)

# Unpacked and not installed, because the packages conflict with MySQL's. The download includes the missing libraries.
make_mariadb_image() (
    [ ! -f "$LAB_TOOLS/mariadb.tar" ] || exit 0
    echo "lab: fetching MariaDB" >&2
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    prefix=$work/unpacked root=$work/files
    apt-get update -qq
    apt-get install -y -qq --download-only --reinstall --no-install-recommends -o APT::Sandbox::User=root \
        -o "Dir::Cache::archives=$work" mariadb-server-core mariadb-client-core mariadb-client >/dev/null
    for package in "$work"/*.deb; do dpkg-deb -x "$package" "$prefix"; done
    start_database_image mariadb "$root"
    programs=("$prefix"/usr/sbin/mariadbd "$prefix"/usr/bin/{mariadb,mariadb-dump,my_print_defaults})
    mkdir -p "$root"/usr/{bin,share} && cp "${programs[@]}" "$prefix/usr/bin/mariadb-install-db" "$root/usr/bin/"
    ln -s bin "$root/usr/sbin"
    libraries=$(printf '%s:' "$prefix"/{usr/,}lib/*-linux-gnu)
    LD_LIBRARY_PATH=${libraries%:} ldd "${programs[@]}" | grep -o '[[:space:]]/[^ ]*' | sort -u | while read -r library; do
        command install -D "$library" "$root${library#"$prefix"}"
    done
    find "$prefix/usr/share" -maxdepth 1 \( -name mysql -o -name mariadb \) -exec cp -r {} "$root/usr/share/" \;
    finish_database_image mariadb "$work" PATH=/usr/bin:/bin
)

# start_database_image USER ROOT
start_database_image() {
    local root=$2
    mkdir -p "$root"/{bin,etc} && mkdir -m 1777 "$root/tmp" && cp /bin/busybox "$root/bin/"
    for applet in $(/bin/busybox --list); do [ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"; done
    echo "$1:x:999:999::/tmp:/bin/sh" >"$root/etc/passwd"
}

# finish_database_image NAME WORK VARIABLE=VALUE makes the image of WORK/files.
finish_database_image() {
    local work=$2 root=$2/files
    chmod -R a+rX "$root"
    buildah=(buildah --storage-driver vfs --root "$work/root" --runroot "$work/run")
    container=$("${buildah[@]}" from scratch)
    "${buildah[@]}" copy -q "$container" "$root" /
    "${buildah[@]}" config --env "$3" "$container"
    "${buildah[@]}" commit -q "$container" "oci-archive:$work/image.tar:localhost/$1:lab" >/dev/null
    mv "$work/image.tar" "$LAB_TOOLS/$1.tar"
}

# ARK_TEST_LOAD is the command that loads an archive into the cluster of ARK_TEST_KUBECONFIG.
load() {
    if has_node; then
        find "$LAB_DIR" -maxdepth 2 -name kubelet.yaml -printf '%h/root/run/containerd/containerd.sock\0' |
            "$SELF" exec xargs -0 -P 0 -I SOCKET ctr --address SOCKET -n k8s.io images import "$1" >/dev/null
    else
        [ -n "${ARK_TEST_LOAD:-}" ] || die "this lab has no node, and ARK_TEST_LOAD names no command that loads images"
        sh -c "$ARK_TEST_LOAD \"\$0\"" "$1"
    fi
}

image() {
    local binaries=${1:-$TARGET/debug} stamp
    exec 9>"$LAB_DIR/image.lock" && flock 9 # Several test runs can share a lab.
    stamp=$(stat -c '%n %s %y' "$binaries/ark" "$binaries/ark-run" "$REPO/Dockerfile")
    [ "$stamp" != "$(cat "$LAB_DIR/image.stamp" 2>/dev/null)" ] || return 0
    if ! has_node; then
        make_base_images
        load "$LAB_TOOLS/busybox.tar"
        load "$LAB_TOOLS/sqlite.tar"
    fi
    "$REPO/scripts/build-image" "$binaries" "$LAB_DIR/image.tar" --disable-compression
    load "$LAB_DIR/image.tar"
    rm "$LAB_DIR/image.tar"
    echo "$stamp" >"$LAB_DIR/image.stamp"
}
