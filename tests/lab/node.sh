# shellcheck shell=bash
# The node: containerd, kubelet, the scheduler and kube-proxy, and the images they run.
# A lab with a node has no route out, and leaves the host's network, mounts and sysctls alone.

NODE_IP=10.250.0.1

can_run_node() {
    [ "$UID" = 0 ] && [ -d /sys/fs/cgroup/memory ] && command -v apt-get >/dev/null &&
        unshare --net --mount --pid --fork true 2>/dev/null
}

# One child under each of the caller's own cgroups, so that the caller's limits go on holding.
enter_new_cgroups() {
    local controller path dir file
    while IFS=: read -r _ controller path; do
        [ -z "$controller" ] || echo "/sys/fs/cgroup/${controller#name=}$path/$(basename "$LAB_DIR")"
    done </proc/self/cgroup >"$LAB_DIR/cgroups"
    while read -r dir; do
        mkdir -p "$dir"
        for file in cpuset.cpus cpuset.mems; do [ ! -f "$dir/$file" ] || cat "$dir/../$file" >"$dir/$file"; done
        echo $BASHPID >"$dir/cgroup.procs"
    done <"$LAB_DIR/cgroups"
}

remove_cgroup() { [ ! -d "$1" ] || find "$1" -depth -type d -delete; }

remove_cgroups() {
    local dir
    while read -r dir; do wait_for "cgroup removal" remove_cgroup "$dir"; done <"$LAB_DIR/cgroups"
}

# Kubelet sees only a child of this process's own cgroups, and stand-ins for the host-wide sysctls it sets.
isolate_node() {
    hostname lab
    ip link set lo up
    ip link add lab0 type bridge && ip addr add $NODE_IP/24 dev lab0 && ip link set lab0 up
    ip route add default dev lab0
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for c in cpu cpuacct cpuset memory devices freezer blkio pids; do
        mkdir /sys/fs/cgroup/$c && mount -t cgroup -o $c cgroup /sys/fs/cgroup/$c
    done
    mkdir /sys/fs/cgroup/systemd && mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd
    for s in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        local key=${s%=*}
        echo "${s#*=}" >"sysctl.${key//\//.}"
        [ ! -e "/proc/sys/$key" ] || mount --bind "sysctl.${key//\//.}" "/proc/sys/$key"
    done
    for d in /var/lib/kubelet /var/lib/cni /var/log /run /mnt; do
        mkdir -p $d "root$d" && mount --bind "root$d" $d
    done
    mount --make-rshared /
}

node_is_ready() { api_get /api/v1/nodes/lab | grep KubeletReady; }

start_node() {
    mkdir cni
    cat >cni/10-lab.conflist <<END
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
    cat >containerd.toml <<END
version = 2
root = "$LAB_DIR/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:lab"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$LAB_DIR/cni" }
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
END
    spawn containerd --config containerd.toml
    wait_for containerd ctr version
    for image in pause busybox sqlite; do ctr -n k8s.io images import "$LAB_TOOLS/$image.tar" >/dev/null; done
    spawn kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip $NODE_IP
    spawn kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
    spawn kube-proxy --kubeconfig kubeconfig --conntrack-max-per-core 0 --oom-score-adj 0 \
        --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
    wait_for kubelet node_is_ready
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
    [ ! -f "$LAB_TOOLS/postgres.tar" ] || exit 0
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    prefix=$LAB_TOOLS/sets/postgres root=$work/files
    mkdir -p "$root"/{bin,etc} && mkdir -m 1777 "$root/tmp" && cp /bin/busybox "$root/bin/"
    for applet in $(/bin/busybox --list); do [ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"; done
    echo 'postgres:x:999:999::/tmp:/bin/sh' >"$root/etc/passwd"
    programs=("$prefix"/bin/{postgres,initdb,psql} "$prefix"/lib/{plpgsql,dict_snowball}.so)
    ldd "${programs[@]}" | grep -o '/[^ :]*' | xargs realpath -s | sort -u | xargs cp --parents -t "$root"
    cp -rL --parents "$prefix"/share/{*.bki,*.sql,*.sample,*.txt,extension,timezonesets,tsearch_data,zoneinfo} "$root"
    chmod -R a+rX "$root"
    buildah=(buildah --storage-driver vfs --root "$work/root" --runroot "$work/run")
    container=$("${buildah[@]}" from scratch)
    "${buildah[@]}" copy -q "$container" "$root" /
    "${buildah[@]}" config --env "PATH=$prefix/bin:/bin" "$container"
    "${buildah[@]}" commit -q "$container" "oci-archive:$work/image.tar:localhost/postgres:lab" >/dev/null
    mv "$work/image.tar" "$LAB_TOOLS/postgres.tar"
)

# ARK_TEST_LOAD is the command that loads an archive into the cluster of ARK_TEST_KUBECONFIG.
load() {
    if has_node; then
        "$SELF" exec ctr -n k8s.io images import "$1" >/dev/null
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
