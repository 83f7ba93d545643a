//! The names of contents and objects.

use std::fmt;

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ContentId {
    /// A letter for a kind of metadata, or zero for the data of a file.
    pub prefix: u8,
    /// The end of the hash. It is all that the cipher uses, and enough to tell contents apart.
    pub hash: [u8; 16],
}

impl ContentId {
    /// From a key of an index blob.
    pub fn from_key(key: &[u8]) -> Option<Self> {
        let (prefix, hash) = key.split_first()?;
        Some(Self { prefix: *prefix, hash: *hash.last_chunk()? })
    }

    fn parse(text: &str) -> Option<Self> {
        let (prefix, digits) = match text.as_bytes() {
            [prefix @ b'g'..=b'z', digits @ ..] => (*prefix, digits),
            digits => (0, digits),
        };
        Some(Self { prefix, hash: *hex::decode(digits).ok()?.last_chunk()? })
    }
}

impl fmt::Display for ContentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = String::from_iter((self.prefix != 0).then_some(char::from(self.prefix)));
        write!(f, "content {prefix}{}", hex::encode(self.hash))
    }
}

/// A list of pieces that is itself indirect describes hundreds of gigabytes, and each level thousands of times more.
const MAX_INDIRECTION: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct ObjectId {
    pub content: ContentId,
    /// Above zero, the object with one less lists the pieces of this one.
    pub indirection: u8,
    /// Index format 1 cannot say that a content is compressed, so there the object's ID does.
    pub is_compressed: bool,
}

impl TryFrom<String> for ObjectId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let indirection = text.bytes().take_while(|letter| *letter == b'I').count();
        let indirection = u8::try_from(indirection).ok().filter(|levels| *levels <= MAX_INDIRECTION);
        let rest = text.trim_start_matches('I');
        let (is_compressed, rest) = rest.strip_prefix('Z').map_or((false, rest), |rest| (true, rest));
        // Early releases marked a direct object.
        let content = ContentId::parse(rest.strip_prefix('D').unwrap_or(rest));
        let (indirection, content) = indirection.zip(content).ok_or("an object ID is malformed")?;
        Ok(Self { content, indirection, is_compressed })
    }
}
