//! Turns the API server's error replies into typed faults.

use serde::Deserialize;

use crate::fault::{Class, Fault, shorten};

const MAX_MESSAGE_BYTES: usize = 2048;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
    reason: String,
    message: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    name: String,
    kind: String,
    causes: Vec<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cause {
    field: String,
    reason: String,
}

/// `code` is the HTTP status, or none for the Status in a watch's ERROR event.
/// `written` is the plural of the resource if the request was a write.
pub fn fault_of_status(code: Option<u16>, body: &str, written: Option<&str>) -> Fault {
    let status: Status = serde_json::from_str(body).unwrap_or_default();
    let code = code.unwrap_or(status.code);
    let (class, reason) = match code {
        // Only the absence of an object comes with its name. Any other 404 says nothing about objects.
        404 if status.details.name.is_empty() => (Class::Unavailable, Fault::KIND_MISSING),
        404 if status.details.kind == "namespaces" && written.is_some_and(|plural| plural != "namespaces") => {
            (Class::NotFound, "NamespaceNotFound")
        }
        404 => (Class::NotFound, "NotFound"),
        409 if status.reason == "AlreadyExists" => (Class::AlreadyExists, "AlreadyExists"),
        409 => (Class::Conflict, "Conflict"),
        401 => (Class::Unavailable, "Unauthorized"),
        403 => (Class::Denied, "Forbidden"),
        410 => (Class::Unavailable, "Expired"),
        429 => (Class::Unavailable, "Throttled"),
        400..=499 if code != 408 => (Class::Invalid, "Invalid"),
        // Admission comes before storage, so this write is known not to have landed.
        500 if status.message.contains("failed calling webhook") => (Class::Unavailable, "WebhookUnavailable"),
        _ if written.is_some() => (Class::OutcomeUnknown, "ServerError"),
        _ => (Class::Unavailable, "ServerError"),
    };
    // The server and its webhooks quote the values that they reject.
    let is_from_rbac =
        code == 403 && status.message.starts_with("secrets ") && status.message.contains(" is forbidden: User \"");
    let may_quote_a_secret = written == Some("secrets")
        && !matches!(class, Class::NotFound | Class::AlreadyExists | Class::Conflict)
        && !is_from_rbac;
    let message = if may_quote_a_secret {
        let causes = status.details.causes.iter().map(|cause| format!(", {} at {}", cause.reason, cause.field));
        format!("the server answered {code} for a Secret{}; its message is withheld", causes.collect::<String>())
    } else if status.message.is_empty() {
        format!("the server answered {code}")
    } else {
        status.message
    };
    Fault::new(class, reason, shorten(message, MAX_MESSAGE_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_404_without_a_name_is_not_an_absent_object() {
        assert_eq!(fault_of_status(Some(404), "404 page not found", None).reason, Fault::KIND_MISSING);
        assert_eq!(fault_of_status(Some(404), r#"{"details": {"name": "a"}}"#, None).class, Class::NotFound);
    }

    #[test]
    fn a_server_error_leaves_a_write_in_doubt_unless_a_webhook_stopped_it() {
        let class = |body, written| fault_of_status(Some(500), body, written).class;
        assert_eq!(class("", Some("pods")), Class::OutcomeUnknown);
        assert_eq!(class("", None), Class::Unavailable);
        assert_eq!(class(r#"{"message": "failed calling webhook x"}"#, Some("pods")), Class::Unavailable);
    }

    #[test]
    fn a_rejected_secret_is_not_quoted() {
        let body = r#"{"message": "value \"hunter2\" cannot be used", "details": {"causes": [{"field": "data.a", "reason": "TooLong"}]}}"#;
        let message = fault_of_status(Some(422), body, Some("secrets")).message;
        assert!(message.contains("TooLong at data.a") && !message.contains("hunter2"), "{message}");
    }
}
