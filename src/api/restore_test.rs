//! The RestoreTest kind.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};

use super::{ConfigMapReference, Duration, JobOptions, RunStatus};

api_struct! {
    /// Which backup to test, and how. Only `cancel` can change once the test has started.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "RestoreTest", namespaced, status = "RestoreTestStatus")]
    #[kube(derive = "PartialEq", attr = "non_exhaustive", category = "ark")]
    #[kube(doc = "Restores a backup into scratch namespaces, checks it there, and removes it again.")]
    #[kube(printcolumn(name = "Backup", type_ = "string", json_path = ".spec.backupName"))]
    #[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
    #[kube(printcolumn(name = "Verdict", type_ = "string", json_path = ".status.result.verdict"))]
    #[kube(printcolumn(name = "Kept Until", type_ = "string", json_path = ".status.keptUntil"))]
    #[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
    pub struct RestoreTestSpec {
        ..options: TestOptions,
        /// The backup to test.
        pub backup_name: String,
        /// Create nothing, and report what would be restored and left out.
        pub dry_run: bool,
        /// Resources, deadline and placement of the Job.
        pub job: JobOptions,
        /// Set to true to stop the test. It still cleans up.
        pub cancel: bool,
    }
}

api_struct! {
    /// What a restore test restores and checks.
    pub struct TestOptions {
        /// Namespaces to test, as names or globs. Empty means all but `kube-*`, `openshift-*` and Ark's own.
        pub included_namespaces: Vec<String>,
        /// Namespaces to leave out. Exclusion wins.
        pub excluded_namespaces: Vec<String>,
        /// Resource types to leave out.
        pub excluded_resources: Vec<String>,
        /// Types to restore although they can act outside the test, such as `jobs` or a custom resource.
        pub additional_resources: Vec<String>,
        /// Restore only objects with these labels, and what they need.
        pub label_selector: Option<LabelSelector>,
        /// A ConfigMap of patches to apply on the way in.
        pub resource_modifier: Option<ConfigMapReference>,
        /// A storage class for every PVC. The test may write to any Available PersistentVolume of this class.
        pub storage_class_name: String,
        /// A priority class for every pod. Without it they get the cluster's default priority.
        pub priority_class_name: String,
        /// Commands to run once the workloads are ready, beside those that pods have in annotations.
        pub checks: Vec<Check>,
        /// How long the workloads may take to become ready. Defaults to the server's resource timeout.
        pub ready_timeout: Option<Duration>,
        /// Start the workloads without proof that the cluster enforces NetworkPolicies. They may then reach production.
        pub allow_network: bool,
        /// How long to keep the scratch namespaces of a test that fails.
        pub keep: Option<Duration>,
    }
}

api_struct! {
    /// A command that must succeed in restored pods.
    pub struct Check {
        /// A name for the result.
        pub name: String,
        /// Only pods of this namespace, by its name in the backup.
        pub namespace: String,
        /// Only pods with these labels. At least one running pod must match.
        pub label_selector: Option<LabelSelector>,
        /// The container. Defaults to the pod's first.
        pub container: String,
        /// The program and its arguments. No shell interprets them.
        pub command: Vec<String>,
        /// How long the command may take. Defaults to 5m.
        pub timeout: Option<Duration>,
    }
}

api_struct! {
    /// How a Schedule tests its newest backup.
    pub struct ScheduledTest {
        ..options: TestOptions,
        /// The time from one test to the next.
        pub every: Option<Duration>,
        /// Resources, deadline and placement of the Job.
        pub job: JobOptions,
    }
}

api_struct! {
    /// What became of a RestoreTest.
    pub struct RestoreTestStatus {
        ..run: RunStatus,
        /// What the test says of the backup. Absent if it was stopped or could not be set up.
        pub result: Option<TestResult>,
        /// Each tested namespace, and the scratch namespace that it was restored into.
        pub namespaces: BTreeMap<String, String>,
        /// Whether the cluster enforces the test's NetworkPolicy: Enforced, NotEnforced, or absent if that is unknown.
        pub network_policy: Enforcement,
        /// How many objects of each type were restored.
        pub restored: BTreeMap<String, u64>,
        /// What was left out, in up to 100 groups. The log names every object.
        pub left_out: Vec<LeftOut>,
        /// Up to 100 of the checks that ran, those that failed first.
        pub checks: Vec<CheckResult>,
        /// Until when the scratch namespaces of a failed test stay.
        pub kept_until: Option<Time>,
    }
}

api_enum! {
    /// Whether a cluster enforces NetworkPolicies.
    pub enum Enforcement {
        /// It was not probed, or the probe could not tell.
        Unknown = "Unknown",
        /// The policy cut the probe off.
        Enforced = "Enforced",
        /// The probe got through in spite of the policy.
        NotEnforced = "NotEnforced",
    }
}

api_struct! {
    /// Objects of one type that a test left out for one reason.
    pub struct LeftOut {
        /// Their type.
        pub resource: String,
        /// Why.
        pub reason: String,
        /// How many there are.
        pub count: u64,
        /// Up to five of them, as `namespace/name` in the backup.
        pub names: Vec<String>,
    }
}

api_struct! {
    /// One check in one pod.
    pub struct CheckResult {
        /// The check's name.
        pub name: String,
        /// The pod's scratch namespace and name.
        pub pod: String,
        /// Whether the command succeeded.
        pub passed: Option<bool>,
        /// Why it did not, with the end of its output.
        pub message: String,
    }
}

api_enum! {
    /// What a restore test says of a backup.
    pub enum Verdict {
        /// Nothing.
        Unknown = "Unknown",
        /// It was restored, its workloads became ready, and every check succeeded.
        Passed = "Passed",
        /// Nothing failed, but some workloads or data were not tested.
        PartlyPassed = "PartlyPassed",
        /// It was not restored in full, a workload did not become ready, or a check failed.
        Failed = "Failed",
    }
}

api_struct! {
    /// The result of a restore test. It is stored beside the backup.
    pub struct TestResult {
        /// The name of the RestoreTest.
        pub name: String,
        /// Passed, PartlyPassed or Failed.
        pub verdict: Verdict,
        /// On a Backup, the best that any of its tests has passed with.
        pub best_verdict: Verdict,
        /// What failed, or what was not tested.
        pub message: String,
        /// When the test came to this result.
        pub completion_timestamp: Option<Time>,
        /// How long it took to restore the objects and volume data.
        pub restore_seconds: u64,
        /// How long it took until the workloads were ready too. Absent if they never were.
        pub recovery_seconds: Option<u64>,
        /// Whether workloads were started.
        pub started_workloads: bool,
        /// How many checks succeeded.
        pub checks_passed: u64,
        /// A hash of the test's filters, if it had any.
        pub filter_hash: String,
    }
}

impl TestResult {
    /// What is recorded when it takes the place of `old`.
    pub(crate) fn following(&self, old: Option<&Self>) -> Self {
        let seen: Vec<_> = old.into_iter().chain([self]).flat_map(|it| [it.verdict, it.best_verdict]).collect();
        let best = [Verdict::Passed, Verdict::PartlyPassed].into_iter().find(|verdict| seen.contains(verdict));
        Self { best_verdict: best.unwrap_or_default(), ..self.clone() }
    }

    /// Whether nothing failed.
    pub fn passed(&self) -> bool {
        matches!(self.verdict, Verdict::Passed | Verdict::PartlyPassed)
    }

    /// Whether it takes the place of `old`. A test that may have left out what failed cannot clear the failure.
    pub(crate) fn replaces(&self, old: &Self) -> bool {
        let has_other_filters = !self.filter_hash.is_empty() && self.filter_hash != old.filter_hash;
        let did_less = has_other_filters || (old.started_workloads && !self.started_workloads);
        let hides_failure = self.verdict == Verdict::PartlyPassed && did_less && !old.passed();
        self.completion_timestamp >= old.completion_timestamp && !hides_failure
    }
}

impl fmt::Display for TestResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.passed() {
            // An encrypted location stores no message.
            return if self.message.is_empty() {
                write!(f, "test {} failed", self.name)
            } else {
                f.write_str(&self.message)
            };
        }
        write!(f, "restored in {}", Duration::from_secs(self.restore_seconds))?;
        if let Some(seconds) = self.recovery_seconds.filter(|_| self.started_workloads) {
            let plural = if self.checks_passed == 1 { "" } else { "s" };
            write!(f, ", ready after {}, {} check{plural} passed", Duration::from_secs(seconds), self.checks_passed)?;
        }
        match (self.verdict, self.message.as_str()) {
            (Verdict::Passed, _) => Ok(()),
            (_, "") => f.write_str("; only part of it was tested"),
            (_, gaps) => write!(f, "; only part of it was tested: {gaps}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_cleared_only_by_a_later_test_that_went_as_far() {
        let result = |second, verdict, started_workloads| TestResult {
            completion_timestamp: Some(Time(jiff::Timestamp::from_second(second).unwrap())),
            verdict,
            started_workloads,
            ..TestResult::default()
        };
        let failure = result(5, Verdict::Failed, true);
        assert!(result(6, Verdict::Passed, true).replaces(&failure));
        assert!(!result(4, Verdict::Passed, true).replaces(&failure));
        assert!(!result(6, Verdict::PartlyPassed, false).replaces(&failure));
        assert!(result(6, Verdict::PartlyPassed, false).replaces(&result(5, Verdict::Failed, false)));

        let filtered =
            |hash: &str, second, verdict| TestResult { filter_hash: hash.to_owned(), ..result(second, verdict, true) };
        let web = filtered("web", 6, Verdict::PartlyPassed);
        assert!(!web.replaces(&failure) && !web.replaces(&filtered("db", 5, Verdict::Failed)));
        assert!(web.replaces(&filtered("web", 5, Verdict::Failed)));
        assert!(result(6, Verdict::PartlyPassed, true).replaces(&filtered("db", 5, Verdict::Failed)));
    }
}
