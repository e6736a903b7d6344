//! Schedules in config files.

use std::collections::BTreeMap;

use actix_chime::{
    Cancel, Error, Lookup, ManualClock, Once, Repeating, TimerActor, Timers, Topic, When,
};
use serde::de::DeserializeOwned;

use crate::{fuzz, grammar::SCHEDULES};

/// Formats that can read the text agree, and a timer can be set for what they make of it.
async fn works<K>(text: &str, timers: &Timers) -> bool
where
    When<K>: DeserializeOwned + std::fmt::Debug,
{
    let json = serde_json::from_str::<When<K>>(text);
    let yaml = serde_yaml_ng::from_str::<When<K>>(text).ok();
    let toml = format!("job = {}", text.replace("\": ", "\" = "));
    let toml = toml::from_str::<BTreeMap<String, When<K>>>(&toml).ok();
    let Ok(when) = json else { return false };
    // YAML folds some characters in a string that JSON keeps.
    let yaml = yaml.filter(|_| text.is_ascii());
    for other in yaml.iter().chain(toml.iter().flat_map(BTreeMap::values)) {
        assert_eq!(format!("{other:?}"), format!("{when:?}"));
    }
    match timers.send(when.to(&Topic::new("config"), ())).await.unwrap() {
        Ok(id) => {
            assert!(timers.send(Lookup::new(id)).await.unwrap().is_some());
            timers.send(Cancel::new(id)).await.unwrap();
        }
        // Only a clock shows these.
        Err(refused) => {
            assert!(matches!(refused.error(), Error::NeverDue | Error::Overflow("deadline")))
        }
    }
    true
}

#[test]
fn config_files() {
    let system = actix::System::new();
    let clock = ManualClock::new();
    let timers = system.block_on(async { TimerActor::builder().clock(&clock).start().unwrap() });
    fuzz(SCHEDULES, "config", 60, |text| {
        system.block_on(async {
            works::<Once>(text, &timers).await || works::<Repeating>(text, &timers).await
        })
    });
}
