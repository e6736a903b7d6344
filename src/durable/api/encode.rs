//! Users' values as JSON.

use serde::{Serialize, de::DeserializeOwned};

use crate::durable::{error::StoreError, format::Json, sizes::MAX_RESULT};

/// A payload that would not decode next week is refused now, while its caller can still act.
pub(super) fn encode<T: Serialize + DeserializeOwned>(payload: &T) -> Result<String, StoreError> {
    let json = serde_json::to_string(payload).and_then(|json| {
        serde_json::from_str::<T>(&json)?;
        Ok(json)
    });
    json.map_err(|cause| StoreError::Payload(cause.to_string()))
}

/// A list of one.
pub(super) fn encode_item<I: Serialize + DeserializeOwned>(item: &I) -> Result<String, StoreError> {
    encode(item).map(|json| format!("[{json}]"))
}

/// The result of a job or of a step.
pub(super) fn encode_output(output: &impl Serialize) -> Result<Json, StoreError> {
    let json = Json::of(output).map_err(|cause| StoreError::Output(cause.to_string()))?;
    match json.get().len() {
        ..=MAX_RESULT => Ok(json),
        bytes => Err(StoreError::Output(format!(
            "it is {bytes} bytes of JSON, and the limit is {MAX_RESULT}"
        ))),
    }
}

pub(super) fn decode_output<O: DeserializeOwned>(json: &Json) -> Result<O, StoreError> {
    serde_json::from_str(json.get()).map_err(|cause| StoreError::Output(cause.to_string()))
}
