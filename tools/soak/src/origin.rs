//! The origin: a file that holds each row's version, and that every process locks to use.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use seawall_checker::history::Commit;
use seawall_checker::plan::{Key, Plan};

use crate::clock::Clock;

/// After this cell comes one for each row, holding twice its version plus one if it exists.
const DOWN: u64 = 0;
const CELL_BYTES: u64 = 8;

pub(crate) struct Origin {
    file: File,
    clock: Clock,
    spaces: u64,
}

impl Origin {
    /// Opens the origin, which begins with no rows.
    pub(crate) fn open(path: &Path, clock: Clock, plan: &Plan) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let (spaces, keys) = (plan.spaces.len() as u64, plan.spaces.iter().map(|it| it.keys).max());
        file.set_len((1 + spaces * keys.unwrap_or(0)) * CELL_BYTES)?;
        Ok(Self { file, clock, spaces })
    }

    /// Makes the row's next version. With `exists`, it also creates or deletes the row.
    pub(crate) fn commit(&self, key: Key, exists: Option<bool>) -> io::Result<Commit> {
        self.locked(|| {
            let old = self.cell(self.place(key))?;
            let (version, exists) = (old / 2 + 1, exists.unwrap_or(old % 2 == 1));
            self.set_cell(self.place(key), version * 2 + u64::from(exists))?;
            Ok(Commit { key, version, exists, at: self.clock.now() })
        })
    }

    /// The versions of those rows that exist. It fails while the origin is down.
    pub(crate) fn select(&self, keys: &[Key]) -> io::Result<Vec<(Key, u64)>> {
        self.locked(|| {
            let mut rows = Vec::new();
            for key in keys {
                let cell = self.cell(self.place(*key))?;
                rows.extend((cell % 2 == 1).then_some((*key, cell / 2)));
            }
            (self.cell(DOWN)? == 0)
                .then_some(rows)
                .ok_or_else(|| io::Error::other("the origin is down"))
        })
    }

    /// Makes every load fail, or work again. Commits go on.
    pub(crate) fn set_down(&self, down: bool) -> io::Result<()> {
        self.locked(|| self.set_cell(DOWN, down.into()))
    }

    fn locked<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.file.lock()?;
        let result = work();
        self.file.unlock()?;
        result
    }

    fn cell(&self, place: u64) -> io::Result<u64> {
        let mut bytes = [0; CELL_BYTES as usize];
        self.file.read_exact_at(&mut bytes, place * CELL_BYTES)?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn set_cell(&self, place: u64, value: u64) -> io::Result<()> {
        self.file.write_all_at(&value.to_le_bytes(), place * CELL_BYTES)
    }

    fn place(&self, Key(space, id): Key) -> u64 {
        1 + id * self.spaces + space.0 as u64
    }
}
