//! The Lua scripts, each put together from the files that it is made of.

use crate::transport::Script;

macro_rules! scripts {
    ($($name:ident = $($file:literal)+;)*) => {$(
        pub(crate) static $name: Script =
            Script::new(concat!($(include_str!(concat!("scripts/", $file, ".lua"))),+));
    )*};
}

scripts! {
    CLAIM = "clock" "lease" "claim";
    SEIZE = "clock" "lease" "seize";
    SETTLE = "clock" "lease" "settle";
    DELETE_IF = "clock" "lease" "delete_if";
    ADVANCE = "advance";
    WATERMARK = "watermark";
    ECHO = "echo";
    MEMBERS = "members";
    OVERRIDES = "overrides";
    STATUS = "status";
    RECORD = "clock" "record";
    FLAGS_PROBE = "no_writes" "nothing";
    FILTER_ADD = "filter" "filter_add";
    FILTER_CHECK = "no_writes" "clock" "server" "filter" "filter_check";
    FILTER_BUILD = "clock" "server" "filter" "filter_build";
    LOG_APPEND = "log" "log_append";
    LOG_BEAT = "log" "log_beat";
    LOG_RESTORE = "log" "log_restore";
    LOG_SWEEP = "log_sweep";
    LOG_WRITERS = "log_writers";
    LIST_KEEP = "list_keep";
    LISTS_CHECK = "no_writes" "lists_check";
}
