//! What every stage of a keyspace's reads needs to know.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use seawall_l1::KeyId;

use super::Functions;
use crate::env::Env;
use crate::key::id_of;
use crate::observe::Counters;
use crate::settings::{CheckedSettings, Settings};
use crate::{Error, ErrorKind, Key};

pub(crate) struct Context<K, V> {
    pub(crate) name: String,
    pub(crate) env: Arc<Env>,
    settings: ArcSwap<CheckedSettings>,
    pub(crate) command_timeout: Duration,
    pub(crate) functions: Functions<K, V>,
    pub(crate) counters: Arc<Counters>,
}

impl<K: Key, V: 'static> Context<K, V> {
    pub(crate) fn new(
        name: String,
        env: Arc<Env>,
        settings: CheckedSettings,
        command_timeout: Duration,
        functions: Functions<K, V>,
    ) -> Self {
        let (settings, counters) = (ArcSwap::from_pointee(settings), Arc::default());
        Self { name, env, settings, command_timeout, functions, counters }
    }

    /// The settings just now. The next call may give others.
    pub(crate) fn settings(&self) -> arc_swap::Guard<Arc<CheckedSettings>> {
        self.settings.load()
    }

    /// The caller has checked them.
    pub(crate) fn replace_settings(&self, settings: Settings) {
        let (provided, earlier) = (self.functions.provided(), self.settings());
        if let Ok(settings) = CheckedSettings::new(settings, provided, Some(&earlier)) {
            self.settings.store(Arc::new(settings));
        }
    }

    /// The key's written form, if the key may be read or set.
    pub(crate) fn validate(&self, key: &K) -> Result<KeyId, Error> {
        self.env.check_open()?;
        let (id, most) = (id_of(key), self.settings().max_key_bytes);
        if id.len() > most {
            let message = format!("the key has {} bytes, and `max_key_bytes` is {most}", id.len());
            return Err(Error::new(ErrorKind::InvalidKey, message));
        }
        match self.functions.validate.as_ref().is_none_or(|is_valid| is_valid(key)) {
            true => Ok(id),
            false => Err(Error::new(ErrorKind::InvalidKey, "`validate` refused the key")),
        }
    }

    /// The longest that an entry may live, whoever stored it.
    pub(super) fn longest_life(&self, absent: bool) -> Duration {
        let settings = self.settings();
        let longest = match self.functions.ttl_for {
            _ if absent => settings.absent_ttl(),
            Some(_) => Duration::MAX,
            None => settings.ttl,
        };
        longest.min(settings.max_ttl)
    }

    /// How many keys one loader call takes.
    pub(crate) fn batch_size(&self) -> usize {
        if self.functions.batch_loader.is_some() { self.settings().max_batch_size } else { 1 }
    }
}
