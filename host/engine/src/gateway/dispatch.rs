//! Passes each call to the code that carries it out.

#![deny(clippy::wildcard_enum_match_arm)]

use std::collections::HashMap;
use std::time::Instant;

use oarlock_common::{Error, Result};
use oarlock_sandbox::{Call, CallKind, Reply};
use parking_lot::Mutex;

use super::authorize::Action;
use super::budget::Budget;
use super::listing::Listing;
use super::mode::Mode;
use super::runtime;

/// Holds what all the calls of one instance share, whether they run alone or side by side.
pub struct Dispatcher {
    pub budget: Budget,
    pub started: Instant,
    pub listings: Mutex<HashMap<u32, Listing>>,
}

impl Dispatcher {
    /// Carries a call out. Calls that write are boxed, so that the many reads do not each make room for a request.
    pub async fn dispatch(&self, mode: &mut Mode, call: &Call) -> Result<Reply> {
        match call {
            Call::Get { at, name, options } => {
                let (client, dry_run) = mode.for_reading()?;
                client.get(at, name, options, dry_run).await
            }
            Call::List { at, options, listing } => {
                let (client, dry_run) = mode.for_reading()?;
                let opened = client.list(at, options, dry_run).await?;
                self.listings.lock().insert(*listing, opened);
                Ok(Reply::Done)
            }
            Call::NextPage { listing: number } => {
                let mut listing =
                    self.listings.lock().remove(number).ok_or_else(|| Error::invalid("no such listing"))?;
                let (client, _) = mode.for_reading()?;
                // For each page, because the grant may have been revoked since the listing was opened.
                client.check_may(&listing.at, Action::LIST)?;
                let page = listing.next_page(&mut client.pacer).await;
                self.listings.lock().insert(*number, listing);
                Ok(Reply::found(page))
            }
            Call::Write { verb, at, name, body, options } => {
                let (client, effects) = mode.for_writing()?;
                Box::pin(client.write(*verb, at, name, body, options.parsed()?, effects)).await
            }
            Call::DeleteCollection { at, options } => {
                let (client, effects) = mode.for_writing()?;
                Box::pin(client.delete_collection(at, options.parsed()?, &self.budget, effects)).await
            }
            Call::Resolve { cluster, api_version, kind, options } => {
                let (client, dry_run) = mode.for_reading()?;
                options.parsed()?;
                Box::pin(client.resolve(cluster, api_version, kind, dry_run)).await
            }
            Call::Document { cluster, path, options } => {
                let (client, _) = mode.for_reading()?;
                options.parsed()?;
                Box::pin(client.document(cluster, path)).await
            }
            Call::Enqueue { request } => {
                let (client, effects) = mode.for_writing()?;
                Box::pin(client.enqueue(request, effects)).await
            }
            Call::Http { head, body } if call.kind() == CallKind::Read => {
                Box::pin(mode.for_reading()?.0.request(head.parsed()?, body, None)).await
            }
            Call::Http { head, body } => {
                let (client, effects) = mode.for_writing()?;
                Box::pin(client.request(head.parsed()?, body, Some(effects))).await
            }
            Call::Metric { name, labels, value } => {
                let (client, dry_run) = mode.for_reading()?;
                client.record_metric(name, labels, *value, dry_run.is_some())
            }
            Call::Emit { at, name, event } => {
                let (client, effects) = mode.for_writing()?;
                Box::pin(client.emit(at, name, event, effects)).await
            }
            Call::Members { options } => mode.for_reading()?.0.members(options.parsed()?),
            Call::Member { name } => mode.for_reading()?.0.member(name),
            Call::Register { name, registration } => {
                let (client, effects) = mode.for_writing()?;
                Box::pin(client.register(name, registration, effects)).await
            }
            Call::Unregister { name } => {
                let (client, effects) = mode.for_writing()?;
                Box::pin(client.unregister(name, effects)).await
            }
            Call::Helm { action, release, argument } => {
                let (client, effects) = mode.for_writing()?;
                Box::pin(client.helm(*action, release, argument, effects)).await
            }
            Call::Log { level, message, fields } => {
                if let Some(client) = mode.client().filter(|client| !client.is_for_comparing) {
                    client.log(*level, message, fields);
                }
                Ok(Reply::Done)
            }
            Call::Now | Call::Clock { monotonic: false } => {
                Ok(runtime::time(std::time::UNIX_EPOCH.elapsed().unwrap_or_default()))
            }
            Call::Clock { monotonic: true } => Ok(runtime::time(self.started.elapsed())),
            Call::Random { count } => mode.for_reading().and_then(|_| runtime::random(*count)),
            Call::WasiRandom { count } => runtime::random(*count),
            Call::Settings => mode.for_reading()?.0.settings(),
            // The sandbox has kept the message, and the call log too.
            Call::Panic { .. } => Ok(Reply::Done),
        }
    }
}
