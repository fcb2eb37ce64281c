//! A key from the command line.

use clap::Args;
use percent_encoding::percent_decode_str;
use seawall::{Key, KeyWriter};

use crate::target::escaped;

#[derive(Args)]
pub(crate) struct KeyArguments {
    /// The keyspace
    pub(crate) keyspace: String,
    /// The key, with one argument for each part of a tuple
    #[arg(required = true, allow_negative_numbers = true, value_name = "KEY")]
    parts: Vec<String>,
    /// Take the key as Redis shows it: percent-escaped, with `:` between its parts
    #[arg(long)]
    escaped: bool,
}

impl KeyArguments {
    /// As it is written in Redis.
    pub(crate) fn text(&self) -> String {
        Vec::from_iter(self.decoded().iter().map(escaped)).join(":")
    }

    fn decoded(&self) -> Vec<Vec<u8>> {
        let parts = self.parts.iter();
        if self.escaped {
            let parts = parts.flat_map(|text| text.split(':'));
            parts.map(|part| percent_decode_str(part).collect()).collect()
        } else {
            parts.map(|part| part.clone().into_bytes()).collect()
        }
    }
}

impl Key for KeyArguments {
    fn write_key(&self, out: &mut KeyWriter) {
        self.decoded().iter().for_each(|part| part.write_key(out));
    }
}
