//! A reconcile's calls and their answers, in words.

use std::collections::HashMap;

use serde::Deserialize;

use super::view;
use crate::fault::shorten;
use crate::gateway::{Call, Step};

const MAX_TEXT_BYTES: usize = 8192;
const NAMES_SHOWN: usize = 5;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Identity {
    metadata: Metadata,
    /// A member's.
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
}

/// A list's pages count towards the list, and clocks and random bytes are left out.
pub fn describe(steps: &[Step]) -> Vec<view::Step> {
    let mut listed = HashMap::<u32, Vec<String>>::new();
    for step in steps {
        if let (Call::NextPage { listing }, Some(Ok(page))) = (&*step.call, &step.answer) {
            listed.entry(*listing).or_default().extend(page.as_deref().map(names).unwrap_or_default());
        }
    }
    let is_shown = |step: &&Step| {
        step.answer.is_none() || !(step.call.is_ambient() || matches!(*step.call, Call::NextPage { .. }))
    };
    let describe = |step: &Step| view::Step {
        at_milliseconds: step.at.as_secs_f64() * 1e3,
        r#type: match *step.call {
            Call::Log { .. } => "log",
            Call::Panic { .. } => "other",
            _ if step.call.is_write() => "write",
            _ => "read",
        }
        .into(),
        call: shorten(step.call.to_string(), MAX_TEXT_BYTES),
        result: shorten(result(step, &listed), MAX_TEXT_BYTES),
        failed: !matches!(step.answer, Some(Ok(_))),
        body: body(&step.call)
            .filter(|body| !body.is_empty())
            .map(|body| shorten(String::from_utf8_lossy(body).into(), MAX_TEXT_BYTES)),
    };
    steps.iter().filter(is_shown).map(describe).collect()
}

fn body(call: &Call) -> Option<&Vec<u8>> {
    match call {
        Call::Write { body, .. }
        | Call::Emit { event: body, .. }
        | Call::Register { registration: body, .. }
        | Call::Log { fields: body, .. } => Some(body),
        _ => None,
    }
}

fn names(list: &[u8]) -> Vec<String> {
    let items: Vec<Identity> = serde_json::from_slice(list).unwrap_or_default();
    items.into_iter().map(|item| item.metadata.name + &item.name).collect()
}

fn count(names: &[String]) -> String {
    let more = if names.len() > NAMES_SHOWN { ", …" } else { "" };
    match names.len() {
        0 => "none".into(),
        count => format!("{count}: {}{more}", names[..count.min(NAMES_SHOWN)].join(", ")),
    }
}

fn result(step: &Step, listed: &HashMap<u32, Vec<String>>) -> String {
    match (&*step.call, &step.answer) {
        (_, None) => "the reconcile was stopped here".into(),
        (Call::Log { message, .. } | Call::Panic { message }, _) => message.clone(),
        (_, Some(Err(fault))) if fault.message.is_empty() => fault.reason.to_string(),
        (_, Some(Err(fault))) => format!("{}: {fault}", fault.reason),
        _ if step.was_skipped => "not sent, because it changes nothing".into(),
        (Call::List { listing, .. }, _) => listed.get(listing).map_or("ok".into(), |names| count(names)),
        (Call::Get { .. } | Call::Member { .. }, Some(Ok(None))) => "does not exist".into(),
        (Call::Helm { .. }, Some(Ok(None))) => "running".into(),
        (Call::Members { .. }, Some(Ok(Some(list)))) if !list.is_empty() => count(&names(list)),
        (Call::Get { .. } | Call::Write { .. }, Some(Ok(Some(object)))) => {
            let version = serde_json::from_slice::<Identity>(object).unwrap_or_default().metadata.resource_version;
            if version.is_empty() { "ok".into() } else { format!("version {version}") }
        }
        _ => "ok".into(),
    }
}
