//! Reading objects from the server.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::api::{Object, ObjectName, Resource, Route};
use crate::clusters::{Cluster, Request, Served};
use crate::fault::{Answer, Class, Fault};

const PAGE_SIZE: &str = "500";
/// The API server's own limit for a request.
pub const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    r#continue: String,
}

fn parse_page(body: &str) -> Answer<Page<'_>> {
    serde_json::from_str(body).map_err(|_| Fault::unavailable("ServerError", "the server sent a malformed list"))
}

/// Reads straight from a cluster, with a deadline for each request.
pub struct Reader<'a> {
    pub cluster: &'a Cluster,
    pub resource: &'a Resource,
    pub served: &'a Served,
    pub timeout: Duration,
    /// The user to impersonate.
    pub user: Option<Arc<str>>,
    pub is_metadata_only: bool,
}

impl<'a> Reader<'a> {
    /// Reads whole objects, as the host.
    pub fn new(cluster: &'a Cluster, resource: &'a Resource, served: &'a Served, timeout: Duration) -> Self {
        Self { cluster, resource, served, timeout, user: None, is_metadata_only: false }
    }

    pub async fn get(&self, name: &ObjectName) -> Answer<Option<Object>> {
        match self.fetch(Route::object(self.resource, name.namespace(), name.name(), "")?).await {
            Ok(body) => self.parse(&body).map(Some),
            Err(fault) if fault.class == Class::NotFound => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    /// Passes on every object of one consistent list, page by page, and returns the list's version.
    pub async fn list(&self, route: &Route, mut each: impl FnMut(Object) -> Answer<()>) -> Answer<String> {
        let mut position = String::new();
        loop {
            let route = route.clone().with("limit", PAGE_SIZE).with("continue", &position);
            let body = self.fetch(route).await?;
            let page = parse_page(&body)?;
            for item in page.items.into_iter().flatten() {
                each(self.parse(item.get())?)?;
            }
            if page.metadata.r#continue.is_empty() {
                return Ok(page.metadata.resource_version);
            }
            position = page.metadata.r#continue;
        }
    }

    pub async fn current_version(&self, route: &Route) -> Answer<String> {
        let body = self.fetch(route.clone().with("limit", "1")).await?;
        Ok(parse_page(&body)?.metadata.resource_version)
    }

    pub fn parse(&self, json: &str) -> Answer<Object> {
        Object::parse(json, self.resource.api_version(), &self.served.kind)
    }

    async fn fetch(&self, route: Route) -> Answer<String> {
        let mut request = Request { user: self.user.clone(), ..Request::get(route) };
        if self.is_metadata_only {
            request.accept = Request::METADATA_LIST;
        }
        Ok(self.cluster.send(&request, None, self.timeout).await?.body)
    }
}
