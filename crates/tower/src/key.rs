//! What tells one page from another.

use seawall::{Key, KeyWriter};
use sha2::{Digest, Sha256};

const READABLE_BYTES: usize = 128;

/// A page's key: the start of its path, for people, and a hash of all that selects the page.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PageKey {
    path: String,
    /// Of SHA-256, so that nobody can make up a request that has another one's key.
    hash: [u8; 20],
}

impl PageKey {
    /// The first 128 bytes of the request's path.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// A key that no other request has.
    pub(crate) fn unique(self) -> Self {
        Self { hash: std::array::from_fn(|_| fastrand::u8(..)), ..self }
    }
}

impl Key for PageKey {
    fn write_key(&self, out: &mut KeyWriter) {
        let mut digits = [0; 40];
        // It fails only for a buffer of another length.
        let _ = hex::encode_to_slice(self.hash, &mut digits);
        self.path.write_key(out);
        digits.write_key(out);
    }
}

/// Collects lists of texts, and keeps them apart whatever they contain.
#[derive(Default)]
pub(crate) struct KeyBuilder(Sha256);

impl KeyBuilder {
    pub(crate) fn add(&mut self, texts: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        for text in texts {
            self.0.update((text.as_ref().len() as u32 + 1).to_be_bytes());
            self.0.update(text);
        }
        self.0.update(0u32.to_be_bytes());
    }

    pub(crate) fn finish(mut self, path: &str) -> PageKey {
        self.add([path]);
        let hash = self.0.finalize();
        PageKey {
            path: path[..path.floor_char_boundary(READABLE_BYTES)].into(),
            hash: std::array::from_fn(|place| hash[place]),
        }
    }
}
