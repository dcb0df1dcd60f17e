//! Write Oarlock plugins in Rust: implement [`Plugin`] and call [`export!`].
//!
//! ```
//! use oarlock_sdk::k8s::api::core::v1::ConfigMap;
//! use oarlock_sdk::prelude::*;
//!
//! struct Stamp;
//!
//! impl Plugin for Stamp {
//!     fn manifest() -> Manifest {
//!         Manifest::new("stamp", "1.0.0")
//!             .reconcile(Source::hub(ConfigMap::TYPE).labels("stamp=true"))
//!             .allow(Rule::hub([ConfigMap::TYPE], [Verb::Patch]))
//!     }
//!
//!     fn reconcile(cx: &Context, request: &Request) -> Result<Action> {
//!         if let Some(map) = request.object::<ConfigMap>()? {
//!             cx.hub().api().update(&map, |map| map.set_annotation("stamped", "yes"))?;
//!         }
//!         Ok(Action::Done)
//!     }
//! }
//!
//! export!(Stamp);
//! ```

#![warn(missing_docs)]

mod admission;
mod allocator;
#[cfg(feature = "anyhow")]
mod anyhow_errors;
mod api;
mod batch;
mod batched_api;
mod bindings;
mod change;
mod cluster;
pub mod conditions;
mod context;
mod custom_resource;
mod discovery;
mod error;
mod finalizer;
pub mod helm;
mod http_client;
mod items;
mod json;
mod lazy;
mod manifest;
mod merge_patch;
mod metric;
mod object;
mod plugin;
mod received;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
mod text;
mod unknown_fields;

pub use admission::{Decision, Operation, Review, Webhook};
pub use allocator::Allocator;
pub use api::{Api, Deletion, Patch, Propagation};
pub use batch::{Batched, Blocking, join_all};
pub use cluster::{Cluster, Member, Registration, SecretRef};
pub use context::{Context, Event, Level};
pub use discovery::Discovered;
pub use error::{Error, ErrorClass, Result, ResultExt};
pub use http_client::{HttpClient, ResponseExt};
pub use items::{Items, Page, Pages};
pub use lazy::Lazy;
pub use manifest::{ChartSource, Manifest, Rule, Source, Verb};
pub use metric::Metric;
pub use object::{Meta, Object, Resource, Type};
pub use plugin::{Action, Plugin, Request};
pub use text::Str;
pub use {http, jiff, k8s_openapi as k8s, serde_json};

/// The names that most plugins use.
pub mod prelude {
    pub use crate::{
        Action, Api, Cluster, Context, Error, ErrorClass, Event, Manifest, Meta, Object, Plugin, Request, Resource,
        Result, Rule, Source, Type, Verb, export,
    };
    pub use serde_json::{Value, json};
}

#[doc(hidden)]
pub mod __private {
    pub use crate::bindings::{export_plugin, exports};
    pub use crate::plugin::Exported;
}

/// Makes a [`Plugin`] the crate's WebAssembly export.
///
/// On other targets nothing is exported, so the crate's unit tests run natively.
#[macro_export]
macro_rules! export {
    ($plugin:ty) => {
        const _: () = {
            type Exported = $crate::__private::Exported<$plugin>;
            #[cfg(target_family = "wasm")]
    $crate::__private::export_plugin!(Exported with_types_in $crate::__private);
            // Keeps the plugin from being reported as dead code in native builds.
            let _ = <Exported as $crate::__private::exports::oarlock::plugin::reconciler::Guest>::reconcile;
        };
    };
}
