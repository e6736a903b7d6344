//! A name, a group, both or neither.

use std::sync::Arc;

use super::key::{check_group, check_name};
use crate::durable::error::StoreError;

/// The jobs that a [pause](crate::durable::Jobs::pause) or a [count](crate::durable::Jobs::counts)
/// is for, including those that are stored later.
///
/// ```
/// use actix_chime::durable::Scope;
///
/// let one_tenant = Scope::all().name("webhook").group("acme");
/// assert_eq!((one_tenant.job_name(), one_tenant.job_group()), (Some("webhook"), Some("acme")));
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[must_use]
pub struct Scope {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) group: Option<Arc<str>>,
}

/// Such as "jobs named mail in the group acme".
impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.job_name(), self.job_group()) {
            (None, None) => f.write_str("all jobs"),
            (Some(name), None) => write!(f, "jobs named {name}"),
            (None, Some(group)) => write!(f, "jobs in the group {group}"),
            (Some(name), Some(group)) => write!(f, "jobs named {name} in the group {group}"),
        }
    }
}

impl Scope {
    /// Every job.
    pub const fn all() -> Self {
        Scope { name: None, group: None }
    }

    /// Only the jobs with this name.
    pub fn name(self, name: impl AsRef<str>) -> Self {
        Scope { name: Some(name.as_ref().into()), ..self }
    }

    /// Only the jobs in this group.
    pub fn group(self, group: impl AsRef<str>) -> Self {
        Scope { group: Some(group.as_ref().into()), ..self }
    }

    /// The name that it is narrowed to.
    pub fn job_name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The group that it is narrowed to.
    pub fn job_group(&self) -> Option<&str> {
        self.group.as_deref()
    }

    /// Whether a job could be both among these and among the others.
    ///
    /// ```
    /// use actix_chime::durable::Scope;
    ///
    /// let (mail, acme) = (Scope::all().name("mail"), Scope::all().group("acme"));
    /// assert!(mail.overlaps(&acme) && !mail.overlaps(&Scope::all().name("bill")));
    /// assert!(acme.covers("mail", Some("acme")) && !acme.covers("mail", None));
    /// ```
    pub fn overlaps(&self, other: &Scope) -> bool {
        let meet = |a: Option<&str>, b: Option<&str>| a.zip(b).is_none_or(|(a, b)| a == b);
        meet(self.job_name(), other.job_name()) && meet(self.job_group(), other.job_group())
    }

    /// Whether a job with this name and group is among these.
    pub fn covers(&self, name: &str, group: Option<&str>) -> bool {
        self.job_name().is_none_or(|own| own == name)
            && self.job_group().is_none_or(|own| Some(own) == group)
    }

    pub(crate) fn of(name: &Arc<str>, group: Option<&Arc<str>>) -> Self {
        Scope { name: Some(name.clone()), group: group.cloned() }
    }

    /// The same group, whatever the name.
    pub(crate) fn in_any_name(&self) -> Self {
        Scope { name: None, group: self.group.clone() }
    }

    pub(crate) fn whole_name(&self) -> Self {
        Scope { name: self.name.clone(), group: None }
    }

    pub(crate) fn check(&self) -> Result<(), StoreError> {
        self.job_name().map_or(Ok(()), check_name)?;
        self.job_group().map_or(Ok(()), check_group)
    }

    /// In a table, an empty name or group stands for all.
    pub(crate) fn columns(&self) -> (&str, &str) {
        (self.job_name().unwrap_or_default(), self.job_group().unwrap_or_default())
    }

    pub(crate) fn from_columns(name: &str, group: &str) -> Self {
        let [name, group] = [name, group].map(|text| (!text.is_empty()).then(|| text.into()));
        Scope { name, group }
    }
}
