//! Reading certificates and keys from files. Each error names the `setting` that gave the path.

use std::fmt::Display;
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub(crate) fn private_key(setting: &str, file: &Path) -> Result<PrivateKeyDer<'static>, String> {
    // The parser's own error may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(read(setting, file)?.as_bytes());
    key.map_err(|_| bad_file(setting, file, "it holds no unencrypted PEM private key"))
}

pub(crate) fn certificates(
    setting: &str,
    file: &Path,
) -> Result<Vec<CertificateDer<'static>>, String> {
    let pem = read(setting, file)?;
    // The parser skips a first line that is cut short, as it does any text between certificates.
    let last_line = pem.trim_end().lines().next_back().unwrap_or("");
    let is_cut = "-----BEGIN CERTIFICATE-----".starts_with(last_line);
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() && !is_cut => Ok(certificates),
        _ => Err(bad_file(setting, file, "it holds no valid PEM certificate, or is cut short")),
    }
}

/// Without the byte order mark of an editor, or the indentation of a YAML file.
fn read(setting: &str, file: &Path) -> Result<String, String> {
    let bytes = std::fs::read(file).map_err(|error| bad_file(setting, file, error))?;
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(bad_file(setting, file, "it is in UTF-16: save it as UTF-8"));
    }
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

pub(crate) fn bad_file(setting: &str, file: &Path, why: impl Display) -> String {
    let path = file.display().to_string();
    // The key itself, given in place of its path, must not reach the error. In base64, with or
    // without its first line, it is one long word with no dot.
    match path.contains("-----BEGIN") || path.len() > 150 && !path.contains('.') {
        true => format!("{setting} must be the path of a file, not its content"),
        false => format!("{setting} {path}: {why}"),
    }
}
