//! Each kind of store, driven through a location's whole life.

use super::internet::self_signed;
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
    let responded =
        ark.lab.wait_for("downloadrequests.ark.heptio.com", &ark.ns, &request, |it| phase(it) == "Processed");
    assert_downloads(&responded["status"], curl);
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
    let (left, markers) = (files_under(&folder), folder.join("plugins/ark/deleted"));
    assert!(left.len() == 2 && left.iter().all(|file| file.starts_with(&markers)), "{left:?}");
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

/// A MinIO of its own, with the certificate in `folder`.
fn minio_with_tls(folder: &Path) -> (Process, Bucket) {
    let (mut bucket, port) = (Bucket::create(), free_port());
    let minio = Cmd::new("minio", &format!("server data --certs-dir . --address 127.0.0.1:{port}"))
        .dir(folder)
        .env("MINIO_ROOT_USER", &bucket.access_key)
        .env("MINIO_ROOT_PASSWORD", &bucket.secret_key)
        .env("MINIO_KMS_SECRET_KEY", format!("my-key:{}", BASE64_STANDARD.encode([7; 32])))
        .env("MINIO_UPDATE", "off")
        .env("MINIO_BROWSER", "off")
        .spawn();
    bucket.endpoint = format!("https://127.0.0.1:{port}");
    wait_until("MinIO to make a bucket", || bucket.curl("PUT", &bucket.name).arg("-k").run().status.success());
    (minio, bucket)
}

#[test]
fn s3_with_a_self_signed_certificate_and_server_side_encryption() {
    let folder = self_signed("IP:127.0.0.1");
    let ((_minio, bucket), authority) = (minio_with_tls(&folder), folder.join("public.crt"));
    let curl = |method: &str, path: &str| bucket.curl(method, path).arg("--cacert").arg(&authority);
    let (namespace, url) = (application(0), bucket.url());

    direct(&url, "backup get").fails().says("objectStorage.caCert");
    direct(&url, "backup get").env("SSL_CERT_FILE", &authority).ok();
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

    // The CLI checks the certificate itself when it fetches a signed URL.
    let mut spec = bucket.location_spec();
    spec["objectStorage"]["caCert"] = BASE64_STANDARD.encode(std::fs::read(&authority).unwrap()).into();
    let ark = ark_at(spec.clone(), json!({"cloud": bucket.credentials()}));
    assert_completed(&ark.backup("signed", spec_of(&namespace)));
    let mut logs = ark.cli("backup logs signed --cacert").arg(&authority).spawn();
    let request = eventually("the CLI's request", || names(&ark, "downloadrequests").pop().ok_or("none"));
    ark.runner("download", &request).ok();
    let logs = logs.wait();
    assert!(logs.status.success() && logs.stdout.contains("backup ended Completed"), "{logs}");

    // With a customer key no URL can be signed, so the Job serves the download.
    spec["objectStorage"]["prefix"] = "customer".into();
    spec["config"]["customerKeyEncryptionSecret"] = "cloud-credentials/sse".into();
    spec["config"]["checksumAlgorithm"] = "SHA256".into();
    let ark = ark_at(spec, json!({"cloud": bucket.credentials(), "sse": "k".repeat(32)}));
    whole_life(&ark, LARGE, Cmd::new("curl", ""));
    assert_completed(&ark.backup("sealed", spec_of(&namespace)));
    curl("GET", &format!("{}/customer/plugins/ark/backups/sealed/backup.json", bucket.name)).fails().says("400");
}
