//! The host's calls, as a strict fake checks and answers them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::errors::{Reply, error, invalid, must};
use super::grant::ClusterRef;
use super::projection::Projection;
use super::state::State;
use super::store::{Location, Options, group_of, meta};
use super::{label_selector, source};
use crate::bindings::types::{Collection, ErrorClass};
use crate::{Type, Verb};

/// Serves one call. Those that are not about objects or members are only checked here.
pub struct StrictHost<'a> {
    pub state: &'a mut State,
    pub members: &'a [Value],
    pub subresources: &'a BTreeMap<String, Value>,
    pub writes: &'a mut Vec<String>,
}

/// A call to a cluster.
struct Access<'a> {
    verb: Verb,
    at: &'a Location,
    subresource: &'a str,
    /// The RBAC verbs that it needs, all of them.
    needs: &'a [&'a str],
}

impl StrictHost<'_> {
    /// The request's object or null, and whether it is selected. Panics if the host would make no such request.
    pub fn request(&self, at: &Collection, name: &str) -> (Value, bool) {
        let cluster = self.cluster(&at.cluster);
        self.check_ready(&cluster)
            .map_err(|error| error.message)
            .and_then(|()| source::request(self.state, &cluster, at, name))
            .unwrap_or_else(|cause| panic!("the host would not reconcile {}: {cause}", Location::new(at, name)))
    }

    pub fn get(&mut self, at: &Collection, name: &str, options: &[u8]) -> Reply<Option<Value>> {
        let (at, Options { subresource, fields, .. }) = (&named(at, name)?, &parse(options));
        self.call(Access { verb: Verb::Get, at, subresource, needs: &["get"] }, |host| {
            if !subresource.is_empty() {
                return Ok(host.subresources.get(&format!("{}/{name}/{subresource}", at.namespace)).cloned());
            }
            let projection = Projection::parse(fields)?;
            Ok(host.state.store.get(at).map(|held| projection.of(held)))
        })
    }

    pub fn list(&mut self, at: &Collection, options: &[u8]) -> Reply<Value> {
        let options = parse(options);
        self.call(Access { verb: Verb::List, at: &Location::new(at, ""), subresource: "", needs: &["list"] }, |host| {
            let projection = Projection::parse(&options.fields)?;
            Ok(host.select(at, &options)?.iter().map(|object| projection.of(object)).collect())
        })
    }

    pub fn create(&mut self, at: &Collection, body: &Value, options: &[u8]) -> Reply<Value> {
        // Only a review, such as SubjectAccessReview, is created without a name.
        if at.resource.ends_with("reviews") {
            let access = Access { verb: Verb::Create, at: &Location::new(at, ""), subresource: "", needs: &["create"] };
            return self.call(access, |_| Ok(body.clone()));
        }
        let name = match (meta(body, "name"), meta(body, "generateName")) {
            ("", prefix) if !prefix.is_empty() => format!("{prefix}{}", self.writes.len()),
            (name, _) => name.into(),
        };
        self.write(Verb::Create, at, &name, body, options)
    }

    pub fn write(&mut self, verb: Verb, at: &Collection, name: &str, body: &Value, options: &[u8]) -> Reply<Value> {
        let (at, options) = (&named(at, name)?, parse(options));
        for (field, expected) in [("namespace", &*at.namespace), ("name", name)] {
            if !["", expected].contains(&meta(body, field)) {
                return Err(invalid(format!("metadata.{field} in the body differs from the call's")));
            }
        }
        let may_create = options.subresource.is_empty() && meta(body, "uid").is_empty();
        let (function, needs): (_, &[_]) = match verb {
            Verb::Create => ("create", &["create"]),
            Verb::Replace if may_create => ("update", &["update", "create"]),
            Verb::Replace => ("update", &["update"]),
            Verb::Apply if may_create && self.state.store.get(at).is_none() => ("apply", &["patch", "get", "create"]),
            Verb::Apply => ("apply", &["patch", "get"]),
            _ => ("patch", &["patch"]),
        };
        self.call(Access { verb, at, subresource: &options.subresource, needs }, |host| {
            let has_status = host.state.has_status(at);
            let (written, is_sent) = host.state.store.write(verb, at, body, &options, has_status)?;
            host.writes.extend(is_sent.then(|| format!("{function} {at}")));
            Ok(written)
        })
    }

    pub fn delete(&mut self, at: &Collection, name: &str, options: &[u8]) -> Reply {
        let (at, options) = (&named(at, name)?, parse(options));
        let access = Access { verb: Verb::Delete, at, subresource: &options.subresource, needs: &["delete"] };
        self.call(access, |host| host.remove(at, &options))
    }

    pub fn delete_collection(&mut self, at: &Collection, options: &[u8]) -> Reply {
        let (all, options) = (Location::new(at, ""), parse(options));
        self.call(
            Access { verb: Verb::DeleteCollection, at: &all, subresource: "", needs: &["deletecollection"] },
            |host| {
                let selected = host.select(at, &options)?;
                selected.iter().try_for_each(|object| host.remove(&Location::new(at, meta(object, "name")), &options))
            },
        )
    }

    pub fn emit(&mut self, about: &Collection, name: &str) -> Reply {
        let namespace = if about.namespace.is_empty() { "default" } else { &about.namespace };
        let events = Location::of_kind(&about.cluster, Type::new("v1", "Event", "events"), namespace, "");
        self.call(Access { verb: Verb::Create, at: &events, subresource: "", needs: &["create"] }, |host| {
            host.writes.push(format!("emit {}", Location::new(about, name)));
            Ok(())
        })
    }

    /// The members that the grant reaches and the selector matches, sorted by name.
    pub fn members(&self, selector: &str) -> Reply<Vec<Value>> {
        label_selector::matches(selector, &Value::Null)?;
        self.require(self.state.grant.reaches_members(), "see members")?;
        let names: BTreeSet<&str> = self.members.iter().filter_map(|member| member["name"].as_str()).collect();
        let seen = names.into_iter().map(|name| self.cluster(name)).filter(|cluster| self.state.grant.sees(cluster));
        let is_selected = |member: &Value| must(label_selector::matches(selector, &member["labels"]));
        Ok(seen.filter_map(|cluster| cluster.member).filter(is_selected).collect())
    }

    pub fn check_resolve(&self, cluster: &str, api_version: &str) -> Reply {
        let cluster = self.cluster(cluster);
        let is_granted = self.state.grant.reaches_group(&cluster, group_of(api_version));
        self.require(is_granted, &format!("discover the kinds of {api_version} on {cluster}"))?;
        self.check_ready(&cluster)
    }

    pub fn check_register(&self) -> Reply {
        self.check_may_change()?;
        self.require(self.state.grant.registry, "register or unregister members")
    }

    pub fn check_helm(&self, cluster: &str, chart: Option<&str>) -> Reply {
        self.check_may_change()?;
        let (cluster, helm) = (self.cluster(cluster), self.state.grant.helm.as_ref());
        self.require(helm.is_some_and(|helm| cluster.is_among(&helm.clusters)), &format!("use Helm on {cluster}"))?;
        if let Some(chart) = chart {
            let is_named = helm.is_some_and(|helm| helm.charts.contains_key(chart));
            self.require(is_named, &format!("install the chart {chart}"))?;
        }
        self.check_ready(&cluster)
    }

    pub fn check_send(&self, method: &str) -> Reply {
        if !matches!(method, "GET" | "HEAD") {
            self.check_may_change()?;
        }
        self.require(self.state.grant.http, "send HTTP requests")
    }

    pub fn check_record(&self, name: &str, labels: &Value) -> Reply {
        let Some(metric) = self.state.grant.metrics.iter().find(|metric| metric.name == name) else {
            return self.require(false, &format!("record the metric {name}"));
        };
        let given: BTreeSet<&String> = labels.as_object().into_iter().flat_map(|labels| labels.keys()).collect();
        if given != metric.labels.iter().collect() {
            return Err(invalid(format!("the metric {name} needs exactly the labels {:?}", metric.labels)));
        }
        Ok(())
    }

    /// Surrounds a call to a cluster with its checks, and with the failure that the test has prepared for it.
    fn call<T>(&mut self, access: Access, work: impl FnOnce(&mut Self) -> Reply<T>) -> Reply<T> {
        let Access { verb, at, subresource, needs } = access;
        let (cluster, is_write) = (self.cluster(&at.cluster), !matches!(verb, Verb::Get | Verb::List));
        if is_write {
            self.check_may_change()?;
        }
        let scope = if at.namespace.is_empty() { "cluster-wide".into() } else { format!("in {}", at.namespace) };
        for &needed in needs {
            // Reading an object back is a right on the object, whichever part is written.
            let part = if needed == "get" && is_write { "" } else { subresource };
            let resource = format!("{}/{part}", at.resource);
            let attempt = format!("{needed} {} {scope} on {cluster}", resource.trim_end_matches('/'));
            self.require(self.state.grant.allows(&cluster, needed, at, part), &attempt)?;
        }
        self.check_ready(&cluster)?;
        self.state.store.check_scope(at, verb == Verb::List)?;
        let mut prepared = self.state.faults.take_error(verb, at);
        if let Some(error) = prepared.take_if(|error| error.class != ErrorClass::OutcomeUnknown) {
            return Err(error);
        }
        if is_write {
            for patch in self.state.faults.patches.remove(at).unwrap_or_default() {
                self.state.patch(at, &patch);
            }
        }
        let reply = work(self);
        prepared.map_or(reply, Err)
    }

    fn select(&self, at: &Collection, options: &Options) -> Reply<Vec<Value>> {
        let objects = self.state.store.in_collection(&Location::new(at, ""));
        source::select(&options.label_selector, &options.field_selector, at, &objects)
    }

    fn remove(&mut self, at: &Location, options: &Options) -> Reply {
        self.state.store.delete(at, options)?;
        self.writes.extend((!options.dry_run).then(|| format!("delete {at}")));
        Ok(())
    }

    fn cluster(&self, name: &str) -> ClusterRef {
        let mut member = self.members.iter().find(|member| member["name"] == name).cloned();
        if let Some(member) = member.as_mut().filter(|_| self.state.faults.unreachable.contains(name)) {
            (member["ready"], member["reason"]) = (json!(false), json!("Unreachable"));
        }
        ClusterRef { name: name.into(), member }
    }

    fn check_ready(&self, cluster: &ClusterRef) -> Reply {
        if !cluster.name.is_empty() && cluster.member.is_none() {
            return Err(error(ErrorClass::Unavailable, "ClusterUnknown", format!("{cluster} is not registered")));
        }
        if self.state.faults.unreachable.contains(&cluster.name) {
            return Err(error(ErrorClass::Unavailable, "ClusterUnreachable", format!("{cluster} is not ready")));
        }
        Ok(())
    }

    fn require(&self, is_granted: bool, attempt: &str) -> Reply {
        if is_granted {
            return Ok(());
        }
        let message = format!("plugin {} may not {attempt}: its manifest must request that", self.state.grant.name);
        Err(error(ErrorClass::Denied, "NotGranted", message))
    }

    fn check_may_change(&self) -> Reply {
        if self.state.is_admitting {
            return Err(error(ErrorClass::Denied, "NotGranted", "admission may read, but change nothing".into()));
        }
        Ok(())
    }
}

/// No text at all stands for no options.
fn parse(options: &[u8]) -> Options {
    serde_json::from_slice(options).unwrap_or_default()
}

fn named(at: &Collection, name: &str) -> Reply<Location> {
    if name.is_empty() {
        return Err(invalid(format!("the call to {} needs a name", at.resource)));
    }
    Ok(Location::new(at, name))
}
