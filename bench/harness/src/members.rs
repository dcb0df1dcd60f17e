//! A hub and its members. The members share two API servers, on which each has its own namespace.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use oarlock_localfleet::{Fleet, Latency, Proxy, Server};
use serde_json::json;

use crate::contestant::install_crds;
use crate::member_view;

const SYSTEM: &str = "oarlock-system";

pub struct Members {
    pub hub: Server,
    pub servers: [Server; 2],
    pub count: usize,
}

/// The way to one member through its [view](member_view). It is open until this is dropped.
pub struct View {
    _proxy: Proxy,
    pub kubeconfig: String,
    _relay: Option<Latency>,
}

/// The name of a member, and of its namespace.
pub fn name(member: usize) -> String {
    format!("member-{member:03}")
}

impl Members {
    /// Starts the servers, and creates each member's namespace, Secret and MemberCluster.
    pub fn start(count: usize) -> Result<Self> {
        let fleet = Fleet::start()?;
        let [hub] = fleet.add(["hub"])?;
        let members = Self { hub, servers: fleet.add(["east", "west"])?, count };
        install_crds(&members.hub)?;
        for member in 0..count {
            members.server(member).create_namespace(&name(member))?;
            members.hub.store_kubeconfig(SYSTEM, &name(member), &members.server(member).kubeconfig())?;
            let object = json!({
                "apiVersion": "oarlock.dev/v1alpha1",
                "kind": "MemberCluster",
                "metadata": {"name": name(member)},
                "spec": {"secretRef": {"name": name(member)}},
            });
            members.hub.create(&format!("/apis/oarlock.dev/v1alpha1/namespaces/{SYSTEM}/memberclusters"), &object)?;
        }
        Ok(members)
    }

    pub fn server(&self, member: usize) -> &Server {
        &self.servers[member % self.servers.len()]
    }

    pub fn all_servers(&self) -> [&Server; 3] {
        [&self.hub, &self.servers[0], &self.servers[1]]
    }

    /// Points these members' Secrets at proxies, one for each server.
    pub fn put_behind_proxies(&self, members: Range<usize>) -> Result<Vec<Proxy>> {
        let proxies = self.servers.iter().map(Server::proxy).collect::<Result<Vec<Proxy>>>()?;
        for member in members {
            let kubeconfig = self.server(member).kubeconfig_through(&proxies[member % proxies.len()]);
            self.hub.store_kubeconfig(SYSTEM, &name(member), &kubeconfig)?;
        }
        Ok(proxies)
    }

    /// Points each member's Secret at a view of its namespace, with a relay in front if there is a round trip to add.
    pub fn put_behind_views(&self, round_trip: Option<Duration>) -> Result<Vec<View>> {
        let view = |member: usize| {
            let server = self.server(member);
            let proxy = member_view::start(server, name(member))?;
            let relay = round_trip.map(|round_trip| Latency::start(proxy.port(), round_trip)).transpose()?;
            let kubeconfig = server.kubeconfig_at(relay.as_ref().map_or(proxy.port(), Latency::port));
            self.hub.store_kubeconfig(SYSTEM, &name(member), &kubeconfig)?;
            Ok(View { _proxy: proxy, kubeconfig, _relay: relay })
        };
        (0..self.count).map(view).collect()
    }
}
