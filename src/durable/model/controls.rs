//! Changing the pauses and limits of names and groups.

use std::{collections::BTreeMap, sync::Arc};

use crate::durable::{
    error::StoreError,
    format::{Control, Declaration, Limit, LimitFor, Micros, Scope, check_name},
};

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
    /// A page of those with a pause that has not ended.
    Pauses(ControlPage),
    /// A page of those with a limit.
    Limits(ControlPage),
    /// Those of these scopes, and those of these names that have a declared limit.
    Some { scopes: Vec<Scope>, declaring: Vec<Arc<str>> },
}

/// The first `most` from a scope on, by group and then by name. Those with no group come first.
#[derive(Debug, Clone)]
pub(crate) struct ControlPage {
    pub(crate) from: Scope,
    pub(crate) most: usize,
}

/// A control as it is to be.
#[derive(Debug)]
pub(crate) struct ControlWrite {
    pub(crate) scope: Scope,
    /// `None` if there is nothing to keep.
    pub(crate) control: Option<Control>,
}

impl ControlChange {
    pub(crate) fn set_limit(
        name: Arc<str>,
        of: LimitFor,
        limit: Option<Limit>,
    ) -> Result<Self, StoreError> {
        check_name(&name).and(of.check()).and(limit.as_ref().map_or(Ok(()), Limit::check))?;
        Ok(ControlChange::SetLimit(name, of, limit))
    }

    pub(crate) fn reads(&self) -> ControlRead {
        let (scopes, declaring) = match self {
            ControlChange::Pause(scope) | ControlChange::Resume(scope) => {
                (vec![scope.clone()], Vec::new())
            }
            ControlChange::SetLimit(name, of, _) => (vec![of.scope(name)], Vec::new()),
            ControlChange::Declare { names, .. } => {
                let scopes = names.iter().flat_map(|(name, it)| it.keys().map(|of| of.scope(name)));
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
                new.entry(of.scope(name)).or_default().limits.layers(of).set = *limit;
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
                        new.entry(of.scope(name)).or_default().limits.declarations.push(own);
                    }
                }
                new.values_mut().for_each(|control| control.limits.sum_up_declarations());
            }
        }
        let write = |(scope, mut control): (Scope, Control)| {
            let has_rate = control.limits.own.in_force().is_some_and(|it| it.rate.is_some());
            control.debt.take_if(|_| !has_rate);
            let is_changed = control != old.get(&scope).cloned().unwrap_or_default();
            let control = Some(control).filter(|control| *control != Control::default());
            is_changed.then_some(ControlWrite { scope, control })
        };
        new.into_iter().filter_map(write).collect()
    }
}
