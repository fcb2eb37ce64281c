//! The Lua scripts, each put together from the files that it is made of.

use bytes::Bytes;

use crate::transport::{Command, Script};

macro_rules! scripts {
    ($($name:ident = $($file:literal)+;)*) => {$(
        pub(crate) static $name: Script =
            Script::new(concat!($(include_str!(concat!("scripts/", $file, ".lua"))),+));
    )*};
}

scripts! {
    CLAIM = "lease" "claim";
    SEIZE = "lease" "seize";
    SETTLE = "lease" "settle";
    ERASE = "erase";
    PUBLISH = "publish";
    RECORD = "record";
    FILTER_ADD = "filter" "filter_add";
    FILTER_CHECK = "server" "filter" "filter_check";
    FILTER_BUILD = "server" "filter" "filter_build";
    TAGS = "server" "tags";
}

impl Command {
    /// Appends keys or tags as arguments.
    pub(crate) fn names(self, names: &[impl AsRef<str>]) -> Self {
        let copy = |name: &str| Bytes::copy_from_slice(name.as_bytes());
        names.iter().fold(self, |command, name| command.arg(copy(name.as_ref())))
    }
}
