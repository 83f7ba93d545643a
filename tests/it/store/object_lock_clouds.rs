//! Object lock and `--as-of` on Google and Azure. Neither emulator has locks, so a front answers those requests as the
//! clouds' documents say, and passes on the rest.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{Method, StatusCode};

use super::internet::header;
use super::*;

/// The paths of the files that are locked.
type Locked = Arc<Mutex<BTreeSet<String>>>;

/// The same bucket, behind a server that gives `answer` the first look at each request.
fn behind_front(bucket: &Bucket, answer: fn(&Parts, &str, &Locked) -> Option<Response>) -> (Bucket, Locked) {
    let origin = url::Url::parse(&bucket.endpoint).unwrap().origin().ascii_serialization();
    let (locked, client) = (Locked::default(), reqwest::Client::builder().no_proxy().build().unwrap());
    let (state, server) = (locked.clone(), origin.clone());
    let respond = move |mut request: Parts, body: Bytes| {
        let answered = answer(&request, &String::from_utf8_lossy(&body), &state);
        request.headers.remove("host");
        let passed =
            client.request(request.method, format!("{server}{}", request.uri)).headers(request.headers).body(body);
        async move {
            match answered {
                Some(response) => response,
                None => http::Response::from(passed.send().await.unwrap()).into_response(),
            }
        }
    };
    let mut fronted = bucket.clone();
    fronted.endpoint = bucket.endpoint.replace(&origin, &serve(axum::Router::new().fallback(respond)));
    (fronted, locked)
}

fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8().unwrap().into_owned()
}

#[track_caller]
fn back_up_and_lock(plain: &Bucket, fronted: &Bucket, locked: &Locked) {
    let create = create_words("b", &application(0)) + " --no-encryption --lock-mode compliance";
    direct(plain.url(), &create).fails().says("needs versioning and object lock");
    direct(fronted.url(), &create).ok();
    let (keys, locked) = (plain.keys(), locked.lock().unwrap());
    assert_eq!(keys.len(), locked.len(), "{keys:?} {locked:?}");
    assert!(keys.iter().all(|key| locked.iter().any(|path| path.ends_with(key))), "{keys:?} {locked:?}");
}

fn google(request: &Parts, body: &str, locked: &Locked) -> Option<Response> {
    let path = request.uri.path().strip_prefix("/storage/v1/b/")?;
    if !path.contains('/') {
        let bucket = json!({"versioning": {"enabled": true}, "objectRetention": {"mode": "Enabled"}});
        return Some(bucket.to_string().into_response());
    }
    let (_, name) = path.split_once("/o/").filter(|_| request.method == Method::PATCH)?;
    let retention = &serde_json::from_str::<Value>(body).unwrap()["retention"];
    let until = retention["retainUntilTime"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(retention["mode"] == "Locked" && until > jiff::Timestamp::now(), "{body}");
    assert!(!name.contains('/') && request.uri.query().unwrap().starts_with("generation=1"), "{}", request.uri);
    locked.lock().unwrap().insert(unescape(name));
    Some("{}".into_response())
}

#[test]
fn google_locks_generations_and_reads_old_ones() {
    let server = Emulator::start(Cloud::Google);
    let bucket = server.bucket();
    Cmd::new("curl", &format!("-fsS -X PATCH {}/storage/v1/b/{} -H", bucket.endpoint, bucket.name))
        .args(["authorization: Bearer eyTests", "-d", r#"{"versioning": {"enabled": true}}"#])
        .ok();
    let (fronted, locked) = behind_front(&bucket, google);
    back_up_and_lock(&bucket, &fronted, &locked);

    let whole = past_second();
    for key in bucket.keys() {
        bucket.put(&key, "pay");
        bucket.delete(&key);
    }
    let emptied = past_second();
    direct(bucket.url(), &format!("backup verify b --as-of {whole}")).ok();
    direct(bucket.url(), &format!("backup get --as-of {emptied}")).ok().says("No backups");
}

fn azure(request: &Parts, body: &str, locked: &Locked) -> Option<Response> {
    let (path, mut locked) = (unescape(request.uri.path()), locked.lock().unwrap());
    match request.uri.query().unwrap_or_default() {
        "restype=container" => Some([("x-ms-immutable-storage-with-versioning-enabled", "true")].into_response()),
        "comp=immutabilityPolicies" => {
            assert_eq!(
                (&request.method, header(&request.headers, "x-ms-immutability-policy-mode")),
                (&Method::PUT, "Locked")
            );
            jiff::fmt::rfc2822::parse(header(&request.headers, "x-ms-immutability-policy-until-date")).unwrap();
            locked.insert(path);
            Some(().into_response())
        }
        query if query.contains("comp=batch") && locked.iter().any(|path| unescape(body).contains(path)) => {
            let message = "This operation is not permitted as the blob is immutable due to a policy.";
            Some((StatusCode::CONFLICT, format!("<Error><Message>{message}</Message></Error>")).into_response())
        }
        _ => {
            // A new version has no policy.
            locked.retain(|old| request.method != Method::PUT || *old != path);
            None
        }
    }
}

#[test]
fn azure_locks_blobs_and_deletes_them_by_way_of_a_new_version() {
    let server = Emulator::start(Cloud::Azure);
    let bucket = server.bucket();
    let (fronted, locked) = behind_front(&bucket, azure);
    back_up_and_lock(&bucket, &fronted, &locked);
    direct(bucket.url(), "backup get --as-of 2020-01-01T00:00:00Z").fails().says("never had versioning");

    // Azurite lists no policy, so Ark takes the backup's first lock to be over.
    direct(fronted.url(), "backup delete b --confirm").ok();
    assert!(!bucket.keys().iter().any(|key| key.contains("/backups/")), "{:?}", bucket.keys());
}
