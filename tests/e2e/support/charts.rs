//! Charts, the servers that offer them, and a Helm that records how it is run.

use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;

use axum::response::IntoResponse;
use http::{StatusCode, Uri};
use oarlock_localfleet::run;
use sha2::{Digest, Sha256};

use super::*;

pub const CONTROLLER: &str = "/apis/apps/v1/namespaces/chaos-mesh/deployments/chaos-controller-manager";

#[derive(Clone, Copy)]
pub enum Helm {
    Three,
    Four,
}

impl Helm {
    pub fn program(self) -> PathBuf {
        repository().join(if matches!(self, Self::Three) { ".tools/older/bin/helm" } else { ".tools/env/bin/helm" })
    }

    /// Runs it as a person would, on the release in a member's `chaos-mesh` namespace.
    pub fn run(self, member: &Site, arguments: &[&str]) -> Result<String> {
        let mut helm = Command::new(self.program());
        helm.env("KUBECONFIG", member.kubeconfig_path()).env("HOME", member.kubeconfig_path().with_file_name("home"));
        run(helm.args(arguments).arg("--namespace=chaos-mesh"), "")
    }

    /// The latest revision and its status.
    pub fn release(self, member: &Site) -> Result<(u64, String)> {
        let metadata: Value = serde_json::from_str(&self.run(member, &["get", "metadata", "chaos-mesh", "-ojson"])?)?;
        Ok((metadata["revision"].as_u64().unwrap_or_default(), text(&metadata["status"]).into()))
    }
}

impl World {
    /// Packages versions 1.0.0 and 1.1.0 into `charts`, and makes `./helm` a recording wrapper.
    pub fn prepare_helm(&self, helm: Helm) -> Result<()> {
        for version in ["1.0.0", "1.1.0"] {
            let mut package = Command::new(helm.program());
            package.args([
                "package",
                "--version",
                version,
                "--app-version",
                &format!("app-{version}"),
                "--destination=charts",
            ]);
            run(package.arg(repository().join("demo/chart")).current_dir(self.fleet.path()), "")?;
        }
        let [runs, environment] = ["helm-runs", "helm-environment"].map(|name| self.path(name).display().to_string());
        let script = format!(
            "#!/bin/sh\necho \"$$ $*\" >> {runs}\n{{ env; stat -Lc 'mode=%a' \"$KUBECONFIG\"; }} >> {environment}\nexec {} \"$@\"\n",
            helm.program().display()
        );
        // Through another process: a file that this one has open for writing may be inherited, and then cannot run.
        run(Command::new("tee").arg(self.path("helm")), &script)?;
        fs::set_permissions(self.path("helm"), fs::Permissions::from_mode(0o700))?;
        self.configure("helm: {program: ./helm}")
    }

    /// Each run's process ID and arguments.
    pub fn helm_runs(&self) -> Vec<String> {
        fs::read_to_string(self.path("helm-runs")).unwrap_or_default().lines().map(Into::into).collect()
    }

    pub fn start_with_local_charts(&self) -> Result<Host> {
        self.start_with(self.command().env("LOCAL_HELM_CHART_PATH", "charts").env("HELM_KUBETOKEN", "inherited"))
    }

    /// Offers version 1.0.0 as a file, in a repository and in an OCI registry. Returns the URL and the paths asked for.
    pub fn serve_chart(&self) -> Result<(String, Arc<Mutex<Vec<String>>>)> {
        let (archive, asked) = (fs::read(self.path("charts/chaos-mesh-1.0.0.tgz"))?, Arc::new(Mutex::new(Vec::new())));
        let chart =
            json!({"apiVersion": "v2", "name": "chaos-mesh", "version": "1.0.0", "urls": ["chaos-mesh-1.0.0.tgz"]});
        let (index, config) =
            (json!({"apiVersion": "v1", "entries": {"chaos-mesh": [chart]}}).to_string(), chart.to_string());
        let digest = |bytes: &[u8]| format!("sha256:{}", hex::encode(Sha256::digest(bytes)));
        let blob = |kind: &str, bytes: &[u8]| json!({"mediaType": format!("application/vnd.cncf.helm.{kind}"), "digest": digest(bytes), "size": bytes.len()});
        let manifest_type = "application/vnd.oci.image.manifest.v1+json";
        let (config_blob, layer) =
            (blob("config.v1+json", config.as_bytes()), blob("chart.content.v1.tar+gzip", &archive));
        let manifest =
            json!({"schemaVersion": 2, "mediaType": manifest_type, "config": config_blob, "layers": [layer]})
                .to_string();
        let log = asked.clone();
        let answer = move |uri: Uri| async move {
            log.lock().unwrap().push(uri.path().to_owned());
            let (kind, body) = match uri.path().rsplit('/').next().unwrap_or_default() {
                "index.yaml" => ("text/yaml", index.into_bytes()),
                "list" => ("application/json", br#"{"tags": ["1.0.0"]}"#.into()),
                last if last == "1.0.0" || last == digest(manifest.as_bytes()) => {
                    (manifest_type, manifest.into_bytes())
                }
                last if last == digest(config.as_bytes()) => ("application/octet-stream", config.into_bytes()),
                last if last == "chaos-mesh-1.0.0.tgz" || last == digest(&archive) => {
                    ("application/octet-stream", archive)
                }
                _ => return StatusCode::NOT_FOUND.into_response(),
            };
            ([("content-type", kind.to_owned()), ("docker-content-digest", digest(&body))], body).into_response()
        };
        Ok((serve(axum::Router::new().fallback(answer))?, asked))
    }
}
