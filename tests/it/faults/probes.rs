//! What the controller tells the kubelet while the API server is away.

use super::proxy::{Proxy, Upstream};
use crate::support::*;

#[test]
fn a_controller_that_has_lost_the_api_server_is_alive_but_not_ready() {
    let lab = Lab::shared();
    let ark = lab.ark();
    lab.delete("backupstoragelocations.ark.heptio.com", &ark.ns, "default");
    let api = Proxy::start(&Upstream::api(lab.kubeconfig()), &Default::default());
    let port = free_port();
    let _server = ark.server_command(port, "--leader-elect=false").env("KUBECONFIG", api.kubeconfig(lab)).spawn();
    let probe = |path| Cmd::new("curl", &format!("-sS --fail-with-body --noproxy * http://127.0.0.1:{port}/{path}"));
    wait_until("the server to be ready", || probe("readyz").run().status.success());
    drop(api);
    wait_until("the server to notice", || !probe("readyz").run().status.success());
    probe("readyz").fails().says("cannot watch");
    probe("healthz").ok();
}
