//! Google Cloud Storage, against `fake-gcs-server` and a stand-in for Google's token services.

use std::sync::{Arc, Mutex};

use http::StatusCode;
use http::request::Parts;

use super::internet::{Internet, field, header};
use super::providers::{ark_at, whole_life};
use super::*;

const KMS_KEY: &str = "projects/p/locations/l/keyRings/r/cryptoKeys/k";
const POOL: &str = "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/cluster";
const ACCOUNT: &str = "/v1/projects/-/serviceAccounts/ark@project.test";

#[test]
fn google_with_a_service_account_and_a_kms_key() {
    let server = Emulator::start(Cloud::Google);
    let bucket = server.bucket();
    let config = json!({"storeEndpoint": format!("{}/storage/v1/", bucket.endpoint), "kmsKeyName": KMS_KEY});
    let spec = json!({"provider": "velero.io/gcp", "objectStorage": {"bucket": bucket.name}, "config": config});
    let ark = ark_at(spec, json!({"cloud": format!("\u{feff}{}", bucket.credentials()).replace('\n', "\r\n")}));

    whole_life(&ark, 0, Cmd::new("curl", ""));
    assert_eq!(bucket.data_keys(), [] as [&str; 0]);

    assert_completed(&ark.backup("in-parts", spec_of(&application(6))));
    ark.runner("verify", "in-parts").ok();
    for key in bucket.data_keys() {
        let url = format!("{}/{}/{key}", bucket.endpoint, bucket.name);
        Cmd::new("curl", "-fsSI -H").args(["authorization: Bearer eyTests", &url]).ok().says(KMS_KEY);
    }
}

/// Trades the token `MARKER` for a federated one, and that for the service account's, which alone the store takes.
fn respond(request: &Parts, body: &str) -> Result<String, (StatusCode, String)> {
    let bearer = header(&request.headers, "authorization").trim_start_matches("Bearer ");
    let answer = match request.uri.path().trim_start_matches(ACCOUNT) {
        "/v1/token" if field(body, "subject_token") == MARKER && field(body, "audience") == POOL => json!({
            "access_token": "federated", "token_type": "Bearer", "expires_in": 3600,
            "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
        }),
        ":generateAccessToken" if bearer == "federated" => {
            json!({"accessToken": "eyArk", "expireTime": "2100-01-01T00:00:00Z"})
        }
        ":signBlob" if bearer == "eyArk" => json!({"signedBlob": BASE64_STANDARD.encode([0xab; 4])}),
        _ => return Err((StatusCode::BAD_REQUEST, json!({"error": "invalid_grant"}).to_string())),
    };
    Ok(answer.to_string())
}

#[test]
fn google_with_workload_identity_federation() {
    let (server, token, outage) = (Emulator::start(Cloud::Google), scratch().join("token"), Arc::new(Mutex::new(true)));
    let services = move |request: Parts, body: String| {
        let is_down = std::mem::take(&mut *outage.lock().unwrap());
        std::future::ready(if is_down {
            Err((StatusCode::SERVICE_UNAVAILABLE, String::new()))
        } else {
            respond(&request, &body)
        })
    };
    let internet = Internet::start(&["*.googleapis.com"], axum::Router::new().fallback(services));
    let account = json!({
        "type": "external_account", "audience": POOL, "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": "https://sts.googleapis.com/v1/token",
        "service_account_impersonation_url": format!("https://iamcredentials.googleapis.com{ACCOUNT}:generateAccessToken"),
        "credential_source": {"file": token, "format": {"type": "text"}},
    });
    let ark = ark_at(server.bucket().location_spec(), json!({"cloud": account.to_string()}));
    let run =
        |verb: &str, name: &str| internet.behind(ark.runner(verb, name)).env("SSL_CERT_FILE", &internet.authority);

    std::fs::write(&token, MARKER).unwrap();
    ark.create("Backup", "b", spec_of(&application(0)));
    run("backup", "b").ok();

    // Only a named service account can sign a URL. Without one the Job serves the file.
    for signs in [false, true] {
        patch_location(&ark, json!({"config": {"serviceAccount": signs.then_some("ark@project.test")}}));
        let request = request_contents(&ark, "b");
        let _job = run("download", &request).spawn();
        let done =
            ark.lab.wait_for("downloadrequests.ark.heptio.com", &ark.ns, &request, |it| phase(it) == "Processed");
        assert_eq!(done["status"]["downloadURL"].as_str().unwrap().contains("X-Goog-Signature=abababab"), signs);
        assert_downloads(&done["status"], Cmd::new("curl", ""));
    }

    std::fs::write(&token, "another-token").unwrap();
    let refused = run("sync", "default").fails().says("cannot sign in as the external_account").says("invalid_grant");
    assert!(!refused.text().contains("another-token"), "{refused}");
    std::fs::remove_file(&token).unwrap();
    run("sync", "default").fails().says("No such file").says("credential_source");
}
