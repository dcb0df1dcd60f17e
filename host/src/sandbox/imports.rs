//! The WIT's imports. Each only translates to a [`Call`] and back.

use wasmtime::Result;
use wasmtime::component::Resource;

use super::bindings::oarlock::plugin::types::{self, Error, ErrorClass};
use super::bindings::oarlock::plugin::{clusters, events, helm, objects, runtime};
use super::guest::Guest;
use crate::fault::{Class, Fault};
use crate::gateway::{Call, Collection, HelmAction, Level, Verb};

type Json = Vec<u8>;
/// The outer error traps; the inner one goes to the plugin.
type Reply<T> = Result<std::result::Result<T, Error>>;

impl From<types::Collection> for Collection {
    fn from(types::Collection { cluster, api_version, resource, namespace }: types::Collection) -> Self {
        Self { cluster, api_version, resource, namespace }
    }
}

fn to_wit(fault: Fault) -> Error {
    let class = match fault.class {
        Class::NotFound => ErrorClass::NotFound,
        Class::AlreadyExists => ErrorClass::AlreadyExists,
        Class::Conflict => ErrorClass::Conflict,
        Class::Invalid => ErrorClass::Invalid,
        Class::Denied => ErrorClass::Denied,
        Class::Unavailable => ErrorClass::Unavailable,
        Class::OutcomeUnknown => ErrorClass::OutcomeUnknown,
        Class::Exhausted => ErrorClass::Exhausted,
        Class::Failed => ErrorClass::Failed,
    };
    Error { class, reason: fault.reason.into(), message: fault.message }
}

impl Guest {
    async fn ask<T>(&mut self, call: Call, convert: impl FnOnce(Option<Json>) -> T) -> Reply<T> {
        Ok(self.call(call).await?.map(convert).map_err(to_wit))
    }

    /// For functions that have no error to return: any fault traps.
    pub(super) async fn insist(&mut self, call: Call) -> Result<Option<Json>> {
        Ok(self.call(call).await??)
    }

    async fn write(
        &mut self,
        verb: Verb,
        at: types::Collection,
        name: String,
        body: Json,
        options: Json,
    ) -> Reply<Json> {
        self.ask(Call::Write { verb, at: at.into(), name, body, options }, Option::unwrap_or_default).await
    }

    async fn run_helm(&mut self, action: HelmAction, release: helm::Release, argument: Json) -> Reply<helm::Progress> {
        let release =
            crate::helm::Release { cluster: release.cluster, namespace: release.namespace, name: release.name };
        self.ask(Call::Helm { action, release, argument }, |json| {
            json.map_or(helm::Progress::Running, helm::Progress::Done)
        })
        .await
    }
}

impl types::Host for Guest {}

impl objects::Host for Guest {
    async fn get(&mut self, at: types::Collection, name: String, options: Json) -> Reply<Option<Json>> {
        self.ask(Call::Get { at: at.into(), name, options }, |found| found).await
    }

    async fn list(&mut self, at: types::Collection, options: Json) -> Reply<Resource<objects::Listing>> {
        self.listings_made = self.listings_made.wrapping_add(1);
        let listing = self.listings_made;
        self.ask(Call::List { at: at.into(), options, listing }, |_| Resource::new_own(listing)).await
    }

    async fn create(&mut self, at: types::Collection, body: Json, options: Json) -> Reply<Json> {
        self.write(Verb::Create, at, String::new(), body, options).await
    }

    async fn update(&mut self, at: types::Collection, name: String, body: Json, options: Json) -> Reply<Json> {
        self.write(Verb::Update, at, name, body, options).await
    }

    async fn patch(&mut self, at: types::Collection, name: String, body: Json, options: Json) -> Reply<Json> {
        self.write(Verb::Patch, at, name, body, options).await
    }

    async fn apply(&mut self, at: types::Collection, name: String, body: Json, options: Json) -> Reply<Json> {
        self.write(Verb::Apply, at, name, body, options).await
    }

    async fn delete(&mut self, at: types::Collection, name: String, options: Json) -> Reply<()> {
        Ok(self.write(Verb::Delete, at, name, Json::new(), options).await?.map(drop))
    }
}

impl objects::HostListing for Guest {
    async fn next_page(&mut self, listing: Resource<objects::Listing>) -> Result<Option<Json>> {
        self.insist(Call::NextPage { listing: listing.rep() }).await
    }

    async fn drop(&mut self, listing: Resource<objects::Listing>) -> Result<()> {
        self.session.close_listing(listing.rep());
        Ok(())
    }
}

impl events::Host for Guest {
    async fn emit(&mut self, at: types::Collection, name: String, event: Json) -> Reply<()> {
        self.ask(Call::Emit { at: at.into(), name, event }, drop).await
    }
}

impl clusters::Host for Guest {
    async fn list(&mut self, options: Json) -> Reply<Json> {
        self.ask(Call::Members { options }, Option::unwrap_or_default).await
    }

    async fn get(&mut self, name: String) -> Reply<Option<Json>> {
        self.ask(Call::Member { name }, |found| found).await
    }

    async fn register(&mut self, name: String, registration: Json) -> Reply<()> {
        self.ask(Call::Register { name, registration }, drop).await
    }

    async fn unregister(&mut self, name: String) -> Reply<()> {
        self.ask(Call::Unregister { name }, drop).await
    }
}

impl helm::Host for Guest {
    async fn inspect(&mut self, release: helm::Release, options: Json) -> Reply<helm::Progress> {
        self.run_helm(HelmAction::Inspect, release, options).await
    }

    async fn install(&mut self, release: helm::Release, chart: Json) -> Reply<helm::Progress> {
        self.run_helm(HelmAction::Install, release, chart).await
    }

    async fn uninstall(&mut self, release: helm::Release, options: Json) -> Reply<helm::Progress> {
        self.run_helm(HelmAction::Uninstall, release, options).await
    }
}

impl runtime::Host for Guest {
    async fn log(&mut self, level: runtime::Level, message: String, fields: Json) -> Result<()> {
        let level = match level {
            runtime::Level::Debug => Level::Debug,
            runtime::Level::Info => Level::Info,
            runtime::Level::Warn => Level::Warn,
            runtime::Level::Error => Level::Error,
        };
        self.insist(Call::Log { level, message, fields }).await.map(drop)
    }

    async fn now(&mut self) -> Result<u64> {
        Ok(u64::from_le_bytes(self.insist(Call::Now).await?.unwrap_or_default().as_slice().try_into()?))
    }

    async fn random_bytes(&mut self, count: u32) -> Reply<Vec<u8>> {
        // Language runtimes cannot start without WASI's, so only this way to them can be closed.
        if self.session.run.is_none() && self.session.playback.is_none() {
            return Ok(Err(to_wit(Fault::not_granted("a plugin that is describing itself has no grant"))));
        }
        self.ask(Call::Random { count }, Option::unwrap_or_default).await
    }

    async fn settings(&mut self) -> Reply<Json> {
        self.ask(Call::Settings, Option::unwrap_or_default).await
    }

    async fn report_panic(&mut self, message: String) -> Result<()> {
        self.insist(Call::Panic { message }).await.map(drop)
    }
}
