//! Changing the pauses and limits of names and groups.

use std::{collections::BTreeMap, sync::Arc};

use crate::durable::format::{Control, Declaration, Limit, LimitFor, Micros, Scope};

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
