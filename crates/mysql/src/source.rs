//! MySQL or MariaDB as a follower's source of changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use seawall_follow::source::{ChangeSource, Connection, Inspection, Names, RuleSet, Slot};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::catalogue::Catalogue;
use crate::connection::Queries;
use crate::server::{Flavour, Server};
use crate::settings::Settings;
use crate::slots;
use crate::stream::{self, LogStream, Place, Position, Shared};

/// The log no longer has the slot's position, or has never had it.
const CANNOT_READ_LOG: &str = "1236";
const QUICK_LOOK: Duration = Duration::from_millis(50);
/// The log has the whole row twice for each update, so the position is written only for every tenth heartbeat.
const ACKNOWLEDGE_EVERY: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// The source of a [`Follower`](crate::Follower).
pub struct MySql(Arc<Database>);

struct Database {
    settings: Settings,
    shared: Arc<Shared>,
}

/// The connections of one turn at a slot, besides its stream.
pub struct Session {
    database: Arc<Database>,
    flavour: Flavour,
    /// It has the slot's lock, and makes every write to the slot. So a follower that has lost the one cannot
    /// make the other.
    control: Queries,
    /// A heartbeat's commit or a look at the catalogue must not hold up the invalidations.
    visibility: OnceCell<Queries>,
    /// The last look at the catalogue, and until when it will do. DDL in the log ends that.
    catalogue: Mutex<Option<(Arc<Catalogue>, Instant)>>,
    has_seen_ddl: AtomicBool,
    acknowledgements: AtomicU32,
}

impl Session {
    /// Each table takes several queries, so a look at many is not repeated with every heartbeat.
    async fn catalogue(&self) -> Result<Arc<Catalogue>, Error> {
        let (Database { settings, shared }, began) = (&*self.database, Instant::now());
        let is_good = !self.has_seen_ddl.swap(false, SeqCst);
        if let Some((known, _)) =
            self.catalogue.lock().as_ref().filter(|(_, until)| is_good && began < *until)
        {
            return Ok(Arc::clone(known));
        }
        let read =
            Arc::new(Catalogue::read(&self.control, shared.rules(), &settings.database).await?);
        // Beyond a few tables, reading it then takes at most a twentieth of one connection's time.
        let until = began + began.elapsed().saturating_sub(QUICK_LOOK) * 20;
        *self.catalogue.lock() = Some((Arc::clone(&read), until));
        Ok(read)
    }
}

#[async_trait]
impl ChangeSource for MySql {
    type Connection = Session;

    fn new(url: &str, rules: Arc<RuleSet>, _: &Names) -> Result<Self, Error> {
        let settings = Settings::parse(url)?;
        let shared = Arc::new(Shared::new(rules, settings.database.clone()));
        Ok(Self(Arc::new(Database { settings, shared })))
    }

    fn setup_sql(_: &RuleSet, _: &Names) -> String {
        slots::SETUP.into()
    }

    async fn connect(&self) -> Result<Session, Error> {
        // This is how soon the slot of a frozen follower is free for the next one.
        let control = Queries::open(&self.0.settings, ", wait_timeout = 3").await?;
        let flavour = Flavour::of(&control).await?;
        Ok(Session {
            database: Arc::clone(&self.0),
            flavour,
            control,
            visibility: OnceCell::new(),
            catalogue: Mutex::default(),
            has_seen_ddl: false.into(),
            acknowledgements: 0.into(),
        })
    }

    async fn recover(&self, slot: &str, error: &Error) -> Result<(), Error> {
        if error.has_code(CANNOT_READ_LOG) {
            tracing::warn!("the slot was lost: {error}");
            slots::remove(&self.connect().await?.control, slot).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Connection for Session {
    type Position = Position;
    type Stream = LogStream;

    async fn inspect(&self) -> Result<Inspection, Error> {
        let Database { settings, shared } = &*self.database;
        let server = Server::check(&self.control, self.flavour, &settings.database).await?;
        let asked = Instant::now();
        let catalogue = self.catalogue().await?;
        let (rules, layouts) =
            shared.rules().all().iter().map(|rule| catalogue.describe(rule, &server)).unzip();
        shared.set_layouts(layouts);
        Ok(Inspection {
            now: server.now + asked.elapsed().as_micros() as i64,
            rules,
            warnings: Vec::new(),
        })
    }

    async fn slots(&self, names: &[String]) -> Result<Vec<Slot>, Error> {
        slots::list(&self.control, names).await
    }

    async fn check_new_slot(&self) -> Result<(), Error> {
        slots::check_table(&self.control).await?;
        let logged: String =
            self.control.row(&format!("SELECT {}", self.flavour.logged()), ()).await?;
        stream::check_grant(&self.database.settings, self.flavour, &logged).await
    }

    async fn take(&self, slot: &str) -> Result<LogStream, Error> {
        let Database { settings, shared } = &*self.database;
        let taken = slots::take(&self.control, self.flavour, slot).await?;
        LogStream::start(settings, self.flavour, slot, taken, Arc::clone(shared)).await
    }

    async fn remove(&self, slot: &str) -> Result<(), Error> {
        slots::remove(&self.control, slot).await
    }

    async fn beat(&self, slot: &str, heartbeat: &[u8]) -> Result<u64, Error> {
        slots::beat(&self.control, self.flavour, slot, heartbeat).await.map(|()| 0)
    }

    async fn wait_until_visible(&self, commits: &[&Position]) -> Result<(), Error> {
        let queries =
            self.visibility.get_or_try_init(|| Queries::open(&self.database.settings, "")).await?;
        let (mut numbers, mut end) = (BTreeMap::<_, String>::new(), None);
        for place in commits.iter().filter_map(|commit| commit.place.as_ref()) {
            match place {
                Place::Gtid { source, number } => {
                    numbers.entry(source).or_default().push_str(&format!(":{number}"))
                }
                Place::InFile { file, offset } => end = Some((*file, *offset)),
            }
        }
        let gtids =
            Vec::from_iter(numbers.iter().map(|(source, numbers)| format!("{source}{numbers}")))
                .join(",");
        while !gtids.is_empty()
            && queries.row("SELECT WAIT_FOR_EXECUTED_GTID_SET(?, 5)", (&gtids,)).await?
        {}
        let mut pause = Duration::from_millis(1);
        while end.is_some() && end > visible_up_to(queries).await? {
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        self.has_seen_ddl.fetch_or(commits.iter().any(|it| it.redefines), SeqCst);
        Ok(())
    }

    async fn acknowledge(&self, slot: &str, position: Position) -> Result<(), Error> {
        let is_due = self.acknowledgements.fetch_add(1, SeqCst).is_multiple_of(ACKNOWLEDGE_EVERY);
        match position.heartbeat.filter(|_| is_due) {
            Some(beat) => slots::acknowledge(&self.control, slot, &beat).await,
            None => Ok(()),
        }
    }
}

/// MariaDB commits in the order of its log, and says how far that has got.
async fn visible_up_to(queries: &Queries) -> Result<Option<(u64, u64)>, Error> {
    let rows: Vec<(String, String)> =
        queries.rows("SHOW STATUS LIKE 'binlog\\_snapshot\\_%'", ()).await?;
    let value =
        |end: &str| rows.iter().find(|(name, _)| name.ends_with(end)).map(|(_, value)| value);
    Ok(value("file")
        .and_then(|it| stream::file_number(it))
        .zip(value("position").and_then(|it| it.parse().ok())))
}
