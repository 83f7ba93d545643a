//! A copy of a Helm release, in the hands of the real `helm`.

use super::*;

const TEMPLATES: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: implied}
data: {colour: {{ .Values.colour }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: named, namespace: {{ .Release.Namespace }}}
data: {colour: {{ .Values.colour }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: farewell
  namespace: {{ .Release.Namespace }}
  annotations: {helm.sh/hook: pre-delete}
{{- if .Values.role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .Values.role }}}
{{- end }}
"#;

#[test]
fn upgrading_rolling_back_and_uninstalling_a_copy_leave_its_original_alone() {
    let (lab, chart) = (Lab::shared(), Lab::shared().scratch());
    std::fs::create_dir(chart.join("templates")).unwrap();
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}").unwrap();
    std::fs::write(chart.join("templates/all.yaml"), TEMPLATES).unwrap();
    for driver in ["secret", "configmap"] {
        let (prod, staging, store) = (lab.namespace("prod"), unique("staging"), lab.scratch());
        let helm = |words: &str| lab.command("helm", words).env("HELM_DRIVER", driver).dir(&chart).ok();
        let colours = |namespace: &str| {
            ["implied", "named"].map(|name| lab.get("configmaps", namespace, name)["data"]["colour"].take())
        };
        let production =
            || (lab.list("configmaps", &prod), lab.list("secrets", &prod), lab.get("clusterroles", "", &prod));
        helm(&format!("install shop . -n {prod} --set colour=red,role={prod}"));
        helm(&format!("upgrade shop . -n {prod} --set colour=blue,role={prod}"));
        lab.wait_for("configmaps", &prod, "kube-root-ca.crt", |_| true);
        let before = production();

        let ark = |words: &str| lab.cli(words).arg("--store").arg(&store).ok();
        ark(&format!("backup create b --include-namespaces {prod}"));
        ark(&format!("restore create --from-backup b --namespace-mappings {prod}:{staging}"))
            .says(&format!("does not own ClusterRole {prod}"));
        helm(&format!("upgrade shop . -n {staging} --set colour=green"));
        assert_eq!(colours(&staging), ["green", "green"]);
        helm(&format!("rollback shop 1 -n {staging}"));
        assert_eq!(colours(&staging), ["red", "red"]);
        helm(&format!("uninstall shop -n {staging}"));
        assert!(
            lab.find("configmaps", &staging, "named").is_none()
                && lab.find("configmaps", &staging, "farewell").is_some()
        );
        assert_eq!(production(), before);
    }
}
