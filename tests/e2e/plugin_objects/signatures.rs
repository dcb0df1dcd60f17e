//! What may run: only what a key of the configuration has signed, byte for byte.

use std::fs;

use axum::response::IntoResponse;
use sha2::{Digest, Sha256};

use super::*;
use crate::support::puppet::merged;
use crate::support::widgets::*;

#[test]
fn only_an_image_that_its_registrys_key_has_signed_replaces_the_last_good_one() -> Result<()> {
    let (world, shipping) = shipping_world()?;
    let (plugin, registry) = (world.plugin(SYSTEM, "sample"), &shipping.registry);
    registry.generate_key("other")?;
    let host = world.start()?;
    let good = shipping.push_with_oras(&sample("sample", "1.0.0")?, "sample:1")?;
    sign_with_cosign_2(registry, "good", &shipping.direct(&format!("sample@{good}")))?;
    registry.sign("good", &shipping.direct(&format!("sample@{good}")))?;
    shipping.tool("crane", &["copy", &shipping.direct("sample:1"), &shipping.direct("two:1")])?;
    sign_with_cosign_2(registry, "good", &shipping.direct(&format!("two@{good}")))?;
    plugin.expect(&shipping.image("two:1"), "Running", &["1.0.0"])?;

    // Each case has a repository of its own, with the same plugin in it.
    let next = sample("sample", "2.0.0")?;
    let push =
        |path: &str| anyhow::Ok(shipping.direct(&format!("{path}@{}", shipping.push(&next, &format!("{path}:2"))?)));
    let refuses = |path: &str, cause: &str| {
        let status =
            plugin.expect(&shipping.image(&format!("{path}:2")), "Refused", &["Version 1.0.0 still runs", cause])?;
        assert_eq!(status["digest"], good);
        anyhow::Ok(())
    };
    sign_with_cosign_2(registry, "other", &push("wrong-key")?)?;
    registry.sign("other", &push("wrong-key")?)?;
    refuses("wrong-key", "not signed by any of its registry's `publicKeys`")?;

    let digest = shipping.push(&next, "unsigned:2")?;
    for (path, ending) in [("borrowed-2", ".sig"), ("borrowed-3", "")] {
        push(path)?;
        let tag = |path: &str, digest: &str| shipping.direct(&format!("{path}:{}{ending}", digest.replace(':', "-")));
        shipping.tool("crane", &["copy", &tag("sample", &good), &tag(path, &digest)])?;
        refuses(path, "its signature is for another digest")?;
    }
    world.write("sbom.json", b"{}")?;
    let attest = [
        "attest",
        "--yes",
        "--tlog-upload=false",
        "--use-signing-config=false",
        "--key=good.key",
        "--predicate=sbom.json",
    ];
    shipping.tool("cosign", &[&attest[..], &["--type=https://example.com/sbom", &push("attested")?]].concat())?;
    refuses("attested", "an attestation, and no signature")?;

    registry.sign("good", &push("tampered")?)?;
    let (layer, forged) = (hex::encode(Sha256::digest(&next)), sample("sample", "6.6.6")?);
    let forge_layer = move |target: &str| target.ends_with(&layer).then(|| forged.clone().into_response());
    let forge = forge_layer.clone();
    shipping.intercept(move |request| forge(&request.target));
    refuses("tampered", "its layer does not match the digest in its manifest")?;
    let manifest = shipping.tool("crane", &["manifest", &shipping.direct("sample:1")])?;
    // The layer stays forged, or a retry of the last case could get the true image in the meantime.
    shipping.intercept(move |request| {
        let forged_manifest = request.target.contains("/manifests/sha256:").then(|| manifest.clone().into_response());
        forged_manifest.or_else(|| forge_layer(&request.target))
    });
    plugin.expect(
        &shipping.image(&format!("tampered@{digest}")),
        "Refused",
        &["its manifest does not match its digest"],
    )?;
    shipping.pass_all();
    shipping.tool("oras", &["push", "--plain-http", &shipping.direct("text:2"), "sbom.json"])?;
    refuses("text", "it is no Wasm artifact")?;
    refuses("unsigned", "it has no cosign signature")?;
    host.until_metric("oarlock_refused", &[r#"kind="object""#], 1.0)?;
    assert_eq!(running_version(&world, &host)?, "1.0.0");
    let compiled = fs::read_dir(world.path("state/v1/plugins"))?
        .flatten()
        .flat_map(|store| fs::read_dir(store.path().join("compiled")));
    assert_eq!(compiled.flatten().count(), 1);

    // A pipeline signs after it has pushed.
    registry.sign("good", &push("unsigned")?)?;
    plugin.until_state("Running", &["2.0.0"])?;

    // A key that is withdrawn stops what only it has signed, and the new key's signature starts that again.
    let entry = |more: Value| json!({"ociRegistries": [merged(shipping.entry(), more)]});
    world.reconfigure(&host, entry(json!({"publicKeys": ["other.pub"]})))?;
    host.until_said(&["the running version is no longer trusted"])?;
    host.until_said(&["plugin stopped"])?;
    plugin.until(|plugin| {
        ready(plugin)["reason"] == "Refused" && !text(&ready(plugin)["message"]).contains("still runs")
    })?;
    registry.sign("other", &push("unsigned")?)?;
    plugin.until_state("Running", &["2.0.0"])?;

    world.reconfigure(&host, entry(json!({"publicKeys": [], "allowUnsigned": true})))?;
    shipping.push(&sample("sample", "3.0.0")?, "unsigned:3")?;
    plugin.expect(&shipping.image("unsigned:3"), "Running", &["3.0.0"])?;
    assert_eq!(running_version(&world, &host)?, "3.0.0");
    Ok(())
}

#[test]
fn other_sorts_of_keys_are_checked_in_both_formats() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let shipping = Shipping::start(folder.path())?;
    let plugin = sample("sample", "1.0.0")?;
    for (key, options) in
        [("rsa", &["-algorithm", "RSA"][..]), ("p384", &["-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-384"])]
    {
        shipping.tool("openssl", &[&["genpkey", "-out", "private.pem"], options].concat())?;
        shipping.tool("cosign", &["import-key-pair", "--key=private.pem", "--output-key-prefix", key])?;
        // As an editor on Windows saves it.
        let path = folder.path().join(format!("{key}.pub"));
        fs::write(&path, format!("\u{feff}{}", fs::read_to_string(&path)?.replace('\n', "\r\n")))?;
        let entry = merged(shipping.entry(), json!({"publicKeys": ["good.pub", path]}));
        fs::write(folder.path().join("config.yaml"), json!({"ociRegistries": [entry]}).to_string())?;
        for version in [2, 3] {
            let path = format!("{key}-{version}@{}", shipping.push(&plugin, &format!("{key}-{version}:1"))?);
            let inspect = || shipping.oarlock(&["inspect", &shipping.image(&path), "--config=config.yaml"]);
            inspect()?.assert(1, &["no cosign signature"]);
            match version {
                2 => sign_with_cosign_2(&shipping.registry, key, &shipping.direct(&path))?,
                _ => shipping.registry.sign(key, &shipping.direct(&path))?,
            }
            inspect()?.assert(0, &["sample 1.0.0"]);
        }
    }
    shipping
        .tool("openssl", &["genpkey", "-algorithm", "ED25519", "-out", "private.pem", "-outpubkey", "ed25519.pub"])?;
    for (file, cause) in [("good.key", "holds no PUBLIC KEY"), ("ed25519.pub", "no ECDSA or RSA key")] {
        let entry = merged(shipping.entry(), json!({"publicKeys": [file]}));
        fs::write(folder.path().join("config.yaml"), json!({"ociRegistries": [entry]}).to_string())?;
        shipping.oarlock(&["inspect", "pushed.wasm", "--config=config.yaml"])?.assert(1, &[file, cause]);
    }
    Ok(())
}
