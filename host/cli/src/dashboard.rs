//! The dashboard's files, which the binary embeds and the engine serves.

use oarlock_engine::admin::Asset;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

/// Embeds a file, to be served at its path within the dashboard's folder.
macro_rules! asset {
    ($content_type:expr, $file:literal) => {
        Asset {
            path: concat!("/", $file),
            content_type: $content_type,
            text: include_str!(concat!("../dashboard/", $file)),
        }
    };
}

pub const ASSETS: &[Asset] = &[
    Asset { path: "/", content_type: "text/html; charset=utf-8", text: include_str!("../dashboard/index.html") },
    asset!(SCRIPT, "address.js"),
    asset!(SCRIPT, "api.js"),
    asset!(SCRIPT, "app.js"),
    asset!(SCRIPT, "dom.js"),
    asset!(SCRIPT, "format.js"),
    asset!(SCRIPT, "health.js"),
    asset!(SCRIPT, "json.js"),
    asset!(SCRIPT, "poller.js"),
    asset!(SCRIPT, "positions.js"),
    asset!(SCRIPT, "routes.js"),
    asset!(SCRIPT, "components/cells.js"),
    asset!(SCRIPT, "components/common.js"),
    asset!(SCRIPT, "components/figures.js"),
    asset!(SCRIPT, "components/key-list.js"),
    asset!(SCRIPT, "components/matrix.js"),
    asset!(SCRIPT, "components/missing-keys.js"),
    asset!(SCRIPT, "components/notices.js"),
    asset!(SCRIPT, "components/reconcile.js"),
    asset!(SCRIPT, "components/rollout-phase.js"),
    asset!(SCRIPT, "pages/key.js"),
    asset!(SCRIPT, "pages/keys.js"),
    asset!(SCRIPT, "pages/overview.js"),
    asset!(SCRIPT, "pages/page.js"),
    asset!(SCRIPT, "pages/rollout.js"),
    asset!(STYLE, "style.css"),
    asset!(STYLE, "styles/base.css"),
    asset!(STYLE, "styles/cells.css"),
    asset!(STYLE, "styles/common.css"),
    asset!(STYLE, "styles/frame.css"),
    asset!(STYLE, "styles/overview.css"),
    asset!(STYLE, "styles/reconcile.css"),
    asset!(STYLE, "styles/rollout.css"),
    asset!(STYLE, "styles/theme.css"),
];

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    /// A browser runs none of the modules if one is missing.
    #[test]
    fn every_script_and_style_sheet_is_embedded() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("dashboard");
        let mut paths = vec![root.clone()];
        let mut found = Vec::new();
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                paths.extend(std::fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some_and(|extension| extension == "js" || extension == "css") {
                found.push(format!("/{}", path.strip_prefix(&root).unwrap().display()));
            }
        }
        let mut embedded: Vec<&str> = ASSETS.iter().map(|asset| asset.path).filter(|&path| path != "/").collect();
        found.sort();
        embedded.sort();
        assert_eq!(found, embedded);
    }
}
