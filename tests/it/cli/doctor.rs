//! `ark doctor`: each check passes, fails for a real problem, and passes again after the fix that it gives.

use serde_json::{Value, json};

use crate::support::*;

const CRDS: &str = "customresourcedefinitions";
const ENFORCE: &str = "pod-security.kubernetes.io/enforce";

/// What one run of `ark doctor` found.
pub struct Findings(Vec<Value>);

impl Findings {
    #[track_caller]
    pub fn of(doctor: Cmd) -> Self {
        let output = doctor.args(["-o", "json"]).run();
        println!("{output}");
        let findings = output.json()["findings"].as_array().unwrap().clone();
        let healthy = findings.iter().all(|finding| finding["outcome"] != "failed");
        assert_eq!((output.status.success(), &output.json()["healthy"]), (healthy, &json!(healthy)));
        let needs_fix = |finding: &&Value| finding["outcome"] == "failed" || finding["outcome"] == "warning";
        assert!(findings.iter().filter(needs_fix).all(|finding| finding["fix"].is_string()));
        Self(findings)
    }

    /// Insists on a finding whose message or fix holds each of `texts`.
    #[track_caller]
    pub fn has(&self, check: &str, outcome: &str, texts: &[&str]) -> &Self {
        let matches = |finding: &Value| {
            let said = format!("{} {}", finding["message"], finding["fix"]);
            finding["check"] == check && finding["outcome"] == outcome && texts.iter().all(|text| said.contains(text))
        };
        assert!(self.0.iter().any(matches), "expected {check} {outcome} with {texts:?}");
        self
    }

    #[track_caller]
    pub fn lacks(&self, text: &str) -> &Self {
        assert!(!self.0.iter().any(|finding| finding["message"].to_string().contains(text)), "unexpected {text:?}");
        self
    }
}

#[test]
fn crds_permissions_and_admission_are_put_to_the_api_server() {
    // With no controllers there is no pod, so the checks that wait for one are given no time.
    let lab = Lab::private_with(false, "");
    let doctor = || Findings::of(lab.cli("doctor --timeout 0s"));
    doctor().has("CRDs", "failed", &["missing", "ark install"]).has("Server", "failed", &["none in", "-n"]);

    lab.cli("install --no-default-backup-location").ok();
    let healthy = || {
        let found = doctor();
        found.has("CRDs", "ok", &[]).has("RBAC", "ok", &["ark-mover"]).has("Pod Security", "ok", &[]);
        found
    };
    // The authorizer and admission see a change a moment after it is stored.
    let await_findings = |texts: &[&str]| {
        eventually("the changes to be seen", || {
            let printed = lab.cli("doctor --timeout 0s").run().stdout;
            if texts.iter().all(|text| printed.contains(text)) { Ok(()) } else { Err(printed) }
        });
    };
    await_findings(&["have the permissions", "are admitted"]);
    healthy().has("Image", "failed", &["did not finish"]).has("Locations", "skipped", &[]);

    let edit_schema = |plural: &str, edit: fn(&mut Value)| {
        let name = format!("{plural}.ark.heptio.com");
        let mut versions = lab.get(CRDS, "", &name)["spec"]["versions"].take();
        edit(&mut versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]);
        lab.patch(CRDS, "", &name, json!({"spec": {"versions": versions}}));
    };
    edit_schema("schedules", |fields| drop(fields.as_object_mut().unwrap().remove("retention")));
    edit_schema("downloadrequests", |fields| fields["future"] = json!({"type": "string"}));
    let mut rules = lab.get("roles", "heptio-ark", "ark-server")["rules"].take();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["jobs"]));
    lab.patch("roles", "heptio-ark", "ark-server", json!({"rules": rules}));
    lab.delete("clusterrolebindings", "", "ark-runner-heptio-ark");
    lab.delete("serviceaccounts", "heptio-ark", "ark-store");
    lab.patch("namespaces", "", "heptio-ark", json!({"metadata": {"labels": {ENFORCE: "baseline"}}}));
    await_findings(&["ark-server may not", "ark-runner may not", "violates PodSecurity"]);
    doctor()
        .has("CRDs", "failed", &["drops Schedule.spec.retention", "ark install"])
        .has("CRDs", "warning", &["DownloadRequest"])
        .has("RBAC", "failed", &["ark-server may not create, delete, get, list, watch jobs", "ark install"])
        .has("RBAC", "failed", &["ark-runner may not act as cluster-admin"])
        .has("RBAC", "failed", &["ark-store does not exist"])
        .has("Pod Security", "warning", &["streamed", "hostPath", "enforce=privileged"]);

    lab.cli("install").ok();
    await_findings(&["have the permissions", "are admitted"]);
    healthy();

    lab.patch(
        "deployments",
        "heptio-ark",
        "ark",
        json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "a"}}}),
    );
    lab.delete("serviceaccounts", "heptio-ark", "ark-mover");
    doctor().has("RBAC", "failed", &["helm upgrade"]);
    lab.cli("plugin add example.com/plugin:1").fails().says("server.flags.plugins");

    // Whoever may look but not ask is not told that all is well.
    lab.kubectl("create clusterrole viewer --verb get,list --resource *.*").ok();
    lab.kubectl("create clusterrolebinding viewer --clusterrole viewer --user viewer").ok();
    let kubeconfig = lab.scratch().join("kubeconfig");
    let admin = std::fs::read_to_string(lab.kubeconfig()).unwrap();
    std::fs::write(&kubeconfig, admin.replace("    user:\n", "    user:\n      as: viewer\n")).unwrap();
    let as_viewer = || lab.cli("doctor --timeout 0s").env("KUBECONFIG", &kubeconfig);
    wait_until("the role to be seen", || as_viewer().run().stdout.contains("CRDs"));
    Findings::of(as_viewer()).has("RBAC", "failed", &["cannot be checked"]).has(
        "Pod Security",
        "failed",
        &["cannot be checked"],
    );
}

#[test]
fn node_the_image_server_and_locations_are_tried() {
    let ark = Lab::node().ark_installed("--backup-sync-period 0s");
    let lab = &ark.lab;
    let doctor = || Findings::of(ark.cli("doctor"));
    ark.cli("backup-location create lost --provider aws --bucket no-such-bucket --no-encryption --backup-sync-period 1h --config")
        .arg(format!("region=us-east-1,s3Url={}", ark.bucket.endpoint))
        .ok();
    doctor()
        .has("Image", "ok", &[IMAGE, ark::VERSION])
        .has("Server", "ok", &[])
        .has("Locations", "ok", &["default is Available", "its sync is off"])
        .has("Locations", "failed", &["lost is Unavailable", "no-such-bucket", "cloud-credentials"]);

    let metadata = json!({"name": "ark-job-templates", "namespace": ark.ns});
    lab.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    let shipped = std::fs::read_to_string(repo("jobs/run.yaml")).unwrap().replace("IfNotPresent", "Never");
    let with_template = |template: String| {
        lab.patch("configmaps", &ark.ns, "ark-job-templates", json!({"data": {"run.yaml": template}}));
        doctor()
    };
    let busybox = shipped.replace(IMAGE, "localhost/busybox:lab");
    with_template(shipped.replace(IMAGE, "localhost/absent:1")).has("Image", "failed", &["absent:1 cannot be pulled"]);
    with_template(busybox.clone()).has("Image", "failed", &["busybox:lab", "ark-run", "architecture"]);
    // No other version of Ark can be had here, so a shell prints what one would.
    let older = busybox.replace("[ark-run]", "[sh, -c, echo ark-run 0.0.1]");
    with_template(older).has("Image", "failed", &["is Ark 0.0.1, but the server is"]);

    lab.patch("deployments", &ark.ns, "ark", json!({"spec": {"replicas": 0}}));
    with_template("kind: Pod".to_owned())
        .has("Pod Security", "failed", &["run.yaml is not valid"])
        .has("Image", "skipped", &[])
        .has("Server", "failed", &["scaled to 0"]);
    let is_probe = |job: &Value| job["metadata"]["name"].as_str().unwrap().starts_with("ark-doctor");
    assert!(!lab.list("jobs", &ark.ns).iter().any(is_probe));
}
