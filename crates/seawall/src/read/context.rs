//! What every stage of a keyspace's reads needs to know.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use seawall_l1::KeyId;

use super::functions::Functions;
use crate::env::Env;
use crate::key::{AnyKey, name_of};
use crate::observe::Counters;
use crate::settings::{CheckedSettings, KeyspaceSettings};
use crate::write::{RecordCache, Writer};
use crate::{Error, ErrorKind};

pub(crate) struct Context {
    pub(crate) name: String,
    pub(crate) env: Arc<Env>,
    pub(crate) writer: Arc<Writer>,
    pub(crate) record: Arc<RecordCache>,
    settings: ArcSwap<CheckedSettings>,
    pub(crate) command_timeout: Duration,
    pub(crate) functions: Functions,
    pub(crate) counters: Arc<Counters>,
}

impl Context {
    pub(crate) fn new(
        name: String,
        writer: Arc<Writer>,
        settings: CheckedSettings,
        command_timeout: Duration,
        functions: Functions,
    ) -> Self {
        Self {
            env: Arc::clone(writer.env()),
            record: writer.registry().record(&name_of(&name)),
            name,
            writer,
            settings: ArcSwap::from_pointee(settings),
            command_timeout,
            functions,
            counters: Arc::default(),
        }
    }

    /// The settings just now. The next call may give others.
    pub(crate) fn settings(&self) -> arc_swap::Guard<Arc<CheckedSettings>> {
        self.settings.load()
    }

    /// The caller has checked them.
    pub(crate) fn replace_settings(&self, settings: KeyspaceSettings) {
        let (provided, earlier) = (self.functions.provided(), self.settings());
        if let Ok(settings) = CheckedSettings::new(settings, provided, Some(&earlier)) {
            self.settings.store(Arc::new(settings));
        }
    }

    /// The key's written form, if the key may be read or set.
    pub(crate) fn validate(&self, key: &AnyKey) -> Result<KeyId, Error> {
        self.env.check_open()?;
        let (id, most) = (key.id(), self.settings().max_key_bytes);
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
