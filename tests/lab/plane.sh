# shellcheck shell=bash
# The control plane and MinIO. Runs in the supervisor, with LAB_DIR as the working folder.
#
# LAB_WITHOUT may name `store`, `controllers` and `extras`, to leave them out. LAB_API_FLAGS adds API server flags.

S3_KEY=labuser
S3_SECRET=labpassword

wanted() { [[ $LAB_WITHOUT != *$1* ]]; }

# Below both the node ports and the range from which the kernel picks for outgoing connections.
# Ports are bound a while after they are drawn, so a lab and the private labs inside it note those that they took.
free_port() {
    local port taken=${LAB_DIR%%/private-*}/port
    while port=$((20000 + RANDOM % 10000)); do
        grep -qs ":$(printf %04X $port) " /proc/net/tcp /proc/net/tcp6 || ! mkdir "$taken-$port" 2>/dev/null || break
    done
    echo $port
}

make_credentials() {
    local ec=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
    openssl req -x509 "${ec[@]}" -days 365 -subj /CN=lab-ca -keyout ca.key -out ca.crt
    openssl req "${ec[@]}" -subj /O=system:masters/CN=admin -keyout admin.key -out admin.csr
    openssl x509 -req -in admin.csr -days 365 -CA ca.crt -CAkey ca.key -CAcreateserial -out admin.crt \
        -extfile <(echo "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc")
    openssl ecparam -name prime256v1 -genkey -noout -out sa.key
    cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: admin}}]
clusters:
  - name: lab
    cluster:
      server: $LAB_API
      certificate-authority-data: $(base64 -w0 ca.crt)
users:
  - name: admin
    user:
      client-certificate-data: $(base64 -w0 admin.crt)
      client-key-data: $(base64 -w0 admin.key)
END
}

# Far cheaper than kubectl, which matters when polling.
api_get() {
    curl -fs --max-time 5 --noproxy '*' --cacert "$LAB_DIR/ca.crt" --cert "$LAB_DIR/admin.crt" \
        --key "$LAB_DIR/admin.key" "$LAB_API$1"
}

# Starts the API server again whenever it is killed, which is all that restart_api needs.
keep_api_server() {
    local status
    while :; do
        spawn kube-apiserver "$@"
        echo $! >api.pid
        wait $! && status=0 || status=$?
        ((status == 128 + 9)) || break
    done
    tail -n 3 log/kube-apiserver.log >&2
    touch failed
}

restart_api() {
    [ "${LAB_INSIDE:-}" = "$LAB_DIR" ] || enter "$SELF" restart-api
    local old
    old=$(cat "$LAB_DIR/api.pid")
    kill -KILL "$old"
    wait_for "the API server to stop" test ! -e "/proc/$old"
    wait_for "the API server" api_get /readyz
}

start_plane() {
    local host=127.0.0.1 api_port etcd peer store extra
    api_port=$(free_port) etcd=http://127.0.0.1:$(free_port) peer=http://127.0.0.1:$(free_port)
    read -ra extra <<<"$LAB_API_FLAGS"
    if has_node; then
        host=$NODE_IP
    else
        # A loopback address may not be published as the endpoint of the `kubernetes` Service.
        extra+=(--bind-address "$host" --endpoint-reconciler-type none)
    fi
    LAB_API=https://$host:$api_port
    store=${LAB_HOST:-$host}:$(free_port)
    make_credentials 2>log/openssl.log
    cat >"$LAB_DIR/env" <<END
LAB_API=$LAB_API
LAB_ETCD=$etcd
LAB_S3=http://$store
AWS_ACCESS_KEY_ID=$S3_KEY
AWS_SECRET_ACCESS_KEY=$S3_SECRET
AWS_REGION=us-east-1
AWS_EC2_METADATA_DISABLED=true
END

    export GOGC=300 # Memory for CPU, of which test machines have less.
    spawn etcd --data-dir etcd --quota-backend-bytes 8589934592 --unsafe-no-fsync \
        --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
        --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
    if wanted store; then
        MINIO_ROOT_USER=$S3_KEY MINIO_ROOT_PASSWORD=$S3_SECRET MINIO_UPDATE=off MINIO_BROWSER=off \
            MINIO_SCANNER_SPEED=slowest spawn minio server s3 --address "$store"
        STORE_HEALTH=http://$store/minio/health/cluster
    fi
    # A test proxies to it without a certificate, and it would close such a connection after each request.
    extra+=(--feature-gates UnauthenticatedHTTP2DOSMitigation=false)
    keep_api_server --etcd-servers "$etcd" --advertise-address "$NODE_IP" --secure-port "$api_port" \
        --tls-cert-file admin.crt --tls-private-key-file admin.key --client-ca-file ca.crt \
        --kubelet-client-certificate admin.crt --kubelet-client-key admin.key \
        --kubelet-preferred-address-types InternalIP --authorization-mode Node,RBAC \
        --service-account-issuer https://kubernetes.default.svc --service-account-key-file sa.key \
        --service-account-signing-key-file sa.key --service-cluster-ip-range 10.96.0.0/16 --allow-privileged \
        "${extra[@]}" &
    wait_for kube-apiserver api_get /readyz
    if wanted controllers; then
        spawn kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
            --service-account-private-key-file sa.key --root-ca-file ca.crt --flex-volume-plugin-dir flex \
            --kube-api-qps 500 --kube-api-burst 1000 --pvclaimbinder-sync-period 3s
    fi
}

await_plane() {
    if wanted controllers; then
        wait_for "the default service account" api_get /api/v1/namespaces/default/serviceaccounts/default
    fi
    if wanted store; then wait_for minio curl -fs --max-time 5 --noproxy '*' "$STORE_HEALTH"; fi
}
