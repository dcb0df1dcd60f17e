//! Choosing clusters in the configuration, where selectors have the structured form of Kubernetes.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::api::Selector;
use crate::grant::Placement;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct ClusterChoice(pub Placement);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    hub: bool,
    members: Option<LabelSelector>,
}

// The type in k8s-openapi ignores unknown keys, so a typo there would select every member.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct LabelSelector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Expression>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expression {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl TryFrom<Written> for ClusterChoice {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        Ok(Self(Placement { hub: written.hub, members: written.members.map(LabelSelector::parse).transpose()? }))
    }
}

impl LabelSelector {
    fn parse(self) -> Result<Selector, String> {
        let equalities = self.match_labels.into_iter();
        let equalities = equalities.map(|(key, value)| Expression { key, operator: Operator::In, values: vec![value] });
        let terms = equalities.chain(self.match_expressions).map(Expression::into_term);
        Selector::parse(&terms.collect::<Result<Vec<_>, _>>()?.join(",")).map_err(|fault| fault.message)
    }
}

impl Expression {
    fn into_term(self) -> Result<String, String> {
        let Self { key, operator, values } = self;
        if let Some(bad) =
            values.iter().chain([&key]).find(|text| text.contains([',', '(', ')', '!', '=', '<', '>', ' ']))
        {
            return Err(format!("{bad:?} is not a label's key or value"));
        }
        match (operator, values.is_empty()) {
            (Operator::In, false) => Ok(format!("{key} in ({})", values.join(","))),
            (Operator::NotIn, false) => Ok(format!("{key} notin ({})", values.join(","))),
            (Operator::Exists, true) if !key.is_empty() => Ok(key),
            (Operator::DoesNotExist, true) => Ok(format!("!{key}")),
            _ => Err(format!("the expression on {key:?} needs `values` with In and NotIn, and none otherwise")),
        }
    }
}
