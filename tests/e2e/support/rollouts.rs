//! Versions of one plugin in a registry, and the Plugin object that rolls them out.

use std::collections::{BTreeMap, BTreeSet};

use super::commands::Printed;
use super::registry::{Plugin, Shipping};
use super::widgets::sample;
use super::*;

pub struct Releases<'a> {
    world: &'a World,
    pub shipping: Shipping,
    pub plugin: Plugin<'a>,
    pub digests: BTreeMap<String, String>,
}

impl<'a> Releases<'a> {
    /// Pushes these versions of `staged`, and has the host's configuration name the registry.
    pub fn of_staged(world: &'a World, versions: &[&str]) -> Result<Self> {
        let mut releases = Self::start(world, world.plugin(SYSTEM, "staged"))?;
        versions.iter().try_for_each(|version| releases.push(version, &sample("staged", version)?))?;
        Ok(releases)
    }

    pub fn start(world: &'a World, plugin: Plugin<'a>) -> Result<Self> {
        let releases = Self { world, shipping: Shipping::start(world.fleet.path())?, plugin, digests: BTreeMap::new() };
        world.configure(releases.configuration()).map(|()| releases)
    }

    pub fn configuration(&self) -> Value {
        json!({"ociRegistries": [{"prefix": self.shipping.image(""), "plainHttp": true, "allowUnsigned": true}]})
    }

    pub fn push(&mut self, version: &str, plugin: &[u8]) -> Result<()> {
        self.digests.insert(version.into(), self.shipping.push(plugin, &format!("team-a/plugin:{version}"))?);
        Ok(())
    }

    pub fn apply(&self, version: &str, rollout: Value) -> Result<()> {
        let image = self.shipping.image(&format!("team-a/plugin:{version}"));
        self.plugin.apply(json!({"image": image, "rollout": rollout})).map(drop)
    }

    /// Applies a version with steps that would never end, which the first version skips.
    pub fn install(&self, version: &str) -> Result<()> {
        self.apply(version, json!({"steps": [{"approve": true}]}))?;
        self.until_version(version).map(drop)
    }

    /// Waits until this version runs every key, and returns the status.
    pub fn until_version(&self, version: &str) -> Result<Value> {
        self.plugin.until_state("Running", &[&format!("version {version} runs")])
    }

    /// Waits until the rollout is at this step for this reason, and returns its status.
    pub fn until_step(&self, step: usize, reason: &str) -> Result<Value> {
        let is_there = |rollout: &Value| rollout["step"] == step && rollout["reason"] == reason;
        Ok(self.plugin.until(|plugin| is_there(&plugin["status"]["rollout"]))?["rollout"].take())
    }

    /// Waits for a rollback at this step, after which `stable` runs. Returns the rollout's status.
    pub fn until_rolled_back(&self, step: usize, reason: &str, stable: &str) -> Result<Value> {
        let mut status = self.plugin.until_state("RolledBack", &[&format!("Version {stable} still runs")])?;
        let rollout = status["rollout"].take();
        assert_eq!(json!([rollout["phase"], rollout["step"], rollout["reason"]]), json!(["RolledBack", step, reason]));
        assert_eq!([&status["version"], &status["digest"]], [stable, &self.digests[stable]]);
        Ok(rollout)
    }

    /// Runs `oarlock rollout` for the operator's `staged`.
    pub fn command(&self, arguments: &[&str]) -> Result<Printed> {
        self.world.run(&[&["rollout"], arguments, &["staged", "--kubeconfig=host.kubeconfig"]].concat())
    }
}

pub fn ring(name: &str) -> Value {
    json!({"matchLabels": {"ring": name}})
}

impl Host {
    /// The keys that a version of `staged` has run for real, each as `CLUSTER/NAME`.
    pub fn keys_run_by(&self, version: &str) -> BTreeSet<String> {
        let fields = json!({"version": version}).to_string();
        let name =
            |line: &Value| format!("{}/{}", text(&line["cluster"]), text(&line["key"]).rsplit('/').next().unwrap());
        self.lines(|line| line["message"] == "ran" && line["fields"] == *fields).iter().map(name).collect()
    }
}

pub fn set_of(keys: &[&str]) -> BTreeSet<String> {
    keys.iter().map(ToString::to_string).collect()
}
