//! Headless Chromium, driven over WebDriver.

use oarlock_localfleet::{Client, Process, free_port};

use super::*;

pub struct Browser {
    client: Client,
    session: String,
    _driver: Process,
}

impl Browser {
    pub fn start(world: &World) -> Result<Self> {
        let port = free_port()?;
        let driver =
            Process::start(Command::new("chromedriver").arg(format!("--port={port}")), &world.path("chromedriver.log"));
        let (driver, client) = (
            driver.context("install Chromium and its ChromeDriver")?,
            Client::plain(&format!("http://127.0.0.1:{port}"))?,
        );
        until("ChromeDriver", || Ok(client.get("/status").ok()))?;
        let profile = format!("--user-data-dir={}", world.path("browser").display());
        let mut flags =
            vec!["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--window-size=1280,760", &profile];
        // No name resolves, so the page cannot lean on anything outside.
        flags.extend([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]);
        // Chromium does not start as root with its sandbox.
        flags
            .extend((std::os::unix::fs::MetadataExt::uid(&fs::metadata("/proc/self")?) == 0).then_some("--no-sandbox"));
        let options = json!({"args": flags, "prefs": {"download.default_directory": world.path("downloads")}});
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "WARNING"}}}});
        let session = format!("/session/{}", text(&client.create("/session", &wanted)?["value"]["sessionId"]));
        Ok(Self { client, session, _driver: driver })
    }

    fn command(&self, path: &str, body: Value) -> Result<Value> {
        Ok(self.client.create(&format!("{}/{path}", self.session), &body)?["value"].take())
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.command("url", json!({"url": url})).map(drop)
    }

    /// The text of each visible element that matches.
    pub fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.textContent)";
        Ok(serde_json::from_value(self.command("execute/sync", json!({"script": script, "args": [selector]}))?)?)
    }

    pub fn until_count(&self, selector: &str, count: usize) -> Result<()> {
        until(&format!("{count} of {selector}"), || Ok((self.texts(selector)?.len() == count).then_some(())))
    }

    pub fn until_text(&self, selector: &str, part: &str) -> Result<()> {
        until(&format!("{part:?} in {selector}"), || {
            Ok(self.texts(selector)?.iter().any(|text| text.contains(part)).then_some(()))
        })
    }

    pub fn click(&self, selector: &str) -> Result<()> {
        self.act(selector, "click", json!({}))
    }

    pub fn type_into(&self, selector: &str, keys: &str) -> Result<()> {
        self.act(selector, "value", json!({"text": keys}))
    }

    /// Script errors, failed loads and whatever the page's security policy blocked.
    pub fn complaints(&self) -> Result<Value> {
        self.command("se/log", json!({"type": "browser"}))
    }

    fn act(&self, selector: &str, action: &str, body: Value) -> Result<()> {
        let found = self.command("element", json!({"using": "css selector", "value": selector}))?;
        let id = found.as_object().and_then(|found| found.values().next()).context("no element")?;
        self.command(&format!("element/{}/{action}", text(id)), body).map(drop)
    }
}

impl Drop for Browser {
    /// Ends Chromium, which would outlive its driver.
    fn drop(&mut self) {
        let _ = self.client.delete(&self.session);
    }
}
