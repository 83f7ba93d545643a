//! Certificates, and a proxy that answers in place of every host, for the clouds' fixed addresses.

use std::sync::Arc;

use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::*;

fn request_certificate(folder: &Path, rest: &str) {
    let words = format!("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 {rest}");
    Cmd::new("openssl", &words).dir(folder).ok();
}

/// A folder with `public.crt` and `private.key`, as `openssl req -x509` makes them: the certificate is a CA's.
pub(super) fn self_signed(names: &str) -> PathBuf {
    let folder = scratch();
    let extensions = format!("-addext subjectAltName={names} -addext basicConstraints=critical,CA:TRUE");
    request_certificate(&folder, &format!("-subj /CN=store -keyout private.key -out public.crt {extensions}"));
    folder
}

/// Likewise, but issued by the authority `ca.crt`.
pub(super) fn issued(names: &str) -> PathBuf {
    let folder = scratch();
    request_certificate(&folder, "-subj /CN=test-ca -keyout ca.key -out ca.crt");
    let extensions = format!("-addext subjectAltName={names} -addext basicConstraints=CA:FALSE");
    request_certificate(
        &folder,
        &format!("-subj /CN=store -keyout private.key -out public.crt -CA ca.crt -CAkey ca.key {extensions}"),
    );
    folder
}

/// An HTTPS proxy that connects to nothing.
pub(super) struct Internet {
    url: String,
    /// The authority of its certificate.
    pub authority: PathBuf,
}

impl Internet {
    pub fn start(hosts: &[&str], routes: axum::Router) -> Self {
        let folder = issued(&hosts.iter().map(|host| format!("DNS:{host}")).collect::<Vec<_>>().join(","));
        let chain = vec![CertificateDer::from_pem_file(folder.join("public.crt")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(folder.join("private.key")).unwrap();
        let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let config = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config.with_single_cert(chain, key).unwrap()));
        let listener = block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime().spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (tls, service) = (tls.clone(), TowerToHyperService::new(routes.clone()));
                tokio::spawn(async move {
                    let mut socket = BufReader::new(socket);
                    while socket.read_line(&mut String::new()).await? > "\r\n".len() {}
                    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                    let stream = TokioIo::new(tls.accept(socket).await?);
                    anyhow::Ok(hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await?)
                });
            }
        });
        Self { url, authority: folder.join("ca.crt") }
    }

    /// Sends all that a command asks of other machines here.
    pub fn behind(&self, command: Cmd) -> Cmd {
        let api: http::Uri = crate::support::lab_setting("LAB_API").parse().unwrap();
        let direct = format!("127.0.0.1,{}", api.host().unwrap());
        command.env("HTTPS_PROXY", &self.url).env("HTTP_PROXY", &self.url).env("NO_PROXY", direct)
    }
}

/// A field of a form or a query.
pub(super) fn field(form: &str, name: &str) -> String {
    let mut fields = url::form_urlencoded::parse(form.as_bytes());
    fields.find(|(key, _)| key == name).map(|(_, value)| value.into_owned()).unwrap_or_default()
}

pub(super) fn header<'a>(headers: &'a http::HeaderMap, name: &str) -> &'a str {
    headers.get(name).map_or("", |value| value.to_str().unwrap())
}
