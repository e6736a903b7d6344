//! Stats, look-ups and listings.

use super::{Engine, Target};
use crate::{
    error::Error,
    id::Name,
    observe::{Cursor, Page, Stats, TimerInfo},
    schedule::Now,
};

/// The most entries, free ones included, that one page looks at.
const SCAN: usize = 16_384;

impl Engine {
    pub(crate) fn lookup(&mut self, target: &Target, now: &Now) -> Result<TimerInfo, Error> {
        let (lane, index) = self.locate(target)?;
        self.lanes.get(lane).and_then(|lane| lane.info(index, now)).ok_or(Error::Gone)
    }

    pub(crate) fn list(
        &mut self,
        topic: Option<&Name>,
        from: Cursor,
        most: usize,
        now: &Now,
    ) -> Page {
        let mut page = Page::default();
        let lanes = match topic {
            Some(name) => self.lanes.find(name).map_or(0..0, |lane| lane..lane + 1),
            None => 0..self.lanes.count(),
        };
        let (mut number, mut index) = from.parts().max((lanes.start, 0));
        for _ in 0..SCAN {
            if number >= lanes.end || page.timers.len() == most {
                break;
            }
            match self.lanes.get(number).filter(|lane| index < lane.table.entries.len()) {
                Some(lane) => {
                    page.timers.extend(lane.info(index, now));
                    index += 1;
                }
                None => (number, index) = (number + 1, 0),
            }
        }
        page.next = (number < lanes.end).then(|| Cursor::new(number, index));
        page
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut stats = Stats { total: self.lanes.retired.clone(), ..Stats::default() };
        for lane in (0..self.lanes.count()).filter_map(|index| self.lanes.get(index)) {
            let figures = lane.stats();
            stats.total.merge(&figures);
            match &lane.name {
                Some(name) => _ = stats.topics.insert(name.to_string(), figures),
                None => stats.direct = figures,
            }
        }
        stats
    }
}
