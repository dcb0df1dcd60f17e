//! Keeps one caller of the explain port from using up what the others need.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use futures::{StreamExt, stream};
use http::StatusCode;
use oarlock_common::TokenBucket;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::access::Denial;

/// Each request costs the hub two reviews, whoever sends it.
const REQUESTS_PER_SECOND: usize = 200;
const REQUESTS_PER_SECOND_AND_PEER: usize = 20;
const MAX_PEERS: usize = 4096;
/// An answer can be as large as the history, so each namespace has few at once.
const ANSWERS_AT_ONCE: usize = 2;
const CHUNK_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Limits {
    requests: TokenBucket,
    requests_by_peer: Mutex<HashMap<IpAddr, TokenBucket>>,
    /// Forwarded requests have places of their own, or two replicas could wait for each other.
    places: Mutex<HashMap<(String, bool), Arc<Semaphore>>>,
}

impl Limits {
    pub fn count_request(&self, peer: IpAddr) -> Result<(), Denial> {
        let second = Duration::from_secs(1);
        let mut by_peer = self.requests_by_peer.lock();
        if by_peer.len() == MAX_PEERS {
            by_peer.clear();
        }
        let taken = by_peer.entry(peer).or_default().take(1, REQUESTS_PER_SECOND_AND_PEER, second);
        taken.and_then(|()| self.requests.take(1, REQUESTS_PER_SECOND, second)).map_err(|_| {
            (
                StatusCode::TOO_MANY_REQUESTS,
                format!("this port takes {REQUESTS_PER_SECOND_AND_PEER} requests a second from each address"),
            )
        })
    }

    /// Waits for the right to hold one answer in memory. The namespace must be one of the configuration's.
    pub async fn place(&self, namespace: &str, is_forwarded: bool) -> OwnedSemaphorePermit {
        let new = || Arc::new(Semaphore::new(ANSWERS_AT_ONCE));
        let places = self.places.lock().entry((namespace.into(), is_forwarded)).or_insert_with(new).clone();
        places.acquire_owned().await.expect("it is never closed")
    }
}

/// Keeps the place until the caller has taken the whole response. The server asks for a chunk only when it can send one.
pub fn holding(place: OwnedSemaphorePermit, response: Response) -> Response {
    response.map(|body| {
        let chunks = body.into_data_stream().flat_map(|frame| {
            let bytes = frame.unwrap_or_default();
            let starts = (0..bytes.len()).step_by(CHUNK_BYTES);
            stream::iter(starts.map(move |start| bytes.slice(start..bytes.len().min(start + CHUNK_BYTES))))
        });
        Body::from_stream(chunks.map(move |chunk| {
            let _held = &place;
            Ok::<_, Infallible>(chunk)
        }))
    })
}
