//! The names of artifacts, such as `registry.example.com/platform/copier:1.2.0`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, bail, ensure};
use oarlock_common::files;
use serde::{Deserialize, Serialize};

use crate::url::Url;

const MAX_REPOSITORY_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;
pub(super) const DOCKER_HUB: &str = "docker.io";

/// A SHA-256, which is written as `sha256:HEX`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    const PREFIX: &str = "sha256:";

    pub fn of(bytes: &[u8]) -> Self {
        Self(format!("{}{}", Self::PREFIX, files::digest(bytes)))
    }

    pub fn hex(&self) -> &str {
        &self.0[Self::PREFIX.len()..]
    }
}

impl TryFrom<String> for Digest {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        let is_hex = |hex: &str| hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        ensure!(text.strip_prefix(Self::PREFIX).is_some_and(is_hex), "a digest is sha256: and 64 lowercase hex digits");
        Ok(Self(text))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A registry's host, and a path in that registry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    pub host: String,
    pub path: String,
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.path)
    }
}

/// A repository, with a tag, a digest or both. A digest decides, and without either the tag is `latest`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub repository: Repository,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

impl Reference {
    /// What the registry is asked for.
    pub fn tag_or_digest(&self) -> &str {
        self.digest.as_ref().map(|digest| &*digest.0).or(self.tag.as_deref()).unwrap_or("latest")
    }

    #[must_use]
    pub fn with_digest(&self, digest: Digest) -> Self {
        Self { digest: Some(digest), ..self.clone() }
    }
}

impl FromStr for Reference {
    type Err = anyhow::Error;

    /// Flux writes `oci://` before a reference, so that is taken too.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let text = text.trim().trim_start_matches("oci://");
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (host, rest) = name.split_once('/').context("write it as REGISTRY/PATH:TAG, or with @sha256:DIGEST")?;
        let (path, tag) = rest.split_once(':').map_or((rest, None), |(path, tag)| (path, Some(tag)));
        let host = normal_host(host)?;
        check_path(path)?;
        ensure!(name.len() - tag.map_or(0, |tag| tag.len() + 1) <= MAX_REPOSITORY_BYTES, "its name is too long");
        ensure!(
            tag.is_none_or(is_tag),
            "a tag has up to {MAX_TAG_BYTES} letters, digits, underscores, dots and hyphens, and starts with none of the last two"
        );
        let path = if host == DOCKER_HUB && !path.contains('/') { format!("library/{path}") } else { path.into() };
        let digest = digest.map(|digest| Digest::try_from(digest.to_owned())).transpose()?;
        Ok(Self { repository: Repository { host, path }, tag: tag.map(Into::into), digest })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

/// A registry's host, and any number of whole path segments.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Prefix(String);

impl Prefix {
    pub fn covers(&self, repository: &Repository) -> bool {
        format!("{repository}/").starts_with(&self.0)
    }

    /// It ends with a slash.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Prefix {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        let text = text.trim().trim_start_matches("oci://").trim_end_matches('/');
        ensure!(!text.contains("://"), "write a prefix without its scheme, as in registry.example.com/team-a/");
        Ok(Self(match text.split_once('/') {
            Some((host, path)) => check_path(path).and(normal_host(host)).map(|host| format!("{host}/{path}/"))?,
            None => format!("{}/", normal_host(text)?),
        }))
    }
}

/// Checks a registry's `HOST` or `HOST:PORT`, and gives it one spelling.
pub(super) fn normal_host(host: &str) -> anyhow::Result<String> {
    let host = host.to_ascii_lowercase();
    if !host.contains(['.', ':']) && host != "localhost" {
        bail!("it must start with the registry's host, such as registry.example.com or {DOCKER_HUB}");
    }
    let is_plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-:[]".contains(&byte));
    ensure!(
        is_plain && !host.starts_with('.') && !host.ends_with(':') && Url::parse(&format!("https://{host}")).is_ok(),
        "it does not start with a valid host and port"
    );
    Ok(if matches!(&*host, "index.docker.io" | "registry-1.docker.io") { DOCKER_HUB.into() } else { host })
}

fn check_path(path: &str) -> anyhow::Result<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_segment = |segment: &str| {
        segment.starts_with(is_plain)
            && segment.ends_with(is_plain)
            && segment
                .split(is_plain)
                .all(|gap| matches!(gap, "." | "_" | "__") || gap.bytes().all(|byte| byte == b'-'))
    };
    ensure!(
        path.split('/').all(is_segment),
        "each part of its path must be lowercase letters and digits, with dots, underscores or hyphens between"
    );
    Ok(())
}

fn is_tag(tag: &str) -> bool {
    (1..=MAX_TAG_BYTES).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_has_one_spelling() {
        let digest = Digest::of(b"");
        for (written, normal, asked) in [
            ("oci://Example.com:5000/a/b_c--d:V1.2\n", "example.com:5000/a/b_c--d:V1.2", "V1.2"),
            ("[::1]:5000/a", "[::1]:5000/a", "latest"),
            ("index.docker.io/a", "docker.io/library/a", "latest"),
            (&format!("localhost/a:1@{digest}"), &format!("localhost/a:1@{digest}"), &digest.0),
        ] {
            let reference: Reference = written.parse().unwrap();
            assert_eq!((&*reference.to_string(), reference.tag_or_digest()), (normal, asked));
        }
    }

    #[test]
    fn nothing_is_a_reference_that_a_server_could_read_as_another() {
        let paths = ["", "a/../b", "a/%2e%2e/b", "a//b", "A", "a?b", "a#b", "a:", "a:1/b", "a:..", "a@sha256:1", "a b"];
        let hosts =
            ["copier", "team/copier", "./a", "https://example.com/a", "a.b?c/d", "a.b#c/d", "a.b:x/c", "a@b.c/d"];
        for text in paths.map(|path| format!("example.com/{path}")).into_iter().chain(hosts.map(Into::into)) {
            assert!(text.parse::<Reference>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_prefix_covers_whole_segments() {
        let covers = |prefix: &str, image: &str| {
            Prefix::try_from(prefix.to_owned()).unwrap().covers(&image.parse::<Reference>().unwrap().repository)
        };
        for prefix in ["example.com", "example.com/", "example.com/team-a", "example.com/team-a/copier/"] {
            assert!(covers(prefix, "example.com/team-a/copier:1"), "{prefix}");
        }
        for image in ["example.com/team-ab/a", "example.com:5000/team-a/a", "example.com.example.org/team-a/a"] {
            assert!(!covers("example.com/team-a", image), "{image}");
        }
        assert!(!covers("example.com", "example.com.example.org/a"));
    }
}
