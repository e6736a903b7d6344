//! Something that needs a person, as a line of the overview.

use serde::Serialize;

use super::text::RelativeTime;

#[derive(Serialize)]
pub(super) struct ConcernLine {
    /// Work is being lost or left undone, and nobody asked for that.
    pub(super) is_urgent: bool,
    pub(super) what: String,
    pub(super) detail: String,
    pub(super) since: Option<RelativeTime>,
    pub(super) link: String,
    /// Tells it from the others at a refresh, when its words have changed.
    #[serde(skip)]
    pub(super) id: String,
}

impl ConcernLine {
    pub(super) fn urgent(
        what: impl Into<String>,
        detail: impl Into<String>,
        link: impl Into<String>,
    ) -> Self {
        let (what, link) = (what.into(), link.into());
        ConcernLine {
            is_urgent: true,
            id: what.clone(),
            what,
            detail: detail.into(),
            since: None,
            link,
        }
    }

    pub(super) fn mild(
        what: impl Into<String>,
        detail: impl Into<String>,
        link: impl Into<String>,
    ) -> Self {
        ConcernLine { is_urgent: false, ..ConcernLine::urgent(what, detail, link) }
    }
}
