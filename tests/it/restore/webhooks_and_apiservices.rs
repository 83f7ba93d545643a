//! Webhooks and aggregated APIs whose servers come back with the restore.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{ServerConfig, crypto::aws_lc_rs};

use super::*;

const API_SERVICES: &str = "apiservices";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// The API server follows such a Service to a server of the test's own.
fn service_for(host: &str, namespace: &str, name: &str) -> Value {
    object("v1", "Service", namespace, name, json!({"spec": {"type": "ExternalName", "externalName": host}}))
}

/// A TLS server's side for `host`, and the certificate to trust.
fn identity(lab: &Lab, host: &str) -> (TlsAcceptor, Vec<u8>) {
    let dir = lab.scratch();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hook -keyout key -out crt";
    lab.command("openssl", &format!("{request} -addext subjectAltName=DNS:{host}")).dir(&dir).ok();
    let chain = vec![CertificateDer::from_pem_file(dir.join("crt")).unwrap()];
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(dir.join("key")).unwrap());
    (Arc::new(config.unwrap()).into(), std::fs::read(dir.join("crt")).unwrap())
}

/// Admits every ConfigMap with a mark in it, and every pod with one more sidecar.
async fn admit(request: http::Request<hyper::body::Incoming>) -> anyhow::Result<http::Response<Full<Bytes>>> {
    let mut review: Value = serde_json::from_slice(&request.collect().await?.to_bytes())?;
    let (path, value) = match review["request"]["kind"]["kind"].as_str() {
        Some("Pod") => ("/spec/containers/-", json!({"name": "proxy", "image": "localhost/busybox:lab"})),
        _ => ("/data/admitted", json!("yes")),
    };
    let patch = BASE64_STANDARD.encode(json!([{"op": "add", "path": path, "value": value}]).to_string());
    let uid = review["request"].take()["uid"].take();
    review["response"] = json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
    Ok(http::Response::builder().header("content-type", "application/json").body(review.to_string().into())?)
}

async fn serve_webhook(listener: TcpListener, tls: TlsAcceptor) {
    while let Ok((stream, _)) = listener.accept().await {
        let accepted = tls.accept(stream);
        tokio::spawn(async move {
            let (io, service) = (TokioIo::new(accepted.await?), hyper::service::service_fn(admit));
            anyhow::Ok(hyper::server::conn::http1::Builder::new().serve_connection(io, service).await?)
        });
    }
}

/// A service mesh's webhook, which adds a sidecar that never ends.
pub struct Injector {
    lab: Lab,
    name: String,
    server: tokio::task::JoinHandle<()>,
}

impl Injector {
    /// Its Service is in `home`. It acts on the namespace `meshed`, and on any copy that has the same labels.
    pub fn start(lab: &Lab, home: &str, meshed: &str) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (tls, certificate) = identity(lab, &format!("hook.{home}.svc"));
        lab.create(service_for("127.0.0.1", home, "hook"));
        let mut hook = webhook(meshed, home, "");
        hook["kind"] = "MutatingWebhookConfiguration".into();
        let settings = json!({
            "clientConfig": {"caBundle": BASE64_STANDARD.encode(certificate), "service": {"port": listener.local_addr().unwrap().port()}},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": null, "mesh": meshed}}, "timeoutSeconds": 30,
        });
        json_patch::merge(&mut hook["webhooks"][0], &settings);
        hook["webhooks"][0]["rules"][0]["resources"] = json!(["pods"]);
        let server = runtime().spawn(serve_webhook(listener, tls));
        lab.create(hook);
        lab.patch("namespaces", "", meshed, json!({"metadata": {"labels": {"mesh": meshed}}}));
        let probe =
            object("v1", "Pod", meshed, "probe", json!({"spec": {"containers": [{"name": "app", "image": "a"}]}}));
        wait_until("the webhook to be called", || {
            let (_, admitted) = lab.request("POST", &(lab.path("pods", meshed, "") + "?dryRun=All"), Some(&probe));
            admitted["spec"]["containers"][1].is_object()
        });
        Self { lab: lab.clone(), name: meshed.to_owned(), server }
    }
}

impl Drop for Injector {
    fn drop(&mut self) {
        self.lab.request("DELETE", &self.lab.path("mutatingwebhookconfigurations", "", &self.name), None);
        self.server.abort();
    }
}

#[test]
fn a_webhook_whose_server_is_being_restored_is_named_and_awaited_until_it_responds() {
    let lab = Lab::shared();
    let ns = lab.namespace("webhook");
    lab.create(config_map(&ns, "guarded", ""));
    lab.create(service_for("127.0.0.1", &ns, "hook"));
    let backups = BackupFolder::of(lab, &ns);
    lab.delete("configmaps", &ns, "guarded");
    lab.delete("services", &ns, "hook");

    let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (tls, certificate) = identity(lab, &format!("hook.{ns}.svc"));
    let mut hook = webhook(&ns, &ns, &ns);
    hook["kind"] = "MutatingWebhookConfiguration".into();
    hook["webhooks"][0]["clientConfig"]["caBundle"] = BASE64_STANDARD.encode(certificate).into();
    hook["webhooks"][0]["clientConfig"]["service"]["port"] = listener.local_addr().unwrap().port().into();
    lab.create(hook);
    let probe = lab.path("configmaps", &ns, "") + "?dryRun=All";
    wait_until("the webhook to be called", || {
        lab.request("POST", &probe, Some(&config_map(&ns, "probe", ""))).0 == 500
    });

    backups
        .restore_with("", |command| command.env("ARK_RESOURCE_TIMEOUT", "1s"))
        .fails("did not respond within 1s")
        .fails("guard.example.com");
    assert!(lab.find("services", &ns, "hook").is_some());

    let mut waiting = backups.command("patient", "").spawn();
    waiting.wait_for_log(&format!("for Service {ns}/hook to respond"));
    let server = runtime().spawn(serve_webhook(listener, tls));
    assert!(waiting.wait().status.success());
    assert_eq!(lab.get("configmaps", &ns, "guarded")["data"]["admitted"], "yes");
    lab.delete("mutatingwebhookconfigurations", "", &ns);
    server.abort();
}

#[test]
fn node_hooks_run_in_pods_that_get_a_sidecar_and_in_those_that_controllers_make() {
    let (lab, ark) = (Lab::node(), Lab::node().ark());
    let (ns, copy, bare) = (lab.namespace("mesh"), unique("copy"), unique("bare"));
    let _injector = Injector::start(lab, &ark.ns, &ns);
    let mut web = deployment(&ns, "web");
    let spec =
        json!({"terminationGracePeriodSeconds": 0, "containers": [{"name": "app", "image": "localhost/busybox:lab"}]});
    web["spec"]["template"]["spec"] = spec;
    lab.create(web);
    lab.wait_for("deployments", &ns, "web", |web| web["status"]["replicas"] == 2);
    assert_eq!(phase(&ark.backup("b", json!({"includedNamespaces": [ns]}))), "Completed");

    let spec = |target: &str, app: &str, excluded: &[&str]| {
        let exec = json!({"command": ["sh", "-c", "echo ran >>/tmp/trace"]});
        let set =
            json!({"name": "warm", "labelSelector": {"matchLabels": {"app": app}}, "postHooks": [{"exec": exec}]});
        json!({"backupName": "b", "namespaceMapping": {&ns: target}, "excludedResources": excluded, "hooks": {"resources": [set]}})
    };
    for (target, excluded) in [(&copy, &[][..]), (&bare, &["pods", "replicasets"])] {
        let restore = ark.restore(target, spec(target, "web", excluded));
        assert_eq!(
            (phase(&restore), &restore["status"]["hookStatus"]["hooksAttempted"]),
            ("Completed", &json!(2)),
            "{restore}"
        );
        for pod in names(&lab.list("pods", target)) {
            assert_eq!(lab.kubectl(&format!("-n {target} exec {pod} -c app -- cat /tmp/trace")).ok().stdout, "ran\n");
            assert_eq!(lab.get("pods", target, pod)["spec"]["containers"].as_array().unwrap().len(), 2);
        }
    }
    let idle = ark.restore("idle", spec(&copy, "wbe", &[]));
    assert!(phase(&idle) == "PartiallyFailed" && idle["status"].to_string().contains("selects no pod"), "{idle}");
    [ns, copy, bare].iter().for_each(|namespace| lab.clear_namespace(namespace));
}

/// The aggregated API is a second real API server, the shared one, which serves the group from a CRD.
#[test]
fn objects_of_an_aggregated_api_are_restored_once_it_responds() {
    let (lab, backend, name) = (Lab::private_with(false, ""), Lab::shared(), unique("aggregated"));
    let group = format!("{name}.example.com");
    let (things, api) = (format!("things.{group}"), format!("v1.{group}"));
    let mut definition = crd(&group);
    definition["spec"]["scope"] = "Cluster".into();
    backend.create(definition);
    // A lab has no certificate for proxying, so what it passes on arrives without a name.
    let rules = json!([
        {"apiGroups": [group], "resources": ["things"], "verbs": ["*"]},
        {"nonResourceURLs": ["/apis", format!("/apis/{group}/*")], "verbs": ["get"]},
    ]);
    backend.create(object(RBAC, "ClusterRole", "", &name, json!({"rules": rules})));
    let grant = json!({"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": "system:anonymous"}]});
    backend.create(object(RBAC, "ClusterRoleBinding", "", &name, grant));

    let address: http::Uri = std::env::var("LAB_API").unwrap().parse().unwrap();
    lab.create(service_for(address.host().unwrap(), "default", "api"));
    let spec = json!({
        "group": group, "version": "v1", "groupPriorityMinimum": 1000, "versionPriority": 10,
        "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "api", "port": address.port_u16()},
    });
    lab.create(object("apiregistration.k8s.io/v1", "APIService", "", &api, json!({"spec": spec})));
    lab.wait_condition(API_SERVICES, "", &api, "Available");
    lab.create(object(&format!("{group}/v1"), "Thing", "", "one", json!({"spec": {"size": 7}})));
    let backups = BackupFolder::new(&lab);
    backups.backup(&format!("--include-resources services,{API_SERVICES},{things}"));

    backend.delete(&things, "", "one");
    lab.delete(API_SERVICES, "", &api);
    lab.delete("services", "default", "api");
    wait_until("the API to go", || !lab.request("GET", "/apis", None).1.to_string().contains(&group));
    backups.command("look", "--dry-run").ok().says("its APIService does not respond yet");

    backups
        .restore_with("--exclude-resources services", |command| command.env("ARK_RESOURCE_TIMEOUT", "1s"))
        .fails(&format!("kubectl describe apiservice {api}"));
    backups.restore(&format!("--include-resources {things}")).fails(&format!("APIService {api} does not respond"));
    lab.delete(API_SERVICES, "", &api);
    assert_eq!(backups.restore("").completed().written().len(), 3);
    assert_eq!(backend.get(&things, "", "one")["spec"]["size"], 7);
    backend.delete("clusterrolebindings", "", &name);
}
