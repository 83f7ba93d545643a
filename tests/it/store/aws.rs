//! Each source of AWS credentials, and AWS's own addresses, against a stand-in that notes who asked it for what.

use std::sync::{Arc, Mutex};

use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{Method, StatusCode};

use super::internet::{Internet, field, header};
use super::providers::ark_at;
use super::*;

const HOSTS: &[&str] = &[
    "*.us-east-1.amazonaws.com",
    "*.eu-west-1.amazonaws.com",
    "*.s3.eu-west-1.amazonaws.com",
    "portal.sso.eu-north-1.amazonaws.com",
    "*.cn-north-1.amazonaws.com.cn",
    "*.s3.cn-northwest-1.amazonaws.com.cn",
    "s3.example.test",
];
const STORE: &str = "s3://ireland?region=eu-west-1";
const NEVER: &str = "2100-01-01T00:00:00Z";

struct Aws {
    internet: Internet,
    home: PathBuf,
    /// `<key ID>/<region> <host>` for each request, which is `-` if it is not signed.
    calls: Arc<Mutex<Vec<String>>>,
}

/// A role's or an account's keys have its name as their ID, and need their session token.
fn respond(request: &Parts, form: &str, key: &str) -> Response {
    let (host, path) = (header(&request.headers, "host"), request.uri.path());
    let refusal = |code: &str| {
        let body = format!(
            "<ErrorResponse><Error><Code>{code}</Code><Message>not this time</Message></Error></ErrorResponse>"
        );
        (StatusCode::FORBIDDEN, body).into_response()
    };
    if key.starts_with("role-") && header(&request.headers, "x-amz-security-token") != format!("token-of-{key}") {
        return refusal("InvalidToken");
    }
    if host.starts_with("sts.") {
        let (action, role) = (field(form, "Action"), field(form, "RoleArn").replace("arn:aws:iam::1:role/", "role-"));
        let proof = if action == "AssumeRole" { field(form, "ExternalId") } else { field(form, "WebIdentityToken") };
        let keys = format!(
            "<AccessKeyId>{role}</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
             <SessionToken>token-of-{role}</SessionToken><Expiration>{NEVER}</Expiration>"
        );
        let body = format!(
            "<{action}Response><{action}Result><Credentials>{keys}</Credentials></{action}Result></{action}Response>"
        );
        return if proof == MARKER { body.into_response() } else { refusal("AccessDenied") };
    }
    if host.starts_with("portal.sso.") && header(&request.headers, "x-amz-sso_bearer_token") == MARKER {
        let role = format!("role-{}", field(request.uri.query().unwrap(), "role_name"));
        let keys = json!({"accessKeyId": role, "secretAccessKey": "s", "sessionToken": format!("token-of-{role}")});
        return json!({"roleCredentials": keys}).to_string().into_response();
    }
    match (&request.method, path) {
        (&Method::HEAD, "/ireland") => {
            (StatusCode::MOVED_PERMANENTLY, [("x-amz-bucket-region", "eu-west-1")]).into_response()
        }
        (&Method::HEAD, "/ningxia") => {
            (StatusCode::FORBIDDEN, [("x-amz-bucket-region", "cn-northwest-1")]).into_response()
        }
        (&Method::GET, _) if request.uri.query().is_some() => "<ListBucketResult></ListBucketResult>".into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

impl Aws {
    fn start() -> Self {
        let calls = Arc::new(Mutex::new(Vec::new()));
        let log = calls.clone();
        let note = move |request: Parts, form: String| {
            let credential = header(&request.headers, "authorization").split_once("Credential=");
            let scope: Vec<_> = credential.map_or(Vec::new(), |(_, scope)| scope.split('/').collect());
            let signer = if scope.is_empty() { "-".to_owned() } else { format!("{}/{}", scope[0], scope[2]) };
            log.lock().unwrap().push(format!("{signer} {}", header(&request.headers, "host")));
            std::future::ready(respond(&request, &form, scope.first().unwrap_or(&"")))
        };
        let aws = Self { internet: Internet::start(HOSTS, axum::Router::new().fallback(note)), home: scratch(), calls };
        aws.write("token", MARKER);
        aws
    }

    fn write(&self, path: &str, content: &str) -> PathBuf {
        let path = self.home.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    /// A listing in direct mode, with no keys and no region in the environment.
    fn list(&self, store: &str) -> Cmd {
        let command = self.internet.behind(direct(store, "backup get")).env("AWS_CA_BUNDLE", &self.internet.authority);
        let unset = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"];
        unset.iter().fold(command, |command, name| command.env(name, "")).env("HOME", &self.home)
    }

    fn with_keys(&self, store: &str) -> Cmd {
        self.list(store).env("AWS_ACCESS_KEY_ID", "user").env("AWS_SECRET_ACCESS_KEY", "s")
    }

    fn with_irsa(&self, store: &str) -> Cmd {
        let command = self.list(store).env("AWS_ROLE_ARN", "arn:aws:iam::1:role/irsa");
        command.env("AWS_WEB_IDENTITY_TOKEN_FILE", self.home.join("token"))
    }

    /// The requests since the last call, with those to the bucket taken as one.
    fn calls(&self) -> Vec<String> {
        let mut calls = std::mem::take(&mut *self.calls.lock().unwrap());
        calls.dedup_by(|one, other| one == other && one.contains("s3."));
        calls.into_iter().map(|call| call.replace(".amazonaws.com", "")).collect()
    }
}

#[test]
fn a_profile_may_chain_roles_from_a_process_or_from_sso() {
    let aws = Aws::start();
    let script =
        aws.write("my keys", r#"echo "{\"Version\": 1, \"AccessKeyId\": \"$1\", \"SecretAccessKey\": \"s\"}""#);
    let config = format!(
        "[default]\nrole_arn = arn:aws:iam::1:role/second\nsource_profile = first\nexternal_id = {MARKER}\n\
         [profile first]\nrole_arn = arn:aws:iam::1:role/first\nsource_profile = vault\nexternal_id = {MARKER}\n\
         [profile vault]\ncredential_process = \"sh\" {script:?} \"process\"\n\
         [profile locked]\ncredential_process = echo the vault is locked >&2 && false\n\
         [profile refused]\nrole_arn = arn:aws:iam::1:role/first\nsource_profile = vault\n\
         [profile sso]\nsso_session = abc\nsso_account_id = 1\nsso_role_name = admin\n\
         [sso-session abc]\nsso_region = eu-north-1\nsso_start_url = https://example.test/start\n"
    );
    aws.write(".aws/config", &config);
    aws.list(STORE).ok();
    assert_eq!(
        aws.calls(),
        [
            "process/eu-west-1 sts.eu-west-1",
            "role-first/eu-west-1 sts.eu-west-1",
            "role-second/eu-west-1 ireland.s3.eu-west-1"
        ]
    );

    let with = |profile: &str| aws.list(STORE).env("AWS_PROFILE", profile);
    with("locked").fails().says("profile [locked]").says("the vault is locked");
    with("refused").fails().says("AccessDenied").says("not this time");
    with("sso").fails().says("aws sso login");
    // `aws sso login` names the file by the SHA-1 of the session's name.
    let token = json!({"accessToken": MARKER, "expiresAt": NEVER});
    aws.write(".aws/sso/cache/a9993e364706816aba3e25717850c26c9cd0d89d.json", &token.to_string());
    aws.calls();
    with("sso").ok();
    assert_eq!(aws.calls(), ["- portal.sso.eu-north-1", "role-admin/eu-west-1 ireland.s3.eu-west-1"]);
}

#[test]
fn irsa_and_pod_identity_need_no_config_and_the_metadata_service_is_not_asked_unbidden() {
    let aws = Aws::start();
    aws.with_irsa(STORE).ok();
    assert_eq!(aws.calls(), ["- sts.eu-west-1", "role-irsa/eu-west-1 ireland.s3.eu-west-1"]);

    let agent = serve(axum::Router::new().fallback(|request: Parts| async move {
        let keys = json!({"AccessKeyId": "role-pod", "SecretAccessKey": "s", "Token": "token-of-role-pod", "Expiration": NEVER});
        if header(&request.headers, "authorization") == MARKER { Ok(keys.to_string()) } else { Err(StatusCode::FORBIDDEN) }
    }));
    let in_pod = || {
        let command = aws.list(STORE).env("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{agent}/v1/credentials"));
        // The agent is on the node, whatever NO_PROXY says.
        command.env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", aws.home.join("token")).env("NO_PROXY", "")
    };
    in_pod().ok();
    assert_eq!(aws.calls(), ["role-pod/eu-west-1 ireland.s3.eu-west-1"]);

    aws.write("token", "another-token");
    let refused = aws.with_irsa(STORE).fails().says("AccessDenied").says("trust policy");
    assert!(!refused.text().contains("another-token"), "{refused}");
    in_pod().fails().says("Pod Identity association");

    // The lab turns the metadata service off, so the second gets as far as saying that.
    let on_ec2 = |store: &str| aws.list(store).env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &agent).fails();
    on_ec2(STORE).says("there are no credentials");
    on_ec2(&format!("{STORE}&useAmbientIdentity=true")).says("AWS_EC2_METADATA_DISABLED");
}

#[test]
fn a_bucket_is_found_in_its_own_region_and_partition() {
    let aws = Aws::start();
    aws.with_keys("s3://ireland").ok();
    assert_eq!(aws.calls(), ["- s3.us-east-1", "user/eu-west-1 ireland.s3.eu-west-1"]);

    // EKS sets the cluster's region, which need not be the bucket's.
    aws.with_irsa("s3://ningxia").env("AWS_REGION", "cn-north-1").ok();
    assert_eq!(
        aws.calls(),
        ["- s3.cn-north-1.cn", "- sts.cn-north-1.cn", "role-irsa/cn-northwest-1 ningxia.s3.cn-northwest-1.cn"]
    );
    aws.with_keys("s3://with.dots?region=cn-north-1").ok();
    assert_eq!(aws.calls(), ["user/cn-north-1 s3.cn-north-1.cn"]);

    for (bucket, region) in [("ireland", "eu-west-1"), ("plain", "us-east-1")] {
        aws.with_keys(&format!("s3://{bucket}?s3Url=https://s3.example.test&s3ForcePathStyle=true")).ok();
        assert_eq!(aws.calls(), ["- s3.example.test".to_owned(), format!("user/{region} s3.example.test")]);
    }
    aws.with_keys("s3://absent").fails().says("404").says("config.region");
}

/// MinIO's STS is a real one: it checks the signature, and its keys work only with their session token.
#[test]
fn a_secret_may_name_a_role_but_no_command() {
    let (bucket, trace) = (Bucket::create(), scratch().join("trace"));
    let role = |source: &str| {
        let role = "[profile ark]\nrole_arn = arn:aws:iam::1:role/ark\nsource_profile = default\nservices = lab";
        json!({"cloud": format!("{source}\n{role}\n[services lab]\nsts =\n  endpoint_url = {}\n", bucket.endpoint)})
    };
    let mut spec = bucket.location_spec();
    spec["config"]["profile"] = "ark".into();
    let ark = ark_at(spec, role(&bucket.credentials()));
    // Should the profile's endpoint be missed, the request ends here.
    let internet = Internet::start(HOSTS, axum::Router::new());
    let run = |verb: &str, name: &str| internet.behind(ark.runner(verb, name));
    ark.create("Backup", "b", spec_of(&application(0)));
    run("backup", "b").ok();
    let request = request_contents(&ark, "b");
    run("download", &request).ok();
    let status = &ark.get("downloadrequests", &request)["status"];
    assert!(status["downloadURL"].as_str().unwrap().contains("X-Amz-Security-Token"), "{status}");
    assert_downloads(status, Cmd::new("curl", ""));

    let set =
        |source: &str| ark.lab.patch("secrets", &ark.ns, "cloud-credentials", json!({"stringData": role(source)}));
    set(&bucket.credentials().replace(&bucket.secret_key, MARKER));
    let refused =
        run("sync", "default").env("ARK_LOG_LEVEL", "trace").fails().says("AccessDenied: The request signature");
    assert!(!refused.text().contains(MARKER), "{refused}");
    set(&format!("[default]\ncredential_process = touch {}", trace.display()));
    run("sync", "default").fails().says("only in direct mode");
    assert!(!trace.exists());
}
