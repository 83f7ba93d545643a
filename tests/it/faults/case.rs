//! One case's stage: a namespace, a bucket that holds an earlier backup, and the proxies between them and Ark.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::plan::{Plan, Scenario, Trace, Work};
use super::proxy::{Proxy, Upstream};
use super::trap::Trap;
use super::world::{App, World};
use crate::support::*;

/// The name of the Backup or Restore that is disturbed.
pub const SUBJECT: &str = "subject";

/// The pod that a hooked backup freezes, and the file that exists while it is frozen.
pub const HOOKED_POD: &str = "database";
pub const FROZEN: &str = "/tmp/frozen";

pub struct Case<'a> {
    pub world: &'a World,
    pub plan: Plan,
    pub ark: Ark,
    pub trap: Arc<Trap>,
    /// The namespace that a restore fills.
    pub target: String,
    /// The runners' temporary folder.
    pub temp: PathBuf,
    /// Everything that Ark's processes have printed.
    pub printed: String,
    accounts: Accounts,
    store: Proxy,
    _api: Proxy,
}

impl<'a> Case<'a> {
    pub fn new(world: &'a World, plan: Plan) -> Self {
        let (ark, trap) = (world.lab.ark_on(world.bucket(plan.cloud)), Arc::default());
        for (key, content) in world.earlier(plan.encrypted) {
            ark.bucket.put(key, content.clone());
        }
        let (api, store) = (Proxy::start(&world.api, &trap), Proxy::start(&Upstream::store(&ark.bucket), &trap));
        let accounts = Accounts::new(&world.lab, &ark.ns, &api.kubeconfig(&world.lab));
        let (target, temp) = (unique("copy"), world.lab.scratch());
        let case = Self { world, plan, ark, trap, target, temp, printed: String::new(), accounts, store, _api: api };
        case.set_up_location(&case.ark);
        // Another installation made the earlier backup.
        let record = &world.earlier(plan.encrypted)["plugins/ark/backups/earlier/backup.json"];
        let signer = serde_json::from_slice::<Value>(record).unwrap()["signature"]["key"].take();
        world.lab.patch("backupstoragelocations", &case.ark.ns, "default", json!({"spec": {"trustedKeys": [signer]}}));
        case
    }

    pub fn set_up_location(&self, ark: &Ark) {
        let spec = json!({"config": {self.plan.cloud.endpoint_key(): self.store.url, "timeout": self.silence()}});
        ark.lab.patch("backupstoragelocations", &ark.ns, "default", json!({"spec": spec}));
        if self.plan.encrypted {
            self.world.encrypt(ark);
        }
    }

    /// Runs the work undisturbed, to learn where a fault can strike.
    pub fn rehearse(world: &World, plan: Plan) -> Trace {
        let case = Case::new(world, Plan { encrypted: false, ..plan });
        case.submit();
        case.runner().ok();
        let trace = case.trap.state().seen.clone();
        println!("undisturbed, {:?} makes these requests: {trace:?}", plan.work);
        trace
    }

    pub fn app(&self) -> &'a App {
        self.world.app_for(self.plan.work)
    }

    pub fn submit(&self) {
        let mut spec = self.app().backup_spec();
        match self.plan.work {
            Work::Restore => spec = json!({"backupName": "earlier", "namespaceMapping": {&self.app().ns: self.target}}),
            Work::HookedBackup => add_hooks(&mut spec),
            Work::Backup | Work::LargeBackup => {}
        }
        self.ark.create(self.plan.work.kind(), SUBJECT, spec);
    }

    pub fn object(&self) -> Value {
        self.ark.get(&self.plan.work.plural(), SUBJECT)
    }

    pub fn runner(&self) -> Cmd {
        let runner = self.behind_proxy(self.ark.runner(self.plan.work.verb(), SUBJECT));
        runner.env("ARK_LOG_LEVEL", "trace").env("ARK_API_TIMEOUT", self.silence())
    }

    /// How long Ark lets a server stay silent.
    fn silence(&self) -> &'static str {
        if self.plan.scenario == Scenario::Hang { "5s" } else { "70s" }
    }

    pub fn server(&self, flags: &str) -> Process {
        let flags = format!("--leader-elect=false --log-level trace {flags}");
        self.behind_proxy(self.ark.server_command(0, &flags)).spawn()
    }

    fn behind_proxy(&self, command: Cmd) -> Cmd {
        self.accounts.apply(command).env("TMPDIR", &self.temp)
    }

    /// The CLI in direct mode, which goes round the proxies and knows only the bucket.
    pub fn direct(&self, lab: &Lab, words: &str) -> Cmd {
        let command = lab.cli(words).args(["--store", &self.ark.bucket.url()]);
        if self.plan.encrypted {
            command.arg("--identity").arg(&self.world.identity_file)
        } else {
            command.arg("--no-encryption")
        }
    }

    pub fn restore_directly(&self, app: &App, backup: &str, target: &str) -> Cmd {
        let name = unique("check");
        let words = format!("restore create {name} --from-backup {backup} --namespace-mappings {}:{target}", app.ns);
        self.direct(&app.lab, &words).args(["--exclude-resources", "pods"])
    }
}

pub fn add_hooks(spec: &mut Value) {
    spec["includedResources"].as_array_mut().unwrap().push("pods".into());
    spec["hooks"] = json!({"resources": [{
        "name": "freeze",
        "pre": [{"exec": {"command": ["touch", FROZEN]}}],
        "post": [{"exec": {"command": ["rm", "-f", FROZEN]}}],
    }]});
}
