//! Headless Chromium, driven over WebDriver.

use oarlock_localfleet::{Client, Process, free_port};

use super::*;

/// The Enter key, for [`Browser::type_into`].
pub const ENTER: &str = "\u{e007}";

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

    /// Opens an address as somebody would who was sent it: in a new tab, which remembers nothing. Closes the old tab.
    pub fn open_in_new_tab(&self, url: &str) -> Result<()> {
        let tab = self.command("window/new", json!({"type": "tab"}))?;
        self.client.delete(&format!("{}/window", self.session))?;
        self.command("window", json!({"handle": tab["handle"]}))?;
        self.open(url)
    }

    pub fn url(&self) -> Result<String> {
        Ok(text(&self.evaluate("location.href")?).into())
    }

    pub fn back(&self) -> Result<()> {
        self.command("back", json!({})).map(drop)
    }

    pub fn reload(&self) -> Result<()> {
        self.command("refresh", json!({})).map(drop)
    }

    /// Sets the width of this tab's page, in pixels. A window cannot be made as narrow as a phone.
    pub fn set_width(&self, width: u32) -> Result<()> {
        let screen = json!({"width": width, "height": 760, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen});
        self.command("goog/cdp/execute", command).map(drop)
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.command("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The text of each visible element that matches.
    pub fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.textContent)";
        Ok(serde_json::from_value(self.command("execute/sync", json!({"script": script, "args": [selector]}))?)?)
    }

    pub fn until_count(&self, selector: &str, count: usize) -> Result<()> {
        self.until_texts(&format!("{count} of {selector}"), selector, |texts| texts.len() == count)
    }

    pub fn until_text(&self, selector: &str, part: &str) -> Result<()> {
        self.until_texts(&format!("{part:?} in {selector}"), selector, |texts| {
            texts.iter().any(|text| text.contains(part))
        })
    }

    /// Its error quotes the page, since nobody sees the browser.
    fn until_texts(&self, what: &str, selector: &str, condition: impl Fn(&[String]) -> bool) -> Result<()> {
        until(what, || Ok(condition(&self.texts(selector)?).then_some(()))).with_context(|| {
            let page = self.evaluate("`${location.href}\\n${document.body.innerText}`").unwrap_or_default();
            format!("last seen: {:.3000}", text(&page))
        })
    }

    /// Waits for an element, and scrolls it to the middle, where no sticky heading covers it.
    pub fn scroll_to(&self, selector: &str) -> Result<()> {
        self.until_texts(selector, selector, |texts| !texts.is_empty())?;
        let script = "document.querySelector(arguments[0]).scrollIntoView({block: 'center'})";
        self.command("execute/sync", json!({"script": script, "args": [selector]})).map(drop)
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
        self.scroll_to(selector)?;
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
