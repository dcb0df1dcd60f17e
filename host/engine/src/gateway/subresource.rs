//! `get` of a subresource, such as `scale` or `log`.

use oarlock_common::{Error, ErrorClass, Reason, Result, json};
use oarlock_kube::api::{ApiResource, Object, RequestPath};
use oarlock_kube::clusters::{ApiRequest, Cluster};
use oarlock_sandbox::{Collection, ReadOptions, Reply};

use super::authorize::{Action, Target};
use super::client::KeyClient;

/// The fields of `PodLogOptions` that a plugin may set. `follow` is not among them, because it never ends.
const LOG_PARAMETERS: [&str; 7] =
    ["container", "previous", "sinceSeconds", "sinceTime", "timestamps", "tailLines", "limitBytes"];

/// Fails if a kind has no such subresource, since the server would answer as if the object were missing.
pub fn check_subresource(cluster: &Cluster, api_resource: &ApiResource, subresource: &str) -> Result<()> {
    if subresource.is_empty() || api_resource.subresources.iter().any(|served| served == subresource) {
        return Ok(());
    }
    cluster.invalidate_discovery();
    Err(Error::invalid(format!("{} has no subresource `{subresource}`: use the object itself", api_resource.kind)))
}

impl KeyClient {
    pub(super) async fn get_subresource(
        &mut self,
        at: &Collection,
        name: &str,
        options: &ReadOptions,
    ) -> Result<Reply> {
        let ReadOptions { subresource, parameters, live, fields, .. } = options;
        let Target { cluster, resource, .. } = &self.authorize(at, Action { subresource, ..Action::get(name) })?;
        let is_log = subresource == "log";
        let mut path = RequestPath::object(resource, &at.namespace, name, subresource)?;
        for (parameter, value) in parameters {
            let known = LOG_PARAMETERS.into_iter().find(|known| is_log && known == parameter);
            let unknown =
                || Error::invalid(format!("only `log` takes parameters, and only {}", LOG_PARAMETERS.join(", ")));
            path = path.with(known.ok_or_else(unknown)?, value);
        }
        if !live || !fields.is_empty() {
            return Err(Error::invalid("a subresource has no watch: read it with `live`, and without `fields`"));
        }
        let request = ApiRequest { caller: self.caller(), ..ApiRequest::get(path) };
        let timeout = self.request_timeout();
        let requests = async {
            let api_resource = cluster.discover(resource).await?;
            api_resource.check_namespace(&at.namespace, false)?;
            check_subresource(cluster, &api_resource, subresource)?;
            cluster.get_bytes(&request, timeout).await
        };
        let (bytes, _reservation) = match self.call_kind(cluster, resource, requests).await {
            Err(error) if error.class == ErrorClass::NotFound => return Ok(Reply::Absent),
            read => read?,
        };
        let check_size = |bytes: &[u8]| {
            let remedy = if is_log { ": set limitBytes or tailLines" } else { "" };
            let too_large =
                || Error::invalid(format!("the {subresource} of {name} is larger than {}{remedy}", Reply::MAX_BODY));
            if bytes.len() <= Reply::MAX_BODY.0 { Ok(()) } else { Err(too_large()) }
        };
        check_size(&bytes)?;
        // A program may print anything.
        let text = String::from_utf8_lossy(&bytes);
        if is_log {
            let encoded = json::encode(&text);
            return check_size(&encoded).map(|()| Reply::Json(encoded));
        }
        let not_an_object = |_| {
            Error::new(ErrorClass::Failed, Reason::Failed, format!("`{subresource}` did not answer with an object"))
        };
        let object = Object::parse(&text, resource.api_version(), "").map_err(not_an_object)?;
        Ok(Reply::Json(object.json().as_bytes().into()))
    }
}
