//! Reading and writing `run.json`.

use serde::Deserialize;

use crate::Run;

/// The newest version of `run.json` that this lab reads, and the one it writes.
pub const SCHEMA_VERSION: u32 = 1;

/// Why a text is not a record. The caller adds the file's name.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it has schema {0}, and this lab reads up to schema {SCHEMA_VERSION}: install a newer lab")]
    Newer(u64),
    #[error("it is not a lab record: {0}")]
    Invalid(String),
}

impl Run {
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.clone().concluded()).expect("a record's maps have text keys") + "\n"
    }

    /// Unknown keys are ignored, so that later releases may add some.
    pub fn from_json(text: &str) -> Result<Self, ReadError> {
        #[derive(Deserialize)]
        #[serde(expecting = "a JSON object with a schema")]
        struct Version {
            schema: u64,
        }
        let invalid = |error: serde_json::Error| ReadError::Invalid(error.to_string());
        let text = text.trim_start_matches('\u{feff}');
        match serde_json::from_str::<Version>(text).map_err(invalid)?.schema {
            0 => return Err(ReadError::Invalid("there is no schema 0".into())),
            schema if schema > SCHEMA_VERSION.into() => return Err(ReadError::Newer(schema)),
            _ => {}
        }
        let run: Self = serde_json::from_str(text).map_err(invalid)?;
        match run.shard {
            Some(shard) if shard.index >= shard.count => Err(ReadError::Invalid(format!("there is no shard {shard}"))),
            _ => Ok(run.concluded()),
        }
    }
}

/// The JSON Schema of `run.json`, as published in `docs/run.schema.json`.
pub fn json_schema() -> String {
    format!("{:#}\n", schemars::schema_for!(Run).as_value())
}
