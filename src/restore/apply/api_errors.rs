//! What the API server's refusals mean for a restore.
//!
//! The API server gives these causes no codes of their own, so they are told apart by its messages.

use crate::cluster::ApiError;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The name is taken.
    Exists,
    /// A node port is taken. That is checked before the name, so the Service itself may be what holds it.
    PortTaken,
    /// The object has fields that this version of the API does not know.
    UnknownFields,
    /// The object breaks the API's own rules, which no other object can change.
    Invalid,
    /// A controller has yet to catch up with what was just created.
    Early,
    /// The webhook behind this Service did not respond.
    NoResponse { namespace: String, service: String },
    /// Anything else. Restoring other objects may remove the cause.
    Other,
}

impl Refusal {
    pub(super) fn of(error: &anyhow::Error) -> Self {
        api(error).map_or(Self::Other, |error| Self::classify(error.code, &error.reason, &error.message))
    }

    fn classify(code: u16, reason: &str, message: &str) -> Self {
        let says = |text| message.contains(text);
        let by_admission = says("admission webhook") || says("AdmissionPolicy");
        match code {
            409 if reason == "AlreadyExists" => Self::Exists,
            500.. if says("failed calling webhook") || says("conversion webhook") => {
                service(message).map_or(Self::Other, |(name, namespace)| Self::NoResponse {
                    namespace: namespace.to_owned(),
                    service: name.to_owned(),
                })
            }
            _ if by_admission => Self::Other,
            _ if says("port is already allocated") => Self::PortTaken,
            400 | 422 if says("strict decoding error") => Self::UnknownFields,
            400 | 422 => Self::Invalid,
            403 if says(r#"serviceaccount "default" not found"#) || says("status unknown for quota") => Self::Early,
            404 if says("could not find the requested resource") => Self::Early,
            _ => Self::Other,
        }
    }
}

pub(super) fn api(error: &anyhow::Error) -> Option<&ApiError> {
    error.chain().find_map(|cause| cause.downcast_ref())
}

pub(super) fn has_code(error: &anyhow::Error, code: u16) -> bool {
    api(error).is_some_and(|error| error.code == code)
}

/// The name and namespace in `https://NAME.NAMESPACE.svc:443/path`.
fn service(message: &str) -> Option<(&str, &str)> {
    let (_, url) = message.split_once("https://")?;
    url.split_once(".svc")?.0.split_once('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_denial_is_not_taken_for_an_invalid_object() {
        let denied = r#"configmaps "a" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request"#;
        assert_eq!(Refusal::classify(422, "Invalid", denied), Refusal::Other);
        assert_eq!(Refusal::classify(422, "Invalid", "spec.selector: field is immutable"), Refusal::Invalid);
    }

    #[test]
    fn a_silent_webhook_is_traced_to_its_service() {
        let message = r#"failed calling webhook "a.b.c": Post "https://hook.certs.svc:443/?timeout=10s": no endpoints"#;
        assert_eq!(
            Refusal::classify(500, "InternalError", message),
            Refusal::NoResponse { namespace: "certs".into(), service: "hook".into() }
        );
    }
}
