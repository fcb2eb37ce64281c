use serde::Deserialize;

/// How encoded values are compressed in Redis. L1 holds them decoded either way.
///
/// An instance that has the feature reads compressed entries whatever its own setting. To any other
/// they are misses, which it replaces with entries that all can read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Compression {
    /// They are not.
    #[default]
    None,
    /// Zstandard, with the `zstd` feature, for each value that it makes smaller.
    #[cfg(feature = "zstd")]
    Zstd,
}

#[cfg_attr(not(feature = "zstd"), expect(unused_variables, reason = "there is nothing to do"))]
impl Compression {
    /// `None` unless it saves bytes.
    pub(crate) fn compress(self, bytes: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::None => None,
            #[cfg(feature = "zstd")]
            Self::Zstd => zstd::bulk::compress(bytes, zstd::DEFAULT_COMPRESSION_LEVEL)
                .ok()
                .filter(|compressed| compressed.len() < bytes.len()),
        }
    }

    /// `None` if the bytes are damaged, or would expand to more than `limit`.
    pub(crate) fn expand(bytes: &[u8], limit: usize) -> Option<Vec<u8>> {
        // A frame declares its size, and fails if it turns out to be larger.
        #[cfg(feature = "zstd")]
        if let Ok(Some(size)) = zstd::zstd_safe::get_frame_content_size(bytes)
            && size <= limit as u64
        {
            return zstd::bulk::decompress(bytes, size as usize).ok();
        }
        None
    }
}

#[cfg(all(test, feature = "zstd"))]
mod tests {
    use super::*;

    #[test]
    fn only_what_shrinks_is_compressed_and_nothing_expands_past_the_limit() {
        assert_eq!(Compression::Zstd.compress(b"short"), None);
        let zeros = vec![0; 1 << 20];
        let mut frame = Compression::Zstd.compress(&zeros).unwrap();
        assert_eq!(Compression::expand(&frame, zeros.len()).as_ref(), Some(&zeros));
        assert_eq!(Compression::expand(&frame, zeros.len() - 1), None);

        let undeclared = zstd::stream::encode_all(&zeros[..], 0).unwrap();
        assert_eq!(Compression::expand(&undeclared, usize::MAX), None);
        frame.extend(frame.clone());
        assert_eq!(Compression::expand(&frame, usize::MAX), None, "larger than it declares");
    }
}
