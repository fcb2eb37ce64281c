//! A record of the requests that cross a link.

use std::sync::Arc;

use parking_lot::Mutex;
use seawall_tests::{Hold, Link};

/// Whether the command or one of its arguments is exactly `word`.
pub(crate) fn has_word(request: &[u8], word: &str) -> bool {
    String::from_utf8_lossy(request).split("\r\n").any(|part| part == word)
}

pub(crate) struct Tap {
    requests: Arc<Mutex<Vec<Vec<u8>>>>,
    /// It sees every request, and catches none.
    _watching: Hold,
}

impl Tap {
    pub(crate) fn on(link: &Link) -> Self {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let seen = Arc::clone(&requests);
        let record = move |request: &[u8]| {
            seen.lock().push(request.to_vec());
            false
        };
        Self { requests, _watching: link.hold_request_if(record) }
    }

    /// How many requests so far have this word.
    pub(crate) fn count(&self, word: &str) -> usize {
        self.requests.lock().iter().filter(|request| has_word(request, word)).count()
    }
}
