//! The Lua scripts, each put together from the files that it is made of.

use crate::transport::Script;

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
    DELETE_IF = "lease" "delete_if";
    ADVANCE = "advance";
    WATERMARK = "watermark";
    ERASE = "erase";
    PUBLISH = "publish";
    MEMBERS = "members";
    OVERRIDES = "overrides";
    STATUS = "status";
    RECORD = "record";
    FILTER_ADD = "filter" "filter_add";
    FILTER_CHECK = "no_writes" "server" "filter" "filter_check";
    FILTER_BUILD = "server" "filter" "filter_build";
    TAGS = "server" "tags";
    TAGS_CLEAR = "tags_clear";
    TAGS_CHECK = "no_writes" "server" "tags";
}
