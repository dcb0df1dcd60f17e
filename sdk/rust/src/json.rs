//! Converts between JSON and Rust values, where serde_json's own functions would refuse or change a value.

use serde::{Deserialize, Serialize};
use serde_json::{Deserializer, Value};

/// The most levels of maps and lists, as in the host. Decoding recurses, so this bounds its stack.
const MAX_DEPTH: usize = 500;

/// Decodes JSON, also beyond serde_json's limit of 128 levels.
pub(crate) fn from_slice<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    let mut is_limited = true;
    loop {
        let mut parser = Deserializer::from_slice(json);
        if !is_limited {
            parser.disable_recursion_limit();
        }
        match T::deserialize(&mut parser) {
            // Measuring takes time, so only text that has failed is measured.
            Err(error) if is_limited && error.is_syntax() && depth(json) <= MAX_DEPTH => is_limited = false,
            Err(error) => return Err(error),
            Ok(value) => return parser.end().map(|()| value),
        }
    }
}

/// A value as it is encoded. `serde_json::to_value` would turn the `f32` 0.1 into 0.10000000149011612.
pub(crate) fn to_value(value: &impl Serialize) -> serde_json::Result<Value> {
    from_slice(&serde_json::to_vec(value)?)
}

/// How many levels of maps and lists the JSON has.
fn depth(json: &[u8]) -> usize {
    let (mut level, mut deepest) = (0usize, 0);
    let mut is_in_string = false;
    let mut is_escaped = false;
    for &byte in json {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            b'[' | b'{' if !is_in_string => level += 1,
            b']' | b'}' if !is_in_string => level = level.saturating_sub(1),
            _ => {}
        }
        deepest = level.max(deepest);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_keep_their_digits() {
        assert_eq!(to_value(&0.1f32).unwrap().to_string(), "0.1");
        assert_eq!(from_slice::<Value>(b"0.9999999999999999").unwrap().to_string(), "0.9999999999999999");
    }

    #[test]
    fn nesting_is_decoded_up_to_the_limit() {
        let nested = |depth: usize| "[".repeat(depth) + r#""\"[{""# + &"]".repeat(depth);
        assert_eq!(from_slice::<Value>(nested(MAX_DEPTH).as_bytes()).unwrap().to_string(), nested(MAX_DEPTH));
        assert!(from_slice::<Value>(nested(MAX_DEPTH + 1).as_bytes()).is_err());
        assert!(from_slice::<Value>(b"[] []").is_err());
    }
}
