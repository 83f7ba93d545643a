//! Cuts a list reply into its items as the bytes arrive, so that memory follows the largest object and not the page.
//!
//! It tracks only strings and nesting. An item is an object directly inside a top-level array, and `items` is a
//! list's only such array. All else is the envelope, which stays valid JSON with that array empty.

#[derive(Default)]
pub(super) struct Splitter {
    depth: usize,
    in_string: bool,
    escaped: bool,
    in_items: bool,
    item: Vec<u8>,
    envelope: Vec<u8>,
}

impl Splitter {
    /// Feeds the next bytes, and gives the items that they complete.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let mut items = Vec::new();
        // Where the bytes begin that belong to the item under way.
        let mut start = 0;
        let mut at = 0;
        while at < bytes.len() {
            let in_item = self.in_items && self.depth > 2;
            if in_item && self.in_string && !self.escaped {
                match memchr::memchr2(b'"', b'\\', &bytes[at..]) {
                    Some(plain) => at += plain,
                    None => break,
                }
            }
            let (byte, was_in_items) = (bytes[at], self.in_items);
            self.step(byte);
            at += 1;
            if !(was_in_items && self.in_items) {
                self.envelope.push(byte);
            } else if !in_item && self.depth > 2 {
                start = at - 1;
            } else if in_item && self.depth == 2 {
                self.item.extend_from_slice(&bytes[start..at]);
                items.push(std::mem::take(&mut self.item));
            }
        }
        if self.in_items && self.depth > 2 {
            self.item.extend_from_slice(&bytes[start..]);
        }
        items
    }

    fn step(&mut self, byte: u8) {
        if self.in_string {
            self.in_string = self.escaped || byte != b'"';
            self.escaped = !self.escaped && byte == b'\\';
            return;
        }
        match byte {
            b'"' => self.in_string = true,
            b'{' | b'[' => {
                self.depth += 1;
                self.in_items |= self.depth == 2 && byte == b'[';
            }
            b'}' | b']' => {
                self.depth = self.depth.saturating_sub(1);
                self.in_items &= self.depth >= 2;
            }
            _ => {}
        }
    }

    /// The reply without its items. It does not parse if the reply was cut off.
    pub fn envelope(&self) -> &[u8] {
        &self.envelope
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn items_survive_any_text_and_any_chunking(
            texts in prop::collection::vec(r#"[\[\]{}"\\,a世]{0,12}"#, 0..5),
            chunk in 1..40usize,
            pretty: bool,
        ) {
            let items: Vec<_> = texts.iter().map(|text| json!({text: [{"a": text}, [1]], "items": []})).collect();
            let list = json!({"a": "[{", "items": items, "metadata": {"continue": "x\"", "list": [{}]}});
            let bytes = if pretty { serde_json::to_vec_pretty(&list) } else { serde_json::to_vec(&list) }.unwrap();

            let mut splitter = Splitter::default();
            let found: Vec<_> = bytes.chunks(chunk).flat_map(|bytes| splitter.push(bytes)).collect();
            let found: Vec<Value> = found.iter().map(|item| serde_json::from_slice(item).unwrap()).collect();
            prop_assert_eq!(found, items);
            let envelope: Value = serde_json::from_slice(splitter.envelope()).unwrap();
            prop_assert_eq!(&envelope["metadata"], &list["metadata"]);
        }

        #[test]
        fn a_reply_cut_anywhere_has_no_valid_envelope(cut in 0..48usize) {
            let reply = br#"{"metadata":{},"items":[{"a":"]}"},{"b":{"c":1}}]}"#;
            let mut splitter = Splitter::default();
            splitter.push(&reply[..cut]);
            prop_assert!(serde_json::from_slice::<Value>(splitter.envelope()).is_err());
        }

        #[test]
        fn noise_never_panics(chunks in prop::collection::vec(r#"[\[\]{}"\\a]{0,20}"#, 0..6)) {
            let mut splitter = Splitter::default();
            let out: usize = chunks.iter().flat_map(|chunk| splitter.push(chunk.as_bytes())).map(|item| item.len()).sum();
            prop_assert!(out <= chunks.concat().len());
        }
    }
}
