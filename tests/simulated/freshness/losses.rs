//! Redis loses writes that it had confirmed, or an instance loses those that it had queued.

use futures_util::future::join_all;
use seawall::{Client, Delivery};
use seawall_checker::plan::NAMESPACE;
use seawall_l2_redis::KeyNames;
use seawall_sim::redis::Reply;
use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::{Origin, small_or_full};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Instance, shard_of_log};
use crate::service::{TOPOLOGIES, loads_in_reading, millis, rows, secs};

/// Each server of each topology.
fn servers() -> [(Topology, usize); 4] {
    let cluster = Topology::Shards(3);
    [(Topology::Single, 0), (cluster, 0), (cluster, 1), (cluster, 2)]
}

#[test]
fn deleted_rows_do_not_come_back_with_an_old_snapshot() {
    for ((topology, shard), has_survivor) in
        servers().into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        Simulation::run(1, topology, async |sim| {
            let (origin, shard) = (Origin::with_rows(0..50), &sim.shards()[shard]);
            let writer = Instance::start(sim, &origin).await;
            writer.loads_in_reading(0..50).await;
            let saved = shard.snapshot();
            (0..50).for_each(|id| origin.remove(id));
            writer.rows.invalidate_many(&Vec::from_iter(0..50)).await.unwrap();
            sleep(secs(70)).await;

            if !has_survivor {
                writer.client.shutdown().await;
            }
            shard.restart(saved);
            if has_survivor {
                assert_eq!(writer.old_answers(0..10).await, 0);
            }
            // A read replaces the old entry, so each instance takes rows of its own.
            for (pause, ids) in [(0, 10..20), (3, 20..35), (40, 35..50)] {
                sleep(secs(pause)).await;
                let old = Instance::start(sim, &origin).await.old_answers(ids).await;
                assert_eq!(
                    old,
                    0,
                    "{topology:?}, shard {}, {has_survivor}, {pause}",
                    shard.number()
                );
            }
        });
    }
}

#[test]
fn a_restart_or_a_failover_that_loses_nothing_costs_no_load() {
    for (topology, shard) in servers() {
        Simulation::run(1, topology, async |sim| {
            let (origin, shard) = (Origin::with_rows(0..500), &sim.shards()[shard]);
            let fleet = Instance::fleet(sim, &origin, 3).await;
            let _serving = Vec::from_iter(fleet.iter().map(Instance::serve));
            fleet[0].loads_in_reading(0..500).await;
            let rows = fleet[1].rows.clone();
            let _writes = JoinSet::from_iter([async move {
                let (mut running, per_step) = (JoinSet::new(), small_or_full(1, 20));
                for id in 1000.. {
                    let rows = rows.clone();
                    running.spawn(async move { rows.invalidate(&id).await });
                    while running.try_join_next().is_some() {}
                    if id % per_step == 0 {
                        sleep(millis(10)).await;
                    }
                }
            }]);
            // So that the log has been swept.
            sleep(secs(35)).await;

            shard.kill();
            let saved = shard.snapshot();
            sleep(secs(1)).await;
            if topology == Topology::Single {
                shard.restart(saved)
            } else {
                shard.fail_over(saved)
            }
            while !fleet[2].client.health().nodes.iter().all(|node| node.reachable) {
                sleep(millis(1)).await;
            }
            assert_eq!(fleet[2].loads_in_reading(0..250).await, 0);
            for pause in [0, 12] {
                sleep(secs(pause)).await;
                let newcomer = Instance::start(sim, &origin).await;
                assert_eq!(newcomer.loads_in_reading(0..500).await, 0, "{topology:?}, {pause}");
            }
        });
    }
}

#[test]
fn a_failover_that_loses_the_writes_of_a_writer_who_has_left_leaves_no_old_value() {
    for ((topology, shard), is_hidden) in
        servers().into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        Simulation::run(1, topology, async |sim| {
            let (origin, shard) = (Origin::with_rows(0..1000), &sim.shards()[shard]);
            let fleet = Instance::fleet(sim, &origin, 2).await;
            fleet[0].loads_in_reading(0..1000).await;
            sleep(secs(2)).await;
            let saved = shard.snapshot();
            for hundred in 0..5 {
                join_all((0..100).map(|id| fleet[1].write(hundred * 100 + id))).await;
                sleep(millis(400)).await;
            }
            fleet[1].client.shutdown().await;

            match topology {
                _ if is_hidden => shard.roll_back(saved),
                Topology::Single => shard.restart(saved),
                Topology::Shards(_) => shard.fail_over(saved),
            }
            assert_eq!(fleet[0].old_answers(0..100).await, 0);
            sleep(secs(3)).await;
            assert_eq!(Instance::start(sim, &origin).await.old_answers(0..200).await, 0);
            // By now the log has forgotten the lines, and only the sweep's deletes are left.
            sleep(secs(80)).await;
            let newcomer = Instance::start(sim, &origin).await;
            assert_eq!(newcomer.old_answers(0..500).await, 0, "{topology:?}, {is_hidden}");
            assert_eq!(newcomer.loads_in_reading(500..1000).await, 0, "{topology:?}, {is_hidden}");
        });
    }
}

#[test]
fn what_a_writer_queued_and_took_with_it_in_an_outage_is_cleared() {
    for (topology, is_stopped) in TOPOLOGIES.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        Simulation::run(1, topology, async |sim| {
            let origin = Origin::with_rows(0..1000);
            let fleet = Instance::fleet(sim, &origin, 2).await;
            let (reader, writer) = (&fleet[0], &fleet[1]);
            writer.write(0).await;
            reader.loads_in_reading(0..1000).await;
            sleep(secs(2)).await;

            sim.shards().iter().for_each(|shard| shard.freeze());
            sleep(secs(3)).await;
            (0..200).for_each(|id| _ = origin.bump(id));
            let delivery = writer.rows.invalidate_many(&Vec::from_iter(0..200)).await;
            assert_eq!(delivery.unwrap(), Delivery::Queued);
            if is_stopped {
                writer.link.inject(LinkFault::Cut);
            }
            sleep(secs(7)).await;
            sim.shards().iter().for_each(|shard| shard.thaw());
            sleep(secs(10)).await;

            assert_eq!(reader.old_answers(0..200).await, 0);
            let loads = reader.loads_in_reading(200..1000).await;
            assert_eq!(loads, if is_stopped { 800 } else { 0 });
        });
    }
}

#[test]
fn while_the_log_recovers_answers_say_that_they_are_unchecked() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([0]);
        let reader = Instance::start(sim, &origin).await;
        reader.loads_in_reading(0..1).await;
        sleep(secs(2)).await;

        shard_of_log(sim).restart(shard_of_log(sim).snapshot());
        sleep(secs(1)).await;
        let newcomer = Instance::start(sim, &origin).await;
        assert!(newcomer.rows.lookup(&0).await.unwrap().is_unchecked());
        assert!(newcomer.client.health().log_problem.is_some());
        sleep(secs(3)).await;
        assert!(newcomer.hits_in_l1(0).await && reader.hits_in_l1(0).await);
        assert_eq!(origin.loads(), 1);
    });
}

#[test]
fn another_programs_notice_reaches_a_deaf_instance_by_the_log_even_when_the_relay_dies() {
    // Any of the three may be the relay.
    for dying in [None, Some(0), Some(1)] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (origin, server) = (Origin::with_rows(0..2), &sim.shards()[0]);
            let fleet = Instance::fleet(sim, &origin, 3).await;
            fleet[2].loads_in_reading(0..2).await;
            sleep(secs(5)).await;

            fleet[2].link.inject(LinkFault::SilentSubscription);
            dying.iter().for_each(|place: &usize| fleet[*place].link.inject(LinkFault::Cut));
            origin.bump(1);
            server.evict(&"soak:row:1".into());
            server.command("PUBLISH", &["soak:#bus".into(), "sw1 0 keys row 1".into()]);
            sleep(secs(3)).await;
            assert_eq!(fleet[2].old_answers(0..2).await, 0);
            assert_eq!(origin.loads_of(0), 1);
        });
    }
}

/// Another program deletes the entry, and its notice is lost or late.
#[test]
fn a_load_whose_lease_was_deleted_is_not_stored() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let loader = Instance::start(sim, &origin).await;
        origin.set_latency(millis(100));
        tokio::join!(loader.loads_in_reading(1..2), async {
            sleep(millis(50)).await;
            origin.bump(1);
            sim.shards()[0].evict(&"soak:row:1".into());
        });
        assert_eq!(Instance::start(sim, &origin).await.old_answers(1..2).await, 0);
    });
}

/// Only the entry's mark can then keep the old row from being served.
#[test]
fn a_load_that_a_write_overtook_stays_void_when_a_failover_brings_its_lease_back() {
    Simulation::run(1, Topology::Shards(3), async |sim| {
        let log = shard_of_log(sim).number();
        let shard_of = |id: &u64| sim.shard_of(format!("soak:row:{id}"));
        let id = (0..).find(|id| shard_of(id).number() != log).unwrap();
        let origin = Origin::with_rows([id]);
        let fleet = Instance::fleet(sim, &origin, 2).await;
        sleep(secs(1)).await;
        origin.set_latency(millis(300));
        tokio::join!(fleet[0].loads_in_reading(id..id + 1), async {
            sleep(millis(50)).await;
            let with_lease = shard_of(&id).snapshot();
            fleet[1].write(id).await;
            shard_of(&id).roll_back(with_lease);
        });
        assert_eq!(fleet[1].old_answers(id..id + 1).await, 0);
    });
}

#[test]
fn an_instance_that_the_sweep_overtakes_after_an_outage_finds_no_loss_where_there_was_none() {
    Simulation::run(1, Topology::Shards(3), async |sim| {
        let (origin, link, log) =
            (Origin::with_rows(0..50), sim.link(), shard_of_log(sim).number());
        let writer = Instance::start(sim, &origin).await;
        let patient = link.client().command_timeout(secs(10)).build().await.unwrap();
        let slow = Instance::on(patient, link, &origin, |rows| rows);
        writer.loads_in_reading(0..50).await;
        sleep(secs(45)).await;

        let shard = &sim.shards()[(log + 1) % 3];
        let saved = shard.snapshot();
        shard.kill();
        writer.client.invalidate_tag("unused").await.unwrap();
        sleep(secs(60)).await;
        // It reads the shard's watermarks at once, and hears from the log only after the sweep.
        slow.link.inject_towards(log, LinkFault::LateExecution);
        shard.restart(saved);
        sleep(secs(5)).await;
        slow.link.mend();
        sleep(secs(2)).await;

        assert_eq!(Instance::start(sim, &origin).await.loads_in_reading(0..50).await, 0);
    });
}

#[test]
fn a_new_instance_serves_no_cleared_entry_of_another_shard_when_a_record_comes_back_old() {
    for is_back_at_start in [true, false] {
        Simulation::run(1, Topology::Shards(3), async |sim| {
            // The log's own server would show that it has changed.
            let shard_of =
                |name: &str| sim.shard_of(KeyNames::new(NAMESPACE, name).record().clone());
            let is_apart = |name: &&str| shard_of(name).number() != shard_of_log(sim).number();
            let name = ["a", "b", "c", "d"].into_iter().find(is_apart).unwrap();
            let (origin, shard) = (Origin::with_rows(0..1000), shard_of(name));
            let build = |client: &Client| rows(client, name, &origin).build().unwrap();
            let writer = sim.client().await;
            let written = build(&writer);
            loads_in_reading(&written, &origin, 0..1000).await;
            sleep(secs(15)).await;
            let saved = shard.snapshot();
            (0..1000).for_each(|id| origin.remove(id));
            written.clear().await.unwrap();
            sleep(secs(70)).await;
            writer.shutdown().await;

            shard.kill();
            if is_back_at_start {
                shard.restart(saved.clone());
            }
            // Redis is far away, so the check of a server takes long.
            let link = sim.link();
            link.set_latency(millis(50));
            let newcomer = build(&link.client().build().await.unwrap());
            if !is_back_at_start {
                shard.restart(saved);
            }
            let read = async |id| {
                sleep(millis(2 * id)).await;
                newcomer.get(&id).await.unwrap()
            };
            let old = join_all((0..1000).map(read)).await.into_iter().flatten().count();
            assert_eq!(old, 0, "back at the start: {is_back_at_start}");
        });
    }
}

#[test]
fn a_server_that_keeps_losing_its_data_does_not_multiply_the_log() {
    for (pause, is_emptied) in [(3, false), (8, false), (8, true)] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (origin, shard) = (Origin::with_rows(0..20), &sim.shards()[0]);
            let fleet = Instance::fleet(sim, &origin, 8).await;
            fleet[0].loads_in_reading(0..20).await;
            let saved = shard.snapshot();
            for id in 0..20 {
                fleet[0].write(id).await;
            }
            for restart in 0..15 {
                shard.restart(if is_emptied { Default::default() } else { saved.clone() });
                sleep(secs(pause)).await;
                let lines = shard.command("ZCARD", &["soak:#log:{soak:#tags}".into()]);
                assert!(matches!(lines, Reply::Int(1..100)), "restart {restart}: {lines:?}");
            }
            assert_eq!(Instance::start(sim, &origin).await.old_answers(0..20).await, 0);
        });
    }
}

#[test]
fn the_sweep_does_not_leave_a_lost_delete_to_a_later_invalidate_if() {
    Simulation::run(1, Topology::Shards(3), async |sim| {
        let origin = Origin::with_rows(0..30);
        let shard = &sim.shards()[(shard_of_log(sim).number() + 1) % 3];
        let writer = Instance::start(sim, &origin).await;
        writer.loads_in_reading(0..30).await;
        sleep(secs(15)).await;
        let saved = shard.snapshot();
        join_all((0..30).map(|id| writer.write(id))).await;
        writer.loads_in_reading(0..30).await;
        sleep(secs(8)).await;
        for id in 0..30 {
            writer.rows.invalidate_if(&id, |_| true).await.unwrap();
        }
        shard.restart(saved);

        // The log has forgotten the writes' lines, and still has the later ones.
        sleep(secs(26)).await;
        assert_eq!(Instance::start(sim, &origin).await.old_answers(0..30).await, 0);
    });
}

#[test]
fn a_lost_line_is_put_back_although_another_instance_has_put_back_a_later_one() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, shard) = (Origin::with_rows(0..2), &sim.shards()[0]);
        let fleet = Instance::fleet(sim, &origin, 2).await;
        let (hearing, deaf) = (&fleet[0], &fleet[1]);
        hearing.loads_in_reading(0..2).await;
        sleep(millis(5500)).await;
        let saved = shard.snapshot();
        deaf.link.inject(LinkFault::SilentSubscription);
        hearing.write(0).await;
        deaf.write(1).await;
        sleep(millis(5)).await;

        // The one that knows only the second line is the first to reach the new server.
        hearing.link.inject(LinkFault::Cut);
        shard.restart(saved);
        sleep(millis(1200)).await;
        hearing.link.mend();
        sleep(secs(4)).await;
        assert_eq!(Instance::start(sim, &origin).await.old_answers(0..2).await, 0);
    });
}

#[test]
fn the_sweep_goes_by_a_keys_latest_line_and_not_by_an_earlier_one_that_was_put_back() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, shard) = (Origin::with_rows(0..30), &sim.shards()[0]);
        let straggler = Instance::start(sim, &origin).await;
        let saved = shard.snapshot();
        join_all((0..30).map(|id| straggler.write(id))).await;
        straggler.link.inject(LinkFault::Cut);
        shard.restart(saved);

        let writer = Instance::start(sim, &origin).await;
        sleep(secs(3)).await;
        writer.loads_in_reading(0..30).await;
        sleep(millis(100)).await;
        for id in 0..30 {
            // Its line is logged, and its delete comes to nothing.
            let name = KeyNames::new(NAMESPACE, "row").entry(id.to_string().as_bytes());
            let Reply::Bytes(entry) = shard.command("GET", std::slice::from_ref(&name)) else {
                panic!("row {id} was not stored");
            };
            writer.write(id).await;
            shard.command("SET", &[name, entry]);
        }
        straggler.link.mend();
        sleep(secs(60)).await;
        assert_eq!(Instance::start(sim, &origin).await.old_answers(0..30).await, 0);
    });
}

#[test]
fn an_earlier_outage_of_one_instance_does_not_shorten_a_writers_time_to_return() {
    // The moment decides whether one of the reader's heartbeats fails in the failover too.
    for pause in [2800, 3050, 3300, 3550, 3800] {
        Simulation::run(1, Topology::Shards(3), async |sim| {
            let (origin, shard) = (Origin::with_rows(0..20), shard_of_log(sim));
            let fleet = Instance::fleet(sim, &origin, 2).await;
            let (reader, writer) = (&fleet[0], &fleet[1]);
            let _serving = reader.serve();
            writer.write(0).await;
            reader.loads_in_reading(0..20).await;
            reader.link.inject(LinkFault::BlackHole);
            sleep(secs(2)).await;
            reader.link.mend();
            sleep(millis(pause)).await;

            writer.link.inject(LinkFault::Cut);
            shard.fail_over(shard.snapshot());
            sleep(millis(3200)).await;
            writer.link.mend();
            sleep(secs(10)).await;
            assert_eq!(
                Instance::start(sim, &origin).await.loads_in_reading(0..20).await,
                0,
                "{pause}"
            );
        });
    }
}
