//! From logical lines to events and time zones.

use super::{
    lines::{TIMING, starts_with_timing, unfold},
    property::Property,
};
use crate::calendar::{english::quote, error::Problem};

/// What stands between a `BEGIN` and its `END`, or the properties outside any such pair.
#[derive(Default)]
pub(crate) struct Component {
    /// In upper case, such as `VEVENT`.
    pub(crate) name: String,
    pub(crate) line: usize,
    /// The line at which the outermost component around it begins. Files can be joined.
    pub(crate) calendar: usize,
    /// None has an empty value.
    properties: Vec<Property>,
    /// The `STANDARD` and `DAYLIGHT` parts of a `VTIMEZONE`.
    pub(crate) observances: Vec<Component>,
}

/// The parts of a text that say when something is.
#[derive(Default)]
pub(crate) struct Components {
    /// Also to-dos.
    pub(crate) events: Vec<Component>,
    pub(crate) zones: Vec<Component>,
    /// The zone that the calendar is shown in, which Google and Apple write as `X-WR-TIMEZONE`.
    pub(crate) display_zone: Option<String>,
}

/// What people copy along with the lines that say when an event is.
#[rustfmt::skip]
const HARMLESS: [&str; 16] = [
    "ATTENDEE", "CATEGORIES", "CLASS", "CREATED", "DESCRIPTION", "DTSTAMP", "LAST-MODIFIED",
    "LOCATION", "ORGANIZER", "PRIORITY", "SEQUENCE", "STATUS", "SUMMARY", "TRANSP", "UID", "URL",
];

/// Simple generators write the line breaks in these as they are, without an escape or a fold.
const FREE_TEXT: [&str; 4] = ["DESCRIPTION", "LOCATION", "SUMMARY", "X-ALT-DESC"];

impl Components {
    pub(crate) fn parse(text: &str) -> Result<Components, Problem> {
        if text.contains('\0') {
            return Err(Problem::NotUtf8);
        }
        let (mut all, mut bare) = (Components::default(), Component::default());
        let (mut open, mut is_in_text) = (Vec::<Component>::new(), false);
        for (line, text) in unfold(text) {
            let text = text.trim_start_matches('\u{feff}').trim();
            let Some(property) = Property::parse(line, text) else {
                if is_in_text && !open.is_empty() && !starts_with_timing(text) {
                    continue;
                }
                return Err(Problem::NoProperty(quote(text)).on_line(line));
            };
            let name = &*property.name;
            let is_known = TIMING.contains(&name) || HARMLESS.contains(&name);
            let ends_text = is_known || matches!(name, "BEGIN" | "END");
            is_in_text = FREE_TEXT.contains(&name) || is_in_text && !ends_text;
            match (name, open.last_mut()) {
                ("BEGIN", _) => {
                    let calendar = open.first().map_or(0, |outermost| outermost.line);
                    let name = property.value.to_ascii_uppercase();
                    open.push(Component { name, line, calendar, ..Component::default() });
                }
                ("END", _) => match open.pop() {
                    Some(ended) if property.is(&ended.name) => all.keep(ended, open.last_mut()),
                    Some(other) => return Err(other.unclosed()),
                    None => return Err(Problem::Unopened(quote(text)).on_line(line)),
                },
                (_, None) if !is_known && !name.starts_with("X-") => {
                    return Err(Problem::UnknownProperty(quote(name)).on_line(line));
                }
                _ if property.value.is_empty() => {}
                ("X-WR-TIMEZONE", _) => all.display_zone = Some(property.value),
                (_, component) => component.unwrap_or(&mut bare).properties.push(property),
            }
        }
        if let Some(component) = open.pop() {
            return Err(component.unclosed());
        }
        let has_times = bare.properties.iter().any(|it| TIMING.contains(&&*it.name));
        all.events.extend(has_times.then_some(bare));
        Ok(all)
    }

    fn keep(&mut self, component: Component, parent: Option<&mut Component>) {
        match (&*component.name, parent) {
            ("VEVENT" | "VTODO", _) => self.events.push(component),
            ("VTIMEZONE", _) => self.zones.push(component),
            ("STANDARD" | "DAYLIGHT", Some(zone)) if zone.name == "VTIMEZONE" => {
                zone.observances.push(component);
            }
            _ => {}
        }
    }
}

impl Component {
    pub(crate) fn all(&self, name: &str) -> impl Iterator<Item = &Property> {
        self.properties.iter().filter(move |property| property.name == name)
    }

    /// Refuses a second one that says something else.
    pub(crate) fn one(&self, name: &str) -> Result<Option<&Property>, Problem> {
        let mut all = self.properties.iter().filter(|property| property.name == name);
        let Some(first) = all.next() else { return Ok(None) };
        match all.find(|it| !it.is(&first.value) || it.zone() != first.zone()) {
            Some(other) => Err(Problem::Repeated(name.into()).on_line(other.line)),
            None => Ok(Some(first)),
        }
    }

    /// The text of the first such property, or else nothing.
    pub(crate) fn text(&self, name: &str) -> String {
        self.all(name).next().map(Property::text).unwrap_or_default()
    }

    /// Whether it has such a property with this value, in any letter case.
    pub(crate) fn says(&self, name: &str, value: &str) -> bool {
        self.all(name).any(|property| property.is(value))
    }

    pub(crate) fn start(&self) -> Result<&Property, Problem> {
        if let Some(rule) = self.all("EXRULE").next() {
            return Err(Problem::Unsupported("EXRULE, which RFC 5545 dropped,").on_line(rule.line));
        }
        self.one("DTSTART")?.ok_or_else(|| match self.line {
            0 => Problem::NoStart,
            line => Problem::NoStart.on_line(line),
        })
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.says("STATUS", "CANCELLED")
    }

    /// The occurrence of another event that this one takes the place of.
    pub(crate) fn replaces(&self) -> Result<Option<&Property>, Problem> {
        match self.one("RECURRENCE-ID")? {
            Some(id) if id.parameter("RANGE").is_some() => {
                Err(Problem::Unsupported("a RECURRENCE-ID with a RANGE").on_line(id.line))
            }
            id => Ok(id),
        }
    }

    /// Whether a time in it is in UTC or names a zone.
    pub(crate) fn has_zoned_time(&self) -> bool {
        let is_timing = |it: &&Property| TIMING.contains(&&*it.name) || it.name == "RECURRENCE-ID";
        let mut timing = self.properties.iter().filter(is_timing);
        timing.any(|it| it.zone().is_some() || it.value.contains(['Z', 'z']))
    }

    fn unclosed(&self) -> Problem {
        Problem::Unclosed(quote(&self.name)).on_line(self.line)
    }
}
