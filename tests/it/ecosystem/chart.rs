//! What the chart renders.

use super::*;

const EVERY_VALUE: &str = "tests/it/ecosystem/every-value.yaml";
const POD: &str = "/spec/template";

fn template(namespace: &str, flags: &str) -> Cmd {
    Cmd::new("helm", &format!("template r charts/ark -n {namespace} {flags}")).dir(repo(""))
}

struct Rendered(Vec<Value>);

impl Rendered {
    #[track_caller]
    fn new(namespace: &str, flags: &str) -> Self {
        Self(yaml(&template(namespace, flags).ok().stdout))
    }

    #[track_caller]
    fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self.0.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("no {kind}/{name}"))
    }

    /// Outside a release its name ends in a hash.
    fn hook(&self) -> &Value {
        let jobs: Vec<_> = self.0.iter().filter(|object| object["kind"] == "Job").collect();
        assert_eq!(jobs.len(), 1, "whoever applies the output runs every Job in it");
        jobs[0].pointer(POD).unwrap()
    }

    fn pod(&self, kind: &str, name: &str) -> &Value {
        self.get(kind, name).pointer(POD).unwrap()
    }

    fn job_template(&self, name: &str) -> Value {
        yaml(self.get("ConfigMap", "ark-job-templates")["data"][format!("{name}.yaml")].as_str().unwrap()).remove(0)
    }
}

#[test]
fn by_default_the_chart_is_what_ark_install_applies() {
    // A name that YAML would take for a number.
    let chart = Rendered::new("123", "--set image.repository=r --set-string image.tag=1 --include-crds --no-hooks");
    let install = Lab::shared().cli("install -n 123 --image r:1 --no-default-backup-location -o json").ok().json();
    let installed: Vec<_> = install["items"].as_array().unwrap().iter().filter(|o| o["kind"] != "Namespace").collect();
    for wanted in &installed {
        let mut rendered =
            chart.get(wanted["kind"].as_str().unwrap(), wanted["metadata"]["name"].as_str().unwrap()).clone();
        if let Some(labels) = rendered.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
            labels.retain(|key, _| {
                !key.starts_with("app.kubernetes.io/") || !wanted["metadata"]["labels"][key].is_null()
            });
        }
        if let Some(Value::Object(annotations)) = rendered.pointer_mut(&format!("{POD}/metadata/annotations")) {
            annotations.remove("checksum/job-templates");
        }
        assert_eq!(&rendered, *wanted);
    }
    assert_eq!(chart.0.len(), installed.len() + 1, "the chart adds only the Job templates");
    for name in ["run", "upkeep", "mover"] {
        let job = json!(yaml(&shipped(&format!("jobs/{name}.yaml")))[0]).to_string().replace("heptio-ark", "123");
        assert_eq!(chart.job_template(name).to_string(), job);
    }
}

#[test]
fn a_cluster_without_admission_policies_gets_none_and_no_tenants() {
    let old = "--set image.repository=r --api-versions apps/v1/Deployment";
    assert!(!template("n", old).ok().stdout.contains("ValidatingAdmissionPolicy"));
    template("n", &format!("{old} --set tenants.a.storageLocation=l")).fails().says("Kubernetes 1.30");
}

#[test]
fn a_release_packs_the_chart_with_its_image_and_a_checksum() {
    let package = packaged_chart(Lab::shared(), "registry.example.com/ark");
    Cmd::new("sha256sum", "--check --strict SHA256SUMS").dir(package.parent().unwrap()).ok().says(".tgz: OK");
    let chart = Rendered(yaml(&Cmd::new("helm", "template r -n n --include-crds").arg(package).ok().stdout));
    let image = format!("registry.example.com/ark:{}", ark::VERSION);
    assert_eq!(chart.pod("Deployment", "ark")["spec"]["containers"][0]["image"], image);
    let crds: Vec<_> = ark::api::crds().into_iter().map(|crd| crd.metadata.name.unwrap()).collect();
    assert_eq!(chart.get("ClusterRole", "ark-hook-n")["rules"][0]["resourceNames"], json!(crds));
    assert_eq!(chart.0.iter().filter(|object| object["kind"] == "CustomResourceDefinition").count(), crds.len());
}

/// The paths of the values that `chosen` leaves as they are.
fn untouched(defaults: &Value, chosen: &Value, path: &str) -> Vec<String> {
    match defaults.as_object().filter(|keys| !keys.is_empty() && !path.ends_with(".labels")) {
        Some(keys) => {
            keys.iter().flat_map(|(key, value)| untouched(value, &chosen[key], &format!("{path}.{key}"))).collect()
        }
        None if chosen.is_null() || chosen == defaults => vec![path.to_owned()],
        None => Vec::new(),
    }
}

#[test]
fn every_value_has_its_effect() {
    let (lab, values) = (Lab::shared(), yaml(&shipped(EVERY_VALUE)).remove(0));
    let defaults = yaml(&shipped("charts/ark/values.yaml")).remove(0);
    // These two exclude others, and are tried below.
    assert_eq!(untouched(&defaults, &values, ""), [".credentials.contents", ".image.digest"]);
    let ns = lab.namespace("chart");
    let chart = Rendered::new(&ns, &format!("--values {EVERY_VALUE}"));
    check_server(&chart, &values);
    check_jobs(&chart, &values);
    check_storage(&chart, &values);
    check_monitoring(&chart);
    let flows = chart.get("FlowSchema", &format!("ark-{ns}"));
    chart.get("PriorityLevelConfiguration", flows["spec"]["priorityLevelConfiguration"]["name"].as_str().unwrap());
    assert_eq!(flows["spec"]["rules"][0]["subjects"][0]["serviceAccount"]["namespace"], ns);

    // The lab has no Prometheus Operator to check its two kinds.
    lab.install_crds();
    let mut items: Vec<_> = chart.0.iter().filter(|o| o["apiVersion"] != "monitoring.coreos.com/v1").cloned().collect();
    items.extend(["run", "upkeep", "mover"].map(|name| chart.job_template(name)));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string().replace("NODE", "node");
    lab.kubectl("create --dry-run=server --validate=strict -f -").stdin(list).ok();

    let digest = format!("sha256:{}", "0".repeat(64));
    let settings = format!("--set image.repository=r,image.digest={digest},credentials.contents=keys");
    let other = Rendered::new(&ns, &format!("{settings} --api-versions security.openshift.io/v1"));
    let scc = other.get("SecurityContextConstraints", &format!("ark-mover-{ns}"));
    assert_eq!(scc["users"], json!([format!("system:serviceaccount:{ns}:ark-mover")]));
    assert_eq!(other.pod("Deployment", "ark")["spec"]["containers"][0]["image"], format!("r@{digest}"));
    assert_eq!(other.get("Secret", "cloud-credentials")["data"], json!({"cloud": "a2V5cw=="}));
    let prepare = |chart: &Rendered| chart.hook()["spec"]["containers"][0]["args"].clone();
    assert_eq!([prepare(&chart), prepare(&other)], [json!(["prepare"]), json!(["prepare", "--label-namespace"])]);
    let checksum =
        |chart: &Rendered| chart.pod("Deployment", "ark")["metadata"]["annotations"]["checksum/job-templates"].clone();
    assert_ne!(checksum(&chart), checksum(&other));
}

#[track_caller]
fn check_pod(pod: &Value, values: &Value, settings: &str, fields: &[&str]) {
    assert_eq!(pod["spec"]["imagePullSecrets"], values["imagePullSecrets"]);
    assert_eq!(pod["spec"]["containers"][0]["imagePullPolicy"], "Always");
    let mut wanted = values[settings].clone();
    wanted["nodeSelector"]["kubernetes.io/os"] = "linux".into();
    for field in fields.iter().chain(&["priorityClassName"]) {
        assert_eq!(pod["spec"][field], wanted[field], "{field}");
    }
}

fn check_server(chart: &Rendered, values: &Value) {
    let pod = chart.pod("Deployment", "ark");
    check_pod(pod, values, "server", &["nodeSelector", "tolerations", "affinity"]);
    assert_eq!(chart.get("Deployment", "ark")["spec"]["replicas"], 2);
    let labels = json!({"team": "a", "app.kubernetes.io/name": "ark", "ark.heptio.com/component": "server"});
    assert_eq!(pod["metadata"]["labels"], labels);
    assert_eq!(pod["metadata"]["annotations"]["prometheus.io/scrape"], "false");
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["image"], "registry.example.com/ark:7");
    assert_eq!(
        container["resources"],
        json!({"limits": {"memory": "1Gi"}, "requests": {"cpu": "10m", "memory": "48Mi"}})
    );
    let args = "--job-templates=/etc/ark/jobs --client-qps=1000000 --log-level=debug --plugins=a/b,c/d --restore-only";
    assert_eq!(container["args"], json!(args.split(' ').collect::<Vec<_>>()));
    let hook = chart.hook();
    check_pod(hook, values, "server", &["nodeSelector", "tolerations"]);
    assert!(hook["spec"]["affinity"].is_null());
    assert_eq!(hook["metadata"]["labels"]["sidecar.istio.io/inject"], "false");
    assert_eq!(hook["spec"]["containers"][0]["image"], container["image"]);
}

fn check_jobs(chart: &Rendered, values: &Value) {
    let last = |list: &Value| json!([list.as_array().filter(|list| list.len() > 1).unwrap().last()]);
    for (name, memory) in [("run", "2Gi"), ("upkeep", "3Gi"), ("mover", "4Gi")] {
        let job = chart.job_template(name);
        let pod = job.pointer(POD).unwrap();
        if name == "mover" {
            check_pod(pod, values, "jobs", &[]);
            let original = yaml(&shipped("jobs/mover.yaml")).remove(0);
            for field in ["nodeSelector", "affinity", "tolerations"] {
                assert_eq!(pod["spec"][field], original.pointer(POD).unwrap()["spec"][field], "{field}");
            }
        } else {
            check_pod(pod, values, "jobs", &["nodeSelector", "tolerations", "affinity"]);
        }
        assert_eq!(pod["metadata"]["labels"]["azure.workload.identity/use"], "true");
        assert_eq!(pod["metadata"]["annotations"]["note"], "b");
        let container = &pod["spec"]["containers"][0];
        assert_eq!(container["resources"]["limits"]["memory"], memory);
        assert_eq!(last(&container["env"]), values["jobs"]["env"]);
        assert_eq!(last(&container["volumeMounts"]), values["jobs"]["volumeMounts"]);
        assert_eq!(last(&pod["spec"]["volumes"]), values["jobs"]["volumes"]);
    }
    let annotations = ["runner", "store", "mover", "server"]
        .map(|account| &chart.get("ServiceAccount", &format!("ark-{account}"))["metadata"]["annotations"]);
    let role = &values["serviceAccounts"]["annotations"];
    assert_eq!(annotations, [role, role, role, &Value::Null]);
}

fn check_storage(chart: &Rendered, values: &Value) {
    let location = |name: &str| &chart.get("BackupStorageLocation", name)["spec"];
    let keys = json!({"name": "keys", "key": "file"});
    let config = json!({"s3ForcePathStyle": "true", "region": "eu-west-1"});
    let mut default =
        json!({"provider": "aws", "objectStorage": {"bucket": "backups"}, "config": config, "credential": keys});
    default["encryption"] = values["locations"]["default"]["encryption"].clone();
    default["objectLock"] = json!({"mode": "compliance", "period": "720h"});
    assert_eq!(location("default"), &default);
    assert_eq!(location("blobs")["config"]["blockSizeInBytes"], "10485760");
    assert_eq!(location("own")["credential"]["name"], "own");
    assert_eq!(location("past")["asOf"], "2026-01-02T03:04:05Z");
    assert!(location("ambient")["credential"].is_null() && location("disk")["credential"].is_null());
    let disks = &chart.get("VolumeSnapshotLocation", "disks")["spec"];
    assert_eq!(disks, &json!({"provider": "example.com/disks", "credential": keys}));
    assert_eq!(chart.get("Schedule", "nightly")["spec"], values["schedules"]["nightly"]);
    assert_eq!(chart.get("Tenant", "shop")["spec"], values["tenants"]["shop"]);
}

fn check_monitoring(chart: &Rendered) {
    let (monitor, rules) = (chart.get("PodMonitor", "ark"), chart.get("PrometheusRule", "ark"));
    let (dashboard, server) = (chart.get("ConfigMap", "ark-dashboard"), chart.get("Deployment", "ark"));
    assert_eq!(monitor["spec"]["selector"], server["spec"]["selector"]);
    let port = &server.pointer(POD).unwrap()["spec"]["containers"][0]["ports"][0]["name"];
    assert_eq!(&monitor["spec"]["podMetricsEndpoints"][0]["port"], port);
    assert_eq!(rules["spec"], yaml(&shipped("manifests/monitoring/alerts.yaml"))[0]);
    assert_eq!(dashboard["data"]["ark.json"], shipped("manifests/monitoring/dashboard.json"));
    for (object, key, value) in [
        (monitor, "release", "a"),
        (rules, "release", "b"),
        (dashboard, "folder", "c"),
        (dashboard, "grafana_dashboard", "1"),
    ] {
        assert_eq!(object["metadata"]["labels"][key], value);
    }
}

#[test]
fn mistaken_values_are_refused_by_name() {
    template("n", "").fails().says("image.repository");
    for (values, cause) in [
        ("schedule.a=b", "'schedule'"),
        ("server.flags.max-jobs=2", "max-jobs"),
        ("server.flags.job-timeout=1d", "job-timeout"),
        ("jobs.tolerations[0].efect=NoSchedule", "efect"),
        ("locations.a.provider=aws,locations.a.encrypton.recipients={k}", "encrypton"),
        ("locations.a.objectStorage.bucket=b", "provider"),
        ("locations.a.provider=aws,locations.a.objectStorage.bucket=b", "ark key generate"),
        ("schedules.a.schedule=@daily,schedules.a.template.includeNamespaces={a}", "includeNamespaces"),
        ("tenants.a.storageLocation=l,tenants.a.limits.bakups=1", "bakups"),
        ("credentials.contents=a,credentials.existingSecret=b", "only one of"),
    ] {
        template("n", "--set image.repository=r --set").arg(values).fails().says(cause);
    }
}
