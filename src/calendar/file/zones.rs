//! The zone that a `TZID` stands for in one file.
//!
//! The time zone database comes first, because it is kept up to date and a file's copy is not.

use std::{collections::HashMap, sync::OnceLock};

use super::vtimezone;
use crate::calendar::{
    english::quote,
    error::{Problem, at_most},
    ical::{Component, Property},
    limits::{MAX_ZONE_NAME, MAX_ZONES},
    zone::{UnknownZone, Zone},
};

/// In the database these never change their clocks, but programs also use them for zones that do.
const ABBREVIATIONS: [&str; 3] = ["est", "gmt", "mst"];

pub(super) struct FileZones {
    /// By their names in lower case. Each is read when it is first needed.
    defined: HashMap<String, (Component, OnceLock<Result<Zone, Problem>>)>,
    /// The name of the zone that the file was written in, if it shows that.
    home: Option<String>,
}

impl FileZones {
    pub(super) fn new(definitions: Vec<Component>, display_zone: Option<String>) -> FileZones {
        let only = definitions.first().filter(|_| definitions.len() == 1);
        let home = display_zone.or(only.map(|it| it.text("TZID")));
        let named = |it: Component| (plain(&it.text("TZID")).to_lowercase(), (it, OnceLock::new()));
        FileZones { defined: definitions.into_iter().map(named).collect(), home }
    }

    /// `None` for a property without a `TZID`.
    pub(super) fn of(&self, property: &Property) -> Result<Option<Zone>, Problem> {
        let zone = property.zone().map(|id| self.named(id)).transpose();
        zone.map_err(|problem| problem.on_line(property.line))
    }

    pub(super) fn home(&self) -> Option<Zone> {
        self.named(self.home.as_ref()?).ok()
    }

    fn named(&self, id: &str) -> Result<Zone, Problem> {
        if id.len() > MAX_ZONE_NAME {
            return Err(UnknownZone::Name(quote(id)).into());
        }
        let (id, key) = (plain(id), plain(id).to_lowercase());
        let defined = || {
            let (definition, zone) = self.defined.get(&key)?;
            let read = || {
                at_most(MAX_ZONES, "VTIMEZONEs", self.defined.len())?;
                vtimezone::read(id.clone(), definition)
            };
            Some(zone.get_or_init(read).clone())
        };
        match Zone::of_tzid(&id) {
            Ok(known) if ABBREVIATIONS.contains(&&*key) => {
                let changing = defined().transpose()?.filter(|it| it.next_change(0).is_some());
                Ok(changing.unwrap_or(known))
            }
            Ok(known) => Ok(known),
            Err(unknown) => defined().unwrap_or(Err(unknown.into())),
        }
    }
}

/// Without the escapes that a name has in some places and not in others, so that it can be printed
/// in any of them.
fn plain(id: &str) -> String {
    id.replace(|c: char| c == '\\' || c == '"' || c.is_control(), "").trim().to_owned()
}
