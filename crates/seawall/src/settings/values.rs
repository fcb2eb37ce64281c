//! Durations, sizes and passwords, as people write them.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer};

use super::document::Document;

/// A value, or `None` for a word such as `off`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct OrOff<T>(pub(super) Option<T>);

impl<'de, T: DeserializeOwned> Deserialize<'de> for OrOff<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let document = Document::deserialize(deserializer)?;
        (!document.is_off()).then(|| document.read()).transpose().map(Self)
    }
}

impl From<OrOff<usize>> for Option<usize> {
    fn from(limit: OrOff<usize>) -> Self {
        limit.0
    }
}

/// A share for which `off` is zero.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "OrOff<f64>")]
pub(super) struct Share(f64);

impl From<OrOff<f64>> for Share {
    fn from(share: OrOff<f64>) -> Self {
        Self(share.0.unwrap_or_default())
    }
}

impl From<Share> for f64 {
    fn from(share: Share) -> Self {
        share.0
    }
}

/// A table of settings, or `on` or `off` in its place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Switch<T>(pub(super) T);

impl<'de, T: DeserializeOwned + From<bool>> Deserialize<'de> for Switch<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let document = Document::deserialize(deserializer)?;
        let word = document.as_bool().or(document.is_off().then_some(false));
        word.map_or_else(|| document.read(), |on| Ok(on.into())).map(Self)
    }
}

/// A duration with its unit. Only zero may go without one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Time(Duration);

impl From<Time> for Duration {
    fn from(time: Time) -> Self {
        time.0
    }
}

impl From<OrOff<Time>> for Option<Duration> {
    fn from(time: OrOff<Time>) -> Self {
        time.0.map(Into::into)
    }
}

/// A duration for which `off` is zero.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "OrOff<Time>")]
pub(super) struct TimeOrZero(Duration);

impl From<OrOff<Time>> for TimeOrZero {
    fn from(time: OrOff<Time>) -> Self {
        Self(time.0.map_or(Duration::ZERO, Into::into))
    }
}

impl From<TimeOrZero> for Duration {
    fn from(time: TimeOrZero) -> Self {
        time.0
    }
}

impl From<TimeOrZero> for Option<Duration> {
    fn from(time: TimeOrZero) -> Self {
        Some(time.0)
    }
}

/// A duration for which `none` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(transparent)]
pub(super) struct Ceiling(OrOff<Time>);

impl From<Ceiling> for Duration {
    fn from(Ceiling(time): Ceiling) -> Self {
        time.0.map_or(Self::MAX, Into::into)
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
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    // It panics if the parts add up to exactly 2^64 s, so it gets them one by one.
    let mut letters = text.chars().skip(1);
    let ends_part =
        move |it: char| !letters.next().is_some_and(char::is_alphabetic) && it.is_alphabetic();
    text.trim_end().split_inclusive(ends_part).try_fold(Duration::ZERO, |sum, part| {
        let part = humantime::parse_duration(part).map_err(|why| why.to_string())?;
        sum.checked_add(part).ok_or_else(|| "it is too large".to_owned())
    })
}

/// A number of bytes, with or without a unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Size(ByteSize);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Document::deserialize(deserializer)?.into_number().read().map(Self)
    }
}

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

impl From<OrOff<Secret>> for Option<String> {
    fn from(secret: OrOff<Secret>) -> Self {
        secret.0.map(|secret| secret.0)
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
