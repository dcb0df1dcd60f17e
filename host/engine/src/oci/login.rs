//! Logins for a registry, and finding them in an image pull Secret.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use base64::prelude::Engine;
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;

use super::reference::{Repository, normal_host};

/// Not `Debug`.
#[derive(Clone, PartialEq)]
pub enum Login {
    Password {
        user: String,
        password: String,
    },
    /// An OAuth 2 refresh token, which a token service exchanges.
    IdentityToken(String),
}

/// One registry in Docker's login file. That file's credential helpers are programs, and a Secret never runs one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

type Entries = BTreeMap<String, Entry>;

#[derive(Deserialize)]
struct LoginFile {
    auths: Entries,
}

impl Login {
    /// The logins that an image pull Secret has for a repository, with the most specific first.
    ///
    /// The error completes "the Secret", and quotes nothing of it.
    pub fn in_secret(secret: Secret, repository: &Repository) -> anyhow::Result<Vec<Self>> {
        let data = secret.data.unwrap_or_default();
        let json = |key: &str| {
            let stored = data.get(key).map_or(&[][..], |value| &value.0);
            stored.strip_prefix("\u{feff}".as_bytes()).unwrap_or(stored)
        };
        let entries = match secret.type_.as_deref() {
            Some("kubernetes.io/dockerconfigjson") => {
                serde_json::from_slice::<LoginFile>(json(".dockerconfigjson")).map(|file| file.auths)
            }
            Some("kubernetes.io/dockercfg") => serde_json::from_slice(json(".dockercfg")),
            _ => anyhow::bail!("is of another type: make it with `kubectl create secret docker-registry`"),
        };
        let entries: Entries = entries.map_err(|_| anyhow!("does not hold a Docker login file with `auths`"))?;
        // A longer path sorts after a shorter one, and a name after `*`.
        entries
            .into_iter()
            .rev()
            .filter(|(key, _)| is_for(key, repository))
            .map(|(_, entry)| entry.into_login())
            .collect()
    }
}

impl Entry {
    fn into_login(self) -> anyhow::Result<Login> {
        if !self.identitytoken.is_empty() {
            return Ok(Login::IdentityToken(self.identitytoken));
        }
        let joined = if self.auth.is_empty() {
            format!("{}:{}", self.username, self.password)
        } else {
            let encoded = String::from_iter(self.auth.split_whitespace());
            STANDARD_PAD_INDIFFERENT
                .decode(encoded)
                .ok()
                .and_then(|bytes| String::from_utf8(bytes).ok())
                .unwrap_or_default()
        };
        // `echo USER:PASSWORD | base64` adds a newline.
        let parts = joined.trim_end_matches(['\r', '\n']).split_once(':');
        let (user, password) = parts.context("has an `auth` that is not USER:PASSWORD in base64")?;
        Ok(Login::Password { user: user.into(), password: password.into() })
    }
}

/// Whether a key of a login file is for a repository. As for the kubelet, it may have a scheme, a path, and `*` for a label.
fn is_for(key: &str, repository: &Repository) -> bool {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let host = normal_host(host).unwrap_or_else(|_| host.to_ascii_lowercase());
    let [wanted, own] = [&host, &repository.host].map(|host| Vec::from_iter(host.split('.')));
    let is_same_host = wanted.len() == own.len()
        && wanted.iter().zip(&own).all(|(wanted, own)| wanted == own || (*wanted == "*" && !own.contains(':')));
    // These name the version of the registry's API, as in https://index.docker.io/v1/.
    let path = format!("{}/", path.trim_end_matches('/'));
    let path = ["v1/", "v2/", "/"].iter().find_map(|version| path.strip_prefix(version)).unwrap_or(&path);
    is_same_host && format!("{}/", repository.path).starts_with(path)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::oci::Reference;

    fn logins(file: &Value, image: &str) -> anyhow::Result<Vec<String>> {
        let data = json!({".dockerconfigjson": STANDARD_PAD_INDIFFERENT.encode(format!("\u{feff}{file}"))});
        let secret = serde_json::from_value(json!({"type": "kubernetes.io/dockerconfigjson", "data": data}))?;
        let found = Login::in_secret(secret, &image.parse::<Reference>()?.repository)?;
        let words = |login| match login {
            Login::Password { user, password } => format!("{user} {password}"),
            Login::IdentityToken(token) => token,
        };
        Ok(found.into_iter().map(words).collect())
    }

    #[test]
    fn a_secret_gives_only_the_logins_of_the_repository() {
        let file = json!({"credsStore": "program", "auths": {
            "https://index.docker.io/v1/": {"auth": STANDARD_PAD_INDIFFERENT.encode("hub:a:b\n")},
            "*.example.com": {"username": "any", "password": "p"},
            "a.example.com/team": {"identitytoken": "token"},
        }});
        assert_eq!(logins(&file, "docker.io/a/b").unwrap(), ["hub a:b"]);
        assert_eq!(logins(&file, "a.example.com/team/b").unwrap(), ["token", "any p"]);
        assert_eq!(logins(&file, "a.example.com/team-b/b").unwrap(), ["any p"]);
        for image in ["example.com/team/b", "a.example.com:5000/team/b", "a.b.example.com/b"] {
            assert!(logins(&file, image).unwrap().is_empty(), "{image}");
        }
    }

    #[test]
    fn an_error_quotes_nothing_of_the_secret() {
        for file in [json!({"auths": "marker"}), json!({"auths": {"a.b": {"auth": "marker"}}})] {
            assert!(!format!("{:#}", logins(&file, "a.b/c").unwrap_err()).contains("marker"));
        }
    }
}
