//! What a key's object was before each of the changes that the key has yet to handle.

use oarlock_common::{Quota, Reservation, Result};

/// Beyond these, changes are merged. With the object itself, the versions then fit what every SDK can take.
const MAX_VERSIONS: usize = 16;
const MAX_BYTES: usize = 4 << 20;

/// The oldest version comes first. None stands for the time before the object was there.
#[derive(Default)]
pub struct Previous(Vec<Option<Version>>);

struct Version {
    json: Vec<u8>,
    _charge: Reservation,
}

impl Previous {
    /// The JSON for a key that takes its object as new.
    pub const AS_NEW: &[u8] = b"[null]";

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds what the object was before a change. It fails if a tenant has no room for that.
    pub(super) fn add(&mut self, json: Option<Vec<u8>>, quota: &Quota) -> Result<()> {
        let version = json.map(|json| quota.reserve(json.len()).map(|_charge| Version { json, _charge }));
        self.push(version.transpose()?);
        Ok(())
    }

    /// Has the key also take its object as new, as at a start.
    pub(super) fn start_as_new(&mut self) {
        if !matches!(self.0.first(), Some(None)) {
            self.0.insert(0, None);
        }
    }

    /// Puts back the versions that a reconcile has taken and not handled.
    pub fn put_back(&mut self, earlier: Self) {
        for later in std::mem::replace(self, earlier).0 {
            self.push(later);
        }
    }

    /// When there is no room, the latest versions make way for the new one. The first always stays.
    fn push(&mut self, version: Option<Version>) {
        self.0.push(version);
        let bytes = |versions: &[Option<Version>]| versions.iter().flatten().map(|it| it.json.len()).sum::<usize>();
        while self.0.len() > MAX_VERSIONS || (self.0.len() > 1 && bytes(&self.0) > MAX_BYTES) {
            self.0.remove((self.0.len() - 2).max(1));
        }
    }

    /// The versions as a JSON array.
    pub fn to_json(&self) -> Vec<u8> {
        let versions = self.0.iter().map(|version| version.as_ref().map_or(&b"null"[..], |version| &version.json));
        [b"[", &Vec::from_iter(versions).join(&b',')[..], b"]"].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(versions: impl IntoIterator<Item = String>) -> Previous {
        let mut previous = Previous::default();
        versions.into_iter().for_each(|json| previous.add(Some(json.into()), &Quota::default()).unwrap());
        previous
    }

    #[test]
    fn the_first_and_the_latest_version_stay_when_changes_are_merged() {
        let mut previous = of((20..40).map(|number| number.to_string()));
        previous.put_back(of(["1".into()]));
        previous.start_as_new();
        assert_eq!(previous.to_json(), b"[null,1,20,21,22,23,24,25,26,27,28,29,30,31,32,33,39]");

        let large = |digit: &str| digit.repeat(MAX_BYTES / 2);
        assert!(of(["1", "2", "3"].map(large)).to_json() == format!("[{},{}]", large("1"), large("3")).as_bytes());
    }
}
