//! The responses that a new version's run has got to calls which have no dry run.
//!
//! The old version's dry run gets them in place of made-up ones, and so goes on as it would have done for real.

use std::sync::Arc;

use oarlock_common::{Quota, Reservation, Result};
use oarlock_sandbox::Reply;

#[derive(Clone, Default)]
pub struct Responses(Vec<Arc<Response>>);

struct Response {
    subject: String,
    /// Set for a refusal, which holds only for the same request. A success is taken to hold for any.
    refused_body: Option<Vec<u8>>,
    reply: Reply,
    _reservation: Reservation,
}

impl Responses {
    pub(super) fn add(
        &mut self,
        subject: &str,
        refused_body: Option<&[u8]>,
        reply: &Reply,
        memory: &Quota,
    ) -> Result<()> {
        let _reservation = memory.reserve(subject.len() + refused_body.map_or(0, <[u8]>::len) + reply.size())?;
        let (subject, refused_body) = (subject.into(), refused_body.map(Vec::from));
        self.0.push(Arc::new(Response { subject, refused_body, reply: reply.clone(), _reservation }));
        Ok(())
    }

    /// Takes the first response that fits a call.
    pub(super) fn take(&mut self, subject: &str, body: &[u8]) -> Option<Reply> {
        let fits = |response: &Arc<Response>| {
            response.subject == subject && response.refused_body.as_ref().is_none_or(|refused| refused == body)
        };
        Some(self.0.remove(self.0.iter().position(fits)?).reply.clone())
    }
}
