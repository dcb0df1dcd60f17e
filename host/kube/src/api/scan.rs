//! Walks through JSON that is known to be valid, several times quicker than a parser that checks it.
//!
//! Text that is not valid JSON gives wrong answers, but no panic.

use std::borrow::Cow;

use serde::Deserialize;

/// A JSON string, which is copied only if it holds an escape.
#[derive(Deserialize)]
pub struct JsonString<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A value as selectors compare it: a string's content, or the JSON text of anything else. Null gives `None`.
pub fn as_text(json: &str) -> Option<Cow<'_, str>> {
    match json.as_bytes().first()? {
        b'"' => serde_json::from_str(json).ok().map(|JsonString(text)| text),
        b'n' => None,
        _ => Some(json.into()),
    }
}

/// A position in JSON text, which only moves forward.
pub struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// How many bytes it has stepped over.
    pub fn position(&self) -> usize {
        self.at
    }

    /// Steps over any separators, and returns the position of the name or the value that follows.
    pub fn next_position(&mut self) -> usize {
        self.peek();
        self.at
    }

    /// Steps into the next value if that is an object, and returns whether it did.
    pub fn enter(&mut self) -> bool {
        let is_object = self.peek() == Some(b'{');
        self.at += usize::from(is_object);
        is_object
    }

    /// Steps over the name of the next field, and returns it unescaped.
    ///
    /// At the end of the object, it steps out and returns `None`.
    pub fn name(&mut self) -> Option<Cow<'a, str>> {
        let first = self.peek()?;
        let start = self.at;
        self.at += 1;
        if first != b'"' {
            return None;
        }
        let has_escapes = self.skip_string();
        let written = self.text.get(start..self.at)?;
        // A name with half of a surrogate pair cannot be unescaped, and stays as it is written.
        let unescaped = if has_escapes { as_text(written) } else { None };
        unescaped.or_else(|| written.get(1..written.len() - 1).map(Into::into))
    }

    /// Steps over the next value, and returns its text.
    pub fn value(&mut self) -> &'a str {
        self.peek();
        let bytes = self.text.as_bytes();
        let start = self.at;
        let mut depth = 0usize;
        while let Some(&byte) = bytes.get(self.at) {
            if depth == 0 && matches!(byte, b',' | b'}' | b']' | ..=b' ') {
                break;
            }
            self.at += 1;
            match byte {
                b'"' => drop(self.skip_string()),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        self.text.get(start..self.at).unwrap_or_default()
    }

    /// The text of the value at the end of a path.
    pub fn find(mut self, path: &[impl AsRef<str>]) -> Option<&'a str> {
        for wanted in path {
            if !self.enter() {
                return None;
            }
            while self.name()? != wanted.as_ref() {
                self.value();
            }
        }
        Some(self.value())
    }

    /// Whether any value at the end of a path passes the test. Null is no value.
    ///
    /// - At a list, a name of digits picks one item. Any other name is looked up in every item.
    /// - A list at the end is tested whole, and then item by item.
    /// - A key with dots is also found by the names between its dots.
    pub fn any(mut self, path: &[impl AsRef<str>], test: &mut impl FnMut(&'a str) -> bool) -> bool {
        let Some((first, rest)) = path.split_first() else {
            let value = self.value();
            let mut passes = |value: &'a str| !matches!(value, "" | "null") && test(value);
            return passes(value) || (value.starts_with('[') && Cursor::new(value).items().any(passes));
        };
        if self.peek() == Some(b'[') {
            let Some(position) = as_position(first.as_ref()) else {
                return self.items().any(|item| Cursor::new(item).any(path, test));
            };
            self.at += 1;
            return (0..position).all(|_| !self.value().is_empty()) && self.any(rest, test);
        }
        if !self.enter() {
            return false;
        }
        while let Some(key) = self.name() {
            // The key `tls` must not hide `tls.crt`.
            if let Some(below) = after_key(path, &key)
                && (below.is_empty() || matches!(self.peek(), Some(b'{' | b'[')))
            {
                return self.any(below, test);
            }
            self.value();
        }
        false
    }

    /// The items of the list at the cursor. Lists within it are flattened, so that no depth of them needs recursion.
    fn items(mut self) -> impl Iterator<Item = &'a str> {
        let mut depth = 0usize;
        std::iter::from_fn(move || {
            loop {
                match self.peek()? {
                    b'[' => depth += 1,
                    b']' if depth > 1 => depth -= 1,
                    // At the end of the list, the value is empty.
                    _ => return Some(self.value()).filter(|item| !item.is_empty()),
                }
                self.at += 1;
            }
        })
    }

    /// Steps over any separators and white space, and returns the byte that follows them.
    fn peek(&mut self) -> Option<u8> {
        let rest = self.text.as_bytes().get(self.at..)?;
        let skipped = rest.iter().position(|byte| !matches!(byte, b',' | b':' | ..=b' '))?;
        self.at += skipped;
        Some(rest[skipped])
    }

    /// Moves from after a string's opening quote to after its closing one. Returns whether there was an escape.
    #[inline]
    fn skip_string(&mut self) -> bool {
        let bytes = self.text.as_bytes();
        let mut has_escapes = false;
        while let Some(found) = bytes.get(self.at..).and_then(find_quote_or_backslash) {
            self.at += found + 1;
            if bytes[self.at - 1] == b'"' {
                return has_escapes;
            }
            // The byte after a backslash cannot end the string.
            self.at += 1;
            has_escapes = true;
        }
        self.at = bytes.len();
        has_escapes
    }
}

/// Finds the first `"` or `\`, eight bytes at a time. Most strings end before a call to `memchr` would have paid off.
#[inline]
fn find_quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xFF;
    // The lowest bit that this sets is in the first byte that equals `wanted`.
    let marks = |word: u64, wanted: u8| {
        let differences = word ^ (ONES * u64::from(wanted));
        differences.wrapping_sub(ONES) & !differences & (ONES << 7)
    };
    let (words, rest) = bytes.as_chunks::<8>();
    for (number, &word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(word);
        let found = marks(word, b'"') | marks(word, b'\\');
        if found != 0 {
            return Some(number * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|byte| matches!(byte, b'"' | b'\\')).map(|found| words.len() * 8 + found)
}

/// The position in a list that a name of digits stands for.
fn as_position(name: &str) -> Option<usize> {
    if name.bytes().all(|byte| byte.is_ascii_digit()) { name.parse().ok() } else { None }
}

/// The rest of a path whose first names, with dots between, spell this key.
fn after_key<'p, T: AsRef<str>>(path: &'p [T], mut key: &str) -> Option<&'p [T]> {
    for (position, name) in path.iter().enumerate() {
        let name: &str = name.as_ref();
        key = key.strip_prefix(name)?;
        if key.is_empty() {
            return Some(&path[position + 1..]);
        }
        key = key.strip_prefix('.')?;
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const TEXTS: [&str; 7] = ["a", "b", "", "é\"", "\\", "}],:{[", "\n "];

    fn any_value(random: &mut fastrand::Rng, depth: u32) -> Value {
        let text = |random: &mut fastrand::Rng| random.choice(TEXTS).unwrap();
        match random.u32(..3 + depth * 2) {
            0 => random.choice([json!(null), json!(true), json!(-1.5e30)]).unwrap(),
            1 | 2 => text(random).into(),
            3 => (0..random.u8(..3)).map(|_| any_value(random, depth - 1)).collect(),
            _ => (0..random.u8(..6)).map(|_| (text(random), any_value(random, depth - 1))).collect(),
        }
    }

    /// What `Cursor::any` tests, worked out on a tree. The keys in these tests have no dots or digits.
    fn values_at(value: &Value, path: &[&str], is_item: bool) -> Vec<Value> {
        match (value, path.split_first()) {
            (Value::Null, _) => Vec::new(),
            (Value::Array(items), _) => {
                let whole = (path.is_empty() && !is_item).then(|| value.clone());
                whole.into_iter().chain(items.iter().flat_map(|item| values_at(item, path, true))).collect()
            }
            (_, None) => vec![value.clone()],
            (_, Some((first, rest))) => values_at(&value[*first], rest, false),
        }
    }

    #[test]
    fn a_path_reaches_every_item_of_the_lists_on_its_way_and_survives_any_cut() {
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let value: Value = (0..3).map(|_| any_value(&mut random, 3)).collect();
            let path: Vec<&str> = (0..random.u8(..3)).map(|_| random.choice(TEXTS).unwrap()).collect();
            for text in [format!("{value}"), format!("{value:#}")] {
                let mut found: Vec<Value> = Vec::new();
                Cursor::new(&text).any(&path, &mut |value| {
                    found.push(serde_json::from_str(value).unwrap());
                    false
                });
                assert_eq!(found, values_at(&value, &path, false), "seed {seed}");
                Cursor::new(&text[..text.floor_char_boundary(random.usize(..text.len()))]).any(&path, &mut |_| false);
            }
        }
    }

    #[test]
    fn lists_within_lists_need_no_stack() {
        let text = format!(r#"{}{{"a":1}}{}"#, "[".repeat(1 << 20), "]".repeat(1 << 20));
        assert!(Cursor::new(&text).any(&["a"], &mut |value| value == "1"));
    }

    #[test]
    fn finds_what_a_parser_finds_and_survives_any_cut() {
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let value = any_value(&mut random, 3);
            let path: Vec<_> = (0..random.u8(..3)).map(|_| random.choice(TEXTS).unwrap()).collect();
            let expected = path.iter().try_fold(&value, |value, name| value.get(name));
            for text in [format!("{value}"), format!("{value:#}")] {
                let found = Cursor::new(&text).find(&path).map(|found| serde_json::from_str(found).unwrap());
                assert_eq!(found.as_ref(), expected, "seed {seed}");
                Cursor::new(&text[..text.floor_char_boundary(random.usize(..text.len()))]).find(&path);
            }
        }
    }
}
