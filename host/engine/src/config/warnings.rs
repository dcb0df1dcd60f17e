//! Finds values in the configuration that are valid, but hardly mean what their author thought.

use oarlock_common::Size;

use super::limits::{LimitOverrides, Limits};
use super::schema::Config;

/// A CPU time of this many minutes is far more likely to be meant as millicores.
const UNLIKELY_MINUTES: f64 = 10.0;
/// A size below this is far more likely to have lost its unit.
const UNLIKELY_BYTES: usize = 10_000;

impl Config {
    /// Describes each value that is probably a mistake, such as one in the wrong unit, with its key and the remedy.
    pub fn warnings(&self) -> Vec<String> {
        let of_operator = Limits::OPERATOR.with(&self.limits);
        let mut warnings = Vec::from_iter(lacks_unit("history", self.history));
        warnings.extend(of_limits("limits", &self.limits, &Limits::OPERATOR));
        for (name, plugin) in &self.plugins {
            warnings.extend(of_limits(&format!("plugins.{name}.limits"), &plugin.limits, &of_operator));
        }
        for (name, tenant) in &self.tenants {
            warnings.extend(of_limits(&format!("tenants.{name}.limits"), &tenant.limits, &Limits::TENANT));
        }
        let without_keys =
            self.oci_registries.iter().filter(|registry| registry.keys.is_empty() && !registry.allow_unsigned);
        warnings.extend(without_keys.map(|registry| {
            format!("nothing from {} can run: give its entry `publicKeys` or `allowUnsigned`", registry.prefix.as_str())
        }));
        warnings
    }
}

/// The warnings about the limits at one place in the file, which override `inherited`.
fn of_limits(place: &str, written: &LimitOverrides, inherited: &Limits) -> Vec<String> {
    let mut warnings = Vec::new();
    let limits = inherited.clone().with(written);
    if let Some(minutes) = written.cpu.and_then(|cpu| cpu.bare_minutes)
        && (minutes >= UNLIKELY_MINUTES || limits.cpu.0 > limits.wall_time.0)
    {
        warnings.push(format!(
            "{place}.cpu is {minutes}m, which means {minutes} minutes of CPU time for each reconcile, not millicores: \
             write {minutes}ms, or {} if minutes are meant",
            limits.cpu
        ));
    }
    let sizes =
        [("memory", written.memory), ("fileSize", written.file_size), ("compileMemory", written.compile_memory)];
    warnings.extend(sizes.into_iter().filter_map(|(key, size)| lacks_unit(&format!("{place}.{key}"), size?)));
    warnings
}

fn lacks_unit(key: &str, Size(bytes): Size) -> Option<String> {
    (1..UNLIKELY_BYTES).contains(&bytes).then(|| format!("{key} is only {bytes} bytes: add a unit, as in {bytes}Mi"))
}
