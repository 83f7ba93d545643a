//! Plugin images in the shipped Jobs.

use super::*;

const PLUGIN_IMAGE: &str = "localhost/example-plugin:dev";

/// An image in Velero's convention: its default command copies the plugin into /target.
const BUILD: &str = r#"
    set -e
    b() { buildah --storage-driver vfs --root "$PWD/root" --runroot "$PWD/run" "$@"; }
    image=$(b from scratch)
    b copy -q "$image" /bin/busybox /busybox
    b copy -q "$image" "$0" /example
    b config --cmd "/busybox cp /example /target/" "$image"
    b commit -q --disable-compression "$image" "oci-archive:image.tar:$1"
"#;

#[test]
fn a_plugin_image_reaches_the_jobs_until_it_is_removed() {
    let lab = Lab::node();
    let folder = lab.scratch();
    Cmd::new("sh", "-c").arg(BUILD).arg(example()).arg(PLUGIN_IMAGE).dir(&folder).ok();
    let mut load = Cmd::new(repo("tests/lab/lab"), "load").arg(folder.join("image.tar"));
    for name in ["LAB_DIR", "LAB_TOOLS", "LAB_INSIDE", "ARK_TEST_LOAD"] {
        load = load.env(name, std::env::var_os(name).unwrap_or_default());
    }
    load.ok();
    std::fs::remove_dir_all(folder).unwrap();

    let (ark, ns) = (lab.ark_installed(&format!("--plugins {PLUGIN_IMAGE}")), lab.namespace("plug"));
    let metadata = json!({"name": "plan", "namespace": ns, "labels": {"example.com/document": "yes"}});
    lab.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    // The Job has no documents, so the action shows itself by failing.
    let backup = ark.backup("with", json!({"includedNamespaces": [ns]}));
    assert_eq!(phase(&backup), "PartiallyFailed", "{}", backup["status"]);
    ark.cli("backup logs with").ok().says("plugin example: saving document plan");
    let server = &lab.get("deployments", &ark.ns, "ark")["spec"]["template"]["spec"];
    assert!(server["initContainers"].is_null(), "{server}");

    ark.cli("plugin remove localhost/other").fails().says(PLUGIN_IMAGE);
    ark.cli("plugin add localhost/example-plugin:v2").ok();
    ark.cli("install").ok();
    assert_eq!(ark.cli("plugin get").ok().stdout, "IMAGE\nlocalhost/example-plugin:v2\n");
    ark.cli("plugin remove localhost/example-plugin").ok();
    ark.cli("plugin get").ok().says("No plugin image");
    wait_until("the old servers to end", || !json!(lab.list("pods", &ark.ns)).to_string().contains("--plugins"));
    let backup = ark.backup("without", json!({"includedNamespaces": [ns]}));
    assert_eq!(phase(&backup), "Completed", "{}", backup["status"]);
}
