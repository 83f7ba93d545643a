//! Opening a store only builds its client, so most of these need no server.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::sync::Arc;

use object_store::client::{HttpConnector, HttpErrorKind, HttpRequestBody};
use object_store::{RetryConfig, aws::AmazonS3Builder};
use proptest::prelude::*;
use proptest::test_runner::{Config as Cases, RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::store::error::NoResponse;
use crate::text;

const SECRET: &str = "wJalr/K7MDENG+bPxRfi==";
const KEYS: &str = "aws_access_key_id=AKID\naws_secret_access_key=secret\n";
const NOWHERE: &str = "http://127.0.0.1:9";

fn spec(provider: &str, config: Value) -> BackupStorageLocationSpec {
    serde_json::from_value(json!({"provider": provider, "objectStorage": {"bucket": "b"}, "config": config})).unwrap()
}

fn s3(mut config: Value) -> BackupStorageLocationSpec {
    config["s3Url"] = NOWHERE.into();
    spec("aws", config)
}

async fn open_with(spec: &BackupStorageLocationSpec, file: Option<&[u8]>) -> Result<Bucket> {
    let credentials = file.map(text::decode).transpose()?;
    // Without any region, the store would be asked for one.
    let has_region = credentials.as_ref().is_some_and(|file| file.contains("region="));
    let environment = &Variables::from_iter((!has_region).then_some(("AWS_REGION", "us-east-1")));
    open(&access(spec, credentials, environment)).await
}

fn access<'a>(
    spec: &'a BackupStorageLocationSpec,
    credentials: Option<String>,
    environment: &'a Variables,
) -> Access<'a> {
    let stores_dir = Path::new("/");
    Access { spec, credentials, direct: false, authorities: None, customer_key: None, environment, stores_dir }
}

/// A signed URL shows which key was read, and where requests would go.
async fn signed(spec: &BackupStorageLocationSpec, file: &[u8]) -> String {
    let bucket = open_with(spec, Some(file)).await.unwrap();
    bucket.sign("key", std::time::Duration::from_secs(60)).await.unwrap().unwrap()
}

async fn refusal(spec: &BackupStorageLocationSpec, file: Option<&str>) -> String {
    let message = format!("{:#}", open_with(spec, file.map(str::as_bytes)).await.err().expect("it should be refused"));
    assert!(!message.contains(&SECRET[..10]), "{message}");
    message
}

#[tokio::test]
async fn credentials_files_pass_as_editors_and_shells_save_them() {
    let plain = format!("[default]\naws_access_key_id = AKID\naws_secret_access_key = {SECRET}\n");
    let utf16: Vec<u8> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        format!("\u{feff}{plain}"),
        plain.trim_end().replace(" = ", "="),
        plain.replace('\n', "  \n\n\t"),
        plain.replace("aws_access_key_id", "AWS_ACCESS_KEY_ID"),
        plain.replace("[default]", "# mine\n[ profile default ] ; the only one"),
        plain.replace("AKID", "AKID # rotated in May"),
        plain.replace(SECRET, &format!("\"{SECRET}\"")),
        format!("{plain}aws_session_token =\ns3 =\n  aws_access_key_id = nested\n"),
        format!("{plain}credential_process = false\n"),
    ];
    for file in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let profiles = Variables::parse(&text::decode(&file).unwrap()).unwrap();
        let keys = ["aws_access_key_id", "aws_secret_access_key"].map(|name| profiles["default"].get(name));
        assert_eq!(keys, [Some("AKID"), Some(SECRET)], "{:?}", String::from_utf8_lossy(&file));
        let url = signed(&s3(json!({})), &file).await;
        assert!(url.contains("Credential=AKID%2F") && !url.contains("Security-Token"), "{url}");
    }
    let shell = Variables::parse(&format!("export AZURE_STORAGE_KEY='{SECRET}'\n")).unwrap();
    assert_eq!(shell[""].get("AZURE_STORAGE_KEY"), Some(SECRET));
}

#[tokio::test]
async fn the_profile_chooses_the_keys_and_the_region() {
    let file = b"[default]\nregion=us-west-2\naws_access_key_id=ONE\naws_secret_access_key=s\n\
        [my backup]\naws_access_key_id=TWO\naws_secret_access_key=s\n[profile my backup]\nregion=eu-west-1\n";
    assert!(signed(&s3(json!({})), file).await.contains("Credential=ONE"));
    let url = signed(&s3(json!({"profile": "my backup", "publicUrl": "http://127.0.0.2:9"})), file).await;
    assert!(
        url.starts_with("http://127.0.0.2:9/b/key?") && url.contains("Credential=TWO") && url.contains("eu-west-1"),
        "{url}"
    );
}

#[tokio::test]
async fn bad_credentials_are_named_and_never_quoted() {
    let azure = spec("azure", json!({"storageAccount": "a", "storageAccountURI": NOWHERE}));
    let google = spec("gcp", json!({"storeEndpoint": NOWHERE}));
    let external_account = |source: Value| {
        let (kind, url) = ("external_account", NOWHERE);
        json!({"type": kind, "audience": "a", "subject_token_type": "t", "token_url": url, "credential_source": source})
            .to_string()
    };
    for (spec, file, cause) in [
        (s3(json!({})), format!("[default]\naws_secret_access_key={SECRET}"), "no aws_access_key_id"),
        (s3(json!({})), format!("[default]\n{}", &SECRET[..20]), "line 2"),
        (s3(json!({})), format!("[prod]\naws_secret_access_key={SECRET}"), "set config.profile to one of: prod"),
        (s3(json!({})), format!("[default]\naws_access_key_id=“A”\naws_secret_access_key={SECRET}"), "not plain ASCII"),
        (s3(json!({})), "[default]\nrole_arn=arn:x\nsource_profile=y".to_owned(), "set source_profile to one of"),
        (s3(json!({})), "[default]\nrole_arn=arn:x".to_owned(), "needs source_profile"),
        (
            s3(json!({})),
            "[default]\nrole_arn=x\nsource_profile=b\n[b]\nrole_arn=x\nsource_profile=default".into(),
            "its own source",
        ),
        (s3(json!({})), format!("[default]\nrole_arn=x\nsource_profile=b\nmfa_serial=x\n[b]\n{KEYS}"), "mfa_serial"),
        (s3(json!({})), "[default]\noutput=json".to_owned(), "no aws_access_key_id and"),
        (
            s3(json!({})),
            "[default]\nrole_arn=x\nsource_profile=b\n[b]\ncredential_process=x".into(),
            "only in direct mode",
        ),
        (s3(json!({})), "[default]\ncredential_process=/bin/x".to_owned(), "only in direct mode"),
        (s3(json!({})), String::new(), "no profile [default]"),
        (azure.clone(), format!("AZURE_STORAGE_KEY={SECRET}!"), "not base64"),
        (azure.clone(), format!("AZURE_CLIENT_SECRET={SECRET}"), "AZURE_TENANT_ID"),
        (azure.clone(), format!("AZURE_CLIENT_CERTIFICATE={SECRET}"), "openssl pkcs12"),
        (azure.clone(), "AZURE_CLOUD_NAME=Mars".to_owned(), "AzureChinaCloud"),
        (google.clone(), format!("[default]\nkey={SECRET}"), "not the JSON of a Google key"),
        (google.clone(), json!({"type": "service_account", "private_key": SECRET}).to_string(), "no client_email"),
        (
            google.clone(),
            json!({"client_email": "a", "private_key_id": "b", "private_key": SECRET}).to_string(),
            "cannot be read",
        ),
        (google.clone(), json!({"type": "other"}).to_string(), "\"other\" are not supported"),
        (google.clone(), json!({"type": "external_account"}).to_string(), "no audience"),
        (google.clone(), external_account(json!(SECRET)), "create-cred-config"),
        (google.clone(), external_account(json!({"executable": {"command": SECRET}})), "may not run an executable"),
    ] {
        let message = refusal(&spec, Some(&file)).await;
        assert!(message.contains(cause), "expected {cause:?} in {message:?}");
    }
    for spec in [s3(json!({})), azure, google] {
        assert!(refusal(&spec, None).await.contains("there are no credentials"));
    }
}

#[test]
fn validation_reports_every_mistake_and_no_value() {
    let mut bad =
        spec("velero.io/aws", json!({"s3url": "x", "s3Url": "http://me:hunter2@host", "s3ForcePathStyle": "yes"}));
    (bad.object_storage.bucket, bad.object_storage.prefix) = ("b/sub".into(), "a/../b".into());
    let errors = validate(&bad).join("\n");
    for cause in ["\"s3url\" is not supported", "config.s3Url must be", "true or false", "contains a slash", "prefix"] {
        assert!(errors.contains(cause) && !errors.contains("hunter2"), "expected {cause:?} in {errors}");
    }
    let mut good = s3(json!({"checksumAlgorithm": "", "s3ForcePathStyle": " True"}));
    (good.object_storage.bucket, good.object_storage.prefix) = ("/b/".into(), "//a//b/".into());
    assert_eq!((validate(&good), prefix(&good).unwrap().to_string()), (vec![], "a/b".to_owned()));
}

#[test]
fn a_bucket_goes_into_the_host_name_only_where_dns_can_have_it() {
    for (server, bucket, forced, endpoint) in [
        ("https://s3.example.com", "b", None, "https://b.s3.example.com"),
        ("https://s3.example.com", "b", Some(true), "https://s3.example.com"),
        ("https://s3.example.com", "a.b", None, "https://s3.example.com"),
        ("http://minio.minio.svc:9000", "b", None, "http://minio.minio.svc:9000"),
        ("http://10.0.0.1", "b", Some(false), "http://10.0.0.1"),
    ] {
        assert_eq!(s3::endpoint::address(server, bucket, forced).unwrap(), (endpoint.to_owned(), endpoint != server));
    }
}

#[tokio::test]
async fn a_full_store_has_responded_and_a_gateway_or_a_reset_has_not() {
    let mut no_response = Vec::new();
    for response in ["507 Insufficient Storage", "501 Not Implemented", "504 Gateway Timeout", "is no status"] {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", server.local_addr().unwrap());
        std::thread::spawn(move || {
            let (stream, _) = server.accept().unwrap();
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            write!(&stream, "HTTP/1.1 {response}\r\ncontent-length: 0\r\n\r\n").unwrap();
        });
        let objects = AmazonS3Builder::new()
            .with_bucket_name("b")
            .with_endpoint(url)
            .with_allow_http(true)
            .with_access_key_id("AKID")
            .with_secret_access_key(SECRET)
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_http_connector(
                transport::Connector::new(&access(&s3(json!({})), None, &Variables::default())).unwrap(),
            );
        let mut bucket = open_with(&s3(json!({})), Some(KEYS.as_bytes())).await.unwrap();
        bucket.objects = Arc::new(objects.build().unwrap());
        no_response.push(bucket.put("key", "".into()).await.unwrap_err().is::<NoResponse>());
    }
    assert_eq!(no_response, [false, false, true, true]);
}

#[tokio::test]
async fn requests_that_are_sent_together_each_get_three_tries_at_first_contact() {
    let closed = format!("http://{}", std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let connector = transport::Connector::new(&access(&s3(json!({})), None, &Variables::default())).unwrap();
    let client = connector.connect(&transport::client_options(Some(&closed))).unwrap();
    let send = || client.execute(http::Request::get(&closed).body(HttpRequestBody::empty()).unwrap());
    for kind in [HttpErrorKind::Request, HttpErrorKind::Request, HttpErrorKind::Unknown] {
        let failed = futures::future::join_all([send(), send(), send(), send()]).await;
        assert_eq!(Vec::from_iter(failed.into_iter().map(|sent| sent.unwrap_err().kind())), [kind; 4]);
    }
}

#[test]
fn an_error_body_is_cut_down_to_its_code_and_message() {
    let body = "<Error><Code>SignatureDoesNotMatch</Code><Message>Key AKIAEXAMPLE is wrong</Message>\
        <CanonicalRequest>x-amz-security-token:hunter2</CanonicalRequest></Error>";
    assert_eq!(
        transport::summarise(body, &["AKIAEXAMPLE".to_owned()]),
        "SignatureDoesNotMatch: Key [redacted] is wrong"
    );
}

proptest! {
    #![proptest_config(Cases { cases: 500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Cases::default() })]

    #[test]
    fn no_credentials_file_panics_or_is_quoted(before in "[\\[\\]=:#;\"' \n\\\\aé]{0,20}", after in "[\\[\\]=:#;\"' \n\\\\aé]{0,20}") {
        if let Err(error) = Variables::parse(&format!("{before}hunter2{after}")) {
            prop_assert!(!error.to_string().contains("hunter2"));
        }
    }
}

#[tokio::test]
async fn the_credentials_file_wins_over_the_config_file() {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join(".aws")).unwrap();
    std::fs::write(home.path().join(".aws/credentials"), format!("[default]\n{KEYS}")).unwrap();
    let stale = "[default]\nregion=mars-1\naws_access_key_id=OLD\naws_secret_access_key=old\naws_session_token=OLD\n";
    std::fs::write(home.path().join(".aws/config"), stale).unwrap();
    let (spec, environment) = (s3(json!({})), Variables::from_iter([("HOME", home.path().to_str().unwrap())]));
    let files = s3::files_in_home(&environment, config::Config::of(&spec)).unwrap().unwrap();
    let url = signed(&spec, files.as_bytes()).await;
    assert!(url.contains("AKID") && url.contains("mars-1") && !url.contains("OLD"), "{url}");
}
