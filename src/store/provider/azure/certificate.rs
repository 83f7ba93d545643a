//! An application's client certificate, and the signed assertion that Entra ID takes in place of a secret.
//!
//! Microsoft's `azure_identity` does this only with OpenSSL, which the image does not have.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64_URL, Engine};
use rustls::SignatureScheme;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, Signer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const LIFETIME_SECONDS: i64 = 10 * 60;

pub(super) struct Certificate {
    header: Value,
    signer: Box<dyn Signer>,
}

impl Certificate {
    /// `send_chain` is for applications that trust a subject and an issuer, rather than one certificate.
    pub(super) fn parse(pem: &[u8], send_chain: bool) -> Result<Self> {
        let key = PrivateKeyDer::from_pem_slice(pem).ok().context(
            "the client certificate must be PEM with its private key and no password; convert a .pfx with \
             `openssl pkcs12 -nodes`, or decrypt a key with `openssl pkey`",
        )?;
        let key = any_supported_type(&key).ok();
        let signer = key.as_ref().and_then(|key| key.choose_scheme(&[SignatureScheme::RSA_PSS_SHA256]));
        let (key, signer) =
            key.zip(signer).context("the client certificate's key must be RSA, of 2048 bits or more")?;

        let mut chain: Vec<_> = CertificateDer::pem_slice_iter(pem).flatten().collect();
        let is_own =
            |it: &CertificateDer<'static>| CertifiedKey::new(vec![it.clone()], key.clone()).keys_match().is_ok();
        let own = chain.iter().position(is_own);
        let own =
            own.context("the client certificate's PEM holds no certificate for its private key; put both in it")?;
        chain[..=own].rotate_right(1);

        let mut header =
            json!({"alg": "PS256", "typ": "JWT", "x5t#S256": BASE64_URL.encode(Sha256::digest(&chain[0]))});
        if send_chain {
            header["x5c"] = chain.iter().map(|it| BASE64_STANDARD.encode(it)).collect();
        }
        Ok(Self { header, signer })
    }

    pub(super) fn assertion(&self, client: &str, token_url: &str) -> Result<String> {
        let (now, id) = (jiff::Timestamp::now().as_second(), format!("{:032x}", rand::random::<u128>()));
        let claims = json!({
            "aud": token_url, "iss": client, "sub": client, "jti": id, "iat": now, "nbf": now, "exp": now + LIFETIME_SECONDS,
        });
        let signed = [&self.header, &claims].map(|part| BASE64_URL.encode(part.to_string())).join(".");
        Ok(format!("{signed}.{}", BASE64_URL.encode(self.signer.sign(signed.as_bytes())?)))
    }
}
