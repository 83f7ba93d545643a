//! Cuts a list response into its items as the bytes arrive, so that memory follows the largest object and not the page.
//!
//! The items are in a top-level array, and `items` is a list's only such array. The parser that reads an item also finds
//! its end, so there is no pass for that. All else is the envelope, which stays valid JSON with that array empty.

/// Little enough to stay in the processor's cache, and enough that few items are met before they are whole.
const STRIDE_BYTES: usize = 48 << 10;

#[derive(Default)]
pub(super) struct Splitter {
    pending: Vec<u8>,
    /// How much of an unfinished item was pending after the last split.
    left_over: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
    in_items: bool,
    envelope: Vec<u8>,
}

impl Splitter {
    pub fn push(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// An unfinished item is read again from its start. Waiting for twice the bytes keeps that linear.
    pub fn is_worth_splitting(&self) -> bool {
        self.pending.len() >= STRIDE_BYTES.max(2 * self.left_over)
    }

    /// Gives the items that have arrived whole. `first` reads one from the start of its bytes, and gives its length.
    pub fn split<T>(&mut self, first: impl Fn(&[u8]) -> serde_json::Result<(T, usize)>) -> serde_json::Result<Vec<T>> {
        // A number that is cut short passes for a wrong one, whereas input that ends at a brace is plainly unfinished.
        let end = memchr::memrchr(b'}', &self.pending).map_or(0, |brace| brace + 1);
        let (mut items, mut at) = (Vec::new(), 0);
        while at < end {
            let byte = self.pending[at];
            if !self.in_items || byte == b']' {
                self.add_to_envelope(byte);
                at += 1;
            } else if byte == b',' || byte.is_ascii_whitespace() {
                at += 1;
            } else {
                match first(&self.pending[at..end]) {
                    Ok((item, length)) => {
                        items.push(item);
                        at += length;
                    }
                    Err(error) if error.is_eof() => break,
                    Err(error) => return Err(error),
                }
            }
        }
        self.pending.drain(..at);
        self.left_over = self.pending.len();
        Ok(items)
    }

    fn add_to_envelope(&mut self, byte: u8) {
        self.envelope.push(byte);
        if self.in_string {
            self.in_string = self.escaped || byte != b'"';
            self.escaped = !self.escaped && byte == b'\\';
            return;
        }
        match byte {
            b'"' => self.in_string = true,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.in_items = self.depth == 2 && byte == b'[';
    }

    /// The response without its items, as of the last split. It does not parse if the response was cut off.
    pub fn envelope(&self) -> &[u8] {
        &self.envelope
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;

    fn split<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> serde_json::Result<(Vec<Value>, Option<Value>)> {
        let first = |bytes: &[u8]| {
            // As in a real item, most of it is skipped, and skipping has errors of its own.
            let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<serde::de::IgnoredAny>();
            values.next().unwrap()?;
            Ok((serde_json::from_slice(&bytes[..values.byte_offset()])?, values.byte_offset()))
        };
        let (mut splitter, mut items) = (Splitter::default(), Vec::new());
        for chunk in chunks {
            splitter.push(chunk);
            items.extend(splitter.split(first)?);
        }
        Ok((items, serde_json::from_slice(splitter.envelope()).ok()))
    }

    #[test]
    fn a_large_item_is_not_read_again_for_every_stride() {
        let (mut splitter, read) = (Splitter::default(), std::cell::Cell::new(0));
        splitter.push(br#"{"items":[{"a":""#);
        for _ in 0..1000 {
            splitter.push(&[b'}'; 4000]);
            if splitter.is_worth_splitting() {
                let unfinished = |bytes: &[u8]| {
                    read.set(read.get() + bytes.len());
                    serde_json::from_slice::<((), usize)>(b"")
                };
                assert!(splitter.split(unfinished).unwrap().is_empty());
            }
        }
        assert!((2_000_000..8_000_000).contains(&read.get()), "{read:?}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn items_survive_any_text_and_any_chunking(
            texts in prop::collection::vec(r#"[\[\]{}"\\,a世\x01]{0,12}"#, 0..5),
            chunk in 1..40usize,
            pretty: bool,
        ) {
            let item = |text: &String| json!({text: [{"a": text}, [-1.5e-300, true, null]], "items": []});
            let items: Vec<_> = texts.iter().map(item).collect();
            let mut list = json!({"a": "[{", "items": items, "metadata": {"continue": "x\"", "list": [{}]}});
            let bytes = if pretty { serde_json::to_vec_pretty(&list) } else { serde_json::to_vec(&list) }.unwrap();
            list["items"] = json!([]);
            prop_assert_eq!(split(bytes.chunks(chunk)).unwrap(), (items, Some(list)));
        }

        #[test]
        fn a_response_cut_anywhere_has_no_valid_envelope(cut in 0..53usize) {
            let response = br#"{"metadata":{},"items":[{"a":"]}"},{"b":{"c":-1.5}}]}"#;
            prop_assert_eq!(split([&response[..cut]]).unwrap().1, None);
        }

        #[test]
        fn noise_never_panics(chunks in prop::collection::vec(r#"[\[\]{}"\\a]{0,20}"#, 0..6)) {
            let items = split(chunks.iter().map(String::as_bytes)).map_or(0, |(items, _)| items.len());
            prop_assert!(2 * items <= chunks.concat().len());
        }
    }
}
