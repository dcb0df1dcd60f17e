//! The other hosts to which a registry may send its client.

use anyhow::anyhow;
use serde::Deserialize;

use crate::url::Url;

/// An entry of `allowedHosts`: `HOST` or `HOST:PORT`. After `*.`, it stands for every name under that domain.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct AllowedHost {
    authority: String,
    is_domain: bool,
}

impl TryFrom<String> for AllowedHost {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        let text = text.trim();
        let name = text.strip_prefix("*.").unwrap_or(text);
        let url = Url::parse(&format!("https://{name}")).ok().filter(|_| !name.contains(['/', '?', '#']));
        let url = url.ok_or_else(|| anyhow!("write an allowed host as HOST, HOST:PORT or *.DOMAIN"))?;
        Ok(Self { authority: authority_of(&url).into(), is_domain: name != text })
    }
}

impl AllowedHost {
    pub(super) fn allows(&self, url: &Url) -> bool {
        let before = authority_of(url).strip_suffix(&self.authority);
        before.is_some_and(|before| if self.is_domain { before.ends_with('.') } else { before.is_empty() })
    }
}

/// The host, with the port unless that is the scheme's default.
pub(super) fn authority_of(url: &Url) -> &str {
    url.origin().split_once("://").unwrap_or_default().1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_matches_by_whole_labels_and_by_its_port() {
        let allows =
            |entry: &str, url| AllowedHost::try_from(entry.to_owned()).unwrap().allows(&Url::parse(url).unwrap());
        assert!(
            allows("Example.com:443", "https://example.com/a") && allows("*.example.com", "https://a.b.example.com")
        );
        for url in ["https://anexample.com", "https://example.com:8443", "https://example.com.example.org"] {
            assert!(!allows("example.com", url) && !allows("*.example.com", url), "{url}");
        }
        assert!(!allows("example.com", "https://a.example.com") && !allows("*.example.com", "https://example.com"));
        assert!(
            ["*", "https://example.com", "example.com/a"]
                .iter()
                .all(|text| AllowedHost::try_from(text.to_string()).is_err())
        );
    }
}
