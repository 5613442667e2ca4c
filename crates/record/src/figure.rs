//! Numbers in JSON, which has neither NaN nor infinity.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A figure stays a number that scripts can compare: infinity is the largest double, and NaN is null.
pub(crate) mod optional {
    use super::*;

    pub fn serialize<S: Serializer>(figure: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
        figure.filter(|x| !x.is_nan()).map(|x| x.clamp(f64::MIN, f64::MAX)).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
        Ok(Option::<f64>::deserialize(deserializer)?.map(|x| if x == f64::MAX { f64::INFINITY } else { x }))
    }
}

/// A tensor's element: a number, or the name of what JSON cannot write as one.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Value {
    Finite(f64),
    NotFinite(NotFinite),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub(crate) enum NotFinite {
    #[serde(rename = "nan")]
    Nan,
    #[serde(rename = "inf")]
    Infinity,
    #[serde(rename = "-inf")]
    NegativeInfinity,
}

pub(crate) mod value {
    use super::*;

    pub fn serialize<S: Serializer>(x: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        match *x {
            f64::INFINITY => Value::NotFinite(NotFinite::Infinity),
            f64::NEG_INFINITY => Value::NotFinite(NotFinite::NegativeInfinity),
            x if x.is_nan() => Value::NotFinite(NotFinite::Nan),
            x => Value::Finite(x),
        }
        .serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        Ok(match Value::deserialize(deserializer)? {
            Value::Finite(x) => x,
            Value::NotFinite(NotFinite::Nan) => f64::NAN,
            Value::NotFinite(NotFinite::Infinity) => f64::INFINITY,
            Value::NotFinite(NotFinite::NegativeInfinity) => f64::NEG_INFINITY,
        })
    }
}
