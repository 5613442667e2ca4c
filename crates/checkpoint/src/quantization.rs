//! What a folder's JSON files say of its quantization. The tensors decide wherever they can.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::config::{CONFIG_FILE, MAX_CONFIG_BYTES};
use crate::text::{parse_json, read_file};
use crate::{Checkpoint, Marker};

const RECORD_FILE: &str = "quantization_config.json";
const MAX_RECORD_BYTES: u64 = 200_000_000;

/// A config's `quantization_config`, whatever the architecture.
#[derive(Deserialize)]
pub(crate) struct Declared {
    #[serde(default)]
    quantization_config: Value,
}

impl Declared {
    /// `None` where there is no config that can be read.
    pub fn read(folder: &Path) -> Option<Self> {
        read_json(&folder.join(CONFIG_FILE), MAX_CONFIG_BYTES)
    }

    pub fn says(&self, key: &str, value: &str) -> bool {
        self.quantization_config[key].as_str().is_some_and(|said| said.eq_ignore_ascii_case(value))
    }
}

/// The converter's record of what it stored for each layer.
#[derive(Deserialize)]
struct Record {
    tensor_storage: HashMap<String, RecordedLayer>,
}

#[derive(Deserialize)]
struct RecordedLayer {
    #[serde(default)]
    stored_tensors: HashMap<String, IgnoredAny>,
    mcg_multiplier: Option<IgnoredAny>,
    mul1_multiplier: Option<IgnoredAny>,
}

impl Record {
    /// `None` if it does not record the layer's trellis.
    fn shows_marker(&self, layer: &str) -> Option<bool> {
        let recorded = self.tensor_storage.get(layer)?;
        let stored = |suffix: &str| recorded.stored_tensors.contains_key(&format!("{layer}.{suffix}"));
        let has_multiplier = recorded.mcg_multiplier.or(recorded.mul1_multiplier).is_some();
        stored("trellis").then(|| has_multiplier || Marker::ALL.iter().any(|marker| stored(marker.name())))
    }
}

fn read_json<T: DeserializeOwned>(path: &Path, limit: u64) -> Option<T> {
    parse_json(path, &read_file(path, limit).ok()?).ok()
}

/// Layers with no marker, which may be `3inst` or may have lost it. The wrong codebook decodes to noise.
#[derive(Default)]
pub(crate) struct Unsettled {
    pub layers: HashSet<String>,
    /// What speaks against `3inst`.
    pub evidence: String,
}

impl Unsettled {
    pub fn of(checkpoint: &Checkpoint) -> Option<Self> {
        let declared = Declared::read(checkpoint.folder()).filter(|it| !it.says("codebook", "3inst"))?;
        let (marked, mut unmarked): (Vec<_>, Vec<_>) =
            checkpoint.exl3_layers().into_iter().partition(|layer| checkpoint.marker_of(layer).is_some());
        unmarked.first()?;
        let record = read_json::<Record>(&checkpoint.folder().join(RECORD_FILE), MAX_RECORD_BYTES);
        let is_recorded_marked = |layer: &str| record.as_ref()?.shows_marker(layer);
        let evidence = match Marker::ALL.into_iter().find(|marker| declared.says("codebook", marker.name())) {
            Some(named) => format!("{CONFIG_FILE} names {}", named.name()),
            None if unmarked.iter().any(|it| is_recorded_marked(it) == Some(true)) => {
                format!("{RECORD_FILE} records one")
            }
            None => format!("other layers have {}", checkpoint.marker_of(marked.first()?)?.name()),
        };
        unmarked.retain(|layer| is_recorded_marked(layer) != Some(false));
        Some(Self { layers: unmarked.into_iter().map(str::to_owned).collect(), evidence })
    }
}
