//! What every stage of a keyspace's reads needs to know.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use arc_swap::ArcSwap;
use seawall_l1::KeyId;

use super::functions::Functions;
use crate::env::Env;
use crate::key::{AnyKey, name_of, unescaped_len};
use crate::observe::Counters;
use crate::registry::RecordCache;
use crate::settings::{CheckedSettings, KeyspaceSettings, Provided};
use crate::write::Writer;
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
    has_loader: AtomicBool,
    has_dependencies: AtomicBool,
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
            has_loader: functions.can_load().into(),
            has_dependencies: false.into(),
            functions,
            counters: Arc::default(),
        }
    }

    pub(crate) fn provided(&self) -> Provided {
        self.functions.provided(&self.writer)
    }

    /// The settings just now. The next call may give others.
    pub(crate) fn settings(&self) -> arc_swap::Guard<Arc<CheckedSettings>> {
        self.settings.load()
    }

    /// The caller has checked them.
    pub(crate) fn replace_settings(&self, settings: KeyspaceSettings) {
        let (provided, earlier) = (self.provided(), self.settings());
        if let Ok(settings) = CheckedSettings::new(settings, provided, Some(&earlier)) {
            self.settings.store(Arc::new(settings));
        }
    }

    /// The key's written form, if the key may be read or set.
    pub(crate) fn validate(&self, key: &AnyKey) -> Result<KeyId, Error> {
        self.env.check_open()?;
        let (id, most) = (key.id(), self.settings().max_key_bytes);
        if id.len() > most && unescaped_len(&id) > most {
            let bytes = unescaped_len(&id);
            let message = format!("the key has {bytes} bytes, and `max_key_bytes` is {most}");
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
            _ if absent => settings.absent_ttl().min(self.functions.longest_absence),
            Some(_) => Duration::MAX,
            None => settings.ttl,
        };
        longest.min(settings.max_ttl)
    }

    /// Whether the keyspace has a loader here, or a read has brought one.
    pub(crate) fn has_loader(&self) -> bool {
        self.has_loader.load(SeqCst)
    }

    /// Whether any instance is known to have had one.
    pub(super) fn has_loader_anywhere(&self) -> bool {
        self.has_loader() || self.record.last_known().is_some_and(|record| record.has_loader)
    }

    /// Whether a loader has given a value dependencies here.
    pub(crate) fn has_dependencies(&self) -> bool {
        self.has_dependencies.load(SeqCst)
    }

    /// A read has brought a loader.
    pub(super) fn note_loader(&self) {
        self.learn(&self.has_loader);
    }

    /// A loader has given a value dependencies.
    pub(super) fn note_dependencies(&self) {
        self.learn(&self.has_dependencies);
    }

    /// The first call for each fact tells the other instances.
    fn learn(&self, fact: &AtomicBool) {
        if !fact.load(SeqCst) && !fact.swap(true, SeqCst) {
            let (writer, record) = (Arc::clone(&self.writer), Arc::clone(&self.record));
            // If this fails, the client's upkeep tries again.
            self.env.spawn(async move { record.fetch(writer.l2()?).await.ok() });
        }
    }

    /// How many keys one loader call takes.
    pub(crate) fn batch_size(&self) -> usize {
        if self.functions.batch_loader.is_some() { self.settings().max_batch_size } else { 1 }
    }
}
