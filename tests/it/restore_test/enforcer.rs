//! A stand-in for a network plugin that enforces NetworkPolicies, which the lab's does not.
//!
//! It turns their egress rules into iptables rules on node `lab`, for the restore tests of one namespace alone, so the
//! same cluster enforces nothing for other tests. Like many real plugins, it catches up with a new pod only late.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::*;

const LAG: Duration = Duration::from_secs(3);

pub struct Enforcer {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Enforcer {
    pub fn start(lab: &'static Lab, original: &str) -> Self {
        let (chain, original, (stop, stopped)) = (unique("POLICY"), original.to_owned(), mpsc::channel());
        let load =
            |rules: &str| Cmd::new("iptables-restore", "-w --noflush").stdin(format!("*filter\n{rules}COMMIT\n")).ok();
        load(&format!(":{chain} - [0:0]\n-I FORWARD -j {chain}\n"));
        let thread = std::thread::spawn(move || {
            let (mut first_seen, mut loaded) = (HashMap::new(), Vec::new());
            while stopped.recv_timeout(Duration::from_millis(500)) == Err(RecvTimeoutError::Timeout) {
                let wanted = rules(lab, &original, &mut first_seen);
                if wanted != loaded {
                    let lines: String = wanted.iter().map(|rule| format!("-A {chain} {rule}\n")).collect();
                    load(&format!(":{chain} - [0:0]\n{lines}"));
                    loaded = wanted;
                }
            }
            load(&format!(":{chain} - [0:0]\n-D FORWARD -j {chain}\n-X {chain}\n"));
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for Enforcer {
    fn drop(&mut self) {
        self.stop.send(()).ok();
        self.thread.take().unwrap().join().ok();
    }
}

fn selects(selector: &Value, object: &Value) -> bool {
    let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
    wanted.all(|(key, value)| object["metadata"]["labels"][key] == *value)
}

fn each(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn rules(lab: &Lab, original: &str, first_seen: &mut HashMap<String, Instant>) -> Vec<String> {
    let namespaces = scratch_namespaces(lab, original);
    let mut pods = Vec::new();
    for namespace in &namespaces {
        for pod in lab.list("pods", name(namespace)) {
            pods.extend(pod["status"]["podIP"].as_str().map(|address| (address.to_owned(), pod.clone(), namespace)));
        }
    }
    let mut rules = vec!["-m conntrack --ctstate ESTABLISHED,RELATED -j RETURN".to_owned()];
    for namespace in &namespaces {
        let policies = lab.list("networkpolicies", name(namespace));
        for (source, pod, _) in pods.iter().filter(|(.., own)| *own == namespace) {
            let applies = |policy: &&Value| {
                selects(&policy["spec"]["podSelector"], pod)
                    && each(&policy["spec"]["policyTypes"]).contains(&json!("Egress"))
            };
            let own: Vec<_> = policies.iter().filter(applies).collect();
            if first_seen.entry(source.clone()).or_insert_with(Instant::now).elapsed() < LAG || own.is_empty() {
                continue;
            }
            for rule in own.iter().flat_map(|policy| each(&policy["spec"]["egress"])) {
                let is_peer = |of: &Value| each(&rule["to"]).iter().any(|peer| selects(&peer["namespaceSelector"], of));
                let peers = pods.iter().filter(|(.., of)| is_peer(of)).map(|(address, ..)| format!("-d {address}"));
                let port = |it: &Value| {
                    format!("-p {} --dport {}", it["protocol"].as_str().unwrap().to_lowercase(), it["port"])
                };
                let or_any = |field: &str| each(&rule[field]).is_empty().then(String::new);
                for peer in peers.chain(or_any("to")) {
                    let ports = each(&rule["ports"]).iter().map(port).chain(or_any("ports"));
                    rules.extend(ports.map(|port| format!("-s {source} {peer} {port} -j RETURN")));
                }
            }
            rules.push(format!("-s {source} -j REJECT"));
        }
    }
    rules
}
