//! Durations, sizes and passwords, as people write them.

use std::fmt;
use std::panic::catch_unwind;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};

/// A duration with its unit. Only zero may go without one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Time(Duration);

impl From<Time> for Duration {
    fn from(time: Time) -> Self {
        time.0
    }
}

impl From<Time> for Option<Duration> {
    fn from(time: Time) -> Self {
        Some(time.0)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expecting = "a duration with a unit, such as \"30m\", \"1.5h\" or \"500 ms\"";
        let text = deserializer.deserialize_any(Text { expecting, numbers: true })?;
        let wrong = |why| de::Error::custom(format!("`{text}` is not {expecting}: {why}"));
        parse_duration(&text).map(Self).map_err(wrong)
    }
}

/// Reads a duration such as `30m`, or says what is wrong with it.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    // humantime would take `30M` for thirty months.
    if text.contains('M') {
        return Err("units are in lower case".into());
    }
    // It panics if the parts add up to exactly 2^64 s.
    let parsed = catch_unwind(|| humantime::parse_duration(text));
    parsed.unwrap_or(Err(humantime::DurationError::NumberOverflow)).map_err(|why| why.to_string())
}

/// A number of bytes, with or without a unit.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(transparent)]
pub(super) struct Size(ByteSize);

impl From<Size> for u64 {
    fn from(size: Size) -> Self {
        size.0.as_u64()
    }
}

impl From<Size> for usize {
    fn from(size: Size) -> Self {
        Self::try_from(size.0.as_u64()).unwrap_or(Self::MAX)
    }
}

/// A password, or a URL that may hold one. Neither `Debug` nor an error quotes it.
#[derive(Clone, PartialEq)]
pub(super) struct Secret(String);

impl From<Secret> for Option<String> {
    fn from(secret: Secret) -> Self {
        Some(secret.0)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A number has lost its leading zeros by now, so it cannot stand for the password.
        deserializer.deserialize_any(Text { expecting: "text in quotes", numbers: false }).map(Self)
    }
}

/// Takes a string, and a number's digits if `numbers` is set.
struct Text {
    expecting: &'static str,
    numbers: bool,
}

impl Text {
    fn number<E: de::Error>(self, number: impl ToString) -> Result<String, E> {
        match self.numbers {
            true => Ok(number.to_string()),
            false => Err(E::invalid_type(de::Unexpected::Other("a number"), &self)),
        }
    }
}

impl Visitor<'_> for Text {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expecting)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        Ok(text.into())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<String, E> {
        self.number(number)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<String, E> {
        self.number(number)
    }

    fn visit_i128<E: de::Error>(self, number: i128) -> Result<String, E> {
        self.number(number)
    }

    fn visit_u128<E: de::Error>(self, number: u128) -> Result<String, E> {
        self.number(number)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<String, E> {
        self.number(number)
    }
}
