//! Plugin images. As for Velero, each runs as an init container whose default command copies its plugin to `/target`.

pub(crate) const VOLUME: &str = "plugins";

/// Checks an image reference, as a flag's value.
pub(crate) fn parse(image: &str) -> Result<String, String> {
    let image = image.trim();
    let plain = image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
    if !plain || !image.starts_with(|c: char| c.is_ascii_alphanumeric()) || image.contains("://") {
        return Err("write an image as registry.example.com/name:tag".to_owned());
    }
    Ok(image.to_owned())
}

/// The image without its tag or digest.
pub(crate) fn repository(image: &str) -> &str {
    let image = image.split_once('@').map_or(image, |(name, _)| name);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_is_not_a_tag() {
        for image in ["host:5000/p", "host:5000/p:v1", "host:5000/p:v1@sha256:ab"] {
            assert_eq!(repository(&parse(image).unwrap()), "host:5000/p");
        }
        assert!(["", "a b", "a,b", "$(X)", "-x", "https://host/p"].iter().all(|image| parse(image).is_err()));
    }
}
