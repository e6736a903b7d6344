//! The pauses and limits of names and groups, and changing them.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Limit, LimitFor, Micros, Scope};

/// A row of the table `controls`, but for its scope.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Control {
    /// The latest pause. It is kept once it has ended, to say why occurrences were missed.
    pub(crate) paused_at: Option<Micros>,
    pub(crate) resumed_at: Option<Micros>,
    pub(crate) limits: StoredLimits,
    /// For a name, when its whole burst is back.
    pub(crate) rate_at: Option<Micros>,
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
    declarations: Vec<Declaration>,
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Declaration {
    replica: i64,
    for_each_group: bool,
    limit: Limit,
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

    fn sum_up_declarations(&mut self) {
        self.declarations.sort_by_key(|it| (it.replica, it.for_each_group));
        [self.own.declared, self.each_group.declared] = [false, true].map(|for_each_group| {
            let alike = self.declarations.iter().filter(|it| it.for_each_group == for_each_group);
            alike.map(|it| it.limit).reduce(Limit::strictest)
        });
    }

    fn layers(&mut self, of: &LimitFor) -> &mut Layers {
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

#[derive(Debug, Clone)]
pub(crate) enum ControlChange {
    Pause(Scope),
    Resume(Scope),
    SetLimit(Arc<str>, LimitFor, Option<Limit>),
    /// All that a replica declares for the names that it handles. What the replicas that are `gone` have
    /// declared for those names no longer holds.
    Declare {
        replica: i64,
        names: DeclaredLimits,
        gone: Vec<i64>,
    },
}

pub(crate) type DeclaredLimits = BTreeMap<Arc<str>, BTreeMap<LimitFor, Limit>>;

#[derive(Debug, Clone)]
pub(crate) enum ControlRead {
    /// Those with a limit, or a pause that has not ended.
    InForce,
    /// Those of these scopes, and those of these names that have a declared limit.
    Some { scopes: Vec<Scope>, declaring: Vec<Arc<str>> },
}

/// A control as it is to be.
#[derive(Debug)]
pub(crate) struct ControlWrite {
    pub(crate) scope: Scope,
    /// `None` if there is nothing to keep.
    pub(crate) control: Option<Control>,
    /// What the groups have spent of their rates no longer counts.
    pub(crate) resets_rates: bool,
}

fn scope_of(name: &Arc<str>, of: &LimitFor) -> Scope {
    let group = if let LimitFor::Group(group) = of { Some(group.as_str().into()) } else { None };
    Scope { name: Some(name.clone()), group }
}

impl ControlChange {
    pub(crate) fn reads(&self) -> ControlRead {
        let (scopes, declaring) = match self {
            ControlChange::Pause(scope) | ControlChange::Resume(scope) => {
                (vec![scope.clone()], Vec::new())
            }
            ControlChange::SetLimit(name, of, _) => (vec![scope_of(name, of)], Vec::new()),
            ControlChange::Declare { names, .. } => {
                let scopes =
                    names.iter().flat_map(|(name, it)| it.keys().map(|of| scope_of(name, of)));
                (scopes.collect(), names.keys().cloned().collect())
            }
        };
        ControlRead::Some { scopes, declaring }
    }

    pub(crate) fn apply(&self, found: Vec<(Scope, Control)>, now: Micros) -> Vec<ControlWrite> {
        let old = BTreeMap::from_iter(found);
        let mut new = old.clone();
        match self {
            ControlChange::Pause(scope) => {
                let control = new.entry(scope.clone()).or_default();
                if !control.is_paused() {
                    (control.paused_at, control.resumed_at) = (Some(now), None);
                }
            }
            ControlChange::Resume(scope) => {
                if let Some(control) = new.get_mut(scope).filter(|it| it.is_paused()) {
                    control.resumed_at = Some(now);
                }
            }
            ControlChange::SetLimit(name, of, limit) => {
                new.entry(scope_of(name, of)).or_default().limits.layers(of).set = *limit;
            }
            &ControlChange::Declare { replica, ref names, ref gone } => {
                for Control { limits, .. } in new.values_mut() {
                    limits
                        .declarations
                        .retain(|it| it.replica != replica && !gone.contains(&it.replica));
                }
                for (name, limits) in names {
                    for (of, &limit) in limits {
                        let own = Declaration {
                            replica,
                            for_each_group: *of == LimitFor::EachGroup,
                            limit,
                        };
                        new.entry(scope_of(name, of)).or_default().limits.declarations.push(own);
                    }
                }
                new.values_mut().for_each(|control| control.limits.sum_up_declarations());
            }
        }
        let rates =
            |it: &Control| [it.limits.own, it.limits.each_group].map(|it| it.in_force()?.rate);
        let write = |(scope, mut control): (Scope, Control)| {
            let old = old.get(&scope).cloned().unwrap_or_default();
            let [own, each_group] =
                [0, 1].map(|index| rates(&old)[index] != rates(&control)[index]);
            control.rate_at.take_if(|_| own);
            let resets_rates = each_group || own && scope.group.is_some();
            let is_changed = control != old;
            let control = Some(control).filter(|control| *control != Control::default());
            is_changed.then_some(ControlWrite { scope, control, resets_rates })
        };
        new.into_iter().filter_map(write).collect()
    }
}
