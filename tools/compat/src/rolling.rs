//! A fleet under load is upgraded one instance at a time. It uses tags, hot copies and a filter.
//!
//! The origin is a directory with a file for each key. A file's length is the version of its row, or
//! zero for no row, so that a write is atomic. Every answer is held against the bounds of the
//! released version.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use seawall_tests::Server;
use serde_json::json;
use tempfile::TempDir;

use crate::instance::{Answer, Instance, Program};

pub(crate) const NAME: &str = "a_rolling_upgrade";

const INSTANCES: usize = 4;
/// Between two replacements. An instance must outlive `NOTICED_WITHIN`, or it could ignore notices.
const PAUSE: Duration = Duration::from_secs(1);
const NOTICED_WITHIN: Duration = Duration::from_secs(3);
const KEYS: usize = 1000;
/// The keys below this are written, each from one place in the fleet. A wave would load the others.
const WRITTEN_KEYS: usize = 200;
const READS_PER_WRITE: usize = 20;
/// One for the new row, and one more if a late notice voids that load.
const LOADS_PER_WRITE: usize = 2;

struct Run {
    server: Server,
    table: TempDir,
    rows: RefCell<Vec<Row>>,
    reads: Cell<usize>,
    /// How many instances have been replaced, and when the latest was.
    replaced: Cell<(usize, Instant)>,
}

#[derive(Clone, Default)]
struct Row {
    /// It starts at zero, and each write adds one.
    version: usize,
    /// When the invalidation of each write returned.
    confirmed: Vec<Instant>,
}

struct Member {
    place: usize,
    instance: Instance,
    started: Instant,
}

pub(crate) async fn upgrade(released: Program, current: Program) {
    let run = Run {
        server: Server::start().await,
        table: TempDir::new().expect("a temporary directory"),
        rows: RefCell::new(vec![Row::default(); KEYS]),
        reads: Cell::new(0),
        replaced: Cell::new((0, Instant::now())),
    };
    (0..KEYS).for_each(|key| run.store(key, 0));
    let (mut fleet, keys) = (Vec::new(), Vec::from_iter(0..KEYS));
    for place in 0..INSTANCES {
        let mut member = run.start(place, &released).await;
        if place == 0 {
            // With every key, because a write by tag can create a row too.
            let names = Vec::from_iter(keys.iter().map(usize::to_string));
            let words = ["rebuild_bloom"].into_iter().chain(names.iter().map(String::as_str));
            member.instance.ask(&Vec::from_iter(words)).await;
        }

        for keys in keys.chunks(READS_PER_WRITE) {
            run.read(&mut member, keys).await;
        }
        fleet.push(member);
    }

    let (log, began) = (run.table.path().join("loads"), Instant::now());
    fs::write(&log, "").expect("the log of loads is emptied");
    run.reads.set(0);
    run.replaced.set((0, began));
    join_all(fleet.into_iter().map(|member| run.roll(member, &current))).await;

    let log = fs::read_to_string(log).expect("the log of loads");
    let loaded: Vec<usize> = log.lines().map(|key| key.parse().expect("a key")).collect();
    let (loads, unwritten) =
        (loaded.len(), loaded.iter().filter(|it| **it >= WRITTEN_KEYS).count());
    let writes: usize = run.rows.borrow().iter().map(|row| row.version).sum();
    println!(
        "        {} replacements in {:.1?}: {} reads, {writes} writes, {loads} loads, \
         {unwritten} of them of keys that nobody wrote",
        run.replaced.get().0,
        began.elapsed(),
        run.reads.get(),
    );
    assert_eq!(unwritten, 0, "keys that nobody wrote were loaded again");
    assert!((1..=LOADS_PER_WRITE * writes).contains(&loads), "{loads} loads for {writes} writes");
}

impl Run {
    /// Serves from one place in the fleet, and changes to the new program in its turn.
    async fn roll(&self, mut member: Member, program: &Program) {
        let place = member.place;
        self.serve_and_shut_down(&mut member, place).await;
        member = self.start(place, program).await;
        self.replaced.set((place + 1, Instant::now()));
        self.serve_and_shut_down(&mut member, INSTANCES).await;
    }

    async fn start(&self, place: usize, program: &Program) -> Member {
        let settings = json!({
            "table": self.table.path(),
                        "tagged": true,
            "hot_copies": 2,
            "hot_threshold": 0,
            "bloom": { "capacity": 10 * KEYS, "error_rate": 0.001 },
            "absent_ttl": "10m",
            "absent_rate": { "loads": 1_000_000 },
        });
        let started = Instant::now();
        Member { place, instance: Instance::start(program, &self.server, settings).await, started }
    }

    /// Writes and reads until the pause after `turn` replacements is over.
    async fn serve_and_shut_down(&self, member: &mut Member, turn: usize) {
        let is_due = |(replaced, at): (usize, Instant)| replaced == turn && at.elapsed() >= PAUSE;
        while !is_due(self.replaced.get()) {
            let own_key = fastrand::usize(..WRITTEN_KEYS / INSTANCES) * INSTANCES + member.place;
            self.write(member, own_key).await;
            let any_key = |n: usize| fastrand::usize(..[WRITTEN_KEYS, KEYS][n % 2]);
            self.read(member, &Vec::from_iter((0..READS_PER_WRITE).map(any_key))).await;
        }
        assert_eq!(member.instance.ask(&["shutdown"]).await, 0, "writes were left unconfirmed");
    }

    async fn write(&self, member: &mut Member, key: usize) {
        self.rows.borrow_mut()[key].version += 1;
        self.store(key, self.rows.borrow()[key].version);
        match fastrand::bool() {
            true => member.instance.ask(&["invalidate", &key.to_string()]).await,
            false => member.instance.ask(&["invalidate_tag", &format!("tag of {key}")]).await,
        };
        self.rows.borrow_mut()[key].confirmed.push(Instant::now());
    }

    fn store(&self, key: usize, version: usize) {
        let path = self.table.path().join(key.to_string());
        let file = File::options().create(true).append(true).open(path);
        let length = content(key, version).unwrap_or(0) as u64;
        file.and_then(|file| file.set_len(length)).expect("the row is stored");
    }

    /// The instance itself fails if a read does, or if a row is another key's.
    async fn read(&self, member: &mut Member, keys: &[usize]) {
        let names = Vec::from_iter(keys.iter().map(usize::to_string));
        let mut words = vec!["lookup_all"];
        words.extend(names.iter().map(String::as_str));
        let began = Instant::now();
        let answers: Vec<Answer> =
            serde_json::from_value(member.instance.ask(&words).await).expect("a list of answers");
        assert_eq!(answers.len(), keys.len());
        self.reads.set(self.reads.get() + keys.len());

        let rows = self.rows.borrow();
        for (&key, Answer { source, author }) in keys.iter().zip(answers) {
            let (row, is_writer) = (&rows[key], key % INSTANCES == member.place);
            let found: Option<usize> = author.map(|length| length.parse().expect("a length"));
            let version = (0..=row.version).rfind(|version| content(key, *version) == found);
            let version = version
                .unwrap_or_else(|| panic!("no wrong answers: key {key} never had {found:?}"));
            let is_known =
                |at: &Instant| is_writer || *at < member.started || *at + NOTICED_WITHIN < began;
            let oldest = row.confirmed.partition_point(is_known);
            assert!(
                version >= oldest,
                "no old data: {source:?} had version {version} of key {key}, after {oldest}"
            );
        }
    }
}

/// What a version of a key's row holds. Every eighth is an absence.
fn content(key: usize, version: usize) -> Option<usize> {
    Some(key + version).filter(|length| !length.is_multiple_of(8))
}
