//! Which requests are answered.
//!
//! The token is the first part of every path. A cookie would also be sent to every other port on this machine.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use http::{HeaderMap, Method, header};
use sha2::{Digest, Sha256};

use crate::threads::lock;

/// How long a browser gets to start.
const TICKET_LIFE: Duration = Duration::from_secs(60);

pub(super) struct Guard {
    token: String,
    ticket: Mutex<Option<(String, Instant)>>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict<'a> {
    /// With the path below the token.
    Admit(&'a str),
    /// Send it to the first page.
    Welcome,
    Refuse(&'static str),
}

fn secret() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

/// By their hashes, so that the time taken says nothing of the secret.
fn same(given: &str, secret: &str) -> bool {
    Sha256::digest(given) == Sha256::digest(secret)
}

impl Guard {
    pub(super) fn new() -> Self {
        Self { token: secret(), ticket: Mutex::new(None) }
    }

    /// The path of the first page.
    pub(super) fn root(&self) -> String {
        format!("/{}/", self.token)
    }

    /// A path that leads to the first page once. It is for the browser's command line, which other users can read.
    pub(super) fn ticket(&self) -> String {
        let ticket = secret();
        *lock(&self.ticket) = Some((ticket.clone(), Instant::now()));
        format!("/{ticket}")
    }

    pub(super) fn check<'a>(&self, method: &Method, headers: &HeaderMap, path: &'a str) -> Verdict<'a> {
        // The port is free, so that a tunnel may use another. Another name is a site that resolves to this machine.
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
        if !matches!(name, "127.0.0.1" | "localhost" | "[::1]") {
            return Verdict::Refuse("This console answers only at 127.0.0.1 and localhost.");
        }
        let is_own = match headers.get(header::ORIGIN) {
            Some(origin) => origin.as_bytes() == format!("http://{host}").as_bytes(),
            None => matches!(*method, Method::GET | Method::HEAD),
        };
        if !is_own {
            return Verdict::Refuse("This request did not come from the console's own pages.");
        }
        let path = path.strip_prefix('/').unwrap_or(path);
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        if same(first, &self.token) {
            return Verdict::Admit(rest);
        }
        match lock(&self.ticket).take_if(|(ticket, _)| same(first, ticket)) {
            Some((_, issued)) if issued.elapsed() < TICKET_LIFE => Verdict::Welcome,
            _ => Verdict::Refuse("Open the URL that `ark ui` printed. It is new each time."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(host: &str, origin: Option<&str>) -> HeaderMap {
        let all = [(header::HOST, Some(host)), (header::ORIGIN, origin)];
        all.into_iter().filter_map(|(name, value)| Some((name, value?.parse().unwrap()))).collect()
    }

    #[test]
    fn a_request_needs_the_token_a_loopback_name_and_its_own_origin() {
        let guard = Guard::new();
        let path = format!("{}backups", guard.root());
        for (method, host, origin, admitted) in [
            (Method::GET, "127.0.0.1:80", None, true),
            (Method::GET, "localhost", None, true),
            (Method::POST, "[::1]:81", Some("http://[::1]:81"), true),
            (Method::GET, "localhost.example:80", None, false),
            (Method::GET, "localhost:80@example", None, false),
            (Method::GET, "localhost:80", Some("http://example"), false),
            (Method::POST, "localhost:80", None, false),
            (Method::POST, "localhost:80", Some("null"), false),
            (Method::POST, "localhost:80", Some("http://localhost:81"), false),
        ] {
            let verdict = guard.check(&method, &headers(host, origin), &path);
            assert_eq!(verdict == Verdict::Admit("backups"), admitted, "{method} {host} {origin:?}");
        }
        for path in ["", "/", "//", "/backups", &path[..20]] {
            assert!(matches!(guard.check(&Method::GET, &headers("localhost", None), path), Verdict::Refuse(_)));
        }
    }

    #[test]
    fn a_ticket_works_once() {
        let (guard, headers) = (Guard::new(), headers("localhost", None));
        let ticket = guard.ticket();
        assert_ne!(guard.check(&Method::GET, &headers, "/wrong"), Verdict::Welcome);
        assert_eq!(guard.check(&Method::GET, &headers, &ticket), Verdict::Welcome);
        assert!(matches!(guard.check(&Method::GET, &headers, &ticket), Verdict::Refuse(_)));
    }
}
