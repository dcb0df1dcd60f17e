//! Compresses cached objects. Those of one kind are much alike, so a few serve as the dictionary for all.

use std::borrow::Cow;
use std::sync::Arc;

use lz4_flex::block::{compress_with_dict, decompress_with_dict};

/// How much of a watch is left uncompressed. A smaller watch would save less than its dictionary costs.
const PLAIN_BYTES: usize = 64 << 10;
/// The size of a dictionary. A larger one saves little more, and is read again for each object that is compressed.
const DICTIONARY_BYTES: usize = 16 << 10;

/// An object's JSON, plain or compressed.
pub enum Text {
    Plain(Box<str>),
    Compressed { bytes: Box<[u8]>, length: usize, dictionary: Arc<Vec<u8>> },
}

impl Text {
    /// The length of the uncompressed text.
    pub fn len(&self) -> usize {
        match self {
            Self::Plain(text) => text.len(),
            Self::Compressed { length, .. } => *length,
        }
    }

    pub fn read(&self) -> Cow<'_, str> {
        match self {
            Self::Plain(text) => Cow::Borrowed(text),
            Self::Compressed { bytes, length, dictionary } => {
                let bytes =
                    decompress_with_dict(bytes, *length, dictionary).expect("it was compressed with this dictionary");
                Cow::Owned(String::from_utf8(bytes).expect("it was compressed from text"))
            }
        }
    }
}

/// Compresses the objects of one watch.
#[derive(Default)]
pub struct Compressor {
    dictionary: Arc<Vec<u8>>,
}

impl Compressor {
    /// Compresses a text in place, if that is worthwhile.
    ///
    /// Texts stay plain while their watch holds at most `PLAIN_BYTES`, however often they change. So do the next ones,
    /// which fill the dictionary. After that, a text is compressed if that saves more than a quarter of it.
    pub(super) fn compress(&mut self, text: &mut Text, watch_bytes: usize) {
        let Text::Plain(plain) = text else { return };
        if watch_bytes <= PLAIN_BYTES {
            return;
        }
        let room = DICTIONARY_BYTES - self.dictionary.len();
        if room > 0 {
            Arc::make_mut(&mut self.dictionary).extend(plain.bytes().take(room));
            return;
        }
        let bytes = compress_with_dict(plain.as_bytes(), &self.dictionary);
        if bytes.len() < plain.len() / 4 * 3 {
            *text =
                Text::Compressed { bytes: bytes[..].into(), length: plain.len(), dictionary: self.dictionary.clone() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_watch_gets_no_dictionary_however_often_it_changes() {
        let mut compressor = Compressor::default();
        for _ in 0..1000 {
            compressor.compress(&mut Text::Plain("x".repeat(2000).into()), 2000);
        }
        assert_eq!(compressor.dictionary.capacity(), 0);
    }

    #[test]
    fn any_text_reads_back_and_only_similar_ones_in_a_large_watch_are_compressed() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut compressor = Compressor::default();
            let shared: String = (0..1000).map(|_| random.alphanumeric()).collect();
            for number in 0..200 {
                let own: String = (0..random.usize(..20)).map(|_| random.char(..)).collect();
                let is_similar = number % 2 == 0;
                let original =
                    if is_similar { own + &shared } else { (0..1000).map(|_| random.alphanumeric()).collect() };
                let mut text = Text::Plain(original.as_str().into());
                compressor.compress(&mut text, (number + 1) * 1000);
                assert_eq!((text.len(), text.read()), (original.len(), original.as_str().into()), "seed {seed}");
                if !(60..100).contains(&number) {
                    assert_eq!(matches!(text, Text::Compressed { .. }), is_similar && number >= 100, "seed {seed}");
                }
            }
        }
    }
}
