//! The pauses and limits of names and groups, as they are stored.

use serde::{Deserialize, Serialize};

use super::{
    limit::{Limit, LimitFor, RateDebt},
    time::Micros,
};

/// A row of the table `controls`, but for its scope.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Control {
    /// The latest pause. It is kept once it has ended, to say why occurrences were missed.
    pub(crate) paused_at: Option<Micros>,
    pub(crate) resumed_at: Option<Micros>,
    pub(crate) limits: StoredLimits,
    /// That of a whole name. A group's is in its turn.
    pub(crate) debt: Option<RateDebt>,
}

/// The `limits` column, which is a file format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredLimits {
    #[serde(skip_serializing_if = "Layers::is_empty")]
    pub(crate) own: Layers,
    #[serde(skip_serializing_if = "Layers::is_empty")]
    pub(crate) each_group: Layers,
    /// What each replica has declared. `declared` in the layers is the strictest of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) declarations: Vec<Declaration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Declaration {
    pub(crate) replica: i64,
    pub(crate) for_each_group: bool,
    pub(crate) limit: Limit,
}

/// What was set while running wins over what was declared, as far as it goes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Layers {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) declared: Option<Limit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) set: Option<Limit>,
}

impl Layers {
    fn is_empty(&self) -> bool {
        self.in_force().is_none()
    }

    pub(crate) fn in_force(&self) -> Option<Limit> {
        self.set.map(|set| set.inheriting(self.declared)).or(self.declared)
    }
}

impl StoredLimits {
    /// Only an edit by hand makes it unreadable, and that must not stop every claim.
    pub(crate) fn parse(json: Option<&str>) -> Self {
        let unreadable =
            |error: &_| tracing::warn!(%error, "a stored limit cannot be read, and is ignored");
        json.and_then(|json| serde_json::from_str(json).inspect_err(unreadable).ok())
            .unwrap_or_default()
    }

    pub(crate) fn to_json(&self) -> Option<String> {
        (*self != StoredLimits::default())
            .then(|| serde_json::to_string(self).expect("limits are numbers"))
    }

    /// The replicas that have declared any.
    pub(crate) fn declarers(&self) -> impl Iterator<Item = i64> {
        self.declarations.iter().map(|it| it.replica)
    }

    pub(crate) fn sum_up_declarations(&mut self) {
        self.declarations.sort_by_key(|it| (it.replica, it.for_each_group));
        [self.own.declared, self.each_group.declared] = [false, true].map(|for_each_group| {
            let alike = self.declarations.iter().filter(|it| it.for_each_group == for_each_group);
            alike.map(|it| it.limit).reduce(Limit::strictest)
        });
    }

    pub(crate) fn layers(&mut self, of: &LimitFor) -> &mut Layers {
        if *of == LimitFor::EachGroup { &mut self.each_group } else { &mut self.own }
    }
}

impl Control {
    pub(crate) fn is_paused(&self) -> bool {
        self.paused_at.is_some() && self.resumed_at.is_none()
    }

    /// Whether it bears on claiming the jobs that have no group.
    pub(crate) fn restricts(&self) -> bool {
        self.is_paused() || self.limits.own.in_force().is_some_and(|limit| limit != Limit::none())
    }
}
