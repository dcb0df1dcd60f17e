//! The dashboard, in headless Chromium. A world and a browser are slow to start, so each test makes many checks.

mod host_states;
mod large_fleet;
mod rollout;
mod troubleshooting;

use crate::support::browser::Browser;
use crate::support::*;

/// Matches once the page shows the host's answer to its current address and search.
const LOADED: &str = "main[aria-busy=false]";

/// Opens a page in a new tab, and waits until it has loaded. `address` is what follows the `#`.
fn visit(browser: &Browser, host: &Host, address: &str) -> Result<()> {
    browser.open_in_new_tab(&format!("http://{}/#{address}", host.admin_address()))?;
    browser.until_count(LOADED, 1)
}

/// The address of the page of a Widget's key.
fn widget_page(cluster: &str, name: &str) -> String {
    format!("plugin=sample&cluster={cluster}&kind=widgets.test.example.com&namespace=default&name={name}")
}
