//! Keeps the routes in step with a Redis Cluster.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use super::Address;
use super::context::Context;
use super::fault::Failure;
use super::link::Link;
use super::node::Node;
use super::routes::{Router, SlotRange};
use super::slots::SLOTS;
use super::{ConnectError, Value};

/// The pause between refreshes while nothing suggests a change, and while no map is known.
const QUIET_PAUSE: Duration = Duration::from_secs(5);
const SEARCH_PAUSE: Duration = Duration::from_millis(250);

/// The least pause between refreshes, and how long one node is waited for before another is asked.
const STEP: Duration = Duration::from_millis(100);

/// How many of the live primaries, of the replicas and of the lost primaries one refresh may ask.
const SAMPLE: usize = 3;

/// Makes the first attempt to read the slot map, and leaves a task to keep it current.
pub(super) async fn start(router: &Arc<Router>) {
    let mut replicas = Vec::new();
    let mut fresh = refresh(router, &mut replicas).await;
    let task_router = router.clone();
    router.context.spawn(async move {
        loop {
            sleep(STEP).await;
            // A node that is down signals `refresh_due` each time it fails to reconnect.
            let pause = if fresh { QUIET_PAUSE } else { SEARCH_PAUSE };
            let _ = timeout(pause, task_router.context.refresh_due.notified()).await;
            fresh = refresh(&task_router, &mut replicas).await;
        }
    });
}

/// Applies the first slot map that any node gives, and says whether one did.
async fn refresh(router: &Router, replicas: &mut Vec<Address>) -> bool {
    let mut primaries = router.primaries();
    fastrand::shuffle(&mut primaries);
    fastrand::shuffle(replicas);
    let primaries = primaries.iter().map(|node| (node.address.clone(), node.link()));
    let (up, down): (Vec<_>, Vec<_>) = primaries.partition(|(_, link)| link.is_some());
    let others = replicas.iter().take(SAMPLE).chain(&router.seeds).map(|a| (a.clone(), None));
    let sources = up.into_iter().take(SAMPLE).chain(others).chain(down.into_iter().take(SAMPLE));

    let mut answers: FuturesUnordered<_> = (0..)
        .zip(sources)
        .map(|(turn, (address, link))| async move {
            sleep(STEP * turn).await;
            let map = read_map(router, &address, link).await;
            router.note_seed(&address, map.as_ref().err().cloned());
            map
        })
        .collect();
    while let Some(answer) = answers.next().await {
        if let Ok(map) = answer {
            router.assign(&map.ranges);
            *replicas = map.replicas;
            return true;
        }
    }
    false
}

/// Applies the slot map of a node whose `MOVED` has named an unknown node. Only the whole map
/// tells a reshard from a failover, which costs a replay of every recent write.
pub(super) async fn discover(router: &Router, source: &Node, unknown: &Address) {
    let _turn = router.discovery.lock().await;
    if !router.knows(unknown)
        && let Some(link) = source.link()
        && let Ok(map) = read_map(router, &source.address, Some(link)).await
    {
        router.assign(&map.ranges);
    }
}

async fn read_map(
    router: &Router,
    address: &Address,
    link: Option<Arc<Link>>,
) -> Result<SlotMap, ConnectError> {
    let Context { network, command_timeout: limit, .. } = &*router.context;
    let reply = match link {
        Some(link) => link.reads().connection().ask("CLUSTER", &["SLOTS"], *limit).await,
        None => {
            async { network.open(address).await?.ask("CLUSTER", &["SLOTS"], *limit).await }.await
        }
    };
    let reply = reply.map_err(|failure| match failure {
        Failure::Server(text) if text.contains("cluster support disabled") => {
            ConnectError::Refused(format!("{address} is not a Cluster node: use a redis:// URL"))
        }
        failure => failure.at(address),
    })?;
    SlotMap::parse(&reply, address)
        .ok_or_else(|| ConnectError::Unreachable(format!("{address} knows of no Cluster slots")))
}

struct SlotMap {
    ranges: Vec<SlotRange>,
    replicas: Vec<Address>,
}

impl SlotMap {
    fn parse(reply: &Value, source: &Address) -> Option<Self> {
        let address = |node: &Value| match node.items() {
            [host, port, ..] => source.announced(host.text().unwrap_or(""), port.number()?),
            _ => None,
        };
        let mut map = Self { ranges: Vec::new(), replicas: Vec::new() };
        for range in reply.items() {
            let [first, last, primary, replicas @ ..] = range.items() else { return None };
            let slots = first.number()?..=last.number().filter(|&last| last < SLOTS)?;
            map.ranges.extend(address(primary).map(|primary| (slots, primary)));
            map.replicas.extend(replicas.iter().filter_map(address));
        }
        map.ranges.sort_by_key(|(slots, _)| *slots.start());
        map.replicas.sort();
        map.replicas.dedup();
        (!map.ranges.is_empty()).then_some(map)
    }
}

/// A `MOVED` or `ASK` reply.
pub(super) struct Redirect {
    pub(super) moved: bool,
    pub(super) slot: usize,
    pub(super) address: Address,
}

impl Redirect {
    pub(super) fn parse(reply: &str, source: &Address) -> Option<Self> {
        let mut words = reply.split(' ');
        let moved = words.next()? == "MOVED";
        let slot = words.next()?.parse().ok().filter(|&slot| slot < SLOTS)?;
        let (host, port) = words.next()?.rsplit_once(':')?;
        Some(Self { moved, slot, address: source.announced(host, port.parse().ok()?)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source() -> Address {
        Address::Tcp { host: "source".into(), port: 1 }
    }

    #[test]
    fn redirects_name_hosts_in_every_form() {
        let parse = |reply| {
            Redirect::parse(reply, &source()).map(|to| (to.moved, to.slot, to.address.to_string()))
        };
        assert_eq!(parse("MOVED 7 a.example:2"), Some((true, 7, "a.example:2".into())));
        assert_eq!(parse("ASK 7 ::1:2"), Some((false, 7, "[::1]:2".into())));
        assert_eq!(parse("MOVED 7 :2"), Some((true, 7, "source:2".into())));
        assert_eq!(parse("MOVED 7 ?:2"), None);
        assert_eq!(parse("MOVED 16384 a:2"), None);
    }

    #[test]
    fn a_slot_map_is_sorted_and_fills_in_unannounced_hosts() {
        let node = |host, port| Value::Array(vec![host, Value::Int(port)]);
        let range = |first, last, nodes: &[Value]| {
            Value::Array([&[Value::Int(first), Value::Int(last)], nodes].concat())
        };
        let reply = Value::Array(vec![
            range(10, 16383, &[node(Value::Nil, 2), node(Value::Bytes("b".into()), 4)]),
            range(0, 9, &[node(Value::Bytes("a".into()), 3)]),
        ]);
        let map = SlotMap::parse(&reply, &source()).unwrap();
        let ranges: Vec<_> = map.ranges.iter().map(|(r, node)| format!("{r:?} {node}")).collect();
        assert_eq!(ranges, ["0..=9 a:3", "10..=16383 source:2"]);
        assert_eq!(map.replicas[0].to_string(), "b:4");
        assert!(SlotMap::parse(&Value::Array(vec![]), &source()).is_none());
    }
}
