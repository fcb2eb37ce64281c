//! Follows the primary that the sentinels name.
//!
//! Each sentinel is polled by a task of its own, so a frozen one delays nothing. Every failover
//! raises the service's configuration epoch, which tells a newer word from a lagging one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::routes::Router;
use super::{Address, Connection, Failure, Network, Value};

const POLL: Duration = Duration::from_millis(250);

/// How long start-up waits for a newer word once it has one.
const SECOND_OPINION: Duration = Duration::from_millis(100);

/// Sentinels that are set up afresh count epochs from zero. Their word is taken once the current
/// primary is unreachable and no sentinel has named it for this long.
const FORGOTTEN: Duration = Duration::from_secs(1);

/// What one sentinel says.
struct Word {
    primary: Address,
    epoch: u64,
}

/// Asks every sentinel once, and leaves tasks to go on asking.
pub(super) async fn start(router: &Arc<Router>, service: String, network: Arc<dyn Network>) {
    let (words_in, mut words) = mpsc::channel(router.seeds.len());
    let (first_words_in, mut first_words) = mpsc::channel(router.seeds.len());
    for address in &router.seeds {
        let sentinel = Sentinel {
            address: address.clone(),
            network: network.clone(),
            service: service.clone(),
            connection: None,
        };
        router.context.spawn(sentinel.poll(
            router.clone(),
            first_words_in.clone(),
            words_in.clone(),
        ));
    }
    drop(first_words_in);

    let mut first = first_words.recv().await;
    while let Ok(Some(word)) = timeout(SECOND_OPINION, first_words.recv()).await {
        first = first.into_iter().chain([word]).max_by_key(|word| word.epoch);
    }
    let mut belief = Belief { word: None, named: Instant::now() };
    let task_router = router.clone();
    let mut hear = move |word| {
        let reachable = task_router.primaries().iter().any(|node| node.link().is_some());
        if let Some(primary) = belief.hear(word, reachable, Instant::now()) {
            task_router.move_to(primary);
        }
    };
    first.map(&mut hear);
    router.context.spawn(async move {
        while let Some(word) = words.recv().await {
            hear(word);
        }
    });
}

struct Belief {
    word: Option<Word>,
    /// When a sentinel last named the believed primary.
    named: Instant,
}

impl Belief {
    /// Returns the primary to move to, if this word is reason to.
    fn hear(&mut self, word: Word, reachable: bool, now: Instant) -> Option<&Address> {
        if let Some(current) = &mut self.word {
            if word.primary == current.primary {
                current.epoch = current.epoch.max(word.epoch);
                self.named = now;
                return None;
            }
            if word.epoch <= current.epoch && (reachable || now - self.named < FORGOTTEN) {
                return None;
            }
        }
        self.named = now;
        Some(&self.word.insert(word).primary)
    }
}

struct Sentinel {
    address: Address,
    network: Arc<dyn Network>,
    service: String,
    connection: Option<Box<dyn Connection>>,
}

impl Sentinel {
    async fn poll(
        mut self,
        router: Arc<Router>,
        first: mpsc::Sender<Word>,
        later: mpsc::Sender<Word>,
    ) {
        let mut listener = first;
        loop {
            let word = self.ask(router.context.command_timeout).await;
            let who = format!("sentinel {} (service `{}`)", self.address, self.service);
            router.note_seed(&self.address, word.as_ref().err().map(|why| why.clone().at(&who)));
            if let Ok(word) = word {
                let _ = listener.send(word).await;
            }
            listener = later.clone();
            sleep(POLL).await;
        }
    }

    async fn ask(&mut self, limit: Duration) -> Result<Word, Failure> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.network.open(&self.address).await?,
        };
        // During a failover MASTER gives the new epoch with the old address. Asking for the
        // address second means that it is never older than the epoch.
        let state = connection.ask("SENTINEL", &["MASTER", &self.service], limit).await?;
        let question = ["GET-MASTER-ADDR-BY-NAME", &self.service];
        let primary = connection.ask("SENTINEL", &question, limit).await?;
        self.connection = Some(connection);
        self.word(&state, &primary).ok_or_else(|| Failure::Lost("it names no primary".into()))
    }

    fn word(&self, state: &Value, primary: &Value) -> Option<Word> {
        let [host, port] = primary.items() else { return None };
        Some(Word {
            primary: self.address.announced(host.text()?, port.number()?)?,
            epoch: state.field("config-epoch")?.number()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn word(port: u16, epoch: u64) -> Word {
        Word { primary: Address::Tcp { host: "a".into(), port }, epoch }
    }

    #[test]
    fn a_lagging_sentinel_does_not_move_the_client_back() {
        let now = Instant::now();
        let mut belief = Belief { word: Some(word(1, 0)), named: now };
        assert!(belief.hear(word(2, 1), true, now).is_some());
        assert!(belief.hear(word(1, 0), false, now).is_none());
        assert!(belief.hear(word(1, 0), true, now + FORGOTTEN).is_none());
        assert!(belief.hear(word(2, 1), false, now + FORGOTTEN).is_none());
        assert!(belief.hear(word(1, 0), false, now + FORGOTTEN).is_none());
    }

    #[test]
    fn sentinels_set_up_afresh_are_believed_once_the_primary_is_gone() {
        let now = Instant::now();
        let mut belief = Belief { word: Some(word(1, 7)), named: now };
        assert!(belief.hear(word(2, 0), false, now + FORGOTTEN).is_some());
        assert!(belief.hear(word(3, 1), true, now + FORGOTTEN).is_some());
    }
}
