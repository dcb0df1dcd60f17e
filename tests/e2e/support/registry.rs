//! A real registry with a key, a proxy in front of it that injects faults, and Plugin objects.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use oarlock_localfleet::{Registry, run};

use super::commands::Printed;
use super::endpoint::{MockApi, Received};
use super::*;

type Intercept = Box<dyn Fn(&Received) -> Option<Response> + Send>;

/// Tests push and sign directly. The host pulls through `front`, as from a mirror.
pub struct Shipping {
    pub registry: Registry,
    pub front: MockApi,
    folder: PathBuf,
    intercept: Arc<Mutex<Option<Intercept>>>,
}

/// Passes a GET on to a registry.
pub fn forward(request: &Received, host: &str) -> Response {
    let (mut stream, mut reply) = (TcpStream::connect(host).unwrap(), Vec::new());
    write!(stream, "GET {} HTTP/1.0\r\nAccept: */*\r\n\r\n", request.target).unwrap();
    stream.read_to_end(&mut reply).unwrap();
    let body = reply.windows(4).position(|four| four == b"\r\n\r\n").unwrap() + 4;
    (StatusCode::from_bytes(&reply[9..12]).unwrap(), reply.split_off(body)).into_response()
}

impl Shipping {
    /// The folder gets the key pair `good`.
    pub fn start(folder: &Path) -> Result<Self> {
        let registry = Registry::start(folder)?;
        registry.generate_key("good")?;
        let intercept = Arc::<Mutex<Option<Intercept>>>::default();
        let (current, host) = (intercept.clone(), registry.host());
        let front = MockApi::start(move |request| {
            let answer = current.lock().unwrap().as_ref().and_then(|intercept| intercept(request));
            answer.unwrap_or_else(|| forward(request, &host))
        })?;
        Ok(Self { registry, front, folder: folder.into(), intercept })
    }

    /// Has the front answer the requests for which this gives a response.
    pub fn intercept(&self, answer: impl Fn(&Received) -> Option<Response> + Send + 'static) {
        *self.intercept.lock().unwrap() = Some(Box::new(answer));
    }

    pub fn go_down(&self) {
        self.intercept(|_| Some(StatusCode::SERVICE_UNAVAILABLE.into_response()));
    }

    pub fn pass_all(&self) {
        self.intercept(|_| None);
    }

    /// A path in the registry, as the host reaches it.
    pub fn image(&self, path: &str) -> String {
        format!("127.0.0.1:{}/{path}", self.front.port())
    }

    /// A path in the registry itself.
    pub fn direct(&self, path: &str) -> String {
        format!("{}/{path}", self.registry.host())
    }

    /// An entry of `ociRegistries` for the front.
    pub fn entry(&self) -> Value {
        json!({"prefix": self.image(""), "plainHttp": true, "publicKeys": ["good.pub"]})
    }

    pub fn oarlock(&self, arguments: &[&str]) -> Result<Printed> {
        let mut command = self.registry.command(repository().join("dist/oarlock"));
        Printed::of(command.env("XDG_CACHE_HOME", repository().join("target/test-cache")).args(arguments))
    }

    /// Runs crane, oras or cosign 3.
    pub fn tool(&self, program: &str, arguments: &[&str]) -> Result<String> {
        Ok(run(self.registry.command(program).args(arguments), "")?.trim().into())
    }

    /// Pushes with `oarlock push`, and returns the digest.
    pub fn push(&self, plugin: &[u8], path: &str) -> Result<String> {
        fs::write(self.folder.join("pushed.wasm"), plugin)?;
        let printed = self.oarlock(&["push", "pushed.wasm", &self.direct(path), "--plain-http"])?;
        printed.assert(0, &[&self.direct(path), "@sha256:"]);
        Ok(printed.text.trim().rsplit('@').next().unwrap().into())
    }

    /// Pushes with oras, and returns the digest.
    pub fn push_with_oras(&self, plugin: &[u8], path: &str) -> Result<String> {
        fs::write(self.folder.join("pushed.wasm"), plugin)?;
        fs::write(self.folder.join("wasm-config.json"), r#"{"architecture": "wasm", "os": "wasip2"}"#)?;
        let config = "--config=wasm-config.json:application/vnd.wasm.config.v0+json";
        self.tool("oras", &["push", "--plain-http", &self.direct(path), config, "pushed.wasm:application/wasm"])?;
        self.tool("crane", &["digest", &self.direct(path)])
    }

    /// Pushes, signs with cosign 3 and the key `good`, and returns the digest.
    pub fn release(&self, plugin: &[u8], path: &str) -> Result<String> {
        let digest = self.push(plugin, path)?;
        self.registry.sign("good", &self.direct(&format!("{path}@{digest}"))).map(|()| digest)
    }
}

pub fn sign_with_cosign_2(registry: &Registry, key: &str, reference: &str) -> Result<()> {
    let mut cosign = registry.command(repository().join(".tools/older/bin/cosign"));
    run(cosign.args(["sign", "--yes", "--tlog-upload=false", &format!("--key={key}.key"), reference]), "").map(drop)
}

/// One Plugin object on the hub.
pub struct Plugin<'a> {
    hub: &'a Site,
    namespace: &'a str,
    name: &'a str,
}

pub fn ready(plugin: &Value) -> &Value {
    &plugin["status"]["conditions"][0]
}

impl World {
    pub fn plugin<'a>(&'a self, namespace: &'a str, name: &'a str) -> Plugin<'a> {
        Plugin { hub: &self.hub, namespace, name }
    }
}

impl Plugin<'_> {
    pub fn path(&self) -> String {
        format!("/apis/oarlock.dev/v1alpha1/namespaces/{}/plugins/{}", self.namespace, self.name)
    }

    pub fn apply(&self, spec: Value) -> Result<Value> {
        let object = json!({"apiVersion": "oarlock.dev/v1alpha1", "kind": "Plugin", "metadata": {"name": self.name}, "spec": spec});
        self.hub.server_side_apply(&format!("{}?fieldManager=test&force=true", self.path()), &object)
    }

    /// Waits until the status is that of today's `spec` and meets the condition, and returns the status.
    pub fn until(&self, condition: impl Fn(&Value) -> bool) -> Result<Value> {
        let is_current = |plugin: &Value| plugin["status"]["observedGeneration"] == plugin["metadata"]["generation"];
        Ok(self.hub.until(&self.path(), |plugin| is_current(plugin) && condition(plugin))?["status"].take())
    }

    /// Waits until `Ready` has this reason, and a message with these parts.
    pub fn until_state(&self, reason: &str, parts: &[&str]) -> Result<Value> {
        let status = self.until(|plugin| {
            ready(plugin)["reason"] == reason && parts.iter().all(|part| text(&ready(plugin)["message"]).contains(part))
        })?;
        let is_ready = if ["Running", "Paused", "RollingOut"].contains(&reason) { "True" } else { "False" };
        assert_eq!(status["conditions"][0]["status"], is_ready);
        Ok(status)
    }

    /// Applies an image, and waits for that state.
    pub fn expect(&self, image: &str, reason: &str, parts: &[&str]) -> Result<Value> {
        self.apply(json!({"image": image}))?;
        self.until_state(reason, parts)
    }
}
