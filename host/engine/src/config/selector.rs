//! Parses the selectors of the configuration and of rollouts, which have the structured form of Kubernetes.

use std::collections::BTreeMap;

use oarlock_kube::api::LabelSelector;
use serde::Deserialize;

use crate::grant::ClusterSelector;

/// A [`ClusterSelector`] that is written with `matchLabels` and `matchExpressions`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "RawClusterSelector")]
pub struct ClusterChoice(pub ClusterSelector);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RawClusterSelector {
    hub: bool,
    members: Option<StructuredSelector>,
}

/// A Kubernetes label selector. The type in k8s-openapi ignores unknown keys, so a typo would select every member.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct StructuredSelector {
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

impl TryFrom<RawClusterSelector> for ClusterChoice {
    type Error = String;

    fn try_from(raw: RawClusterSelector) -> Result<Self, String> {
        Ok(Self(ClusterSelector { hub: raw.hub, members: raw.members.map(StructuredSelector::parse).transpose()? }))
    }
}

impl StructuredSelector {
    pub fn parse(self) -> Result<LabelSelector, String> {
        let equalities = self.match_labels.into_iter();
        let equalities = equalities.map(|(key, value)| Expression { key, operator: Operator::In, values: vec![value] });
        let requirements = equalities.chain(self.match_expressions).map(Expression::into_requirement);
        LabelSelector::parse(&requirements.collect::<Result<Vec<_>, _>>()?.join(",")).map_err(|error| error.message)
    }
}

impl Expression {
    /// Writes the expression in a label selector's string syntax. It refuses text that would be read as more syntax.
    fn into_requirement(self) -> Result<String, String> {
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
