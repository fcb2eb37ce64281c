//! A write overtakes a read that has the old value in hand. No read that begins afterwards gets it.

use seawall::{Delivery, Error, Source};
use seawall_tests::{Deployment, Hold, Link, Origin, Server, eventually, on_every_topology};

use crate::basics::tap::{Tap, has_word};
use crate::instance::{Instance, PATIENCE, entry, stored};

#[derive(Clone, Copy, Debug)]
struct Race {
    id: u64,
    /// What the read has in hand: version 1, or an absence.
    old: Option<u64>,
    by_set: bool,
    /// The write is made by the instance that reads.
    local: bool,
}

impl Race {
    /// Every combination, each on a row of its own.
    fn all(origin: &Origin) -> Vec<Self> {
        let race = |id| {
            let old = (id & 1 == 0).then(|| origin.put(id, 1).version);
            Self { id, old, by_set: id & 2 == 0, local: id & 4 == 0 }
        };
        (0..8).map(race).collect()
    }

    /// Moves the row to version 2, and tells the cache.
    async fn write(self, writer: &Instance, origin: &Origin) -> Result<Delivery, Error> {
        let row = origin.put(self.id, 2);
        if self.by_set {
            writer.set(&self.id, row).await
        } else {
            writer.invalidate(&self.id).await
        }
    }

    /// Matches the commit of this row. An earlier row's may still be on its way.
    fn commit(self) -> impl FnMut(&[u8]) -> bool + Send + 'static {
        move |request| has_word(request, "store") && has_word(request, &entry(self.id))
    }

    /// Makes the write on one of the two, and waits until the other has heard of it.
    async fn run(self, reader: &Instance, other: &Instance, origin: &Origin) {
        let (writer, listener) = if self.local { (reader, other) } else { (other, reader) };
        listener.hears(self.write(writer, origin)).await;
    }

    /// A new instance reads first, so that no other read can have repaired the entry in Redis.
    async fn assert_won(self, url: &str, origin: &Origin, instances: [&Instance; 2]) {
        let newcomer = Instance::start(url, origin).await;
        for instance in [&newcomer].into_iter().chain(instances) {
            assert_eq!(instance.version(self.id).await, Some(2), "{self:?}");
        }
    }
}

async fn a_write_beats_a_held_loader(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::new());
    let (a, b) = (Instance::start(&url, &origin).await, Instance::start(&url, &origin).await);
    for race in Race::all(&origin) {
        let refused = a.stats().refused_commits;
        let hold = origin.hold_next_load_of(race.id);
        let early = a.begin(race.id);
        hold.held().await;

        race.run(&a, &b, &origin).await;
        hold.release();

        assert_eq!(early.await.unwrap(), race.old);
        eventually("the commit is refused", PATIENCE, async || a.stats().refused_commits > refused)
            .await;
        race.assert_won(&url, &origin, [&a, &b]).await;
    }
}

async fn a_write_reaches_every_instance(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::new());
    let (a, b) = (Instance::start(&url, &origin).await, Instance::start(&url, &origin).await);
    origin.put(100, 1);
    assert_eq!((a.version(100).await, b.version(100).await), (Some(1), Some(1)));
    for race in Race::all(&origin) {
        assert_eq!((a.version(race.id).await, b.version(race.id).await), (race.old, race.old));
        assert_eq!((a.source(race.id).await, b.source(race.id).await), (Source::L1, Source::L1));

        race.run(&a, &b, &origin).await;

        race.assert_won(&url, &origin, [&a, &b]).await;
        assert_eq!(origin.loads_of(race.id), if race.by_set { 1 } else { 2 }, "{race:?}");
    }
    assert_eq!((a.source(100).await, b.source(100).await), (Source::L1, Source::L1));
}

on_every_topology!(a_write_beats_a_held_loader, a_write_reaches_every_instance);

/// Instance A is behind the link, and B is not.
struct Scene {
    server: Server,
    link: Link,
    origin: Origin,
    a: Instance,
    b: Instance,
}

impl Scene {
    async fn start() -> Self {
        let (server, origin) = (Server::start().await, Origin::new());
        let link = Link::start(&server).await;
        let a = Instance::start(&link.url(), &origin).await;
        let b = Instance::start(&server.url(), &origin).await;
        // Redis learns the scripts here, so that a held command is the one that does the work.
        assert_eq!(b.version(100).await, None);
        stored(&server, 100).await;
        Self { server, link, origin, a, b }
    }

    /// A's connection is held up, so a write of its own can only queue behind what is held.
    async fn write_during(&self, race: Race, hold: Hold) {
        hold.held().await;
        if race.local {
            let sent = Tap::on(&self.link);
            let behind = async {
                let is_sent = async || sent.count(&entry(race.id)) > 0;
                eventually("the write is on the wire", PATIENCE, is_sent).await;
                hold.finish().await;
            };
            tokio::join!(race.run(&self.a, &self.b, &self.origin), behind);
        } else {
            race.run(&self.a, &self.b, &self.origin).await;
            hold.finish().await;
        }
    }

    async fn assert_won(&self, race: Race) {
        race.assert_won(&self.server.url(), &self.origin, [&self.a, &self.b]).await;
    }
}

#[tokio::test]
async fn a_write_beats_a_commit_that_is_on_the_wire() {
    let scene = Scene::start().await;
    for race in Race::all(&scene.origin) {
        let commit = scene.link.hold_request_if(race.commit());
        assert_eq!(scene.a.version(race.id).await, race.old);
        scene.write_during(race, commit).await;
        scene.assert_won(race).await;
    }
}

#[tokio::test]
async fn a_write_beats_a_commit_whose_reply_is_on_the_wire() {
    let scene = Scene::start().await;
    for race in Race::all(&scene.origin) {
        let reply = scene.link.hold_reply_if(race.commit());
        assert_eq!(scene.a.version(race.id).await, race.old);
        scene.write_during(race, reply).await;
        scene.assert_won(race).await;
    }
}

#[tokio::test]
async fn a_write_beats_a_commit_that_arrives_after_its_connection_has_closed() {
    let scene = Scene::start().await;
    for race in Race::all(&scene.origin) {
        let commit = scene.link.hold_request_if(race.commit());
        assert_eq!(scene.a.version(race.id).await, race.old);
        commit.held().await;
        scene.link.drop_connections();
        scene.a.reconnects().await;

        race.run(&scene.a, &scene.b, &scene.origin).await;
        commit.finish().await;

        scene.assert_won(race).await;
    }
}

#[tokio::test]
async fn a_write_beats_a_held_reply_from_redis() {
    let scene = Scene::start().await;
    for race in Race::all(&scene.origin) {
        assert_eq!(scene.b.version(race.id).await, race.old);
        stored(&scene.server, race.id).await;
        let reply = scene.link.hold_reply(entry(race.id));
        let early = scene.a.begin(race.id);

        scene.write_during(race, reply).await;

        assert_ne!(early.await.unwrap(), race.old, "the line voids the entry in the reply");
        scene.assert_won(race).await;
    }
}
