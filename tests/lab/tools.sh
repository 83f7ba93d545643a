# shellcheck shell=bash
# Fetches the programs that the lab, the tests and the linters run. All but the node's go into LAB_TOOLS.

install() {
    local set
    mkdir -p "$LAB_TOOLS"
    for set in "${@:-plane}"; do
        case $set in
        suite)
            install plane shell tests browser
            if can_run_node; then install node csi postgres mariadb; fi
            ;;
        plane)
            conda_install plane kubernetes-server=1.34 kubernetes-client=1.34 etcd minio-server \
                -- kube-apiserver kube-controller-manager kube-scheduler kubectl etcd etcdctl minio
            ensure curl curl
            ensure openssl openssl
            ;;
        node)
            conda_install node kubernetes-node=1.34 -- kubelet kube-proxy
            debian_install containerd crun containernetworking-plugins busybox-static iptables iproute2 procps \
                buildah ca-certificates tzdata sqlite3
            make_base_images
            ;;
        csi)
            debian_install e2fsprogs mount
            install_csi_sidecars
            install_kubevirt_schemas
            ;;
        shell)
            [ -x /bin/busybox ] || debian_install busybox-static
            # They stand in for network shares, in tests that only root can run.
            [ "$UID" != 0 ] || hash bindfs mergerfs 2>/dev/null || debian_install bindfs mergerfs
            ;;
        postgres)
            install shell image
            conda_install postgres postgresql=17 -- postgres
            make_postgres_image
            ;;
        mariadb)
            install shell image
            make_mariadb_image
            ;;
        image) command -v buildah >/dev/null || debian_install buildah ca-certificates tzdata ;;
        tests)
            conda_install tests restic age zstd -- restic age age-keygen zstd
            install helm
            install_promtool
            install_azurite
            install_fake_gcs_server
            ;;
        bench)
            install tests
            install_kopia
            ;;
        browser) command -v chromedriver >/dev/null || debian_install chromium chromium-driver ;;
        kind)
            conda_install kind kubernetes-kind=0.30 -- kind # Its default node is Kubernetes 1.34.
            debian_install busybox-static buildah ca-certificates tzdata sqlite3
            ;;
        helm) conda_install helm kubernetes-helm=4.2 -- helm ;;
        audit) conda_install audit cargo-deny=0.19 -- cargo-deny ;;
        lint)
            conda_install lint shellcheck=0.11 ruff=0.16 mypy=2.3 -- shellcheck ruff mypy
            conda_install actionlint actionlint=1.7 -- actionlint
            install helm audit
            ;;
        rust)
            command -v cargo >/dev/null ||
                conda_install rust rust=1.95 -- cargo rustc rustdoc rustfmt cargo-fmt cargo-clippy clippy-driver
            command -v cc >/dev/null || conda_install cc c-compiler -- cc ar
            ;;
        *) die "no set of programs is called $set" ;;
        esac
    done
}

ensure() { command -v "$1" >/dev/null || conda_install "$1" "$2" -- "$1"; }

# conda_install NAME PACKAGE... -- PROGRAM...
# Each set gets a prefix of its own and only the named programs are linked, so that none shadows the system's.
conda_install() {
    local prefix=$LAB_TOOLS/sets/$1 packages=() program missing=
    shift
    while [ "$1" != -- ]; do packages+=("$1") && shift; done
    shift
    for program; do [ -x "$LAB_TOOLS/bin/$program" ] || missing=yes; done
    [ -n "$missing" ] || return 0
    echo "lab: installing ${packages[*]}" >&2
    rm -rf "$prefix"
    if command -v micromamba >/dev/null; then
        micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "${packages[@]}" >&2
    else
        rattler_install "$prefix" "${packages[@]}"
    fi
    mkdir -p "$LAB_TOOLS/bin"
    for program; do
        [ -x "$prefix/bin/$program" ] || die "$program is in none of ${packages[*]}"
        ln -sf "$prefix/bin/$program" "$LAB_TOOLS/bin/"
    done
}

# Without micromamba, Python's py-rattler installs the same packages.
rattler_install() {
    python3 -m pip --version >/dev/null 2>&1 || die "install micromamba, or python3 with pip, to fetch the lab's programs"
    [ -d "$LAB_TOOLS/rattler" ] || python3 -m pip install -q --target "$LAB_TOOLS/rattler" py-rattler >&2
    PYTHONPATH=$LAB_TOOLS/rattler python3 - "$@" <<'END'
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main(prefix, *packages):
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)

asyncio.run(main(*sys.argv[1:]))
os._exit(0)  # Its worker threads can crash an interpreter that is shutting down.
END
}

# Removes nothing: containerd conflicts with the package of it that Docker brings.
debian_install() {
    [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" != $# ] || return 0
    if [ "$UID" != 0 ] || ! command -v apt-get >/dev/null; then die "install these with your package manager: $*"; fi
    echo "lab: installing $*" >&2
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-remove "$@" >/dev/null
}

# Unpacked and not installed, because the package would start a server. Older releases ship it in `prometheus`.
install_promtool() (
    ! command -v promtool >/dev/null || exit 0
    command -v apt-get >/dev/null || die "install promtool, which comes with Prometheus"
    mkdir -p "$LAB_TOOLS/sets/promtool" && cd "$LAB_TOOLS/sets/promtool"
    [ "$UID" != 0 ] || apt-get update -qq
    apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus
    dpkg-deb --fsys-tarfile ./*.deb | tar -xO ./usr/bin/promtool >promtool
    rm ./*.deb
    chmod +x promtool
    ln -sf "$PWD/promtool" "$LAB_TOOLS/bin/"
)

install_azurite() {
    [ ! -x "$LAB_TOOLS/bin/azurite-blob" ] || return 0
    command -v npm >/dev/null || conda_install nodejs nodejs=20 -- node npm
    echo "lab: installing azurite" >&2
    npm install --silent --no-audit --no-fund --prefix "$LAB_TOOLS/sets/azurite" azurite@3.35.0 >&2
    ln -sf "$LAB_TOOLS/sets/azurite/node_modules/.bin/azurite-blob" "$LAB_TOOLS/bin/"
}

# `go install MODULE@VERSION` refuses a module whose go.mod replaces others, so each is installed from a copy of itself.
# In one workspace they share their dependencies, which are compiled once, and without optimisation. That saves minutes.
install_csi_sidecars() (
    group_crd=$LAB_TOOLS/snapshot-crds/groupsnapshot.storage.k8s.io_volumegroupsnapshots.yaml
    [ ! -x "$LAB_TOOLS/bin/csi-provisioner" ] || [ ! -f "$group_crd" ] || exit 0
    ensure go go-nocgo=1.26
    echo "lab: building the CSI sidecars" >&2
    export GOBIN=$LAB_TOOLS/bin CGO_ENABLED=0 GOFLAGS=-trimpath
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    unpack() {
        go mod download "github.com/kubernetes-csi/$1"
        cp -r --no-preserve=mode "$(go env GOMODCACHE)/github.com/kubernetes-csi/$1" "$2"
    }
    unpack external-snapshotter/v8@v8.6.0 snapshotter
    unpack external-snapshotter/client/v8@v8.6.0 snapshotter/client
    unpack external-provisioner/v6@v6.3.0 provisioner
    mkdir -p "$LAB_TOOLS/snapshot-crds" && cp snapshotter/client/config/crd/*snapshot.*.yaml "$LAB_TOOLS/snapshot-crds"
    go work init snapshotter provisioner
    go install -gcflags 'all=-N -l -dwarf=false' -ldflags '-s -w' \
        ./snapshotter/cmd/{snapshot-controller,csi-snapshotter} ./provisioner/cmd/csi-provisioner
)

# Built as the sidecars are, so that it shares their compiled standard library.
install_fake_gcs_server() {
    [ ! -x "$LAB_TOOLS/bin/fake-gcs-server" ] || return 0
    ensure go go-nocgo=1.26
    echo "lab: installing fake-gcs-server" >&2
    CGO_ENABLED=0 GOBIN=$LAB_TOOLS/bin go install -trimpath -gcflags 'all=-N -l -dwarf=false' -ldflags '-s -w' \
        github.com/fsouza/fake-gcs-server@v1.56.1
}

# The benchmark times it, so it is optimised. Built in its own module, it needs no list of Kopia's versions.
install_kopia() {
    local module=github.com/kopia/kopia@v0.22.3
    [ ! -x "$LAB_TOOLS/bin/kopia" ] || return 0
    ensure go go-nocgo=1.26
    echo "lab: building kopia" >&2
    go mod download "$module"
    CGO_ENABLED=0 GOBIN=$LAB_TOOLS/bin go install -C "$(go env GOMODCACHE)/$module" -trimpath -tags nohtmlui -ldflags '-s -w'
}

# KubeVirt's operator makes its CRDs from the schemas in this file.
install_kubevirt_schemas() {
    local module=kubevirt.io/kubevirt@v1.6.0
    [ ! -e "$LAB_TOOLS/kubevirt-schemas.go" ] || return 0
    ensure go go-nocgo=1.26
    go mod download "$module"
    cp "$(go env GOMODCACHE)/$module/pkg/virt-operator/resource/generate/components/validations_generated.go" \
        "$LAB_TOOLS/kubevirt-schemas.go"
}
