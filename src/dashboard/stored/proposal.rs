//! What a form's action would do, worked out before anything changes, with the means to do exactly that.

use std::hash::{DefaultHasher, Hash, Hasher};

use futures::FutureExt;

use super::{
    order::{Order, action},
    verb::Verb,
};
use crate::{
    dashboard::{
        confirmations::{Deed, Receipt},
        visit::{FormFields, Trouble},
    },
    durable::{Acted, ActionPlan, Jobs, Scope, Signal, StoreError},
    words::several,
};

pub(super) struct Proposal {
    /// Such as "Delete 2 jobs".
    pub(super) command: String,
    /// How many jobs or other things it changes.
    pub(super) count: u64,
    /// What follows from it, in sentences.
    pub(super) outlook: String,
    /// The same for a proposal that does the same.
    pub(super) fingerprint: u64,
    pub(super) deed: Deed,
}

fn receipt(verb: Verb, which: &str, has_changed: bool, rest: &str) -> Receipt {
    let said = match has_changed {
        true => format!("{} {which}. {rest}", verb.past()),
        false => format!("Nothing changed for {which}: it was so already. {rest}"),
    };
    Receipt { said: said.trim_end().into(), changed: Some(has_changed.into()) }
}

/// Says so if a pause on some of a scope's jobs outlasts the scope's own.
async fn other_pause(jobs: &Jobs, scope: &Scope) -> Result<String, StoreError> {
    let other = jobs.pauses().await?.into_iter().find(|it| it != scope && it.overlaps(scope));
    Ok(other.map(|it| format!("The pause on {it} still holds.")).unwrap_or_default())
}

impl Proposal {
    /// `nonce` is the same for each time that one confirmation is sent.
    pub(super) async fn new(
        jobs: &Jobs,
        (verb, order): (Verb, &Order),
        form: &FormFields,
        nonce: &str,
    ) -> Result<Proposal, Trouble> {
        let (jobs, which) = (jobs.clone(), order.in_words());
        let plan = match (order, action(verb, form)?) {
            (Order::Chosen(chosen), Some(action)) => {
                let chosen = Vec::from_iter(chosen.iter().map(|(name, key)| (&**name, &**key)));
                jobs.plan_for(chosen, action).await?
            }
            (Order::Matching(_, query), Some(action)) => jobs.plan(query.clone(), action).await?,
            (Order::Retire(_, query, revision), _) => {
                jobs.plan_retirement(query.clone(), *revision).await?
            }
            (Order::Chosen(chosen), None) => {
                return Proposal::with_value(jobs, verb, chosen[0].clone(), form, nonce);
            }
            (Order::Whole(scope), _) => return Proposal::of_pause(jobs, verb, scope.clone()).await,
            (&Order::Message(id), _) => {
                let deed =
                    async move { Ok(receipt(verb, &which, jobs.dismiss_message(id).await?, "")) };
                return Ok(Proposal::single(
                    "Dismiss 1 message".into(),
                    String::new(),
                    deed.boxed(),
                ));
            }
            (Order::Limit(name, of, limit), _) => {
                let preview = jobs.preview_limit(name, of.clone(), *limit).await?;
                let set = jobs.set_limit(name.clone(), of.clone(), *limit);
                let lead = if limit.is_some() { "Set" } else { "Clear" };
                let command = format!("{lead} the limit of {which}");
                let deed = async move { Ok(receipt(verb, &which, set.await?, "")) };
                return Ok(Proposal::single(command, preview.to_string(), deed.boxed()));
            }
            (Order::Matching(..), None) => unreachable!("each verb for many jobs has an action"),
        };
        let only = matches!(order, Order::Chosen(chosen) if chosen.len() == 1).then_some(which);
        Ok(Proposal::of_plan(jobs, verb, plan, only))
    }

    fn single(command: String, outlook: String, deed: Deed) -> Proposal {
        let mut hasher = DefaultHasher::new();
        (&command, &outlook).hash(&mut hasher);
        Proposal { command, count: 1, outlook, fingerprint: hasher.finish(), deed }
    }

    /// `only` names the job, if one was chosen.
    fn of_plan(jobs: Jobs, verb: Verb, plan: ActionPlan, only: Option<String>) -> Proposal {
        let (summary, is_partial) = (plan.summary(), plan.is_partial());
        let more = if is_partial { " More may match: repeat the action for those." } else { "" };
        let runs =
            (verb == Verb::Backfill).then(|| format!("{} of ", several(summary.runs(), "run")));
        Proposal {
            command: format!(
                "{} {}{}",
                verb.command(),
                runs.unwrap_or_default(),
                several(summary.changed(), "job")
            ),
            count: summary.changed(),
            outlook: format!("{summary}{more}"),
            fingerprint: plan.fingerprint(),
            deed: Box::pin(async move {
                let done = jobs.carry_out(plan, |_| {}).await?;
                let lead = if done.changed() == 0 && only.is_some() {
                    "Nothing changed for"
                } else {
                    verb.past()
                };
                let said = format!(
                    "{lead} {}. {done}{more}",
                    only.unwrap_or(several(done.changed(), "job"))
                );
                Ok(Receipt { said: said.trim_end().into(), changed: Some(done.changed()) })
            }),
        }
    }

    async fn of_pause(jobs: Jobs, verb: Verb, scope: Scope) -> Result<Proposal, Trouble> {
        let which = if scope == Scope::all() { "everything".into() } else { scope.to_string() };
        let outlook = match verb {
            Verb::Pause => "That covers the jobs that are stored later too.".into(),
            _ => other_pause(&jobs, &scope).await?,
        };
        let deed = async move {
            Ok(match verb {
                Verb::Pause => {
                    receipt(verb, &scope.to_string(), jobs.pause(scope.clone()).await?, "")
                }
                _ => receipt(
                    verb,
                    &scope.to_string(),
                    jobs.resume(scope.clone()).await?,
                    &other_pause(&jobs, &scope).await?,
                ),
            })
        };
        Ok(Proposal::single(format!("{} {which}", verb.command()), outlook, deed.boxed()))
    }

    /// A signal for one job, or its new payload.
    fn with_value(
        jobs: Jobs,
        verb: Verb,
        (name, key): (String, String),
        form: &FormFields,
        nonce: &str,
    ) -> Result<Proposal, Trouble> {
        let (field, which) =
            (if verb == Verb::SendSignal { "value" } else { "payload" }, format!("{name} / {key}"));
        let json = Some(form.typed(field))
            .filter(|it| !it.is_empty() || field == "payload")
            .unwrap_or("null")
            .to_owned();
        serde_json::from_str::<serde::de::IgnoredAny>(&json)
            .map_err(|why| Trouble::in_field(field, format!("That is not JSON: {why}.")))?;
        let (command, mut outlook) =
            (format!("{} 1 job", verb.command()), format!("The payload becomes {json}"));
        let deed = if verb == Verb::SendSignal {
            let signal = Signal::from_json(&name, &key, form.typed("signal"), &json)
                .and_then(|it| it.id(nonce));
            let signal = signal.map_err(|error| Trouble { field: "signal", ..error.into() })?;
            outlook = format!("It is {:?}, with the value {json}", form.typed("signal"));
            async move { Ok(receipt(verb, &which, jobs.signal(&signal).await?, "")) }.boxed()
        } else {
            Box::pin(async move {
                Ok(match jobs.replace_payload_json(&name, &key, &json).await? {
                    Acted::Changed => receipt(verb, &which, true, ""),
                    other => Receipt {
                        said: format!("Nothing changed for {which}. {other}"),
                        changed: Some(0),
                    },
                })
            })
        };
        Ok(Proposal::single(command, outlook, deed))
    }
}
