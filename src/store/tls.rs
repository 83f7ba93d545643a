//! Which servers a client of a store trusts: those of the system's authorities, and of the user's own.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

/// `authorities` is a PEM bundle. With `insecure`, any certificate is accepted.
pub(crate) fn client_config(authorities: Option<&str>, insecure: bool) -> Result<ClientConfig> {
    let given = CertificateDer::pem_slice_iter(authorities.unwrap_or_default().as_bytes());
    let given = given.collect::<Result<Vec<_>, _>>().ok().context("the CA bundle is not valid PEM")?;
    ensure!(authorities.is_none() || !given.is_empty(), "the CA bundle holds no PEM certificate");
    let crypto = Arc::new(aws_lc_rs::default_provider());
    let chains = || rustls_platform_verifier::Verifier::new_with_extra_roots(given.clone(), crypto.clone());
    let chains = (!insecure).then(chains).transpose().context("cannot load the CA certificates")?;
    let verifier = Arc::new(Verifier { chains, given, algorithms: crypto.signature_verification_algorithms });
    let builder = ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

/// Also accepts a server that presents one of the user's authorities itself, as Go and OpenSSL do. `openssl req -x509`
/// marks its certificates `CA:TRUE`, which rustls refuses in a server.
#[derive(Debug)]
struct Verifier {
    /// `None` if certificates are not checked.
    chains: Option<rustls_platform_verifier::Verifier>,
    given: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn was_given(&self, certificate: &CertificateDer<'_>) -> bool {
        let in_file =
            |path| CertificateDer::pem_file_iter(path).into_iter().flatten().flatten().any(|it| it == *certificate);
        self.given.iter().any(|it| it == certificate) || std::env::var_os("SSL_CERT_FILE").is_some_and(in_file)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(chains) = &self.chains else { return Ok(ServerCertVerified::assertion()) };
        match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The dates have been checked by the time of this error, and the name has not.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if matches!(cause.0.downcast_ref::<webpki::Error>(), Some(webpki::Error::CaUsedAsEndEntity))
                    && self.was_given(certificate) =>
            {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.chains {
            Some(_) => verify_tls12_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.chains {
            Some(_) => verify_tls13_signature(message, certificate, signature, &self.algorithms),
            // The certificate may be one that cannot even be parsed, such as one of version 1.
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// From `openssl req -x509 -newkey ec -subj /CN=store -addext subjectAltName=DNS:store.test -days 30`.
    const SELF_SIGNED: &str = "-----BEGIN CERTIFICATE-----
MIIBjDCCATKgAwIBAgIUe6oIQl1ib6tL7ZvMXn0VnMQGtp0wCgYIKoZIzj0EAwIw
EDEOMAwGA1UEAwwFc3RvcmUwHhcNMjYxMjMwMDc1NjQ3WhcNMjcwMTI5MDc1NjQ3
WjAQMQ4wDAYDVQQDDAVzdG9yZTBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABLWp
Yku1NY4FiFOXIk4Jw9Z3jS7bXrgR4dM6EAd24JkjTiCTegB11yXRM0v2TvIKyByW
Xumiqv/Y5yVzUXn7dP6jajBoMB0GA1UdDgQWBBTaYPBT/32LzBW8f3rdsakjZZ+E
PDAfBgNVHSMEGDAWgBTaYPBT/32LzBW8f3rdsakjZZ+EPDAPBgNVHRMBAf8EBTAD
AQH/MBUGA1UdEQQOMAyCCnN0b3JlLnRlc3QwCgYIKoZIzj0EAwIDSAAwRQIhAL2d
6HymBQZt4dGq2/bxS41hezwyzQcIfUjiYzuRU++3AiB+nEbsIWDjugDcdKB9BKKU
ojKiMt+XwPeu7KIqhzTuVw==
-----END CERTIFICATE-----";
    /// The same again, with another key.
    const LOOKALIKE: &str = "-----BEGIN CERTIFICATE-----
MIIBjDCCATKgAwIBAgIUQ5pIminPTDALXWR3aCdHZmV5v+kwCgYIKoZIzj0EAwIw
EDEOMAwGA1UEAwwFc3RvcmUwHhcNMjYxMjMwMDc1NjQ3WhcNMjcwMTI5MDc1NjQ3
WjAQMQ4wDAYDVQQDDAVzdG9yZTBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABMOi
t6xEA7tkWSZhi+4C7PupGF2cn5sNMRbsNTQw7EoJzTzZX4TOEwAaTzLfW3VWL1mZ
jkr414z1gPv9uxTGbjijajBoMB0GA1UdDgQWBBQZef4gECU3dfMnK7NL5niMM/fe
1zAfBgNVHSMEGDAWgBQZef4gECU3dfMnK7NL5niMM/fe1zAPBgNVHRMBAf8EBTAD
AQH/MBUGA1UdEQQOMAyCCnN0b3JlLnRlc3QwCgYIKoZIzj0EAwIDSAAwRQIhAOyo
Gjz1+apPGKQorZA8bxEcpF82veQxhPMd/X8VtmFyAiAa1kqfPWt3Uh4ZNxnJbsq/
dGvEPtdbFYXRKz8Hd02quQ==
-----END CERTIFICATE-----";
    /// A day into their lives.
    const VALID_AT: u64 = 1_798_703_000;

    fn verdict(given: &str, name: &'static str, days_later: u64) -> String {
        let (crypto, parse) = (Arc::new(aws_lc_rs::default_provider()), |pem: &str| {
            CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()
        });
        let (given, algorithms) = (vec![parse(given)], crypto.signature_verification_algorithms);
        let chains = rustls_platform_verifier::Verifier::new_with_extra_roots(given.clone(), crypto).unwrap();
        let now = UnixTime::since_unix_epoch(Duration::from_secs(VALID_AT + days_later * 86400));
        let verifier = Verifier { chains: Some(chains), given, algorithms };
        let verdict = verifier.verify_server_cert(&parse(SELF_SIGNED), &[], &name.try_into().unwrap(), &[], now);
        verdict.map_or_else(|error| error.to_string(), |_| "accepted".to_owned())
    }

    #[test]
    fn a_self_signed_ca_serves_only_if_it_was_given_is_current_and_has_the_name() {
        for (verdict, expected) in [
            (verdict(SELF_SIGNED, "store.test", 0), "accepted"),
            (verdict(LOOKALIKE, "store.test", 0), "CaUsedAsEndEntity"),
            (verdict(SELF_SIGNED, "other.test", 0), "not valid for name"),
            (verdict(SELF_SIGNED, "store.test", 30), "certificate expired"),
        ] {
            assert!(verdict.contains(expected), "expected {expected:?} in {verdict:?}");
        }
    }
}
