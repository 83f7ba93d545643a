//! `--labels` and `--annotations`, for every `create`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::values::{self, Pairs};

#[derive(clap::Args)]
pub(crate) struct Metadata {
    /// Labels for the new object, as `a=b,c=d`
    #[arg(long, value_name = "PAIRS")]
    labels: Vec<Pairs>,
    /// Annotations for the new object, as `a=b,c=d`
    #[arg(long, value_name = "PAIRS")]
    annotations: Vec<Pairs>,
    #[arg(long, alias = "label-columns", hide = true, num_args = 0..=1, default_missing_value = "")]
    #[arg(value_parser = values::refused("`create` prints no table; use `get --show-labels` afterwards"))]
    show_labels: Option<String>,
}

impl Metadata {
    pub(crate) fn apply(&self, metadata: &mut ObjectMeta, namespace: &str) {
        metadata.namespace = Some(namespace.to_owned());
        for (map, pairs) in [(&mut metadata.labels, &self.labels), (&mut metadata.annotations, &self.annotations)] {
            if !pairs.is_empty() {
                map.get_or_insert_default().extend(Pairs::merge(pairs.clone()));
            }
        }
    }
}
