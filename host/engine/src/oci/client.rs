//! Requests to one repository of a registry, with its login, its redirects and the limits on both.
//!
//! This is no library's client, because those follow every redirect and call every token service that a registry names.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, USER_AGENT, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Full};
use oarlock_common::{Size, shorten, task, with_causes};
use oarlock_kube::clusters::{ResponseBody, Transport, transport_to};
use serde_json::Value;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tower::ServiceExt;

use super::allowed_hosts::{AllowedHost, authority_of};
use super::login::Login;
use super::reference::{DOCKER_HUB, Repository};
use crate::url::Url;

const MAX_REDIRECTS: usize = 5;
/// For a manifest, a signature or a token.
pub(super) const MAX_DOCUMENT: Size = Size::mebibytes(1);

/// The registry cannot be reached, or refuses a request. Any other error is a fault of what it has sent.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RegistryFailure(pub String);

pub struct ClientOptions {
    pub plain_http: bool,
    /// The certificate authorities, in PEM. None for the system's.
    pub authorities: Option<Vec<u8>>,
    /// Where redirects and token services may be, besides the registry's own host. None allows every host.
    pub allowed_hosts: Option<Vec<AllowedHost>>,
    /// They are tried in this order.
    pub logins: Vec<Login>,
    /// What a user can do about a refused login.
    pub login_remedy: &'static str,
    /// How long the registry may stay silent.
    pub timeout: Duration,
}

#[derive(Clone)]
pub(super) struct Request {
    pub method: Method,
    pub url: Url,
    /// What it sends or, without a body, what it accepts.
    pub media_type: &'static str,
    pub body: Bytes,
}

pub(super) struct Response {
    /// Where it came from, after any redirects.
    pub url: Url,
    inner: http::Response<ResponseBody>,
    timeout: Duration,
}

pub struct Client {
    /// `/v2/PATH/` on the registry.
    base: Url,
    scope: String,
    options: ClientOptions,
    /// What the registry has last accepted.
    authorization: Option<HeaderValue>,
    transports: HashMap<String, Transport>,
}

impl Client {
    pub fn for_pulling(repository: &Repository, options: ClientOptions) -> anyhow::Result<Self> {
        Self::new(repository, "pull", options)
    }

    pub(super) fn new(repository: &Repository, actions: &str, options: ClientOptions) -> anyhow::Result<Self> {
        let Repository { host, path } = repository;
        let scheme = if options.plain_http { "http" } else { "https" };
        let host = if host == DOCKER_HUB { "registry-1.docker.io" } else { host };
        let base = Url::parse(&format!("{scheme}://{host}/v2/{path}/")).map_err(anyhow::Error::msg)?;
        let scope = format!("repository:{path}:{actions}");
        Ok(Self { base, scope, options, authorization: None, transports: HashMap::new() })
    }

    /// A request with no body for a path in the repository, such as `manifests/latest`.
    pub(super) fn request(&self, method: Method, path: &str, media_type: &'static str) -> anyhow::Result<Request> {
        Ok(Request { method, url: self.base.join(path).map_err(anyhow::Error::msg)?, media_type, body: Bytes::new() })
    }

    pub(super) async fn get(&mut self, path: &str, accepted: &'static str) -> anyhow::Result<Response> {
        self.send(&self.request(Method::GET, path, accepted)?).await
    }

    /// Sends a request, and logs in if the registry asks for that.
    pub(super) async fn send(&mut self, request: &Request) -> anyhow::Result<Response> {
        let is_own = request.url.origin() == self.base.origin();
        let response = self.follow(request, self.authorization.clone().filter(|_| is_own)).await?;
        if response.status() != StatusCode::UNAUTHORIZED || !is_own || response.url != request.url {
            return Ok(response);
        }
        let challenge = response.header(&WWW_AUTHENTICATE).unwrap_or_default().to_owned();
        let mut logins = Vec::from_iter(self.options.logins.iter().cloned().map(Some));
        if logins.is_empty() {
            logins.push(None);
        }
        for login in logins {
            let Some(authorization) = self.answer(&challenge, login).await? else { continue };
            let response = self.follow(request, Some(authorization.clone())).await?;
            if !is_denial(response.status()) {
                self.authorization = Some(authorization);
                return Ok(response);
            }
        }
        let cause = if self.options.logins.is_empty() { "needs a login" } else { "refuses the login" };
        let (host, remedy) = (authority_of(&self.base), self.options.login_remedy);
        bail!(RegistryFailure(format!("{host} {cause}, or has no such repository: {remedy}")))
    }

    /// The `Authorization` that answers a `WWW-Authenticate`. None if this login gives none.
    async fn answer(&mut self, challenge: &str, login: Option<Login>) -> anyhow::Result<Option<HeaderValue>> {
        let challenges = http_auth::parse_challenges(challenge).unwrap_or_default();
        let basic = match &login {
            Some(Login::Password { user, password }) => {
                credential("Basic", &BASE64_STANDARD.encode(format!("{user}:{password}")))
            }
            _ => None,
        };
        let Some(bearer) = challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) else {
            return Ok(basic);
        };
        let parameter = |wanted: &str| {
            let found = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| value.to_unescaped()).unwrap_or_default()
        };
        let realm = self.destination(&self.base, &parameter("realm"), "names a token service at")?;
        let mut fields = vec![("scope", self.scope.clone()), ("service", parameter("service"))];
        let encode = |fields| form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = if let Some(Login::IdentityToken(token)) = login {
            fields.extend([
                ("grant_type", "refresh_token".into()),
                ("client_id", "oarlock".into()),
                ("refresh_token", token),
            ]);
            let media_type = "application/x-www-form-urlencoded";
            Request { method: Method::POST, url: realm, media_type, body: encode(fields).into() }
        } else {
            let separator = if realm.query().is_empty() { '?' } else { '&' };
            let url = Url::parse(&format!("{realm}{separator}{}", encode(fields))).map_err(anyhow::Error::msg)?;
            Request { method: Method::GET, url, media_type: "application/json", body: Bytes::new() }
        };
        let response = self.follow(&request, basic).await?;
        if is_denial(response.status()) {
            return Ok(None);
        }
        let reply: Value =
            serde_json::from_slice(&response.successful("a token").await?.bytes().await?).unwrap_or_default();
        Ok(reply["token"].as_str().or(reply["access_token"].as_str()).and_then(|token| credential("Bearer", token)))
    }

    /// Sends a request, and follows the redirects of one that only reads. Only the first request has the credential.
    async fn follow(&mut self, request: &Request, mut authorization: Option<HeaderValue>) -> anyhow::Result<Response> {
        let mut request = request.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_once(&request, authorization.take()).await?;
            let location = response.header(&LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location.filter(|_| request.method.is_safe()) else { return Ok(response) };
            request.url = self.destination(&request.url, location, "redirects to")?;
        }
        bail!(RegistryFailure(format!("the registry redirects more than {MAX_REDIRECTS} times")))
    }

    /// Resolves an address that the registry has given, and checks that the client may go there.
    pub(super) fn destination(&self, from: &Url, given: &str, how: &str) -> anyhow::Result<Url> {
        let refusal = |problem: String| RegistryFailure(format!("the registry {how} {problem}"));
        let url = from.join(given).map_err(|cause| refusal(format!("a URL that {cause}")))?;
        let host = shorten(authority_of(&url).into(), 300);
        let is_listed = self.options.allowed_hosts.as_ref().is_none_or(|all| all.iter().any(|host| host.allows(&url)));
        ensure!(
            is_listed || url.origin() == self.base.origin(),
            refusal(format!(
                "{host}, which is not allowed: add it to the `allowedHosts` of its entry in ociRegistries"
            ))
        );
        ensure!(self.options.plain_http || url.origin().starts_with("https:"), refusal(format!("{host}, without TLS")));
        Ok(url)
    }

    async fn send_once(&mut self, request: &Request, authorization: Option<HeaderValue>) -> anyhow::Result<Response> {
        let Request { method, url, media_type, body } = request;
        if !self.transports.contains_key(url.origin()) {
            let (origin, authorities) = (url.origin().to_owned(), self.options.authorities.clone());
            let transport = task::blocking(move || transport_to(&origin, authorities.as_deref())).await?;
            self.transports.insert(url.origin().into(), transport);
        }
        let mut head = http::Request::builder()
            .method(method)
            .uri(format!("{}{}", url.path(), url.query()))
            .header(USER_AGENT, concat!("oarlock/", env!("CARGO_PKG_VERSION")))
            .header(if body.is_empty() { ACCEPT } else { CONTENT_TYPE }, *media_type);
        if !method.is_safe() {
            head = head.header(CONTENT_LENGTH, body.len());
        }
        if let Some(authorization) = authorization {
            head = head.header(AUTHORIZATION, authorization);
        }
        let sending: futures::future::BoxFuture<'static, _> =
            Box::pin(self.transports[url.origin()].clone().oneshot(head.body(Full::new(body.clone()))?));
        let answer = timeout(self.options.timeout, sending).await.unwrap_or_else(|_| Err("timed out".into()));
        let inner = answer.map_err(|error| no_answer(url, &with_causes(error.as_ref())))?;
        Ok(Response { url: url.clone(), inner, timeout: self.options.timeout })
    }
}

impl Response {
    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    pub fn header(&self, name: &HeaderName) -> Option<&str> {
        self.inner.headers().get(name)?.to_str().ok()
    }

    /// Fails unless the status is a success. `what` is what was asked for.
    ///
    /// The error has the registry's code and not its message, which may quote the request's credential.
    pub async fn successful(self, what: &str) -> anyhow::Result<Self> {
        if self.status().is_success() {
            return Ok(self);
        }
        let answer = format!("asked for {what}, {} answers {}", authority_of(&self.url), self.status());
        let body: Value = serde_json::from_slice(&self.bytes().await.unwrap_or_default()).unwrap_or_default();
        let is_code =
            |code: &&str| code.len() <= 40 && code.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
        let code = body["errors"][0]["code"].as_str().filter(is_code).map(|code| format!(" ({code})"));
        bail!(RegistryFailure(answer + &code.unwrap_or_default()))
    }

    /// Reads a body of at most [`MAX_DOCUMENT`].
    pub async fn bytes(self) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        ensure!(
            self.copy(MAX_DOCUMENT, &mut bytes).await?,
            "the registry sends a document of more than {MAX_DOCUMENT}"
        );
        Ok(bytes)
    }

    /// Writes the body to `sink`. Returns false as soon as it turns out larger than `max`.
    pub async fn copy(self, max: Size, sink: &mut (impl AsyncWrite + Unpin)) -> anyhow::Result<bool> {
        let (mut body, mut length) = (self.inner.into_body(), 0);
        while let Some(frame) =
            timeout(self.timeout, body.frame()).await.map_err(|_| no_answer(&self.url, "timed out"))?
        {
            let chunk =
                frame.map_err(|error| no_answer(&self.url, &with_causes(&error)))?.into_data().unwrap_or_default();
            length += chunk.len();
            if length > max.0 {
                return Ok(false);
            }
            sink.write_all(&chunk).await.context("cannot store it")?;
            tokio::task::consume_budget().await;
        }
        sink.flush().await.context("cannot store it")?;
        Ok(true)
    }
}

fn is_denial(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

fn credential(scheme: &str, token: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("{scheme} {token}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// It names only the host, because the address of a download can hold a credential.
fn no_answer(url: &Url, cause: &str) -> RegistryFailure {
    RegistryFailure(format!("no answer from {}: {cause}", authority_of(url)))
}
