//! Azure, against Azurite and a stand-in for Entra ID and the management API.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::routing::post;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64_URL;
use http::{HeaderMap, StatusCode};

use super::internet::{field, header, issued};
use super::providers::{ark_at, whole_life};
use super::*;

const TOKEN_PATH: &str = "/tenant/oauth2/v2.0/token";
const LIST_KEYS: &str =
    "/subscriptions/sub/resourceGroups/rg/providers/Microsoft.Storage/storageAccounts/acct/listKeys";

/// The application `app`, whose secret and federated token are `MARKER`, and whose certificate is `app.crt`.
#[derive(Clone)]
struct Entra {
    folder: PathBuf,
    /// How many more requests meet an outage.
    outage: Arc<AtomicUsize>,
}

impl Entra {
    fn new() -> Self {
        let folder = scratch();
        Cmd::new("openssl", "req -x509 -newkey rsa:2048 -nodes -subj /CN=app -keyout app.key -out app.crt")
            .dir(&folder)
            .ok();
        Cmd::new("openssl", "x509 -in app.crt -pubkey -noout -out app.pub").dir(&folder).ok();
        Self { folder, outage: Arc::default() }
    }

    fn serve(&self, account_key: &str) -> String {
        let (entra, keys) = (self.clone(), json!({"keys": [{"value": account_key}]}).to_string());
        let sign_in = move |headers: HeaderMap, form: String| std::future::ready(entra.sign_in(&headers, &form));
        serve(axum::Router::new().route(TOKEN_PATH, post(sign_in)).route(LIST_KEYS, post(keys)))
    }

    fn sign_in(&self, headers: &HeaderMap, form: &str) -> (StatusCode, String) {
        if self.outage.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
            return (StatusCode::SERVICE_UNAVAILABLE, String::new());
        }
        let (assertion, url) =
            (field(form, "client_assertion"), format!("http://{}{TOKEN_PATH}", header(headers, "host")));
        let is_proven = [&assertion, &field(form, "client_secret")].contains(&&MARKER.to_owned())
            || self.verify(&assertion, &url).is_some();
        if !is_proven || field(form, "client_id") != "app" {
            let refusal = json!({"error": "invalid_client", "error_description": "AADSTS7000215: no such credential"});
            return (StatusCode::UNAUTHORIZED, refusal.to_string());
        }
        // Azurite checks a token's issuer, audience and times.
        let (now, audience) = (jiff::Timestamp::now().as_second(), field(form, "scope").replace("/.default", ""));
        let claims = json!({
            "iss": "https://sts.windows.net/tenant/", "aud": audience, "iat": now, "nbf": now, "exp": now + 3600,
            "oid": "object", "tid": "tenant",
        });
        let token = [json!({"alg": "none"}), claims].map(|part| BASE64_URL.encode(part.to_string())).join(".");
        (StatusCode::OK, json!({"access_token": format!("{token}."), "expires_in": 3600}).to_string())
    }

    /// Checks an assertion as Microsoft's page on certificate credentials describes it.
    fn verify(&self, assertion: &str, url: &str) -> Option<()> {
        let (signed, signature) = assertion.rsplit_once('.')?;
        let part =
            |index| serde_json::from_slice::<Value>(&BASE64_URL.decode(signed.split('.').nth(index)?).ok()?).ok();
        let (head, claims, now) = (part(0)?, part(1)?, jiff::Timestamp::now().as_second());
        let openssl = |words: &str| Cmd::new("openssl", words).dir(&self.folder);
        let thumbprint = hex::encode_upper(BASE64_URL.decode(head["x5t#S256"].as_str()?).ok()?);
        let file = unique("signature");
        std::fs::write(self.folder.join(&file), BASE64_URL.decode(signature).ok()?).ok()?;
        let verify = format!("dgst -sha256 -sigopt rsa_padding_mode:pss -verify app.pub -signature {file}");
        (head["alg"] == "PS256"
            && openssl("x509 -in app.crt -noout -fingerprint -sha256")
                .ok()
                .stdout
                .replace(':', "")
                .ends_with(&format!("={thumbprint}\n"))
            && [&claims["aud"], &claims["iss"], &claims["sub"]] == [url, "app", "app"]
            && (claims["nbf"].as_i64()?..claims["exp"].as_i64()?).contains(&now)
            && openssl(&verify).stdin(signed).run().status.success())
        .then_some(())
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.folder.join(file)).unwrap()
    }
}

#[test]
fn azure_on_azurite_with_each_style_of_credentials() {
    let (folder, entra) = (issued("IP:127.0.0.1"), Entra::new());
    let (azurite, authority) = (Emulator::azurite_with_oauth(&folder), folder.join("ca.crt"));
    let Bucket { name, endpoint, secret_key: key, .. } = azurite.bucket();
    let (azure, ca) = (entra.serve(&key), std::fs::read_to_string(&authority).unwrap());
    let spec = |mut config: Value| {
        config["storageAccountURI"] = endpoint.clone().into();
        let storage = json!({"bucket": name, "prefix": unique("prod"), "caCert": BASE64_STANDARD.encode(&ca)});
        json!({"provider": "azure", "objectStorage": storage, "config": config})
    };
    let curl = || Cmd::new("curl", "--cacert").arg(&authority);

    let velero = json!({"storageAccount": "acct", "storageAccountKeyEnvVar": "MY_KEY", "blockSizeInBytes": "1048576"});
    let file = format!("\u{feff}MY_KEY={key}\r\nAZURE_CLOUD_NAME=AzurePublicCloud\r\n");
    whole_life(&ark_at(spec(velero), json!({"cloud": file})), 2, curl());

    let ark_0_9 = json!({"AZURE_STORAGE_ACCOUNT_ID": "acct", "AZURE_STORAGE_KEY": key});
    ark_at(spec(json!({})), ark_0_9).runner("sync", "default").ok();

    // A principal without useAAD fetches the account's key.
    let mut config = json!({"storageAccount": "acct", "resourceGroup": "rg", "activeDirectoryAuthorityURI": azure});
    let file = format!(
        "AZURE_SUBSCRIPTION_ID=sub\nAZURE_TENANT_ID=tenant\nAZURE_CLIENT_ID=app\nAZURE_CLIENT_SECRET={MARKER}\n\
         AZURE_RESOURCE_MANAGER_ENDPOINT={azure}\n"
    );
    ark_at(spec(config.clone()), json!({"cloud": file})).runner("sync", "default").ok();

    // With it, a key is of no account, and URLs are signed with a delegation key. Velero's guide quotes the PEM so.
    config["useAAD"] = "true".into();
    let (wrong_key, pem) = (BASE64_STANDARD.encode([1; 64]), entra.read("app.key") + &ca + &entra.read("app.crt"));
    let file = format!(
        "AZURE_TENANT_ID=tenant\nAZURE_CLIENT_ID=app\nAZURE_CLIENT_CERTIFICATE={pem:?}\nAZURE_STORAGE_KEY={wrong_key}"
    );
    let ark = ark_at(spec(config.clone()), json!({"cloud": file}));
    assert_completed(&ark.backup("signed", spec_of(&application(0))));
    let request = request_contents(&ark, "signed");
    ark.runner("download", &request).ok();
    let status = &ark.get("downloadrequests", &request)["status"];
    assert!(status["downloadURL"].as_str().unwrap().contains("skoid=object"), "{status}");
    assert_downloads(status, curl());
    let by_key = json!({"AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "app", "AZURE_CLIENT_CERTIFICATE": pem});
    ark_at(spec(config), by_key).runner("sync", "default").ok();

    let get = |container: &str, config: &str| {
        let store = format!("az://{container}?storageAccount=acct&storageAccountURI={endpoint}{config}");
        direct(store, "backup get").env("SSL_CERT_FILE", &authority)
    };
    get(&name, "").env("AZURE_STORAGE_KEY", &key).ok();
    get("absent", "").env("AZURE_STORAGE_KEY", &key).fails().says("create the bucket");
    get(&name, "").env("AZURE_STORAGE_KEY", &wrong_key).fails().says("check the credentials");

    // These are what the workload identity webhook sets. It leaves the client blank if the account names none.
    let write =
        |file: &str, content: &str| std::fs::write(folder.join(file), content).map(|()| folder.join(file)).unwrap();
    let in_pod = |client: &str| {
        let command = get(&name, "&useAAD=true").env("AZURE_AUTHORITY_HOST", format!("{azure}/"));
        let command = command.env("AZURE_TENANT_ID", "tenant").env("AZURE_CLIENT_ID", client);
        command.env("AZURE_FEDERATED_TOKEN_FILE", write("token", MARKER))
    };
    entra.outage.store(2, Relaxed);
    in_pod("app").ok();
    in_pod("").fails().says("there are no credentials");
    in_pod("other").fails().says("application other").says("AADSTS7000215");
    in_pod("app").env("AZURE_CLIENT_CERTIFICATE_PATH", write("app.pem", &pem)).ok();
    in_pod("app")
        .env("AZURE_CLIENT_CERTIFICATE", entra.read("app.key") + &ca)
        .fails()
        .says("no certificate for its private key");
    in_pod("app").env("AZURE_CLIENT_CERTIFICATE_PATH", folder.join("private.key")).fails().says("must be RSA");
}
