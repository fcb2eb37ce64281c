//! Invalidating a row is enough for every value that was made from it.

mod declared;
mod lists;

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Client, Delivery, Error, Keyspace, KeyspaceBuilder, Source};
use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::{Behaviour, Origin, Row};
use tokio::time::sleep;

use crate::service::{Rows, TOPOLOGIES, copies, millis, rows, secs, version};

const HOUR: Duration = Duration::from_secs(3600);

/// One instance of a service, whose entries do not expire within a scenario. A page is a copy of the row
/// with its key, and a site of that page.
struct Instance {
    client: Client,
    rows: Rows,
    pages: Rows,
    sites: Rows,
}

impl Instance {
    fn on(client: Client, origin: &Origin) -> Self {
        let rows = lasting(rows(&client, "row", origin).tags(|id, _| vec![format!("t{id}")]));
        let pages = lasting(copies(&client, "page", &rows, false));
        let sites = lasting(copies(&client, "site", &pages, false));
        Self { client, rows, pages, sites }
    }

    async fn start(sim: &Simulation, origin: &Origin) -> Self {
        Self::on(sim.client().await, origin)
    }

    /// What the site and then the page show of a row. It lets their commits finish.
    async fn shows(&self, id: u64) -> [Option<Row>; 2] {
        let shown = [self.sites.get(&id).await, self.pages.get(&id).await];
        sleep(millis(50)).await;
        shown.map(|row| row.unwrap().as_deref().copied())
    }

    /// A keyspace whose value is the sum of the versions of the rows that `rows_of` gives for its key.
    fn sums(&self, rows_of: fn(u64) -> Range<u64>) -> Keyspace<u64, u64> {
        let rows = self.rows.clone();
        let load = move |id| {
            let rows = rows.clone();
            async move {
                let found = rows.get_many(&Vec::from_iter(rows_of(id))).await.into_iter();
                found
                    .map(|row| Ok(row?.map_or(0, |row| row.version)))
                    .sum::<Result<u64, Error>>()
                    .map(Some)
            }
        };
        self.client.keyspace("sum").ttl(HOUR).loader(load).build().unwrap()
    }
}

fn lasting(builder: KeyspaceBuilder<u64, Row>) -> Rows {
    builder.ttl(HOUR).l1_ttl(HOUR).build().unwrap()
}

/// It lets the commit finish.
async fn number(numbers: &Keyspace<u64, u64>, id: u64) -> u64 {
    let number = *numbers.get(&id).await.unwrap().unwrap();
    sleep(millis(50)).await;
    number
}

#[derive(Clone, Copy, Debug)]
enum Write {
    Key,
    Tag,
    Clear,
    Set,
    Intent,
}

impl Write {
    const ALL: [Self; 5] = [Self::Key, Self::Tag, Self::Clear, Self::Set, Self::Intent];

    async fn make(self, writer: &Instance, origin: &Origin, id: u64) -> Row {
        let (committed, rows) = (origin.clone(), &writer.rows);
        let delivery = match self {
            Self::Intent => {
                rows.invalidate_after(&id, async move { committed.bump(id) }).await.map(|it| it.1)
            }
            _ => match (self, origin.bump(id)) {
                (Self::Tag, _) => writer.client.invalidate_tag(&format!("t{id}")).await,
                (Self::Clear, _) => rows.clear().await,
                (Self::Set, row) => rows.set(&id, row).await,
                _ => rows.invalidate(&id).await,
            },
        };
        assert_eq!(delivery.unwrap(), Delivery::Confirmed);
        origin.row(id).unwrap()
    }
}

#[test]
fn every_kind_of_write_of_a_row_reaches_its_page_and_its_site_on_every_instance() {
    for (topology, write) in
        TOPOLOGIES.into_iter().flat_map(|it| Write::ALL.map(|write| (it, write)))
    {
        Simulation::run(1, topology, async |sim| {
            let origin = Origin::with_rows([1, 2]);
            let fleet = join_all((0..3).map(|_| Instance::start(sim, &origin))).await;
            for id in [1, 2] {
                version(&fleet[0].rows, id).await;
                version(&fleet[1].pages, id).await;
                join_all(fleet.iter().rev().map(|instance| instance.shows(id))).await;
            }
            let row = write.make(&fleet[0], &origin, 1).await;
            for shown in join_all(fleet.iter().map(|instance| instance.shows(1))).await {
                assert_eq!(shown, [Some(row); 2], "{write:?}");
            }

            // Nobody reads this one until the log has forgotten the write's line.
            fleet[0].shows(2).await;
            let row = write.make(&fleet[0], &origin, 2).await;
            sleep(secs(60)).await;
            let newcomer = Instance::start(sim, &origin).await;
            assert_eq!(newcomer.shows(2).await, [Some(row); 2], "{write:?}");
            let source = newcomer.sites.lookup(&1).await.unwrap().source();
            assert_eq!(source == Source::L2, !matches!(write, Write::Clear), "{write:?}");
        });
    }
}

#[test]
fn the_same_holds_in_a_local_keyspace_and_without_redis() {
    for (has_redis, write) in
        [true, false].into_iter().flat_map(|it| Write::ALL.map(|write| (it, write)))
    {
        Simulation::run(1, Topology::Single, async |sim| {
            let client =
                if has_redis { sim.client().await } else { sim.client_without_redis().await };
            let origin = Origin::with_rows([1]);
            let reader = Instance::on(client, &origin);
            let sites = reader.sites.clone();
            let views = reader.client.local_keyspace::<u64, u64>("view").loader(move |id| {
                let sites = sites.clone();
                async move { Ok::<_, Error>(Some(version(&sites, id).await)) }
            });
            let views = views.build().unwrap();
            assert_eq!((number(&views, 1).await, number(&views, 1).await), (1, 1));
            let other = Instance::start(sim, &origin).await;
            write.make(if has_redis { &other } else { &reader }, &origin, 1).await;
            assert_eq!((number(&views, 1).await, number(&views, 1).await), (2, 2), "{write:?}");
            assert_eq!(views.stats().loads, 2);
        });
    }
}

#[test]
fn a_page_that_saw_an_absence_or_an_error_is_new_once_the_row_is_written() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([2]);
        let (reader, writer) =
            (Instance::start(sim, &origin).await, Instance::start(sim, &origin).await);
        let pages = reader.pages.clone();
        let forgiving = reader.client.keyspace::<u64, u64>("forgiving").loader(move |id| {
            let pages = pages.clone();
            async move {
                Ok::<_, Error>(Some(pages.get(&id).await.ok().flatten().map_or(0, |it| it.version)))
            }
        });
        let forgiving = forgiving.build().unwrap();
        origin.set_behaviour_of(2, Behaviour::Fail);
        assert_eq!((number(&forgiving, 1).await, number(&forgiving, 2).await), (0, 0));
        origin.set_behaviour_of(2, Behaviour::Answer);
        for id in [1, 2] {
            assert_eq!(number(&forgiving, id).await, 0);
            let row = Write::Key.make(&writer, &origin, id).await;
            assert_eq!(number(&forgiving, id).await, row.version);
        }
    });
}

#[test]
fn a_page_whose_row_is_written_while_it_loads_is_served_to_no_later_read() {
    for write in Write::ALL {
        Simulation::run(1, Topology::Single, async |sim| {
            let origin = Origin::with_rows([1]);
            let fleet = join_all((0..3).map(|_| Instance::start(sim, &origin))).await;
            let slow = Vec::from_iter(fleet.iter().map(|instance| {
                let rows = instance.rows.clone();
                let load = move |id| {
                    let rows = rows.clone();
                    async move {
                        let version = version(&rows, id).await;
                        sleep(secs(1)).await;
                        Ok::<_, Error>(Some(version))
                    }
                };
                instance.client.keyspace::<u64, u64>("slow").loader(load).build().unwrap()
            }));
            sleep(secs(1)).await;
            let later = async {
                sleep(millis(200)).await;
                write.make(&fleet[1], &origin, 1).await;
                join_all(slow.iter().map(|slow| number(slow, 1))).await
            };
            assert_eq!(tokio::join!(number(&slow[0], 1), later), (1, vec![2; 3]), "{write:?}");
        });
    }
}

#[test]
fn a_page_that_is_made_before_its_rows_line_arrives_is_void_by_that_line() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (link, origin) = (sim.link(), Origin::with_rows([1, 2]));
        let reader = Instance::on(link.client().build().await.unwrap(), &origin);
        let writer = Instance::start(sim, &origin).await;
        version(&reader.rows, 1).await;
        sleep(secs(1)).await;
        link.inject(LinkFault::SilentSubscription);
        let too_early = async {
            sleep(millis(20)).await;
            // Its own write tells the reader of a later number, and not of the line that it lacks.
            let own = reader.client.invalidator("other");
            tokio::spawn(async move { own.invalidate(&1).await });
            sleep(millis(20)).await;
            version(&reader.pages, 1).await
        };
        let (row, shown) = tokio::join!(Write::Key.make(&writer, &origin, 1), too_early);
        assert_eq!(shown, 1);
        assert_eq!([reader.shows(1).await, writer.shows(1).await], [[Some(row); 2]; 2]);
    });
}

#[test]
fn a_page_in_redis_is_not_served_by_an_instance_that_reaches_it_before_the_lines_that_it_missed() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (link, origin) = (sim.link(), Origin::with_rows(1..=20));
        let reader = Instance::on(link.client().build().await.unwrap(), &origin);
        let writer = Instance::start(sim, &origin).await;
        // Each round mends the link at another moment between two heartbeats.
        for id in 1..=20 {
            writer.shows(id).await;
            assert!(reader.pages.peek(&id).await.unwrap().is_some());
            link.inject([LinkFault::BlackHole, LinkFault::Cut][id as usize % 2]);
            Write::Key.make(&writer, &origin, id).await;
            // Long enough for the subscription to be given up.
            sleep(secs(3) + millis(70 * id)).await;
            link.mend();
            for _ in 0..1000 {
                assert!(reader.pages.peek(&id).await.unwrap().is_none(), "page {id}");
                sleep(millis(3)).await;
            }
        }
    });
}

#[test]
fn a_write_that_is_queued_reaches_its_writers_own_pages_at_once() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let writer = Instance::start(sim, &origin).await;
        writer.shows(1).await;
        // Changes that are dropped are queued.
        let row = origin.bump(1);
        writer.client.changes().key(&writer.rows, &1);
        assert_eq!(writer.shows(1).await, [Some(row); 2]);
    });
}

#[test]
fn a_change_of_one_row_loads_that_row_and_its_page_and_nothing_else() {
    Simulation::run(1, Topology::Shards(3), async |sim| {
        let origin = Origin::with_rows(0..1000);
        let fleet = join_all((0..2).map(|_| Instance::start(sim, &origin))).await;
        let sums = Vec::from_iter(fleet.iter().map(|it| it.sums(|id| id * 100..(id + 1) * 100)));
        let read_all = async |changed| {
            for (sums, id) in sums.iter().flat_map(|sums| (0..10).map(move |id| (sums, id))) {
                assert_eq!(number(sums, id).await, 100 + u64::from(Some(id) == changed));
            }
            (origin.loads(), sums.iter().map(|sums| sums.stats().loads).sum::<u64>())
        };
        assert_eq!(read_all(None).await, (1000, 10));
        Write::Key.make(&fleet[1], &origin, 345).await;
        assert_eq!(read_all(Some(3)).await, (1001, 11));
    });
}

#[test]
fn a_set_only_invalidates_where_loaded_values_have_dependencies() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1, 2]);
        let (reader, writer) =
            (Instance::start(sim, &origin).await, Instance::start(sim, &origin).await);
        reader.shows(1).await;
        sleep(secs(3)).await;
        writer.pages.set(&2, origin.row(2).unwrap()).await.unwrap();
        let row = Write::Key.make(&writer, &origin, 2).await;
        assert_eq!(reader.shows(2).await, [Some(row); 2]);
    });
}
