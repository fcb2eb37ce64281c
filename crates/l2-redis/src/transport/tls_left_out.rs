//! What stands in for `tls.rs` in a build without the feature `tls`.

use super::ConnectSettings;

/// There is no value of this type, so no connection can be meant for TLS and go without.
pub(super) enum Tls {}

impl Tls {
    pub(super) fn new(_: &ConnectSettings) -> Result<Self, String> {
        Err("the URL asks for TLS, but seawall was built without its feature `tls`".into())
    }
}

/// Without TLS there is no greeting to send.
pub(super) fn greeting(_host: &str) -> Option<Vec<u8>> {
    None
}
