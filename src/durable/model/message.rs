//! What a message from the inbox asks for. It is then applied as the same call on `Jobs` would be.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::de::IgnoredAny;

use super::put::{Definition, Mode};
use crate::durable::{
    error::StoreError,
    format::{JobKey, Message, MessageBody, Micros, Moment, Progress, Row, Spec},
};

pub(crate) enum MessageCall {
    Put(Box<Definition>, Mode),
    Cancel,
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
        JobKey::new(&self.job.name, &self.job.key).map_err(|error| error.to_string())?;
        let mode = match &*body.action.trim().to_ascii_lowercase() {
            MessageBody::ENQUEUE => Mode::Replace,
            MessageBody::ENQUEUE_IF_ABSENT => Mode::IfAbsent,
            MessageBody::CANCEL => return Ok(MessageCall::Cancel),
            _ => return Err("the action is not enqueue, enqueue_if_absent or cancel".into()),
        };
        let first = body.first()?;
        let priority = body.priority.try_into().map_err(|_| "a priority is -128 to 127")?;
        let define = || {
            let spec = body.spec.as_deref().map_or_else(|| Ok(Spec::plain()), Spec::parse)?;
            let first = first.or((!spec.repeats()).then_some(Moment::AfterUs(0)));
            let payload = body.payload.as_deref().unwrap_or("null");
            let is_json = serde_json::from_str::<IgnoredAny>(payload);
            is_json.map_err(|cause| StoreError::Payload(cause.to_string()))?;
            let queue = (priority, body.job_group.as_deref().map(Into::into));
            Definition::checked((spec, first), queue, payload, (generation, self.ticket))
        };
        define().map(|it| MessageCall::Put(it.into(), mode)).map_err(|error| error.to_string())
    }
}

impl MessageBody {
    fn first(&self) -> Result<Option<Moment>, String> {
        let Some(text) = self.run_at.as_deref().map(str::trim) else {
            return Ok(self.delay_us.map(|delay| Moment::AfterUs(delay.max(0) as u64)));
        };
        // SQLite allows a space before the offset.
        let text = text.replace(" +", "+").replace(" -", "-").replace(" Z", "Z");
        let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
        let at = text.parse::<Timestamp>().or_else(in_utc);
        let at = at.map_err(|_| "run_at is not a date and time in ISO 8601")?;
        Ok(Some(Moment::AtUs(Micros::checked(at).map_err(|error| error.to_string())?)))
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
            action: MessageBody::ENQUEUE.into(),
            priority: self.priority.into(),
            job_group: self.group.as_deref().map(Into::into),
            run_at,
            delay_us,
            spec: Some(self.spec_json.to_string()),
            payload: Some(self.payload.to_string()),
        }
    }
}
