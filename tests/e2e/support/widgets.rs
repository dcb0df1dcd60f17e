//! The `sample` plugin and its Widgets.

use oarlock_localfleet::loose_crd;

use super::*;

pub const WIDGETS: &str = "/apis/test.example.com/v1/namespaces/default/widgets";

pub fn sample(name: &str, version: &str) -> Result<Vec<u8>> {
    Ok(overwrite(test_plugin("sample")?, "<identity>", &format!("{name} {version}")))
}

pub fn widget(name: &str) -> String {
    format!("{WIDGETS}/{name}")
}

/// A hub with Widgets and the plugin, and no host yet.
pub fn sample_world<const N: usize>(members: [&str; N]) -> Result<(World, [Site; N])> {
    let (world, members) = World::with(members)?;
    world.hub.install_widgets()?;
    world.write("plugins/sample.wasm", &sample("sample", "1.0.0")?)?;
    Ok((world, members))
}

pub fn running_sample() -> Result<(World, Host)> {
    let (world, []) = sample_world([])?;
    let host = world.start()?;
    Ok((world, host))
}

impl Site {
    pub fn install_widgets(&self) -> Result<()> {
        self.install_crds(&[loose_crd("test.example.com/v1", "Widget", "widgets", true, true)])?;
        // The server starts a kind's cache at the first request. If that were the host's list, and a Widget came just
        // then, its watch would be too old, and it would list again.
        until("the server's cache", || Ok(self.get(&format!("{WIDGETS}?resourceVersion=0")).ok().map(drop)))
    }

    pub fn add_widget(&self, name: &str, spec: Value) -> Result<Value> {
        self.create(
            WIDGETS,
            &json!({"apiVersion": "test.example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec}),
        )
    }

    pub fn resize(&self, name: &str, size: u32) -> Result<Value> {
        self.patch(&widget(name), &json!({"spec": {"size": size}}))
    }

    /// Waits until the plugin has reported this.
    pub fn until_seen(&self, name: &str, expected: Value) -> Result<()> {
        self.until(&widget(name), |widget| widget["status"]["seen"] == expected).map(drop)
    }

    /// Creates or updates a ConfigMap.
    pub fn set_map(&self, name: &str, size: u32) -> Result<Value> {
        let (map, path) =
            (json!({"metadata": {"name": name}, "data": {"size": size.to_string()}}), format!("{MAPS}/{name}"));
        if self.get(&path)?.is_null() { self.create(MAPS, &map) } else { self.patch(&path, &map) }
    }

    /// Returns once the host has acted on every earlier change to this site's ConfigMaps and Widgets.
    /// A watch delivers in order, so a marker that is sent through both comes out last.
    pub fn settle(&self, host: &Host) -> Result<()> {
        let (size, cluster) = (unique(), if self.name() == "hub" { "" } else { self.name() });
        if self.get(&widget("marker"))?.is_null() {
            self.add_widget("marker", json!({"cluster": cluster}))?;
        }
        self.set_map("marker", size)?;
        self.patch(&widget("marker"), &json!({"spec": {"mode": "get", "target": "marker"}}))?;
        self.until_seen("marker", json!([{"size": size.to_string()}]))?;
        host.until_idle()?;
        self.patch(&widget("marker"), &json!({"spec": {"mode": "echo", "size": size}}))?;
        self.until_seen("marker", json!(size))?;
        host.until_idle()
    }
}
