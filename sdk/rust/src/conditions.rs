//! Standard status conditions.

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::jiff::Timestamp;

/// A condition that is `"True"` or `"False"` as of `now`, to pass to [`set`].
pub fn new(kind: &str, status: bool, reason: &str, message: &str, now: Timestamp) -> Condition {
    Condition {
        type_: kind.into(),
        status: if status { "True" } else { "False" }.into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: Time(now),
        observed_generation: None,
    }
}

/// Adds the condition or replaces the one of its type. The transition time moves only when the
/// status does, so setting the same condition again changes nothing.
pub fn set(conditions: &mut Vec<Condition>, mut condition: Condition) {
    match conditions.iter_mut().find(|existing| existing.type_ == condition.type_) {
        Some(existing) => {
            if existing.status == condition.status {
                condition.last_transition_time = existing.last_transition_time.clone();
            }
            *existing = condition;
        }
        None => conditions.push(condition),
    }
}

/// Whether the condition of this type is `"True"`.
pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    conditions.iter().any(|condition| condition.type_ == kind && condition.status == "True")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut conditions = vec![new("Other", true, "Theirs", "", at(0))];
        set(&mut conditions, new("Ready", false, "Starting", "", at(1)));
        set(&mut conditions, new("Ready", false, "Waiting", "", at(2)));
        assert_eq!((conditions[1].reason.as_str(), conditions[1].last_transition_time.0), ("Waiting", at(1)));
        assert!(!is_true(&conditions, "Ready"));

        set(&mut conditions, new("Ready", true, "Up", "", at(3)));
        assert_eq!((conditions.len(), conditions[1].last_transition_time.0), (2, at(3)));
        assert!(is_true(&conditions, "Ready"));
    }
}
