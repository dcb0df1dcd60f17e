//! Makes one namespace of a shared API server look like a cluster of its own, since 200 servers do not fit the machine.
//!
//! A proxy narrows each cluster-wide read to the member's namespace, and shows that under a name which is the same on
//! every member. So code that knows nothing of the benchmark runs unchanged.

use anyhow::Result;
use bytes::Bytes;
use futures::TryStreamExt;
use http::header::ACCEPT_ENCODING;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use oarlock_localfleet::{Body, Proxy, Server, Upstream};

/// The name of the namespace that every member seems to have.
///
/// It is as long as each real name, so replacing one with the other leaves the lengths in a protobuf body right.
pub const NAMESPACE: &str = "member-xxx";

/// Starts a proxy that shows `namespace` as [`NAMESPACE`].
pub fn start(server: &Server, namespace: String) -> Result<Proxy> {
    let proxy = server.proxy()?;
    proxy.take_over(move |request, upstream| forward(request, upstream, namespace.clone()));
    Ok(proxy)
}

async fn forward(request: Request<Bytes>, upstream: Upstream, namespace: String) -> Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let path = if head.method == Method::GET { narrowed(head.uri.path()) } else { head.uri.path().into() };
    head.uri = format!("{}?{}", path.replace(NAMESPACE, &namespace), head.uri.query().unwrap_or_default()).parse()?;
    head.headers.remove(ACCEPT_ENCODING);
    let mut body = Vec::from(body);
    replace(&mut body, NAMESPACE, &namespace);
    let response = upstream.forward(Request::from_parts(head, body.into())).await?;
    let mut renamer = Renamer { from: namespace, held: Vec::new() };
    Ok(response.map(|body| {
        let chunks = body.into_data_stream().map_ok(move |chunk| Frame::data(renamer.rename(&chunk).into()));
        StreamBody::new(chunks).boxed_unsync()
    }))
}

/// The path of a cluster-wide collection, within [`NAMESPACE`]. Any other path stays as it is.
fn narrowed(path: &str) -> String {
    match path.split('/').collect::<Vec<_>>()[..] {
        ["", "api", _, plural] | ["", "apis", _, _, plural] if plural != "namespaces" => {
            format!("{}namespaces/{NAMESPACE}/{plural}", &path[..path.len() - plural.len()])
        }
        _ => path.into(),
    }
}

fn replace(bytes: &mut [u8], from: &str, to: &str) {
    for start in Vec::from_iter(memchr::memmem::find_iter(bytes, from)) {
        bytes[start..start + from.len()].copy_from_slice(to.as_bytes());
    }
}

/// Replaces a namespace's real name in a response that comes in chunks.
struct Renamer {
    from: String,
    /// The end of the latest chunk, if it may be the start of the name. No whole object or event ends so.
    held: Vec<u8>,
}

impl Renamer {
    fn rename(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.held, chunk].concat();
        replace(&mut bytes, &self.from, NAMESPACE);
        let started = (1..self.from.len()).rfind(|&length| bytes.ends_with(&self.from.as_bytes()[..length]));
        self.held = bytes.split_off(bytes.len() - started.unwrap_or(0));
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_replaced_wherever_the_chunks_end() {
        let text = br#"{"namespace":"member-007","name":"member-008","memo":"member-007"}"#;
        for size in 1..text.len() {
            let mut renamer = Renamer { from: "member-007".into(), held: Vec::new() };
            let renamed: Vec<u8> = text.chunks(size).flat_map(|chunk| renamer.rename(chunk)).collect();
            assert_eq!(renamed, br#"{"namespace":"member-xxx","name":"member-008","memo":"member-xxx"}"#, "{size}");
        }
    }

    #[test]
    fn only_cluster_wide_collections_are_narrowed() {
        assert_eq!(narrowed("/api/v1/services"), "/api/v1/namespaces/member-xxx/services");
        assert_eq!(narrowed("/apis/apps/v1/deployments"), "/apis/apps/v1/namespaces/member-xxx/deployments");
        for path in ["/version", "/api/v1", "/apis/apps/v1", "/api/v1/namespaces", "/api/v1/namespaces/a/services"] {
            assert_eq!(narrowed(path), path);
        }
    }
}
