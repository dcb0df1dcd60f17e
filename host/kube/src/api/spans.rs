//! The stretches of a text that make up a part of it, in a few bytes.

use std::ops::Range;

/// A length goes on in the next byte after this one.
const CONTINUED: u8 = u8::MAX;

/// The lengths of the stretches to skip and to keep, in turns.
#[derive(Default)]
pub struct Spans(Box<[u8]>);

/// Collects the stretches to keep, in order.
#[derive(Default)]
pub struct SpansBuilder {
    lengths: Vec<u8>,
    /// Where the stretches in `lengths` end.
    encoded_to: usize,
    /// The latest stretch, which the next one may extend.
    open: Range<usize>,
}

impl SpansBuilder {
    pub fn keep(&mut self, stretch: Range<usize>) {
        if stretch.start != self.open.end {
            self.close();
            self.open.start = stretch.start;
        }
        self.open.end = stretch.end;
    }

    pub fn finish(mut self) -> Spans {
        self.close();
        Spans(self.lengths[..].into())
    }

    fn close(&mut self) {
        for length in [self.open.start - self.encoded_to, self.open.len()] {
            self.lengths.extend(std::iter::repeat_n(CONTINUED, length / usize::from(CONTINUED)));
            self.lengths.push((length % usize::from(CONTINUED)) as u8);
        }
        self.encoded_to = self.open.end;
    }
}

impl Spans {
    /// The memory that they take.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Appends the kept stretches of the text that they were made for.
    pub fn copy(&self, text: &str, out: &mut String) {
        let mut start = 0;
        let mut end = 0;
        let mut is_kept = false;
        for &byte in &self.0 {
            end += usize::from(byte);
            if byte == CONTINUED {
                continue;
            }
            if is_kept {
                out.push_str(&text[start..end]);
            }
            start = end;
            is_kept = !is_kept;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_exactly_the_kept_stretches_of_any_length() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text = String::new();
            let mut expected = String::new();
            let mut builder = SpansBuilder::default();
            for _ in 0..random.usize(..12) {
                let length = *random.choice(&[0, 1, 7, 254, 255, 256, 510, 900]).unwrap();
                let letter = *random.choice(&['a', 'b', 'c', 'é']).unwrap();
                let stretch = letter.to_string().repeat(length);
                if random.bool() {
                    builder.keep(text.len()..text.len() + stretch.len());
                    expected += &stretch;
                }
                text += &stretch;
            }
            let mut copied = String::new();
            builder.finish().copy(&text, &mut copied);
            assert_eq!(copied, expected, "seed {seed}");
        }
    }
}
