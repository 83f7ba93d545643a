//! Commands that run in pods around a backup or after a restore.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::Duration;

api_enum! {
    /// What a failed hook does to the rest of the run. Either way the run ends PartiallyFailed.
    pub enum OnError {
        /// The default of the hook's kind: Fail in a backup, Continue in a restore.
        Default = "Default",
        /// Go on with the next hook.
        Continue = "Continue",
        /// Run no further hooks.
        Fail = "Fail",
    }
}

api_struct! {
    /// Which pods a set of hooks applies to.
    pub struct HookScope {
        /// A name for the log.
        pub name: String,
        /// Namespaces whose pods are hooked. Empty means all.
        pub included_namespaces: Vec<String>,
        /// Namespaces whose pods are not hooked.
        pub excluded_namespaces: Vec<String>,
        /// Hooks run only in pods, so if set, this must include `pods`.
        pub included_resources: Vec<String>,
        /// Hooks run only in pods, so this must not include `pods`.
        pub excluded_resources: Vec<String>,
        /// Only pods with these labels are hooked.
        pub label_selector: Option<LabelSelector>,
    }
}

api_struct! {
    /// A Backup's hooks.
    pub struct BackupHooks {
        /// Sets of hooks, each with the pods it applies to.
        pub resources: Vec<BackupHookSet>,
    }
}

api_struct! {
    /// Commands to run in some pods before and after their volumes are saved.
    pub struct BackupHookSet {
        ..scope: HookScope,
        /// Run before the pod's volumes are saved.
        pub pre: Vec<BackupHook>,
        /// An older name for `pre`.
        pub hooks: Vec<BackupHook>,
        /// Run afterwards, even if the backup fails, is cancelled or is killed.
        pub post: Vec<BackupHook>,
    }
}

api_struct! {
    /// One backup hook.
    pub struct BackupHook {
        /// The command to run.
        pub exec: ExecHook,
    }
}

api_struct! {
    /// A command to run in a container.
    pub struct ExecHook {
        /// The program and its arguments. No shell interprets them.
        pub command: Vec<String>,
        /// The container. Defaults to the pod's first.
        pub container: String,
        /// Fail (the default) or Continue.
        pub on_error: OnError,
        /// How long the command may take. Defaults to 30s.
        pub timeout: Option<Duration>,
    }
}

api_struct! {
    /// A Restore's hooks.
    pub struct RestoreHooks {
        /// Sets of hooks, each with the pods it applies to. Namespaces are those restored into.
        pub resources: Vec<RestoreHookSet>,
    }
}

api_struct! {
    /// Hooks for some restored pods.
    pub struct RestoreHookSet {
        ..scope: HookScope,
        /// The hooks, in order.
        pub post_hooks: Vec<RestoreHook>,
    }
}

api_struct! {
    /// One restore hook.
    pub struct RestoreHook {
        /// A command to run once the pod is up.
        pub exec: Option<RestoreExecHook>,
        /// Init containers to add to the pod.
        pub init: Option<RestoreInitHook>,
    }
}

api_struct! {
    /// A command to run in a restored container.
    pub struct RestoreExecHook {
        /// The program and its arguments. No shell interprets them.
        pub command: Vec<String>,
        /// The container. Defaults to the pod's first.
        pub container: String,
        /// Continue (the default) or Fail.
        pub on_error: OnError,
        /// How long the command may take. Defaults to 30s.
        pub exec_timeout: Option<Duration>,
        /// How long to wait for the container. Defaults to the server's resource timeout.
        pub wait_timeout: Option<Duration>,
        /// Wait until the container is Ready, not just Running.
        pub wait_for_ready: Option<bool>,
    }
}

api_struct! {
    /// Init containers that run after a pod's volumes are filled and before its own.
    pub struct RestoreInitHook {
        /// The containers, as in a pod spec.
        #[schemars(schema_with = "super::crd::free_form_list")]
        pub init_containers: Vec<serde_json::Value>,
        /// How long the restore waits for them to succeed. Defaults to the server's resource timeout.
        pub timeout: Option<Duration>,
    }
}
