//! Which request is hit, and with what. Both proxies of a case share one [`Trap`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};

use base64::prelude::*;
use bytes::Bytes;
use http::{Request, Response};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::step::{Side, Step, parameter};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Answers with this status, without asking the server.
    Refuse(u16),
    /// Resets the connection, without asking the server.
    Reset,
    /// Answers late.
    Stall,
    /// Never answers.
    Hang,
    /// Sends half of the server's answer.
    CutOff,
    /// Ends the stream of an exec after this many bytes in either direction.
    CutStream(u64),
    /// Lets the server act, then gives this status or a reset in place of its answer.
    LoseReply(Option<u16>),
    /// Says that a continue token has expired, and may offer one that goes on from the present.
    ExpireToken { offer_another: bool },
    /// From here on, refuses the credentials.
    ExpireCredentials,
    /// From here on, answers this status to whatever needs space.
    FillBucket(u16),
    /// Keeps the request, or else its reply, until the test has done something.
    Hold { reply: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub step: Step,
    /// How many requests of that step pass first.
    pub skip: usize,
    /// How many in a row are hit.
    pub times: usize,
    pub effect: Effect,
}

#[derive(Default)]
pub struct Trap {
    state: Mutex<State>,
    pub holding: CancellationToken,
    pub release: CancellationToken,
}

#[derive(Default)]
pub struct State {
    pub fault: Option<Fault>,
    /// Makes the store one of those that accept `If-None-Match` and do not act on it.
    pub ignore_conditions: bool,
    /// Makes it one of those that answer 501 to that header.
    pub refuse_conditions: bool,
    /// Texts that requests are to have, one after another. The reply to the last of those is held.
    pub hold_after: Vec<String>,
    pub seen: BTreeMap<Step, usize>,
    pub hits: usize,
    /// The paths of multipart uploads that were neither finished nor aborted.
    pub open_uploads: BTreeSet<String>,
}

impl Trap {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Starts counting requests afresh.
    pub fn arm(&self, fault: Fault) {
        let mut state = self.state();
        state.fault = Some(fault);
        state.seen.clear();
    }

    pub fn disarm(&self) {
        self.state().fault = None;
    }

    /// Strikes the first request of each step, then the second, until there is none. A short run strikes every third.
    /// `play` disarms the trap.
    pub fn strike_each(&self, steps: &[Step], effect: Effect, play: impl Fn()) {
        for &step in steps {
            for skip in (0..).step_by(if super::is_long_run() { 1 } else { 3 }) {
                let fault = Fault { step, skip, times: 1, effect };
                println!("{fault:?}");
                self.state().hits = 0;
                self.arm(fault);
                play();
                if self.state().hits == 0 {
                    assert!(skip > 0, "no request is a {step:?}");
                    break;
                }
            }
        }
    }

    pub fn seen(&self, step: Step) -> usize {
        self.state().seen.get(&step).copied().unwrap_or_default()
    }

    /// Looks for the next of `hold_after` in a request's method, URL and body, whichever program sent it.
    pub fn follow(&self, request: &Request<Bytes>) -> Option<Effect> {
        let texts = &mut self.state().hold_after;
        let next = texts.first()?;
        let whole = format!("{} {} {}", request.method(), request.uri(), String::from_utf8_lossy(request.body()));
        if !whole.contains(next) || whole.contains("dryRun") {
            return None;
        }
        texts.remove(0);
        texts.is_empty().then_some(Effect::Hold { reply: true })
    }

    /// Counts a request, and says what is to happen to it.
    pub fn spring(&self, step: Step) -> Option<Effect> {
        let mut state = self.state();
        let count = state.seen.entry(step).or_default();
        let earlier = std::mem::replace(count, *count + 1);
        let fault = state.fault?;
        let aimed = step == fault.step && (fault.skip..fault.skip + fault.times).contains(&earlier);
        let lasting = match fault.effect {
            Effect::ExpireCredentials => step.side() == fault.step.side(),
            Effect::FillBucket(_) => step.takes_space(),
            _ => false,
        };
        let hit = aimed || (lasting && state.hits > 0);
        state.hits += usize::from(hit);
        hit.then_some(fault.effect)
    }
}

impl Effect {
    /// The answer that is given without asking the server, if this effect has one.
    pub fn refusal(self, side: Side, request: &Request<Bytes>) -> Option<Response<Bytes>> {
        Some(match (self, side) {
            (Self::Refuse(code), _) => passing_error(side, code),
            (Self::ExpireCredentials, Side::Api) => api_error(401, "Unauthorized", json!({})),
            (Self::ExpireCredentials, Side::Store) => store_error(400, "ExpiredToken"),
            (Self::FillBucket(507), _) => store_error(507, "XMinioStorageFull"),
            (Self::FillBucket(code), _) => store_error(code, "XMinioAdminBucketQuotaExceeded"),
            (Self::ExpireToken { offer_another }, _) => {
                api_error(410, "Expired", if offer_another { json!({"continue": renewed(request)}) } else { json!({}) })
            }
            _ => return None,
        })
    }
}

/// The token that the API server offers after compaction: the same position, at the resource version -1.
fn renewed(request: &Request<Bytes>) -> String {
    let token = BASE64_URL_SAFE_NO_PAD.decode(parameter(request, "continue").unwrap()).unwrap();
    let mut token: Value = serde_json::from_slice(&token).unwrap();
    token["rv"] = json!(-1);
    BASE64_URL_SAFE_NO_PAD.encode(token.to_string())
}

pub fn passing_error(side: Side, code: u16) -> Response<Bytes> {
    match (side, code) {
        (_, 502) => response(code, "text/html", "<html>Bad Gateway</html>".into()),
        (Side::Api, 429) => api_error(code, "TooManyRequests", json!({})),
        (Side::Api, 503) => api_error(code, "ServiceUnavailable", json!({})),
        (Side::Api, 504) => api_error(code, "Timeout", json!({})),
        (Side::Api, _) => api_error(code, "InternalError", json!({})),
        (Side::Store, 429 | 503) => store_error(code, "SlowDown"),
        (Side::Store, _) => store_error(code, "InternalError"),
    }
}

fn api_error(code: u16, reason: &str, metadata: Value) -> Response<Bytes> {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "metadata": metadata,
        "status": "Failure", "code": code, "reason": reason, "message": format!("injected {reason}"),
    });
    response(code, "application/json", status.to_string())
}

pub fn store_error(code: u16, name: &str) -> Response<Bytes> {
    response(code, "application/xml", format!("<Error><Code>{name}</Code><Message>injected</Message></Error>"))
}

fn response(code: u16, content_type: &str, body: String) -> Response<Bytes> {
    Response::builder().status(code).header("content-type", content_type).body(body.into()).unwrap()
}
