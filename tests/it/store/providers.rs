//! Each kind of store, driven through a location's whole life.

use std::sync::Arc;

use axum::routing::post;
use hyper_util::rt::TokioIo;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::*;

/// Past one part of an upload.
const LARGE: u64 = 6;

/// Ark whose location `default` has this spec, and whose default Secret has this data.
pub(super) fn ark_at(mut spec: Value, credentials: Value) -> Ark {
    spec["encryption"] = json!({"disabled": true});
    let ark = Lab::shared().ark();
    ark.lab.delete("backupstoragelocations.ark.heptio.com", &ark.ns, "default");
    ark.lab.delete("secrets", &ark.ns, "cloud-credentials");
    ark.create("BackupStorageLocation", "default", spec);
    secret(&ark, "cloud-credentials", credentials);
    ark
}

/// Backs up, forgets, syncs, verifies, downloads, restores and deletes.
pub(super) fn whole_life(ark: &Ark, megabytes: u64, curl: Cmd) {
    let namespace = application(megabytes);
    assert_completed(&ark.backup("b", spec_of(&namespace)));
    ark.lab.delete("backups.ark.heptio.com", &ark.ns, "b");
    ark.runner("sync", "default").ok();
    ark.runner("verify", "b").ok();

    let request = request_contents(ark, "b");
    let mut job = ark.runner("download", &request).spawn();
    let answered =
        ark.lab.wait_for("downloadrequests.ark.heptio.com", &ark.ns, &request, |it| phase(it) == "Processed");
    assert_downloads(&answered["status"], curl);
    ark.lab.delete("downloadrequests.ark.heptio.com", &ark.ns, &request);
    assert!(job.wait().status.success());

    ark.lab.delete("configmaps", &namespace, "settings");
    assert_completed(&ark.restore("r", json!({"backupName": "b", "includedResources": ["configmaps"]})));
    assert_eq!(ark.lab.get("configmaps", &namespace, "settings")["data"]["motto"], MARKER);
    assert_eq!(delete(ark, json!({"backupName": "b"})), "");
    ark.runner("sync", "default").ok();
    assert_eq!((names(ark, "backups"), names(ark, "restores")), (vec![], vec![]));
    assert_eq!(ark.get("backupstoragelocations", "default")["status"]["message"], Value::Null);
}

pub(super) fn serve(routes: axum::Router) -> String {
    let listener = block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    runtime().spawn(async { axum::serve(listener, routes).await });
    url
}

#[test]
fn s3_under_a_prefix_with_stray_slashes() {
    let ark = Lab::shared().ark();
    ark.bucket.put("team/other/keep", "not Ark's");
    let config = json!({"checksumAlgorithm": "SHA256", "tagging": "team=db"});
    patch_location(&ark, json!({"objectStorage": {"prefix": "/team/a b~%/"}, "config": config}));
    whole_life(&ark, LARGE, Cmd::new("curl", ""));
    assert_eq!(ark.bucket.data_keys(), ["team/other/keep"]);
}

#[test]
fn a_folder() {
    let folder = scratch();
    let ark = ark_at(json!({"provider": "filesystem", "config": {"path": folder}}), json!({}));
    whole_life(&ark, 2, Cmd::new("curl", ""));
    assert!(matches!(&files_under(&folder)[..], [record] if record.starts_with(folder.join("plugins/ark/deleted"))));
}

#[test]
fn wrong_keys_a_missing_bucket_and_a_dead_server_are_each_named() {
    let (bucket, words) = (Bucket::create(), create_words("b", "default"));
    let wrong = direct(bucket.url(), &words).env("AWS_SECRET_ACCESS_KEY", MARKER).fails();
    assert!(!wrong.says("SignatureDoesNotMatch").says("check the credentials").text().contains(MARKER));
    direct(bucket.url().replace(&bucket.name, "absent"), &words).fails().says("create the bucket");
    direct(format!("s3://b?s3Url=http://127.0.0.1:{}", free_port()), &words).fails().says("Connection refused");
    direct(scratch().join("typo"), "backup get").fails().says("there is no folder");
}

/// A certificate authority, and `public.crt` and `private.key` for the loopback address.
fn certificates() -> PathBuf {
    let folder = scratch();
    let request = |rest: &str| {
        let words = format!("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 {rest}");
        Cmd::new("openssl", &words).dir(&folder).ok();
    };
    request("-subj /CN=test-ca -keyout ca.key -out ca.crt");
    request(
        "-subj /CN=store -keyout private.key -out public.crt -CA ca.crt -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    folder
}

/// Stands in for AWS STS: it trades the web identity token `MARKER` for the bucket's keys.
fn token_service(certificates: &Path, bucket: &Bucket) -> String {
    let chain = vec![CertificateDer::from_pem_file(certificates.join("public.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(certificates.join("private.key")).unwrap();
    let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let config =
        builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth().with_single_cert(chain, key);
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let reply = format!(
        "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
         <AccessKeyId>{}</AccessKeyId><SecretAccessKey>{}</SecretAccessKey><SessionToken></SessionToken>\
         <Expiration>2100-01-01T00:00:00Z</Expiration>\
         </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>",
        bucket.access_key, bucket.secret_key
    );
    let listener = block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    runtime().spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let answer = hyper::service::service_fn(|request: http::Request<hyper::body::Incoming>| {
                let status = if request.uri().to_string().contains(MARKER) { 200 } else { 403 };
                std::future::ready(
                    http::Response::builder().status(status).header("connection", "close").body(reply.clone()),
                )
            });
            let stream = TokioIo::new(tls.accept(socket).await.unwrap());
            hyper::server::conn::http1::Builder::new().serve_connection(stream, answer).await.ok();
        }
    });
    url
}

#[test]
fn s3_with_a_private_authority_server_side_encryption_and_web_identity() {
    let (folder, keys, port) = (certificates(), Bucket::create(), free_port());
    let (endpoint, authority) = (format!("https://127.0.0.1:{port}"), folder.join("ca.crt"));
    let _minio = Cmd::new("minio", &format!("server data --certs-dir . --address 127.0.0.1:{port}"))
        .dir(&folder)
        .env("MINIO_ROOT_USER", &keys.access_key)
        .env("MINIO_ROOT_PASSWORD", &keys.secret_key)
        .env("MINIO_KMS_SECRET_KEY", format!("my-key:{}", BASE64_STANDARD.encode([7; 32])))
        .env("MINIO_UPDATE", "off")
        .env("MINIO_BROWSER", "off")
        .spawn();
    let mut bucket = keys.clone();
    bucket.endpoint.clone_from(&endpoint);
    let curl = |method: &str, path: &str| bucket.curl(method, path).arg("--cacert").arg(&authority);
    wait_until("MinIO to make a bucket", || curl("PUT", &bucket.name).run().status.success());
    let (namespace, url) = (application(0), bucket.url());

    direct(&url, "backup get").fails().says("objectStorage.caCert");
    direct(format!("{url}&insecureSkipTLSVerify=true"), "backup get").ok();
    for (name, config, header) in
        [("s3", "serverSideEncryption=AES256", "AES256"), ("kms", "kmsKeyId=my-key", "aws:kms")]
    {
        direct(format!("{url}&{config}&tagging=team%3Ddb"), &create_words(name, &namespace))
            .arg("--no-encryption")
            .env("AWS_CA_BUNDLE", &authority)
            .ok();
        let record = format!("{}/plugins/ark/backups/{name}/backup.json", bucket.name);
        curl("GET", &record).arg("-i").ok().says(header);
        curl("GET", &format!("{record}?tagging=")).ok().says("<Key>team</Key><Value>db</Value>");
    }

    std::fs::write(folder.join("token"), MARKER).unwrap();
    let with_web_identity = direct(&url, "backup verify kms")
        .env("AWS_CA_BUNDLE", &authority)
        .env("AWS_ACCESS_KEY_ID", "")
        .env("AWS_SECRET_ACCESS_KEY", "")
        .env("AWS_ROLE_ARN", "arn:aws:iam::1:role/ark")
        .env("AWS_WEB_IDENTITY_TOKEN_FILE", folder.join("token"))
        .env("AWS_ENDPOINT_URL_STS", token_service(&folder, &bucket));
    with_web_identity.ok();

    // With a customer key no URL can be signed, so the Job serves the download.
    let mut spec = bucket.location_spec();
    spec["objectStorage"]["prefix"] = "customer".into();
    spec["objectStorage"]["caCert"] = BASE64_STANDARD.encode(std::fs::read(&authority).unwrap()).into();
    spec["config"]["customerKeyEncryptionSecret"] = "cloud-credentials/sse".into();
    let ark = ark_at(spec, json!({"cloud": bucket.credentials(), "sse": "k".repeat(32)}));
    whole_life(&ark, LARGE, Cmd::new("curl", ""));
    assert_completed(&ark.backup("sealed", spec_of(&namespace)));
    curl("GET", &format!("{}/customer/plugins/ark/backups/sealed/backup.json", bucket.name)).fails().says("400");
}

/// Makes the container with a Shared Key signature, since Ark never makes one.
fn create_container(endpoint: &str, account: &str, key: &[u8]) -> bool {
    let date = jiff::Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
    let headers = [format!("x-ms-date:{date}"), "x-ms-version:2021-08-06".to_owned()];
    let text = format!("PUT{}{}\n/{account}/{account}/ark\nrestype:container", "\n".repeat(12), headers.join("\n"));
    let mac =
        Cmd::new("openssl", &format!("dgst -sha256 -r -mac HMAC -macopt hexkey:{}", hex::encode(key))).stdin(text).ok();
    let signature = BASE64_STANDARD.encode(hex::decode(&mac.stdout[..64]).unwrap());
    let authorization = format!("authorization: SharedKey {account}:{signature}");
    let request = Cmd::new("curl", &format!("-fsS -X PUT {endpoint}/ark?restype=container"));
    request.args(["-H", &headers[0], "-H", &headers[1], "-H", &authorization]).run().status.success()
}

#[test]
fn azure_on_azurite_with_each_style_of_credentials() {
    let (port, key) = (free_port(), BASE64_STANDARD.encode([9; 64]));
    let words = format!(
        "--blobHost 127.0.0.1 --blobPort {port} --inMemoryPersistence --disableTelemetry --skipApiVersionCheck"
    );
    let _azurite =
        Cmd::new("azurite-blob", &words).env("AZURITE_ACCOUNTS", format!("acct:{key}")).dir(scratch()).spawn();
    let endpoint = format!("http://127.0.0.1:{port}/acct");
    wait_until("Azurite to make a container", || create_container(&endpoint, "acct", &[9; 64]));
    let spec = |mut config: Value| {
        config["storageAccountURI"] = endpoint.clone().into();
        json!({"provider": "azure", "objectStorage": {"bucket": "ark", "prefix": "prod"}, "config": config})
    };

    let velero = json!({"storageAccount": "acct", "storageAccountKeyEnvVar": "MY_KEY", "blockSizeInBytes": "1048576"});
    let file = format!("\u{feff}MY_KEY={key}\r\nAZURE_CLOUD_NAME=AzurePublicCloud\r\n");
    whole_life(&ark_at(spec(velero), json!({"cloud": file})), 2, Cmd::new("curl", ""));

    let ark_0_9 = json!({"AZURE_STORAGE_ACCOUNT_ID": "acct", "AZURE_STORAGE_KEY": key});
    ark_at(spec(json!({})), ark_0_9).runner("sync", "default").ok();

    // A stand-in for Entra ID and the management API, from which a service principal fetches the key.
    let keys = json!({"keys": [{"value": key}]}).to_string();
    let sign_in =
        |form: String| async move { json!({"access_token": form.contains(MARKER).then_some("t")}).to_string() };
    let list_keys = "/subscriptions/sub/resourceGroups/rg/providers/Microsoft.Storage/storageAccounts/acct/listKeys";
    let azure =
        serve(axum::Router::new().route("/tenant/oauth2/v2.0/token", post(sign_in)).route(list_keys, post(keys)));
    let config = json!({"storageAccount": "acct", "resourceGroup": "rg", "activeDirectoryAuthorityURI": azure});
    let file = format!(
        "AZURE_SUBSCRIPTION_ID=sub\nAZURE_TENANT_ID=tenant\nAZURE_CLIENT_ID=app\nAZURE_CLIENT_SECRET={MARKER}\n\
         AZURE_RESOURCE_MANAGER_ENDPOINT={azure}\n"
    );
    ark_at(spec(config), json!({"cloud": file})).runner("sync", "default").ok();

    let get = |container: &str, key: &str| {
        direct(format!("az://{container}?storageAccount=acct&storageAccountURI={endpoint}"), "backup get")
            .env("AZURE_STORAGE_KEY", key)
    };
    get("ark", &key).ok();
    get("absent", &key).fails().says("create the bucket");
    get("ark", &BASE64_STANDARD.encode([1; 64])).fails().says("check the credentials");
}
