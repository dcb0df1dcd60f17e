//! The shipped plugins, run with the least RBAC on the real CRDs if their folder is given.

use oarlock_localfleet::{loose_crd, run};

use super::*;

/// A folder with `chaos-mesh/PLURAL.yaml` and `fleet/crds.yaml`. Without it, stand-ins take any fields.
const UPSTREAM_VARIABLE: &str = "OARLOCK_UPSTREAM_CRDS";
pub const CHAOS: &str = "chaos-mesh.org/v1alpha1";
pub const FLEET: &str = "fleet.cattle.io/v1alpha1";
pub const REMOTE_CLUSTERS: &str = "/apis/chaos-mesh.org/v1alpha1/remoteclusters";

impl Site {
    fn install(&self, files: impl Iterator<Item = String>, stand_ins: &[Value]) -> Result<()> {
        let Some(folder) = std::env::var_os(UPSTREAM_VARIABLE) else { return self.install_crds(stand_ins) };
        let files: Vec<String> =
            files.map(|file| format!("--filename={}", Path::new(&folder).join(file).display())).collect();
        let arguments =
            ["apply", "--server-side", "--validate=false"].into_iter().chain(files.iter().map(String::as_str));
        self.kubectl(&arguments.collect::<Vec<_>>(), "")?;
        stand_ins.iter().try_for_each(|crd| self.until_served(crd))
    }

    pub fn install_chaos(&self, kinds: &[&str]) -> Result<()> {
        let stand_in = |&kind: &&str| match kind {
            "RemoteCluster" => loose_crd(CHAOS, kind, "remoteclusters", false, true),
            _ => loose_crd(CHAOS, kind, &kind.to_lowercase(), true, false),
        };
        let crds: Vec<Value> = kinds.iter().map(stand_in).collect();
        self.install(crds.iter().map(|crd| format!("chaos-mesh/{}.yaml", text(&crd["spec"]["names"]["plural"]))), &crds)
    }

    pub fn install_fleet(&self) -> Result<()> {
        let kinds = ["Cluster", "BundleDeployment", "Bundle", "GitRepo", "HelmOp", "ClusterRegistration"];
        let crds = kinds.map(|kind| loose_crd(FLEET, kind, &format!("{}s", kind.to_lowercase()), true, true));
        self.install(["fleet/crds.yaml".into()].into_iter(), &crds)
    }
}

impl World {
    /// Puts the plugins in place, and has the host run as the service account that they need.
    pub fn ship(&self, plugins: &[&str]) -> Result<()> {
        for plugin in plugins {
            self.write(&format!("plugins/{plugin}.wasm"), &built(&format!("dist/plugins/{plugin}.wasm"))?)?;
        }
        self.run_with_least_rights()
    }

    pub fn run_with_least_rights(&self) -> Result<()> {
        self.hub.kubectl(&["apply", "--validate=false", "-f-"], &run(oarlock().arg("crds"), "")?)?;
        self.hub.until("/apis/oarlock.dev/v1alpha1", Value::is_object)?;
        self.connect_as(&self.least_user(&self.hub, "hub")?)
    }

    /// A kubeconfig's `user` with nothing but what `oarlock rbac` prints.
    pub fn least_user(&self, site: &Site, side: &str) -> Result<Value> {
        let mut rbac = oarlock();
        rbac.current_dir(self.fleet.path()).args(["rbac", "--plugins=plugins", "--config=config.yaml", "--for", side]);
        site.kubectl(&["apply", "--validate=false", "-f-"], &run(&mut rbac, "")?)?;
        Ok(json!({"token": site.kubectl(&["create", "token", "oarlock", "-n", SYSTEM], "")?}))
    }

    /// Its kubeconfig is the Secret of the same name in `default`.
    pub fn add_remote_cluster(&self, name: &str, mut spec: Value, annotations: Value) -> Result<Value> {
        spec["kubeConfig"] = json!({"secretRef": {"namespace": "default", "name": name, "key": "kubeconfig"}});
        for (field, default) in [("namespace", "chaos-mesh"), ("version", "1.0.0")] {
            spec.as_object_mut().unwrap().entry(field).or_insert(default.into());
        }
        let metadata = json!({"name": name, "annotations": annotations});
        self.hub.create(
            REMOTE_CLUSTERS,
            &json!({"apiVersion": CHAOS, "kind": "RemoteCluster", "metadata": metadata, "spec": spec}),
        )
    }

    /// Waits for a RemoteCluster's condition, given as `Type=Status/Reason`.
    pub fn until_remote(&self, name: &str, expected: &str) -> Result<Value> {
        self.hub.until(&format!("{REMOTE_CLUSTERS}/{name}"), |remote| {
            let mut conditions = remote["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|held| {
                format!("{}={}/{}", text(&held["type"]), text(&held["status"]), text(&held["reason"])) == expected
            })
        })
    }
}

pub fn annotate(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}
