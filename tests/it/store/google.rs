//! Google Cloud Storage, against a stand-in: no emulator that can be installed speaks the XML API that Ark uses.
//! It shows that Ark sends the documented requests, not that Google accepts them. Signatures are not checked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{Method, StatusCode};

use super::providers::{ark_at, serve, whole_life};
use super::*;

const KMS_KEY: &str = "projects/p/locations/l/keyRings/r/cryptoKeys/k";

#[derive(Default)]
struct Storage {
    objects: BTreeMap<String, Vec<u8>>,
    uploads: BTreeMap<String, BTreeMap<u32, Bytes>>,
    completed_uploads: usize,
}

impl Storage {
    fn answer(&mut self, request: &Parts, body: Bytes) -> Response {
        let query: BTreeMap<String, String> =
            url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let header = |name: &str| request.headers.get(name).map_or("", |value| value.to_str().unwrap());
        if !header("authorization").starts_with("Bearer ey") && !query.contains_key("X-Goog-Signature") {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let path = percent_encoding::percent_decode_str(request.uri.path()).decode_utf8().unwrap();
        let key = path.trim_start_matches("/bucket").trim_start_matches('/').to_owned();
        let done = |body: String| ([("etag", "\"1\""), ("x-goog-generation", "1")], body).into_response();
        let creates = matches!(request.method, Method::PUT | Method::POST) && !query.contains_key("uploadId");
        match request.method {
            _ if creates && header("x-goog-encryption-kms-key-name") != KMS_KEY => {
                StatusCode::BAD_REQUEST.into_response()
            }
            Method::GET if key.is_empty() => {
                done(self.list(query.get("prefix").map_or("", |it| it), query.contains_key("delimiter")))
            }
            Method::POST if creates => {
                self.uploads.insert(key, BTreeMap::new());
                done("<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>".into())
            }
            Method::POST => {
                let parts = self.uploads.remove(&key).unwrap();
                self.objects.insert(key, parts.into_values().flatten().collect());
                self.completed_uploads += 1;
                done("<CompleteMultipartUploadResult><ETag>1</ETag></CompleteMultipartUploadResult>".into())
            }
            Method::PUT if !creates => {
                self.uploads.get_mut(&key).unwrap().insert(query["partNumber"].parse().unwrap(), body);
                done(String::new())
            }
            Method::PUT if header("x-goog-if-generation-match") == "0" && self.objects.contains_key(&key) => {
                StatusCode::PRECONDITION_FAILED.into_response()
            }
            Method::PUT => {
                self.objects.insert(key, body.into());
                done(String::new())
            }
            _ if !self.objects.contains_key(&key) => {
                (StatusCode::NOT_FOUND, "<Error><Code>NoSuchKey</Code></Error>").into_response()
            }
            Method::DELETE => {
                self.objects.remove(&key);
                StatusCode::NO_CONTENT.into_response()
            }
            _ => ([("etag", "\"1\""), ("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT")], self.objects[&key].clone())
                .into_response(),
        }
    }

    fn list(&self, prefix: &str, by_folder: bool) -> String {
        let (mut files, mut folders) = (String::new(), BTreeSet::new());
        for (key, content) in self.objects.iter().filter(|(key, _)| key.starts_with(prefix)) {
            match key[prefix.len()..].split_once('/').filter(|_| by_folder) {
                Some((folder, _)) => {
                    _ = folders.insert(format!("<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"))
                }
                None => {
                    let (size, time) = (content.len(), "<LastModified>2026-01-01T00:00:00Z</LastModified>");
                    files += &format!("<Contents><Key>{key}</Key><Size>{size}</Size>{time}</Contents>");
                }
            }
        }
        format!("<ListBucketResult>{files}{}</ListBucketResult>", String::from_iter(folders))
    }
}

#[test]
fn google_on_a_stand_in_with_a_service_account_and_a_kms_key() {
    let storage = Arc::new(Mutex::new(Storage::default()));
    let shared = storage.clone();
    let answer = move |request: Parts, body: Bytes| std::future::ready(shared.lock().unwrap().answer(&request, body));
    let endpoint = serve(axum::Router::new().fallback(answer).layer(DefaultBodyLimit::disable()));
    let private_key = Cmd::new("openssl", "genpkey -algorithm RSA").ok().stdout;
    let key = json!({"type": "service_account", "client_email": "ark@p.test", "private_key_id": "1", "private_key": private_key});
    let config = json!({"storeEndpoint": format!("{endpoint}/storage/v1/"), "kmsKeyName": KMS_KEY});
    let spec = json!({"provider": "velero.io/gcp", "objectStorage": {"bucket": "bucket"}, "config": config});

    whole_life(
        &ark_at(spec, json!({"cloud": format!("\u{feff}{key:#}").replace('\n', "\r\n")})),
        6,
        Cmd::new("curl", ""),
    );
    let storage = storage.lock().unwrap();
    assert_eq!((storage.objects.len(), storage.uploads.len(), storage.completed_uploads), (0, 0, 1));
}
