//! Jobs.

use serde_json::Value;

use crate::json::remove;

const JOB_UID_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];

/// A generated selector names the Job's UID, and the API server refuses any other. A manual one is the user's.
pub(super) fn sanitize(job: &mut Value) {
    if job["spec"]["manualSelector"] != true {
        for labels in ["metadata/labels", "spec/selector/matchLabels", "spec/template/metadata/labels"] {
            remove(job, labels, &JOB_UID_LABELS);
        }
    }
}
