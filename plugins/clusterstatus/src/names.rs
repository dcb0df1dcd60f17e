//! The names that Fleet derives from a Cluster's.

use sha2::{Digest, Sha256};

fn hash(bytes: &[u8], digits: usize) -> String {
    hex::encode(Sha256::digest(bytes))[..digits].into()
}

pub fn cluster_namespace(namespace: &str, name: &str) -> String {
    let key = format!("{namespace}::{name}");
    safe_concat(&["cluster", namespace, name, &hash(&key.as_bytes()[..key.len().min(100)], 12)])
}

pub fn agent_bundle(name: &str) -> String {
    safe_concat(&["fleet-agent", name])
}

/// Joins the parts into at most 63 bytes. Object names are ASCII.
fn safe_concat(parts: &[&str]) -> String {
    let joined = parts.join("-");
    if joined.len() <= 63 {
        return joined;
    }
    let kept = if matches!(joined.as_bytes()[56], b'a'..=b'z' | b'0'..=b'9') { 57 } else { 56 };
    format!("{}-{}", &joined[..joined.floor_char_boundary(kept)], hash(joined.as_bytes(), 62 - kept))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_match_those_of_fleet() {
        let a = |count| "a".repeat(count);
        for (namespace, name, expected) in [
            ("fleet-local", "cluster-294db1acfa77".into(), "cluster-294db1acfa77-d9ccf852678f".into()),
            ("fleet-local", "local".into(), "local-1a3d67d0a899".into()),
            ("fleet-default", "c-5gdxx".into(), "c-5gdxx-aa4329d03704".into()),
            ("fleet-default", a(28), a(28) + "-63ce5b2908f6"),
            ("fleet-default", a(29), a(29) + "-91a02-04843"),
            ("fleet-default", a(34), a(34) + "-1ed97e"),
            ("fleet-default", a(120), a(35) + "-ab71b"),
        ] {
            assert_eq!(cluster_namespace(namespace, &name), format!("cluster-{namespace}-{expected}"));
        }
    }
}
