//! What a message from the inbox asks for. It is then applied as the same call on `Jobs` would be.

use std::sync::Arc;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::de::IgnoredAny;

use super::{
    definition::{Coalesce, Definition, Mode, check_payload},
    ties::SentSignal,
};
use crate::durable::{
    error::StoreError,
    format::{
        ChildEnding, CompletedStep, JobKey, Json, Message, MessageBody, MessageDetails, Micros,
        Moment, ParentLink, Progress, Row, Spec,
    },
};

pub(crate) enum MessageCall {
    Put(Box<Definition>, Mode),
    Cancel,
    Signal(SentSignal),
    Complete(CompletedStep, Json),
    ChildEnded(Arc<str>, ChildEnding, Option<ParentLink>),
    RetryChild(ParentLink),
}

impl MessageCall {
    /// When the call counts as made, which is when its message was sent. But the job that was there, `old`,
    /// may have gone on running until the message was committed. A repeating schedule begins after that, so
    /// that no occurrence runs twice.
    pub(crate) fn made_at(&self, message: &Message, old: Option<&Row>, now: Micros) -> Micros {
        let repeats = matches!(self, MessageCall::Put(definition, _) if definition.spec.repeats());
        let advanced_at = || Progress::parse(old?.progress.as_deref()).ok()?.advanced_at;
        let sent_at = message.sent_at.unwrap_or(now);
        repeats.then(advanced_at).flatten().map_or(sent_at, |at| at.max(sent_at)).min(now)
    }
}

impl Message {
    /// `generation` is a random number. An error says why the message is refused.
    pub(crate) fn request(&self, generation: i64) -> Result<MessageCall, String> {
        let body = self.body.as_ref()?;
        JobKey::new(&self.job.name, &self.job.key).map_err(text)?;
        let details = body.details.as_deref().map(serde_json::from_str::<MessageDetails>);
        let details = details.transpose().map_err(text)?.unwrap_or_default();
        let (action, payload) = (body.action(), body.payload.as_deref().unwrap_or("null"));
        let (name, lacking) = (body.signal.as_deref().unwrap_or_default(), "it lacks its details");
        let mode = match &*action {
            MessageBody::ENQUEUE | MessageBody::JOB_FAILED => Mode::Replace,
            MessageBody::ENQUEUE_IF_ABSENT => Mode::IfAbsent,
            MessageBody::ENQUEUE_UNLESS_WAITING => Mode::Coalesce(Coalesce::UnlessWaiting),
            MessageBody::GATHER => Mode::Coalesce(Coalesce::Gather),
            MessageBody::DEBOUNCE => Mode::Coalesce(Coalesce::Debounce {
                longest_us: details.longest_us.ok_or(lacking)?,
            }),
            MessageBody::CANCEL => return Ok(MessageCall::Cancel),
            MessageBody::SIGNAL => {
                let signal = SentSignal::new(name, body.signal_id.as_deref(), payload);
                return signal.map(MessageCall::Signal).map_err(text);
            }
            MessageBody::COMPLETE => {
                let output = Json::parse(payload).map_err(text)?;
                return Ok(MessageCall::Complete(details.completed.ok_or(lacking)?, output));
            }
            MessageBody::CHILD_ENDED => {
                let ending = serde_json::from_str(payload).map_err(text)?;
                return Ok(MessageCall::ChildEnded(name.into(), ending, details.parent));
            }
            MessageBody::RETRY_CHILD => {
                return Ok(MessageCall::RetryChild(details.parent.ok_or(lacking)?));
            }
            MessageBody::UNRECEIVED => {
                return Err(format!("the job did not receive the signal {name:?}"));
            }
            _ => return Err(UNKNOWN_ACTION.into()),
        };
        let first = body.first()?;
        let priority = body.priority.try_into().map_err(|_| "a priority is -128 to 127")?;
        let define = || {
            let spec = body.spec.as_deref().map_or_else(|| Ok(Spec::plain()), Spec::parse)?;
            let first = first.or((!spec.repeats()).then_some(Moment::AfterUs(0)));
            let is_json = serde_json::from_str::<IgnoredAny>(payload);
            is_json.map_err(|cause| StoreError::Payload(cause.to_string()))?;
            if action != MessageBody::JOB_FAILED {
                check_payload(payload)?;
            }
            let queue = (priority, body.job_group.as_deref().map(Into::into));
            Definition::checked((spec, first), queue, payload, (generation, self.ticket))
        };
        let MessageDetails { parent, own_key, .. } = details;
        let definition = Definition { parent, own_key, ..define().map_err(text)? };
        Ok(MessageCall::Put(definition.into(), mode))
    }

    /// The name and the id of the signal that it sends, if that has an id.
    pub(crate) fn signal_id(&self) -> Option<(&str, &str)> {
        let body = self.body.as_ref().ok().filter(|it| it.signal_id.is_some())?;
        let names = body.signal.as_deref().zip(body.signal_id.as_deref());
        names.filter(|_| body.action() == MessageBody::SIGNAL)
    }
}

const UNKNOWN_ACTION: &str = "the action is not enqueue, enqueue_if_absent, enqueue_unless_waiting, gather, cancel or signal";

fn text(error: impl ToString) -> String {
    error.to_string()
}

impl MessageBody {
    fn action(&self) -> String {
        self.action.trim().to_ascii_lowercase()
    }

    fn first(&self) -> Result<Option<Moment>, String> {
        let Some(time) = self.run_at.as_deref().map(str::trim) else {
            return Ok(self.delay_us.map(|delay| Moment::AfterUs(delay.max(0) as u64)));
        };
        // SQLite allows a space before the offset.
        let time = time.replace(" +", "+").replace(" -", "-").replace(" Z", "Z");
        let in_utc = |_| TimeZone::UTC.to_timestamp(time.parse::<DateTime>()?);
        let at = time.parse::<Timestamp>().or_else(in_utc);
        let at = at.map_err(|_| "run_at is not a date and time in ISO 8601")?;
        Ok(Some(Moment::AtUs(Micros::checked(at).map_err(text)?)))
    }
}

impl Definition {
    /// The message that asks to store it.
    pub(crate) fn to_message(&self) -> MessageBody {
        let (run_at, delay_us) = match self.first {
            Some(Moment::AtUs(at)) => (Some(at.timestamp().to_string()), None),
            Some(Moment::AfterUs(delay)) => (None, Some(delay as i64)),
            None => (None, None),
        };
        MessageBody {
            priority: self.priority.into(),
            job_group: self.group.as_deref().map(Into::into),
            run_at,
            delay_us,
            spec: Some(self.spec_json.to_string()),
            payload: Some(self.payload.to_string()),
            ..MessageBody::of(MessageBody::ENQUEUE)
        }
    }
}
